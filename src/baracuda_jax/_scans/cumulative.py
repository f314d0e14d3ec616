"""`cumsum`, `cumprod`, `cummax`, `cummin` and `cumlogsumexp`."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from typing import Any, SupportsIndex

import jax
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core import options
from baracuda_jax._core.arguments import FLOAT_TYPES, Argument, DType
from baracuda_jax._core.autodiff import differentiable_in_all
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._core.sharding import align_operands
from baracuda_jax._reduction.dtypes import BOOL, REDUCIBLE_TYPES, default_integer, inexact
from baracuda_jax._reduction.request import one_axis
from baracuda_jax._scans.primitives import scan_p
from baracuda_jax._scans.specs import ScanSpec


def _is_widened_by_kernel(op: str, given: DType, wanted: DType) -> bool:
    if op in ("max", "min") or given.itemsize > wanted.itemsize:
        return False
    if given in FLOAT_TYPES:  # the gradient narrows again, which a kernel does only from float32
        return bool(wanted == "float32")
    return wanted not in FLOAT_TYPES


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def run_scan(x: jax.Array, op: str, axis: int | None, reverse: bool, dtype: DType) -> jax.Array:
    """`axis` is not negative."""
    if axis is None:
        x, axis = (x if x.ndim == 1 else align_operands([x], x.ndim)[0].ravel()), 0
    if dtype == BOOL:
        op = {"sum": "max", "prod": "min"}.get(op, op)
    if not _is_widened_by_kernel(op, x.dtype, dtype):
        x = x.astype(dtype)
    if x.size == 0:
        return x.astype(dtype)
    spec, sharding = ScanSpec(op, axis - x.ndim, reverse, x.dtype, dtype), jax.typeof(x).sharding
    whole = align_operands([x], spec.core_rank, [[None, *tuple(sharding.spec)[axis + 1 :]]])
    primal = functools.partial(scan_p.bind, spec=spec, native=options.uses_native_kernels())
    [y] = differentiable_in_all(whole, primal)
    y = jax.sharding.reshard(y, sharding) if sharding.spec[axis] else y
    return y if op in ("max", "min") else checked_for_nan(y)


def _scan(op: str, x: ArrayLike, axis: Any, dtype: DTypeLike | None, reverse: bool) -> jax.Array:
    name = f"cum{op}"
    x = Argument(name, "x", x).array(REDUCIBLE_TYPES)
    if axis is not None:
        axis = one_axis(Argument(name, "axis", axis), axis, x.shape, "None or an int")
    if dtype is not None:
        allowed = FLOAT_TYPES if op == "logsumexp" else REDUCIBLE_TYPES
        dtype = Argument(name, "dtype", dtype).dtype(allowed)
    elif op == "logsumexp":
        dtype = inexact(x.dtype)
    else:
        dtype = default_integer() if x.dtype == BOOL and op in ("sum", "prod") else x.dtype
    y: jax.Array = run_scan(x, op, axis, Argument(name, "reverse", reverse).flag(), dtype)
    return y


@naming_our_keywords
def cumsum(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    *,
    dtype: DTypeLike | None = None,
    reverse: bool = False,
) -> jax.Array:
    """Returns the running sums along an axis, like `jax.numpy.cumsum`.

    Half types accumulate in float32, and each result is rounded once. Integers wrap.

    Args:
      x: floats, integers or bools.
      axis: the axis to scan. None flattens `x` first.
      dtype: the result's type, to which `x` is converted first. By default it is that of
        `x`, and bools give the default integer.
      reverse: whether to scan from the last element to the first.
    """
    return _scan("sum", x, axis, dtype, reverse)


@naming_our_keywords
def cumprod(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    *,
    dtype: DTypeLike | None = None,
    reverse: bool = False,
) -> jax.Array:
    """Returns the running products along an axis, like `jax.numpy.cumprod`.

    No partial product of floats overflows or underflows, and the gradient is right at zeros.

    Args:
      x: floats, integers or bools.
      axis: the axis to scan. None flattens `x` first.
      dtype: the result's type, to which `x` is converted first. By default it is that of
        `x`, and bools give the default integer.
      reverse: whether to scan from the last element to the first.
    """
    return _scan("prod", x, axis, dtype, reverse)


@naming_our_keywords
def cummax(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    *,
    dtype: DTypeLike | None = None,
    reverse: bool = False,
) -> jax.Array:
    """Returns the running maxima along an axis.

    Among equal elements, the first that the scan meets gets the gradient.

    Args:
      x: floats, integers or bools.
      axis: the axis to scan. None flattens `x` first.
      dtype: the result's type, to which `x` is converted first. By default it is that of `x`.
      reverse: whether to scan from the last element to the first.
    """
    return _scan("max", x, axis, dtype, reverse)


@naming_our_keywords
def cummin(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    *,
    dtype: DTypeLike | None = None,
    reverse: bool = False,
) -> jax.Array:
    """Returns the running minima along an axis.

    Among equal elements, the first that the scan meets gets the gradient.

    Args:
      x: floats, integers or bools.
      axis: the axis to scan. None flattens `x` first.
      dtype: the result's type, to which `x` is converted first. By default it is that of `x`.
      reverse: whether to scan from the last element to the first.
    """
    return _scan("min", x, axis, dtype, reverse)


@naming_our_keywords
def cumlogsumexp(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    *,
    dtype: DTypeLike | None = None,
    reverse: bool = False,
) -> jax.Array:
    """Returns the logarithms of the running sums of `exp(x)` along an axis.

    Nothing overflows on the way. Where all elements so far are `-inf`, so is the result.

    Args:
      x: floats, integers or bools.
      axis: the axis to scan. None flattens `x` first.
      dtype: the result's type, to which `x` is converted first. It must be a float, and by
        default it is that of a mean of `x`.
      reverse: whether to scan from the last element to the first.
    """
    return _scan("logsumexp", x, axis, dtype, reverse)
