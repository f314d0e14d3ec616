"""Computes the gradient of a selection as a segment sum of `dy`, whose ids are the winners.

A GPU kernel that cannot route its winners compares each element with every window on it. Sorting
the winners costs the same for any window.
"""

import functools
import math

import jax
import jax.numpy as jnp

from baracuda_jax._core.arguments import MAX_SIZE
from baracuda_jax._core.explicit import Function
from baracuda_jax._pooling.lax_impl.derivatives import input_gradient
from baracuda_jax._pooling.positions import indices_from_offsets, offsets_from_indices
from baracuda_jax._pooling.specs import PoolSpec
from baracuda_jax._segments.primitives import segment_p
from baracuda_jax._segments.specs import SegmentSpec

# The overlap from which sorting is faster.
_SORTED_OVERLAP = 400
# The sliding kernel routes any window this short along the last two axes, a plane at a time.
_SHORT_WINDOW, _MOST_PLANES = 7, 64


def _is_routed(spec: PoolSpec) -> bool:
    axes = spec.windows.axes
    if spec.saved != "winners":  # a caller's indices may be in any order
        return False
    if all(axis.window <= _SHORT_WINDOW for axis in axes[-2:]):
        return axes[0].overlap <= _MOST_PLANES
    return len(axes) < 3 and not any(axis.stride > 1 and axis.dilation > 1 for axis in axes)


def _backward(spec: PoolSpec, dy: jax.Array, *others: jax.Array) -> list[jax.Array]:
    windows, residuals, dtype = spec.windows, spec.residuals(others), spec.float_accumulator
    ids = residuals.saved
    if spec.saved == "winners":
        ids = indices_from_offsets(spec, ids)
    else:
        ids = jnp.where(offsets_from_indices(spec, ids) == spec.no_offset, -1, ids)
    channels = -spec.core_rank if spec.channels_last else -1

    def as_rows(array: jax.Array) -> jax.Array:
        planes = jnp.moveaxis(array, -1, channels)
        return planes.reshape(*planes.shape[: -len(windows.axes)], math.prod(windows.outputs), 1)

    segments = SegmentSpec("sum", math.prod(windows.sizes), False, dtype, dtype)
    rows = as_rows(dy.astype(dtype)), as_rows(ids.astype(jnp.int32))
    [sums] = segment_p.bind(*rows, spec=segments, native=True)
    planes = sums.reshape(*sums.shape[:-2], *windows.sizes)
    return input_gradient(spec, residuals, jnp.moveaxis(planes, channels, -1))


def backward_by_sorting(spec: PoolSpec, on_cuda: bool) -> Function | None:
    windows = spec.windows
    gains = (
        on_cuda
        and spec.reducer.selects
        and windows.placement == "strided"
        and not windows.kept_axes  # they may be sharded, and could not be merged
        and not _is_routed(spec)
        and math.prod(axis.overlap for axis in windows.axes) >= _SORTED_OVERLAP
        and max(math.prod(windows.sizes), math.prod(windows.outputs)) <= MAX_SIZE
    )
    return functools.partial(_backward, spec) if gains else None
