"""The segment primitives and their derivatives.

They take the ids as they are, and lower to the calls of `local.py`:

    segment(x, ids)                           y, [stats]
    segment_backward(dy, ids, [x, stats])     dx
    segment_tangent(t, ids, x, stats)         the tangent of y
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from baracuda_jax._core import explicit, partitioning, sharding
from baracuda_jax._core.autodiff import Arrays, define_linear, define_transpose
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import define_lowering, result_types, runs_kernels
from baracuda_jax._core.primitive import batch_axis_first, define_evaluation
from baracuda_jax._segments import definitions, local, splitting
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.specs import SegmentSpec


def _forward_types(x: Any, *others: Any, spec: SegmentSpec, native: bool) -> list[Any]:
    return result_types(
        [x, *others], local.forward_results(spec, x), 2, [None, x.sharding.spec[-1]]
    )


def _backward_types(dy: Any, ids: Any, *_: Any, spec: SegmentSpec, native: bool) -> list[Any]:
    shape = *dy.shape[:-2], ids.shape[-2], dy.shape[-1]
    core = [ids.sharding.spec[-2], dy.sharding.spec[-1]]
    return result_types([dy, ids], [(shape, spec.input_dtype)], 2, core)


def _batch(primitive: Primitive, axis: Any, operands: Any, dims: Any, **params: Any) -> Any:
    """Ids that are not mapped are not repeated, so they are sorted only once."""
    is_mapped = any(dim is not None for dim in dims)
    if is_mapped:
        ids, operands = operands[1], batch_axis_first(axis, operands, dims)
        if dims[1] is None:
            operands[1] = ids[None]
    results = primitive.bind(*operands, **params)
    return results, [0 if is_mapped else None] * len(results)


def _primitive(name: str, types: Callable[..., Any], lower: Callable[..., Any]) -> Primitive:
    def on_its_mesh(platform: str, ctx: Any, *operands: Any, **params: Any) -> Any:
        """Without a current mesh, the arrays that lowering makes would not be sharded."""
        if not explicit.has_sharded_core(ctx.avals_in, ctx.avals_in[0].ndim):
            return lower(platform, ctx, *operands, **params)
        with jax.sharding.use_abstract_mesh(explicit.mesh_of(ctx.avals_in)):
            return lower(platform, ctx, *operands, **params)

    primitive = Primitive(f"baracuda_{name}")
    primitive.multiple_results = True
    define_evaluation(primitive)
    primitive.def_abstract_eval(types)
    batching.fancy_primitive_batchers[primitive] = functools.partial(_batch, primitive)
    define_lowering(primitive, on_its_mesh)
    return primitive


def segments_of(spec: SegmentSpec, ids: jax.Array, native: bool) -> Segments:
    binds = (
        functools.partial(each.bind, native=native) for each in (segment_p, segment_backward_p)
    )
    return Segments(spec, ids, *binds)


def _defined(definition: Callable[..., Arrays], native: bool, spec: SegmentSpec) -> Function:
    return lambda first, ids, *others: definition(segments_of(spec, ids, native), first, *others)


def _has_kernel(platform: str, ctx: Any, native: bool) -> bool:
    """A GPU's scratch depends on the width."""
    is_unknown = platform == "cuda" and jax.export.is_symbolic_dim(ctx.avals_in[0].shape[-1])
    return native and runs_kernels(platform) and not is_unknown


def _on_explicit_shards(bind: Function, spec: SegmentSpec, ctx: Any) -> Function | None:
    if not explicit.has_sharded_core(ctx.avals_in, ctx.avals_in[0].ndim):
        return None
    specs = [each.sharding.spec for each in ctx.avals_out]
    return explicit.on_each_shard(functools.partial(bind, spec=spec), ctx.avals_in, specs)


def _pieces(spec: SegmentSpec, ctx: Any) -> int:
    shards = sharding.automatic_shards(ctx)
    return 1 if spec.is_piece or shards == 1 else math.gcd(ctx.avals_in[1].shape[-2], shards)


def _lowered(ctx: Any, operands: Any, general: Function, on_device: Function | None = None) -> Any:
    """`general` is right for any sharding, and `on_device` for a shard with all the rows."""
    shards = sharding.automatic_shards(ctx)
    is_empty = any(x.size == 0 for x in (*ctx.avals_in, *ctx.avals_out))
    if not on_device or shards == 1 or is_empty or not partitioning.is_partitioned(ctx):
        return mlir.lower_fun(general)(ctx, *operands)
    fallback = mlir.lower_fun(general)(ctx.replace(), *operands)  # a context serves only once
    switch = functools.partial(splitting.unless_rows_are_sharded, on_device, shards)
    return partitioning.lower_switch(ctx, switch, fallback, operands)


def _lower_forward(platform: str, ctx: Any, *operands: Any, spec: SegmentSpec, native: bool) -> Any:
    bind = functools.partial(segment_p.bind, native=native)
    has_kernel = _has_kernel(platform, ctx, native)
    defined = _defined(definitions.forward, native, spec)
    if not (has_kernel or spec.is_monoid):
        return _lowered(ctx, operands, defined)
    if ctx.avals_in[0].sharding.spec[-2]:
        return _lowered(
            ctx,
            operands,
            splitting.monoid_on_shards(bind, spec, ctx) if spec.is_monoid else defined,
        )
    if on_shards := _on_explicit_shards(bind, spec, ctx):
        return _lowered(ctx, operands, on_shards)
    on_device: Function = functools.partial(local.forward, spec, has_kernel)
    general = on_device
    if (count := _pieces(spec, ctx)) > 1:
        in_pieces = functools.partial(splitting.monoid_in_pieces, bind, spec, count)
        general = in_pieces if spec.is_monoid else defined
    return _lowered(ctx, operands, general, on_device if has_kernel else None)


def _lower_backward(
    platform: str, ctx: Any, *operands: Any, spec: SegmentSpec, native: bool
) -> Any:
    bind = functools.partial(segment_backward_p.bind, native=native)
    has_kernel = _has_kernel(platform, ctx, native)
    if spec.op == "prod" or not (has_kernel or spec.is_linear):
        definition: Any = definitions.weighted_powers if spec.is_divided else definitions.backward
        return _lowered(ctx, operands, _defined(definition, native, spec))
    if spec.op in ("mean", "var", "std") and not spec.is_divided:
        return _lowered(ctx, operands, _defined(_with_dy_divided, native, spec))
    if on_shards := _on_explicit_shards(bind, spec, ctx):
        return _lowered(ctx, operands, on_shards)
    general = on_device = functools.partial(local.backward, spec, has_kernel)
    if (count := _pieces(spec, ctx)) > 1:
        general = functools.partial(splitting.gradient_in_pieces, bind, spec, count)
    return _lowered(ctx, operands, general, on_device if has_kernel else None)


def _with_dy_divided(own: Segments, dy: jax.Array, *residuals: jax.Array) -> Arrays:
    """The backward kernels do not know how many rows a segment has."""
    spec, counts = own.spec, own.counts()
    if spec.op == "std":  # a last stat that is not negative has been divided already
        counts = jnp.where(residuals[-1] < 0, counts, 1)
    spec = spec._replace(op="sum") if spec.op == "mean" else spec._replace(is_divided=True)
    results: Arrays = own.backward(dy.astype(counts.dtype) / counts, own.ids, *residuals, spec=spec)
    return results


def _lower_tangent(_: str, ctx: Any, *operands: Any, spec: SegmentSpec, native: bool) -> Any:
    return _lowered(ctx, operands, _defined(definitions.tangent, native, spec))


segment_p = _primitive("segment", _forward_types, _lower_forward)
segment_backward_p = _primitive("segment_backward", _backward_types, _lower_backward)
segment_tangent_p = _primitive("segment_tangent", _forward_types, _lower_tangent)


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
