"""The typing, batching and sharding rules that the segment primitives share."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from baracuda_jax._core import explicit, partitioning, sharding
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import define_lowering, result_types, runs_kernels
from baracuda_jax._core.primitive import batch_axis_first, define_evaluation
from baracuda_jax._segments import splitting
from baracuda_jax._segments.specs import SegmentSpec


def types_of_rows(dy: Any, ids: Any, *_: Any, spec: SegmentSpec, native: bool) -> list[Any]:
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


def new_primitive(name: str, types: Callable[..., Any], lower: Callable[..., Any]) -> Primitive:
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


def takes_kernel(platform: str, ctx: Any, native: bool) -> bool:
    """A GPU's scratch depends on the width."""
    is_unknown = platform == "cuda" and jax.export.is_symbolic_dim(ctx.avals_in[0].shape[-1])
    return native and runs_kernels(platform) and not is_unknown


def on_explicit_shards(bind: Function, spec: SegmentSpec, ctx: Any) -> Function | None:
    if not explicit.has_sharded_core(ctx.avals_in, ctx.avals_in[0].ndim):
        return None
    specs = [each.sharding.spec for each in ctx.avals_out]
    return explicit.on_each_shard(functools.partial(bind, spec=spec), ctx.avals_in, specs)


def piece_count(spec: SegmentSpec, ctx: Any) -> int:
    shards = sharding.automatic_shards(ctx)
    return 1 if spec.is_piece or shards == 1 else math.gcd(ctx.avals_in[1].shape[-2], shards)


def lowered(ctx: Any, operands: Any, general: Function, on_device: Function | None = None) -> Any:
    """`general` is right for any sharding, and `on_device` for a shard with all the rows."""
    shards = sharding.automatic_shards(ctx)
    is_empty = any(x.size == 0 for x in (*ctx.avals_in, *ctx.avals_out))
    if not on_device or shards == 1 or is_empty or not partitioning.is_partitioned(ctx):
        return mlir.lower_fun(general)(ctx, *operands)
    fallback = mlir.lower_fun(general)(ctx.replace(), *operands)  # a context serves only once
    switch = functools.partial(splitting.unless_rows_are_sharded, on_device, shards)
    return partitioning.lower_switch(ctx, switch, fallback, operands)
