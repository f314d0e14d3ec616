"""Reductions with the signatures, shapes and dtypes of `jax.lax`, on the native kernels.

What has no kernel goes to `jax.lax`, and so does a bad argument, for its error. So does a call with
an `out_sharding` or another of the `keywords`, which vary with JAX's version.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import FLOAT_TYPES, DType
from baracuda_jax._reduction.core import run_reduction
from baracuda_jax._reduction.dtypes import BOOL, REDUCIBLE_TYPES, WHOLE_TYPES
from baracuda_jax._reduction.extremes import position

__all__ = [
    "argmax",
    "argmin",
    "reduce",
    "reduce_and",
    "reduce_max",
    "reduce_min",
    "reduce_or",
    "reduce_prod",
    "reduce_sum",
]

_TYPES = {
    "sum": FLOAT_TYPES + WHOLE_TYPES,
    "prod": FLOAT_TYPES + WHOLE_TYPES,
    "and": (*WHOLE_TYPES, BOOL),
    "or": (*WHOLE_TYPES, BOOL),
}
_COMPUTATIONS: dict[str, Sequence[Callable[..., Any]]] = {
    "sum": (jax.lax.add, jnp.add, operator.add),
    "prod": (jax.lax.mul, jnp.multiply, operator.mul),
    "max": (jax.lax.max, jnp.maximum),
    "min": (jax.lax.min, jnp.minimum),
    "and": (jax.lax.bitwise_and, jnp.bitwise_and, operator.and_),
    "or": (jax.lax.bitwise_or, jnp.bitwise_or, operator.or_),
}


def _has_kernel(op: str, operand: Any, axes: Sequence[Any]) -> bool:
    if not isinstance(operand, (jax.Array, np.ndarray)):
        return False
    if operand.dtype not in _TYPES.get(op, REDUCIBLE_TYPES):
        return False
    if not all(isinstance(axis, (int, np.integer)) and 0 <= axis < operand.ndim for axis in axes):
        return False
    # A kernel would gather these axes, and so change the result's type.
    gathered = tuple(jax.typeof(operand).sharding.spec)[min(axes, default=operand.ndim) :]
    return len(set(axes)) == len(axes) and not any(gathered)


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
    """`jax.lax.reduce_sum`."""
    return _reduce("sum", operand, axes, **keywords)


def reduce_prod(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """`jax.lax.reduce_prod`."""
    return _reduce("prod", operand, axes, **keywords)


def reduce_max(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """`jax.lax.reduce_max`."""
    return _reduce("max", operand, axes, **keywords)


def reduce_min(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """`jax.lax.reduce_min`."""
    return _reduce("min", operand, axes, **keywords)


def reduce_and(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """`jax.lax.reduce_and`."""
    return _reduce("and", operand, axes, **keywords)


def reduce_or(operand: ArrayLike, axes: Sequence[int], **keywords: Any) -> jax.Array:
    """`jax.lax.reduce_or`."""
    return _reduce("or", operand, axes, **keywords)


def _position(op: str, operand: Any, axis: int, index_dtype: DTypeLike) -> jax.Array:
    if _has_kernel(op, operand, [axis]) and index_dtype is not None:
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(index_dtype))
        if dtype in WHOLE_TYPES:
            return position(op, operand, int(axis), False, dtype)
    index: jax.Array = getattr(jax.lax, op)(operand, axis, index_dtype)
    return index


def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> jax.Array:
    """`jax.lax.argmax`, except that an axis too long for `index_dtype` is an error."""
    return _position("argmax", operand, axis, index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> jax.Array:
    """`jax.lax.argmin`, except that an axis too long for `index_dtype` is an error."""
    return _position("argmin", operand, axis, index_dtype)


def _identity(op: str, dtype: DType) -> Any:
    if op in ("sum", "or", "prod"):
        return int(op == "prod")
    if op == "and":
        return ~dtype.type(0)
    if dtype in FLOAT_TYPES:
        return -np.inf if op == "max" else np.inf
    low, high = (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if op == "max" else high


def _is_identity(op: str, value: Any, dtype: DType) -> bool:
    """Like `jax.lax.reduce`, it takes a concrete scalar of any type."""
    is_scalar = isinstance(value, (int, float, np.generic, np.ndarray, jax.Array))
    if not is_scalar or isinstance(value, jax.core.Tracer) or np.ndim(value) > 0:
        return False
    return bool(np.asarray(value).item() == np.asarray(_identity(op, dtype)).item())


def reduce(
    operands: Any,
    init_values: Any,
    computation: Callable[[Any, Any], Any],
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Any:
    """`jax.lax.reduce`.

    It runs a kernel for one array, with the `add`, `mul`, `max`, `min`, `bitwise_and` or
    `bitwise_or` of `jax.lax` (or its like in `jax.numpy` or `operator`), whose initial value is
    the identity and is known while tracing.
    """
    dimensions = tuple(dimensions)
    for op, functions in _COMPUTATIONS.items():
        if (
            any(computation is function for function in functions)
            and out_sharding is None
            and _has_kernel(op, operands, dimensions)
            and not jax.typeof(operands).weak_type
            and _is_identity(op, init_values, jax.typeof(operands).dtype)
        ):
            return _reduce(op, operands, dimensions)
    return jax.lax.reduce(operands, init_values, computation, dimensions, out_sharding)
