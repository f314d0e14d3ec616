"""Positions of windows and taps, as arrays that broadcast against a pool's result."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._pooling.specs import PoolSpec
from baracuda_jax._pooling.windows import Axis, Windows


def largest_index() -> int:
    return int(np.iinfo(jnp.result_type(int)).max)


def unravel_tap(windows: Windows, tap: jax.Array) -> list[jax.Array]:
    """Converts a tap's flat number to its number along each pooled axis."""
    numbers: list[jax.Array] = []
    for axis in reversed(windows.axes):
        numbers.insert(0, tap % axis.window)
        tap = tap // axis.window
    return numbers


def _adaptive_bounds(axis: Axis, output: jax.Array) -> tuple[jax.Array, jax.Array]:
    with jax.enable_x64((axis.size + 1) * axis.outputs > 2**31 - 1 or output.dtype == jnp.int64):
        scaled = output.astype(int) * axis.size
        start, end = scaled // axis.outputs, (scaled + axis.size - 1) // axis.outputs + 1
        return start.astype(output.dtype), (end - start).astype(output.dtype)


def _fractional_starts(axis: Axis, output: jax.Array, sample: jax.Array) -> jax.Array:
    last = axis.size - axis.window
    spacing = np.float32(last) / np.float32(max(axis.outputs - 1, 1))
    u = jnp.where(sample > 0, jnp.minimum(sample, 1), 0)
    start = ((output.astype(np.float32) + u) * spacing).astype(int) - (u * spacing).astype(int)
    return jnp.where(output == axis.outputs - 1, last, jnp.minimum(start, last))


def window_bounds(
    windows: Windows, ndim: int, samples: jax.Array | None = None
) -> list[tuple[jax.Array, Any]]:
    """For each pooled axis, every window's start in the unpadded input, and its number of taps."""
    pooled = range(ndim - windows.core_rank, ndim - windows.channels_last)
    bounds: list[tuple[jax.Array, Any]] = []
    for i, (axis, dimension) in enumerate(zip(windows.axes, pooled, strict=True)):
        shape = [axis.outputs if d == dimension else 1 for d in range(ndim)]
        output = lax.broadcasted_iota(jnp.result_type(int), shape, dimension)
        if windows.is_evenly_spaced:
            bounds.append((output * axis.stride - axis.pad_low, axis.window))
        elif samples is None:
            bounds.append(_adaptive_bounds(axis, output))
        else:
            sample = lax.expand_dims(lax.index_in_dim(samples, i, -1, keepdims=False), pooled)
            bounds.append((_fractional_starts(axis, output, sample), axis.window))
    return bounds


def tap_positions(
    windows: Windows, bounds: Sequence[tuple[jax.Array, Any]], tap: jax.Array
) -> list[jax.Array]:
    """For each pooled axis, where `tap` of every window is in the unpadded input."""
    each_axis = zip(windows.axes, bounds, unravel_tap(windows, tap), strict=True)
    return [start + number * axis.dilation for axis, (start, _), number in each_axis]


def flat_positions(windows: Windows, positions: Sequence[jax.Array]) -> jax.Array:
    """Flattens positions within a plane. A result that fits is exact, even if a term wraps."""
    flat = positions[0]
    for axis, position in zip(windows.axes[1:], positions[1:], strict=True):
        flat = flat * axis.size + position
    return flat


def indices_from_offsets(
    spec: PoolSpec, offsets: jax.Array, samples: jax.Array | None = None
) -> jax.Array:
    bounds = window_bounds(spec.windows, offsets.ndim, samples)
    positions = tap_positions(spec.windows, bounds, offsets.astype(int))
    return jnp.where(offsets == spec.no_offset, -1, flat_positions(spec.windows, positions))


def offsets_from_indices(spec: PoolSpec, indices: jax.Array) -> jax.Array:
    """For strided windows. A position that is not an element of its own window gets no offset."""
    windows = spec.windows
    rest, is_inside = indices, (indices >= 0) & (indices < math.prod(windows.sizes))
    offsets, taps = jnp.zeros_like(indices), 1
    bounds = window_bounds(windows, indices.ndim)
    for axis, (start, _) in zip(windows.axes[::-1], bounds[::-1], strict=True):
        rest, position = jnp.divmod(rest, axis.size)
        tap, remainder = jnp.divmod(position - start, axis.dilation)
        is_inside &= (remainder == 0) & (tap >= 0) & (tap < axis.window)
        offsets, taps = offsets + tap * taps, taps * axis.window
    return jnp.where(is_inside, offsets.astype(spec.offset_dtype), spec.no_offset)
