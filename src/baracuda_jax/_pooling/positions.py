"""Positions of taps, as arrays that broadcast against a pool's result."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._pooling.specs import MaxSpec
from baracuda_jax._pooling.windows import Windows


def largest_index() -> int:
    return int(np.iinfo(jnp.result_type(int)).max)


def unravel_tap(windows: Windows, tap: jax.Array) -> list[jax.Array]:
    """A tap's number along each pooled axis."""
    numbers: list[jax.Array] = []
    for axis in reversed(windows.axes):
        numbers.insert(0, tap % axis.window)
        tap = tap // axis.window
    return numbers


def tap_positions(windows: Windows, ndim: int, numbers: Sequence[Any]) -> list[jax.Array]:
    """For each pooled axis, where tap `numbers[axis]` of every window is in the unpadded input."""
    positions = []
    for i, axis in enumerate(windows.axes):
        dimension = ndim - windows.core_rank + i
        shape = [axis.outputs if d == dimension else 1 for d in range(ndim)]
        output = lax.broadcasted_iota(jnp.result_type(int), shape, dimension)
        positions.append(output * axis.stride - axis.pad_low + numbers[i] * axis.dilation)
    return positions


def indices_from_offsets(spec: MaxSpec, offsets: jax.Array) -> jax.Array:
    """Flat positions in a plane. Steps may wrap; a result that fits is still exact."""
    windows = spec.windows
    numbers = unravel_tap(windows, offsets.astype(int))
    indices, *positions = tap_positions(windows, offsets.ndim, numbers)
    for axis, position in zip(windows.axes[1:], positions, strict=True):
        indices = indices * axis.size + position
    return jnp.where(offsets == spec.no_offset, -1, indices)
