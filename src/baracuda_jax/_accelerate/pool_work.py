"""Counts the work of a pool on its own, as our kernels would do it and as XLA would."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from baracuda_jax._accelerate.cost_model import Work
from baracuda_jax._pooling.any_axes import Geometry, output_shape, tap_count


def _count(shape: Sequence[Any]) -> int:
    """A symbolic size counts as 1."""
    return math.prod(size for size in shape if isinstance(size, int))


def of_pool(
    op: str, geometry: Geometry, is_gradient: bool, shape: Sequence[Any], dtype: Any
) -> tuple[Work, Work]:
    """Returns our work and XLA's, for a forward pass or the gradient of a sum.

    XLA is taken to fuse an elementwise neighbour on either side, which we could not.
    """
    inputs, outputs = _count(shape), _count(output_shape(geometry, shape))
    moved = (inputs + outputs) * jnp.dtype(dtype).itemsize
    taps = tap_count(geometry) * (inputs if is_gradient else outputs)
    repeated = max(taps - inputs, 0)
    axes = [axis for axis in geometry if axis and axis.window > 1]
    overlaps = any(is_gradient or axis.window > axis.stride for axis in axes)
    converts = dtype in (jnp.float16, jnp.bfloat16) and (op == "sum" or overlaps)
    last = max(i for i, axis in enumerate(geometry) if axis)
    has_channels, is_plane = last < len(shape) - 1, len(axes) > 1
    ours = Work(3, 3 * moved, overlapped=inputs * overlaps, lines=_count(shape[:last]))
    return ours, Work(
        1,
        moved,
        runs=repeated / max(_count(shape[last + 1 :]), 1) * (is_plane and has_channels),
        repeated_taps=repeated,
        half_taps=taps * converts,
        zero_taps=repeated * (is_gradient and outputs < inputs),
        # XLA makes vectors only of a short window on one axis.
        overlapped=ours.overlapped * (is_plane or any(axis.window >= 32 for axis in axes)),
    )


def saved_by_winners(geometry: Geometry, shape: Sequence[Any], dtype: Any) -> int:
    """In the gradient of a max, XLA reads the input again, and writes zeros before it scatters.
    We write a byte for each window, and read it.
    """
    input_bytes: int = _count(shape) * jnp.dtype(dtype).itemsize
    return 2 * (input_bytes - _count(output_shape(geometry, shape)))
