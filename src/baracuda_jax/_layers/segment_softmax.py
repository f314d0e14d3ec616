"""`segment_softmax`, which is the gradient of `segment_logsumexp`."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from collections.abc import Sequence
from typing import Any, SupportsIndex

import jax
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core import options
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._fusion.transform import fuse
from baracuda_jax._reduction.dtypes import inexact
from baracuda_jax._reduction.integers import would_cancel
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.local import is_narrow
from baracuda_jax._segments.primitives import segments_of
from baracuda_jax._segments.request import Request
from baracuda_jax._segments.specs import SegmentSpec


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _softmax(spec: SegmentSpec, native: bool, x: jax.Array, ids: jax.Array) -> Any:
    spec = spec.of("logsumexp", x.dtype)
    own = segments_of(spec, ids, native)
    _, peak, weight = own.forward(x, ids, spec=spec._replace(saves_stats=True))
    return own.backward(weight, ids, x, peak, spec=spec._replace(is_divided=True))[0]


@_softmax.defjvp
def _jvp(spec: SegmentSpec, native: bool, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    x, ids = primals
    own = segments_of(spec, ids, native)
    y = _softmax(spec, native, x.astype(spec.accumulator), ids)
    terms = y * own.kept(tangents[0])
    tangent = terms - y * own.spread(own.reduce("sum", terms))
    return y.astype(x.dtype), tangent.astype(x.dtype)


def _of_any_type(own: Segments, x: jax.Array) -> jax.Array:
    is_wide = would_cancel("var", x.dtype)  # float32 would lose the differences between integers
    with jax.enable_x64(is_wide or jax.enable_x64.value):
        floats = x.astype(np.float64 if is_wide else inexact(x.dtype))
        spec = own.spec.of("logsumexp", floats.dtype)
        function: Any = functools.partial(_softmax, spec, options.uses_native_kernels())
        # Its gradient then writes no other array. A CPU gathers narrow rows too slowly for that.
        y = (function if is_narrow(x.shape[-1]) else fuse(function))(floats, own.ids)
        return checked_for_nan(y.astype(inexact(x.dtype)))


def segment_softmax(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
) -> jax.Array:
    """Takes the softmax over the rows of each segment. The result has the shape of `data`.

    A dropped row gives zeros, and so does a segment that is all `-inf`. Integers give floats.
    `segment_sum` describes the arguments.
    """
    request = Request("segment_softmax", data, segment_ids, num_segments, indices_are_sorted)
    return request.run(_of_any_type)
