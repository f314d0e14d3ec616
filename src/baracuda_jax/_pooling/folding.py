"""Windows over any axes of an array, as `jax.lax.reduce_window` takes them."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from baracuda_jax._core.arguments import FLOAT_TYPES, MAX_SIZE, NUMBER_TYPES, DType
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._pooling.core import pool_by_spec
from baracuda_jax._pooling.specs import PoolSpec, Reducer
from baracuda_jax._pooling.strided import place_windows
from baracuda_jax._pooling.windows import MAX_TAPS, Axis, Windows, is_too_large

Geometry = tuple[Axis | None, ...]
"""An entry for each axis of an array: None if the axis is left as it is."""

_KERNEL_RANK = 3
_EXACT_BYTE_TAPS = 2**23  # bytes whose sum fits in int32


def _axis(size: Any, window: Any, stride: Any, dilation: Any, pair: Any) -> Axis | None:
    window, stride, dilation, low, high = map(operator.index, (window, stride, dilation, *pair))
    if min(window, stride, dilation) < 1 or min(low, high) < 0:
        raise ValueError
    if (window, stride, low, high) == (1, 1, 0, 0):
        return None
    axis = place_windows(Axis(operator.index(size), 0, window, stride, dilation), low, high, False)
    if axis.outputs < 1 or max(window, stride, dilation, low, high) > MAX_SIZE:
        raise ValueError
    return axis


def output_shape(geometry: Geometry, shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(a.outputs if a else size for a, size in zip(geometry, shape, strict=True))


def input_shape(geometry: Geometry, shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(a.size if a else size for a, size in zip(geometry, shape, strict=True))


def tap_count(geometry: Geometry) -> int:
    return math.prod(axis.window for axis in geometry if axis)


def kernel_geometry(
    op: str,
    operand: Any,
    window_dimensions: Sequence[Any],
    window_strides: Sequence[Any] | None,
    padding: str | Sequence[Sequence[Any]],
    base_dilation: Sequence[Any] | None = None,
    window_dilation: Sequence[Any] | None = None,
) -> Geometry | None:
    """None unless the arguments are valid, and a kernel gives the result type of `jax.lax`.

    `operand` is an array's type.
    """
    ones = (1,) * operand.ndim
    strides, spacing, dilation = (
        ones if given is None else given
        for given in (window_strides, base_dilation, window_dilation)
    )
    try:
        if isinstance(padding, str):
            extents = [(w - 1) * d + 1 for w, d in zip(window_dimensions, dilation, strict=True)]
            padding = jax.lax.padtype_to_pads(operand.shape, extents, strides, padding)
        each_axis = zip(operand.shape, window_dimensions, strides, dilation, padding, strict=True)
        geometry = tuple(itertools.starmap(_axis, each_axis))
        is_spaced = tuple(map(operator.index, spacing)) != ones
    except (TypeError, ValueError, ZeroDivisionError, RuntimeError):
        return None
    # An integer sum wraps in `jax.lax`, and saturates at 32 bits here.
    wraps = op == "sum" and operand.dtype not in FLOAT_TYPES
    is_gathered = any(a and name for a, name in zip(geometry, operand.sharding.spec, strict=True))
    if (
        is_spaced
        or is_gathered
        or not any(geometry)
        or operand.weak_type
        or operand.dtype not in NUMBER_TYPES
        or (wraps and operand.dtype == np.int32)
        or tap_count(geometry) > (_EXACT_BYTE_TAPS if wraps else MAX_TAPS)
        or is_too_large(output_shape(geometry, operand.shape))
    ):
        return None
    return geometry


def _keeps_axes_apart(x: jax.Array) -> bool:
    """Automatic mesh axes would gather an axis that is folded into another."""
    has_known_sizes = all(isinstance(size, int) and size > 0 for size in x.shape)
    return has_known_sizes and may_be_partitioned(jax.typeof(x))


def _runs(geometry: Geometry, x: jax.Array) -> list[list[int]]:
    """From the first pooled axis on: each pooled axis alone, and each run of others together."""
    runs: list[list[int]] = []
    for i, axis in enumerate(geometry):
        if axis or (runs and (geometry[i - 1] or _keeps_axes_apart(x))):
            runs.append([i])
        elif runs:
            runs[-1].append(i)
    return runs


def _unfoldable(geometry: Geometry, x: jax.Array) -> list[int]:
    """Kept axes that a kernel cannot take where they are: it would gather or need to know them."""
    names, runs = jax.typeof(x).sharding.spec, _runs(geometry, x)

    def is_stuck(i: int, run: list[int]) -> bool:
        if run is runs[-1]:
            return len(run) > 1 and bool(names[i])
        return bool(names[i]) or not isinstance(x.shape[i], int) or x.shape[i] == 0

    if stuck := [i for run in runs for i in run if not geometry[i] and is_stuck(i, run)]:
        return stuck
    excess = len(runs) - (not geometry[-1]) - _KERNEL_RANK
    if excess > 0 and _keeps_axes_apart(x):
        return [i for [i] in runs[:-1] if not geometry[i]][:excess]
    return []


def _pool_folded(x: jax.Array, geometry: Geometry, reducer: Reducer, dtype: DType) -> jax.Array:
    """One call. A run of kept axes is the channels if it comes last, and else has a window of 1."""
    runs = _runs(geometry, x)
    sizes = [math.prod(x.shape[i] for i in run) for run in runs]
    axes = [geometry[run[0]] or Axis(size, size) for run, size in zip(runs, sizes, strict=True)]
    channels_last = not geometry[-1]
    windows = Windows(tuple(axes[: len(axes) - channels_last]), channels_last, "strided")
    folded = x.reshape(*x.shape[: runs[0][0]], *sizes)
    y: jax.Array = pool_by_spec(PoolSpec(windows, reducer, x.dtype, dtype), folded)
    return y.reshape(output_shape(geometry, x.shape))


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def pool_any_axes(x: jax.Array, geometry: Geometry, reducer: Reducer, dtype: DType) -> jax.Array:
    """Takes as many calls as it must, innermost axes first, which keeps the rule for ties."""
    if moved := _unfoldable(geometry, x):
        order = [*moved, *(i for i in range(x.ndim) if i not in moved)]
        return pool_transposed(order, x, geometry, reducer, dtype)
    runs = _runs(geometry, x)[: None if geometry[-1] else -1]
    accumulator = np.promote_types(dtype, np.float32) if dtype in FLOAT_TYPES else np.dtype("int32")
    if len(runs) <= _KERNEL_RANK:
        wraps = reducer.op == "sum" and dtype not in FLOAT_TYPES
        return _pool_folded(x, geometry, reducer, accumulator if wraps else dtype).astype(dtype)
    cut = runs[-_KERNEL_RANK][0]
    inner, outer = (None,) * cut + geometry[cut:], geometry[:cut] + (None,) * (x.ndim - cut)
    partial = _pool_folded(x, inner, reducer, dtype if reducer.selects else accumulator)
    y: jax.Array = pool_any_axes(partial, outer, reducer, dtype)
    return y


def pool_transposed(
    order: Sequence[int], x: jax.Array, geometry: Geometry, reducer: Reducer, dtype: DType
) -> jax.Array:
    """`pool_any_axes`, with the axes in this order while it runs."""
    moved = tuple(geometry[i] for i in order)
    y: jax.Array = pool_any_axes(x.transpose(order), moved, reducer, dtype)
    return y.transpose(np.argsort(order).tolist())
