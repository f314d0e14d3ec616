"""The unpooling primitives. Each is the other's transpose."""

from collections.abc import Sequence
from typing import Any

import jax

from baracuda_jax._core.autodiff import define_linear
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.scratch import planned_scratch
from baracuda_jax._pooling.lax_impl import unpool
from baracuda_jax._pooling.specs import UnpoolSpec
from baracuda_jax._pooling.windows import with_pooled

_TARGET = "baracuda_unpool_v1"


def _like_planes(spec: UnpoolSpec, y: Any, _: Any) -> list[ResultType]:
    return [(with_pooled(spec.sizes, y.shape, spec.channels_last), y.dtype)]


def _like_indices(spec: UnpoolSpec, planes: Any, indices: Any) -> list[ResultType]:
    return [(indices.shape, planes.dtype)]


def _scratch(spec: UnpoolSpec, values: Any, indices: Any) -> list[ResultType]:
    """Both passes need the same: some for each plane."""
    y = jax.ShapeDtypeStruct(indices.shape, values.dtype)
    first_axes = (*y.shape[: y.ndim - spec.core_rank], *y.shape[-1:] * spec.channels_last)
    return planned_scratch(_TARGET, spec, [y, indices], _like_planes(spec, y, indices), first_axes)


def _channels(spec: UnpoolSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    """Returns the kept axes: the channel axis of each array, if the channels are last."""
    rank = operands[0].ndim
    of_scratch = [(rank - spec.core_rank,)] * (len(results) - 1)
    return [*[(rank - 1,)] * 3, *of_scratch] if spec.channels_last else []


unpool_p = define_primitive(
    "unpool",
    results=_like_planes,
    lax_impl=unpool.forward,
    target=_TARGET,
    cuda_scratch=_scratch,
    kept_axes=_channels,
)
unpool_backward_p = define_primitive(
    "unpool_backward",
    results=_like_indices,
    lax_impl=unpool.backward,
    target="baracuda_unpool_backward_v1",
    cuda_scratch=_scratch,
    kept_axes=_channels,
)

define_linear(unpool_p, unpool_backward_p.bind, unpool.forward)
define_linear(unpool_backward_p, unpool_p.bind, unpool.backward)
