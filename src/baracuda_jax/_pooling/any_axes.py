"""Pools windows over any axes of an array, as `jax.lax.reduce_window` does.

A kernel takes leading axes, then up to three pooled axes, then perhaps channels. Other arrays are
reshaped or transposed to that form, or take several calls.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from baracuda_jax._core.arguments import FLOAT_TYPES, MAX_SIZE, NUMBER_TYPES, DType
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._core.sharding import align_operands
from baracuda_jax._pooling.dispatch import pool_by_spec
from baracuda_jax._pooling.specs import PoolSpec, Reducer
from baracuda_jax._pooling.strided import place_windows
from baracuda_jax._pooling.windows import MAX_TAPS, Axis, Windows, is_too_large

Geometry = tuple[Axis | None, ...]
"""An entry for each axis of an array: None if the axis is left as it is."""

OverWindows = Callable[[jax.Array, Windows], Any]

_KERNEL_RANK = 3
_EXACT_BYTE_TAPS = 2**23  # bytes whose sum fits in int32


def _axis(size: Any, window: Any, stride: Any, dilation: Any, pair: Any) -> Axis | None:
    """Returns None for an axis that is not pooled. Raises ValueError if no kernel takes it."""
    window, stride, dilation, low, high = map(operator.index, (window, stride, dilation, *pair))
    if min(window, stride, dilation) < 1 or min(low, high) < 0:
        raise ValueError
    if (window, stride, low, high) == (1, 1, 0, 0):
        return None
    axis = place_windows(Axis(operator.index(size), 0, window, stride, dilation), low, high, False)
    if axis.outputs < 1 or max(window, stride, dilation, low, high) > MAX_SIZE:
        raise ValueError
    return axis


def geometry_of(windows: Windows, ndim: int, axes: Sequence[int] | None = None) -> Geometry:
    """`axes` says where the windows lie, if not where a kernel takes them."""
    if axes is None:
        return windows.with_pooled(windows.axes, [None] * ndim)
    return tuple(map(dict(zip(axes, windows.axes, strict=True)).get, range(ndim)))


def with_whole_axes(x: jax.Array, is_pooled: Sequence[Any]) -> jax.Array:
    """Gathers the pooled axes, where explicit mesh axes shard them."""
    names = zip(is_pooled, jax.typeof(x).sharding.spec, strict=True)
    return align_operands([x], x.ndim, [[None if pooled else name for pooled, name in names]])[0]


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
    """Converts the arguments of `jax.lax.reduce_window`, given the type of its operand.

    Returns None if they are invalid, or if no kernel gives the same result as `jax.lax`.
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
        has_base_dilation = tuple(map(operator.index, spacing)) != ones
    except (TypeError, ValueError, ZeroDivisionError, RuntimeError):
        return None
    # An integer sum wraps in `jax.lax`, and saturates at 32 bits here.
    wraps = op == "sum" and operand.dtype not in FLOAT_TYPES
    is_gathered = any(a and name for a, name in zip(geometry, operand.sharding.spec, strict=True))
    if (
        has_base_dilation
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
    """Whether to avoid merging axes of `x`. Automatic mesh axes would gather a merged axis."""
    has_known_sizes = all(isinstance(size, int) and size > 0 for size in x.shape)
    return has_known_sizes and may_be_partitioned(jax.typeof(x))


def _axis_groups(geometry: Geometry, x: jax.Array) -> list[list[int]]:
    """Groups the axes, from the first pooled one on. Each group becomes one axis of the kernel.

    A pooled axis is a group of its own. Neighbouring kept axes are merged where possible.
    """
    groups: list[list[int]] = []
    for i, axis in enumerate(geometry):
        if axis or (groups and (geometry[i - 1] or _keeps_axes_apart(x))):
            groups.append([i])
        elif groups:
            groups[-1].append(i)
    return groups


def _axes_to_move(geometry: Geometry, x: jax.Array) -> list[int]:
    """Returns the kept axes that must be transposed to become leading axes.

    Left in place, they would be gathered, or would need a size that is known and not 0.
    """
    names, groups = jax.typeof(x).sharding.spec, _axis_groups(geometry, x)

    def must_move(i: int, group: list[int]) -> bool:
        if group is groups[-1]:
            return len(group) > 1 and bool(names[i])
        return bool(names[i]) or not isinstance(x.shape[i], int) or x.shape[i] == 0

    if to_move := [i for group in groups for i in group if not geometry[i] and must_move(i, group)]:
        return to_move
    excess = len(groups) - (not geometry[-1]) - _KERNEL_RANK
    if excess > 0 and _keeps_axes_apart(x):
        return [i for [i] in groups[:-1] if not geometry[i]][:excess]
    return []


def _with_merged_axes(run: OverWindows, x: jax.Array, geometry: Geometry) -> Any:
    """Merges each group of axes, and runs one kernel.

    A group of kept axes becomes the channels if it comes last, and else gets a window of 1.
    """
    groups = _axis_groups(geometry, x)
    sizes = [math.prod(x.shape[i] for i in group) for group in groups]
    axes = [
        geometry[group[0]] or Axis(size, size) for group, size in zip(groups, sizes, strict=True)
    ]
    channels_last = not geometry[-1]
    windows = Windows(tuple(axes[: len(axes) - channels_last]), channels_last, "strided")
    results = run(x.reshape(*x.shape[: groups[0][0]], *sizes), windows)
    return jax.tree.map(lambda y: y.reshape(output_shape(geometry, x.shape)), results)


def in_kernel_layout(
    run: OverWindows, x: jax.Array, geometry: Geometry, keeps_planes: bool = False
) -> Any:
    """Pools up to three axes in one call. With `keeps_planes`, a plane holds no other axis."""
    groups = _axis_groups(geometry, x)[: None if geometry[-1] else -1]
    moved = _axes_to_move(geometry, x)
    if keeps_planes or len(groups) > _KERNEL_RANK:
        moved = sorted({*moved, *(i for group in groups for i in group if not geometry[i])})
    if not moved:
        return _with_merged_axes(run, x, geometry)
    order = [*moved, *(i for i in range(x.ndim) if i not in moved)]
    results = in_kernel_layout(run, x.transpose(order), tuple(geometry[i] for i in order))
    return jax.tree.map(lambda y: y.transpose(np.argsort(order).tolist()), results)


def _pool_in_one_call(
    x: jax.Array, geometry: Geometry, reducer: Reducer, dtype: DType
) -> jax.Array:
    def run(merged: jax.Array, windows: Windows) -> Any:
        return pool_by_spec(PoolSpec(windows, reducer, x.dtype, dtype), merged)

    y: jax.Array = _with_merged_axes(run, x, geometry)
    return y


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def pool_any_axes(x: jax.Array, geometry: Geometry, reducer: Reducer, dtype: DType) -> jax.Array:
    """Pools in as many calls as it takes. Inner axes go first, so ties break in row-major order."""
    if moved := _axes_to_move(geometry, x):
        order = [*moved, *(i for i in range(x.ndim) if i not in moved)]
        return pool_transposed(order, x, geometry, reducer, dtype)
    groups = _axis_groups(geometry, x)[: None if geometry[-1] else -1]
    accumulator = np.promote_types(dtype, np.float32) if dtype in FLOAT_TYPES else np.dtype("int32")
    if len(groups) <= _KERNEL_RANK:
        wraps = reducer.op == "sum" and dtype not in FLOAT_TYPES
        return _pool_in_one_call(x, geometry, reducer, accumulator if wraps else dtype).astype(
            dtype
        )
    cut = groups[-_KERNEL_RANK][0]
    inner, outer = (None,) * cut + geometry[cut:], geometry[:cut] + (None,) * (x.ndim - cut)
    partial = _pool_in_one_call(x, inner, reducer, dtype if reducer.selects else accumulator)
    y: jax.Array = pool_any_axes(partial, outer, reducer, dtype)
    return y


def pool_transposed(
    order: Sequence[int], x: jax.Array, geometry: Geometry, reducer: Reducer, dtype: DType
) -> jax.Array:
    """`pool_any_axes`, with the axes in this order while it groups."""
    moved = tuple(geometry[i] for i in order)
    y: jax.Array = pool_any_axes(x.transpose(order), moved, reducer, dtype)
    return y.transpose(np.argsort(order).tolist())
