"""Runs a kernel on each shard under automatic mesh axes, unless they shard a pooled axis.

XLA chooses those shardings after lowering. So the program holds XLA's own pool too, and a callback
of the partitioner picks one of the two. The other is dead code.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir

from baracuda_jax._core.explicit import shard_count
from baracuda_jax._core.sharding import most_shards
from baracuda_jax._pooling.folding import Geometry

Pool = Callable[..., jax.Array]


def may_be_partitioned(aval: Any) -> bool:
    """While tracing. A type need not name the mesh that `jit` will be given."""
    mesh = aval.sharding.mesh
    return (jax.device_count() if mesh.empty else shard_count(mesh, mesh.auto_axes)) > 1


def is_partitioned(ctx: Any) -> bool:
    """While lowering. An exported program cannot hold a callback."""
    if ctx.module_context.lowering_parameters.for_export:
        return False
    aval = ctx.avals_in[0]
    return most_shards(ctx) > 1 and (aval.sharding.mesh.empty or may_be_partitioned(aval))


def _rule(geometry: Geometry, count: int) -> str:
    """The operands share the kept axes. The first shares all with the result."""

    def factors(operand: int) -> str:
        return " ".join(f"p{operand}_{i}" if a else f"k{i}" for i, a in enumerate(geometry))

    return f"{', '.join(map(factors, range(count)))} -> {factors(0)}"


def _splits_a_window(geometry: Geometry, sharding: Any) -> bool:
    whole = (sharding.num_devices,) * len(geometry)  # which any sharding divides
    sizes = zip(geometry, sharding.shard_shape(whole), whole, strict=True)
    return any(axis and part != size for axis, part, size in sizes)


def _choice(geometry: Geometry, native: Pool) -> Any:
    has_x64 = jax.enable_x64.value  # the callback runs later, in the compiler

    def take_original(original: jax.Array, *_: jax.Array) -> jax.Array:
        return original

    def take_native(_: jax.Array, *operands: jax.Array) -> jax.Array:
        with jax.enable_x64(has_x64):
            return native(*operands)

    def partition(mesh: Any, operands: Sequence[Any], result: Any) -> Any:
        own = [each.sharding for each in operands]
        if any(_splits_a_window(geometry, sharding) for sharding in (*own, result.sharding)):
            return mesh, take_original, own[0], tuple(own)
        return mesh, take_native, result.sharding, (result.sharding,) * len(own)

    choice: Any = custom_partitioning(take_original)
    choice.def_partition(
        partition,
        lambda _, operands, __: operands[0].sharding,  # for GSPMD, where Shardy takes the rule
        decode_shardings=False,
        sharding_rule=lambda _, operands, __: _rule(geometry, len(operands)),
    )
    return choice


def _with_devices(ctx: Any) -> Any:
    """`custom_partitioning` needs a list of devices, of which only the length counts here.

    JAX gives the true one only to programs that it then refuses to export for an `AbstractMesh`.
    """
    axes = ctx.module_context.axis_context
    count = axes.mesh.size if isinstance(axes, mlir.SPMDAxisContext) else axes.num_devices
    axes = mlir.ShardingContext(count, (jax.devices()[0],) * count)
    return ctx.replace(module_context=ctx.module_context.replace(axis_context=axes))


def lower_choice(ctx: Any, operands: Any, geometry: Geometry, native: Pool, original: Pool) -> Any:
    choice_ctx = _with_devices(ctx).replace(avals_in=[*ctx.avals_out, *ctx.avals_in])
    results = mlir.lower_fun(original, multiple_results=False)(ctx, *operands)
    if any(size >= 2**31 for aval in choice_ctx.avals_in for size in aval.shape):
        return results  # JAX 0.10.2 cannot parse a sharding rule with such an axis
    choice = mlir.lower_fun(_choice(geometry, native), multiple_results=False)
    return choice(choice_ctx, *results, *operands)
