"""`segment_softmax`, and its primitives.

    segment_softmax(x, ids)                   y
    segment_softmax_gradient(dy, ids, x)      dx, and also the tangent of y

Both are defined by the gradient of `segment_logsumexp`. That serves narrow rows, which are slow to
gather, and also sharded rows, `fuse` and higher derivatives.
"""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from collections.abc import Sequence
from typing import Any, SupportsIndex

import jax
import numpy as np
from jax.interpreters import ad
from jax.typing import ArrayLike

from baracuda_jax._core import options
from baracuda_jax._core.autodiff import Arrays, define_linear
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._reduction.dtypes import inexact
from baracuda_jax._reduction.integers import would_cancel
from baracuda_jax._segments import local, rules
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.primitives import segments_of
from baracuda_jax._segments.request import Request
from baracuda_jax._segments.specs import SegmentSpec


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _composed(spec: SegmentSpec, native: bool, x: jax.Array, ids: jax.Array) -> Any:
    spec = spec.of("logsumexp", x.dtype)
    own = segments_of(spec, ids, native)
    _, peak, weight = own.forward(x, ids, spec=spec._replace(saves_stats=True))
    return own.backward(weight, ids, x, peak, spec=spec._replace(is_divided=True))[0]


@_composed.defjvp
def _composed_jvp(
    spec: SegmentSpec, native: bool, primals: Sequence[Any], tangents: Sequence[Any]
) -> Any:
    x, ids = primals
    own = segments_of(spec, ids, native)
    y = _composed(spec, native, x.astype(spec.accumulator), ids)
    terms = y * own.kept(tangents[0])
    tangent = terms - y * own.spread(own.reduce("sum", terms))
    return y.astype(x.dtype), tangent.astype(x.dtype)


def definition(
    spec: SegmentSpec, native: bool, first: jax.Array, ids: jax.Array, *x: jax.Array
) -> Arrays:
    """Takes the operands of either primitive."""
    if spec.op == "softmax":
        return [_composed(spec, native, first, ids)]
    return [_composed_jvp(spec, native, [*x, ids], [first])[1]]


def _lower(platform: str, ctx: Any, *operands: Any, spec: SegmentSpec, native: bool) -> Any:
    defined = functools.partial(definition, spec, native)
    if not rules.takes_kernel(platform, ctx, native) or ctx.avals_in[0].sharding.spec[-2]:
        return rules.lowered(ctx, operands, defined)
    primitive = softmax_p if spec.op == "softmax" else gradient_p
    bind = functools.partial(primitive.bind, native=native)
    if on_shards := rules.on_explicit_shards(bind, spec, ctx):
        return rules.lowered(ctx, operands, on_shards)
    on_device = functools.partial(local.softmax, spec)
    general = defined if rules.piece_count(spec, ctx) > 1 else on_device
    return rules.lowered(ctx, operands, general, on_device)


softmax_p = rules.new_primitive("segment_softmax", rules.types_of_rows, _lower)
gradient_p = rules.new_primitive("segment_softmax_gradient", rules.types_of_rows, _lower)


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, spec: SegmentSpec, native: bool
) -> Any:
    (x, ids), of_gradient = primals, spec._replace(op="softmax_gradient")
    return (
        softmax_p.bind(x, ids, spec=spec, native=native),
        gradient_p.bind(tangents[0], ids, x, spec=of_gradient, native=native),
    )


ad.primitive_jvps[softmax_p] = _jvp
# The Jacobian is symmetric.
define_linear(gradient_p, gradient_p.bind, lambda spec, *arrays: definition(spec, False, *arrays))


def _of_any_type(own: Segments, x: jax.Array) -> jax.Array:
    is_wide = would_cancel("var", x.dtype)  # float32 would lose the differences between integers
    with jax.enable_x64(is_wide or jax.enable_x64.value):
        floats = x.astype(np.float64 if is_wide else inexact(x.dtype))
        spec, native = own.spec.of("softmax", floats.dtype), options.uses_native_kernels()
        if local.is_narrow(x.shape[-1]):
            y = _composed(spec, native, floats, own.ids)
        else:
            [y] = softmax_p.bind(floats, own.ids, spec=spec, native=native)
        return checked_for_nan(y.astype(inexact(x.dtype)))


@naming_our_keywords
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
