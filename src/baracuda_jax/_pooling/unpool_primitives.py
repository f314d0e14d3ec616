"""The unpooling primitives. Each is the other's transpose."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from baracuda_jax._core.autodiff import define_linear
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._pooling.lax_impl import unpool
from baracuda_jax._pooling.specs import UnpoolSpec
from baracuda_jax._pooling.windows import with_pooled

_INDICES_PER_RANGE = 1024
_FEWEST_PIXELS = 32  # of channels, that are worth a range
_RANGE_WORDS = 4


def _like_planes(spec: UnpoolSpec, y: Any, _: Any) -> list[ResultType]:
    return [(with_pooled(spec.sizes, y.shape, spec.channels_last), y.dtype)]


def _like_indices(spec: UnpoolSpec, planes: Any, indices: Any) -> list[ResultType]:
    return [(indices.shape, planes.dtype)]


def _ranges(spec: UnpoolSpec, _: Any, indices: Any) -> list[ResultType]:
    """Room for a GPU to note the least and the greatest of each run of indices."""
    leading, count = indices.shape[: indices.ndim - spec.core_rank], math.prod(spec.outputs)
    if spec.channels_last and count >= _FEWEST_PIXELS:
        runs = -(-count // _INDICES_PER_RANGE)
        return [((*leading, indices.shape[-1], runs, _RANGE_WORDS), np.uint32)]
    runs = count // _INDICES_PER_RANGE
    return [((*leading, runs, _RANGE_WORDS), np.uint32)] if runs else []


def _channels(spec: UnpoolSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    """Returns the kept axes: the channel axis of each array, if the channels are last."""
    rank = operands[0].ndim
    of_scratch = [(rank - spec.core_rank,)] * (len(results) - 1)
    return [*[(rank - 1,)] * 3, *of_scratch] if spec.channels_last else []


unpool_p = define_primitive(
    "unpool",
    results=_like_planes,
    lax_impl=unpool.forward,
    target="baracuda_unpool_v1",
    cuda_scratch=_ranges,
    kept_axes=_channels,
)
unpool_backward_p = define_primitive(
    "unpool_backward",
    results=_like_indices,
    lax_impl=unpool.backward,
    target="baracuda_unpool_backward_v1",
    cuda_scratch=_ranges,
    kept_axes=_channels,
)

define_linear(unpool_p, unpool_backward_p.bind, unpool.forward)
define_linear(unpool_backward_p, unpool_p.bind, unpool.backward)
