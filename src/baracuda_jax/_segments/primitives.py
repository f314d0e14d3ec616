"""The segment primitives and their derivatives.

They take the ids as they are, and lower to the calls of `local.py`:

    segment(x, ids)                           y, [stats]
    segment_backward(dy, ids, [x, stats])     dx
    segment_tangent(t, ids, x, stats)         the tangent of y
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from baracuda_jax._core.autodiff import Arrays, define_linear, define_transpose
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import result_types
from baracuda_jax._segments import definitions, local, rules, splitting
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.specs import SegmentSpec


def _forward_types(x: Any, *others: Any, spec: SegmentSpec, native: bool) -> list[Any]:
    return result_types(
        [x, *others], local.forward_results(spec, x), 2, [None, x.sharding.spec[-1]]
    )


def segments_of(spec: SegmentSpec, ids: jax.Array, native: bool) -> Segments:
    binds = (
        functools.partial(each.bind, native=native) for each in (segment_p, segment_backward_p)
    )
    return Segments(spec, ids, *binds)


def _defined(definition: Callable[..., Arrays], native: bool, spec: SegmentSpec) -> Function:
    return lambda first, ids, *others: definition(segments_of(spec, ids, native), first, *others)


def _lower_forward(platform: str, ctx: Any, *operands: Any, spec: SegmentSpec, native: bool) -> Any:
    bind = functools.partial(segment_p.bind, native=native)
    has_kernel = rules.takes_kernel(platform, ctx, native)
    defined = _defined(definitions.forward, native, spec)
    if not (has_kernel or spec.is_monoid):
        return rules.lowered(ctx, operands, defined)
    if ctx.avals_in[0].sharding.spec[-2]:
        return rules.lowered(
            ctx,
            operands,
            splitting.monoid_on_shards(bind, spec, ctx) if spec.is_monoid else defined,
        )
    if on_shards := rules.on_explicit_shards(bind, spec, ctx):
        return rules.lowered(ctx, operands, on_shards)
    on_device: Function = functools.partial(local.forward, spec, has_kernel)
    general = on_device
    if (count := rules.piece_count(spec, ctx)) > 1:
        in_pieces = functools.partial(splitting.monoid_in_pieces, bind, spec, count)
        general = in_pieces if spec.is_monoid else defined
    return rules.lowered(ctx, operands, general, on_device if has_kernel else None)


def _lower_backward(
    platform: str, ctx: Any, *operands: Any, spec: SegmentSpec, native: bool
) -> Any:
    bind = functools.partial(segment_backward_p.bind, native=native)
    has_kernel = rules.takes_kernel(platform, ctx, native)
    if spec.op == "prod" or not (has_kernel or spec.is_linear):
        definition: Any = definitions.weighted_powers if spec.is_divided else definitions.backward
        return rules.lowered(ctx, operands, _defined(definition, native, spec))
    if spec.op in ("mean", "var", "std") and not spec.is_divided:
        return rules.lowered(ctx, operands, _defined(_with_dy_divided, native, spec))
    if on_shards := rules.on_explicit_shards(bind, spec, ctx):
        return rules.lowered(ctx, operands, on_shards)
    general = on_device = functools.partial(local.backward, spec, has_kernel)
    if (count := rules.piece_count(spec, ctx)) > 1:
        general = functools.partial(splitting.gradient_in_pieces, bind, spec, count)
    return rules.lowered(ctx, operands, general, on_device if has_kernel else None)


def _with_dy_divided(own: Segments, dy: jax.Array, *residuals: jax.Array) -> Arrays:
    """The backward kernels do not know how many rows a segment has."""
    spec, counts = own.spec, own.counts()
    if spec.op == "std":  # a last stat that is not negative has been divided already
        counts = jnp.where(residuals[-1] < 0, counts, 1)
    spec = spec._replace(op="sum") if spec.op == "mean" else spec._replace(is_divided=True)
    results: Arrays = own.backward(dy.astype(counts.dtype) / counts, own.ids, *residuals, spec=spec)
    return results


def _lower_tangent(_: str, ctx: Any, *operands: Any, spec: SegmentSpec, native: bool) -> Any:
    return rules.lowered(ctx, operands, _defined(definitions.tangent, native, spec))


segment_p = rules.new_primitive("segment", _forward_types, _lower_forward)
segment_backward_p = rules.new_primitive("segment_backward", rules.types_of_rows, _lower_backward)
segment_tangent_p = rules.new_primitive("segment_tangent", _forward_types, _lower_tangent)


def _bind_tangent(*operands: Any, spec: SegmentSpec, native: bool) -> Any:
    primitive = segment_p if spec.is_linear else segment_tangent_p
    return primitive.bind(*operands, spec=spec, native=native)


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, spec: SegmentSpec, native: bool
) -> Any:
    """Stats get no tangent. Higher derivatives use the definitions, which read only `x`."""
    (x, ids), plain = primals, spec._replace(saves_stats=False)
    y, *stats = segment_p.bind(
        x, ids, spec=spec._replace(saves_stats=spec.num_stats > 0), native=native
    )
    residuals = [] if spec.is_linear else [x, *stats]
    [tangent] = _bind_tangent(tangents[0], ids, *residuals, spec=plain, native=native)
    stats *= spec.saves_stats
    return [y, *stats], [tangent, *(ad.Zero(jax.typeof(each)) for each in stats)]


def _differentiable(definition: Callable[..., Arrays]) -> Function:
    return lambda spec, *operands: _defined(definition, False, spec)(*operands)


ad.primitive_jvps[segment_p] = _jvp
define_transpose(segment_p, segment_backward_p.bind)
define_linear(segment_tangent_p, segment_backward_p.bind, _differentiable(definitions.tangent))
define_linear(segment_backward_p, _bind_tangent, _differentiable(definitions.backward))
