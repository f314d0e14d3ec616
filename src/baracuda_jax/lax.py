"""Reductions and scans with the signatures, shapes and dtypes of `jax.lax`, on our kernels.

A call is passed on to `jax.lax` if no kernel takes it, or if an argument is bad, so that the error
is JAX's own. So is a call with `out_sharding` or another keyword, as those vary with JAX's version.
"""

from __future__ import annotations  # keeps the signatures in help() short

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import FLOAT_TYPES
from baracuda_jax._numpy.extremes import position
from baracuda_jax._pooling.any_axes import kernel_geometry, pool_any_axes
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._reduction.dispatch import run_reduction
from baracuda_jax._reduction.dtypes import ALL_INTEGER_TYPES, BOOL, REDUCIBLE_TYPES
from baracuda_jax._reduction.monoids import is_identity, op_of
from baracuda_jax._scans.cumulative import run_scan

__all__ = [
    "argmax",
    "argmin",
    "cumlogsumexp",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "reduce",
    "reduce_and",
    "reduce_max",
    "reduce_min",
    "reduce_or",
    "reduce_prod",
    "reduce_sum",
    "reduce_window",
]

_TYPES = {
    "sum": FLOAT_TYPES + ALL_INTEGER_TYPES,
    "prod": FLOAT_TYPES + ALL_INTEGER_TYPES,
    "logsumexp": FLOAT_TYPES,
    "and": (*ALL_INTEGER_TYPES, BOOL),
    "or": (*ALL_INTEGER_TYPES, BOOL),
}


def _has_kernel(op: str, operand: Any, axes: Sequence[Any]) -> bool:
    if not isinstance(operand, (jax.Array, np.ndarray)):
        return False
    if operand.dtype not in _TYPES.get(op, REDUCIBLE_TYPES):
        return False
    if not all(isinstance(axis, (int, np.integer)) and not isinstance(axis, bool) for axis in axes):
        return False
    return len(set(axes)) == len(axes) and all(0 <= axis < operand.ndim for axis in axes)


def _reduce(op: str, operand: Any, axes: Sequence[int], **keywords: Any) -> jax.Array:
    axes = tuple(axes)
    if keywords.get("out_sharding") is None:
        keywords.pop("out_sharding", None)
    # A kernel's result is never weakly typed.
    if keywords or not _has_kernel(op, operand, axes) or jax.typeof(operand).weak_type:
        y: jax.Array = getattr(jax.lax, f"reduce_{op}")(operand, axes, **keywords)
    else:
        [y] = run_reduction(operand, op, tuple(sorted(map(int, axes))), jax.typeof(operand).dtype)
    return y


def reduce_sum(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """Sums `operand` along `axes`, as `jax.lax.reduce_sum` does."""
    return _reduce("sum", operand, axes, **keywords)


def reduce_prod(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """Multiplies `operand` along `axes`, as `jax.lax.reduce_prod` does."""
    return _reduce("prod", operand, axes, **keywords)


def reduce_max(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """Takes the maximum of `operand` along `axes`, as `jax.lax.reduce_max` does."""
    return _reduce("max", operand, axes, **keywords)


def reduce_min(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """Takes the minimum of `operand` along `axes`, as `jax.lax.reduce_min` does."""
    return _reduce("min", operand, axes, **keywords)


def reduce_and(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """Takes the bitwise and of `operand` along `axes`, as `jax.lax.reduce_and` does."""
    return _reduce("and", operand, axes, **keywords)


def reduce_or(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """Takes the bitwise or of `operand` along `axes`, as `jax.lax.reduce_or` does."""
    return _reduce("or", operand, axes, **keywords)


def _position(op: str, operand: Any, axis: int, index_dtype: DTypeLike) -> jax.Array:
    if _has_kernel(op, operand, [axis]) and operand.shape[axis] != 0 and index_dtype is not None:
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(index_dtype))
        if dtype in ALL_INTEGER_TYPES:
            return position(op, operand, int(axis), False, dtype)
    index: jax.Array = getattr(jax.lax, op)(operand, axis, index_dtype)
    return index


def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> jax.Array:
    """Finds the index of the largest element along `axis`, as `jax.lax.argmax` does.

    Unlike there, an axis that is too long for `index_dtype` is an error.
    """
    return _position("argmax", operand, axis, index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> jax.Array:
    """Finds the index of the smallest element along `axis`, as `jax.lax.argmin` does.

    Unlike there, an axis that is too long for `index_dtype` is an error.
    """
    return _position("argmin", operand, axis, index_dtype)


def _scan(op: str, operand: Any, axis: int, reverse: bool) -> jax.Array:
    has_kernel = _has_kernel(op, operand, [axis]) and operand.dtype != BOOL
    if has_kernel and isinstance(reverse, bool) and not jax.typeof(operand).weak_type:
        y: jax.Array = run_scan(operand, op, int(axis), reverse, jax.typeof(operand).dtype)
    else:
        y = getattr(jax.lax, f"cum{op}")(operand, axis, reverse)
    return y


def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> jax.Array:
    """Returns the running sums along `axis`, as `jax.lax.cumsum` does."""
    return _scan("sum", operand, axis, reverse)


def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> jax.Array:
    """Returns the running products along `axis`, as `jax.lax.cumprod` does."""
    return _scan("prod", operand, axis, reverse)


def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> jax.Array:
    """Returns the running maxima along `axis`, as `jax.lax.cummax` does."""
    return _scan("max", operand, axis, reverse)


def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> jax.Array:
    """Returns the running minima along `axis`, as `jax.lax.cummin` does."""
    return _scan("min", operand, axis, reverse)


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> jax.Array:
    """Returns the running `logsumexp` along `axis`, as `jax.lax.cumlogsumexp` does."""
    return _scan("logsumexp", operand, axis, reverse)


def reduce(
    operands: Any,
    init_values: Any,
    computation: Callable[[Any, Any], Any],
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Any:
    """Reduces `operands` along `dimensions` with `computation`, as `jax.lax.reduce` does.

    It runs a kernel for one array, with the `add`, `mul`, `max`, `min`, `bitwise_and` or
    `bitwise_or` of `jax.lax` (or its like in `jax.numpy` or `operator`), whose initial value is
    the identity and is known while tracing. Any other call goes to `jax.lax`.
    """
    dimensions = tuple(dimensions)
    if (
        (op := op_of(computation))
        and out_sharding is None
        and _has_kernel(op, operands, dimensions)
        and not jax.typeof(operands).weak_type
        and is_identity(op, init_values, jax.typeof(operands).dtype)
    ):
        return _reduce(op, operands, dimensions)
    return jax.lax.reduce(operands, init_values, computation, dimensions, out_sharding)


def _with_initial_value(op: str, y: jax.Array, initial: jax.Array) -> jax.Array:
    """Combines `y` with a traced initial value, which XLA removes if it is the identity.

    Under `jit`, even `jnp.array(-inf)` is traced.
    """
    if op == "sum":
        return y + initial
    wins = initial > y if op == "max" else initial < y
    return jnp.where(wins | jnp.isnan(initial), initial, y)


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[..., Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Reduces each window of `operand` with `computation`, as `jax.lax.reduce_window` does.

    It runs a kernel for one array, with the `add`, `max` or `min` of `jax.lax` (or its like in
    `jax.numpy` or `operator`), whose initial value is the identity or is traced. The windows may
    span any axes. Any other call goes to `jax.lax`.
    """
    arguments = window_dimensions, window_strides, padding, base_dilation, window_dilation
    op = op_of(computation)
    if op in ("sum", "max", "min") and isinstance(operand, (jax.Array, np.ndarray)):
        aval = jax.typeof(operand)
        geometry = kernel_geometry(op, aval, *arguments)
        # JAX takes an infinity as the identity for integers too, and Flax relies on that.
        dtypes = aval.dtype, np.dtype(np.float32)
        if geometry and any(is_identity(op, init_value, dtype) for dtype in dtypes):
            return pool_any_axes(operand, geometry, Reducer(op), aval.dtype)
        is_traced = isinstance(init_value, jax.core.Tracer) and init_value.shape == ()
        if geometry and is_traced and (init_value.dtype == aval.dtype or init_value.weak_type):
            y = pool_any_axes(operand, geometry, Reducer(op), aval.dtype)
            return _with_initial_value(op, y, init_value.astype(aval.dtype))
    return jax.lax.reduce_window(operand, init_value, computation, *arguments)
