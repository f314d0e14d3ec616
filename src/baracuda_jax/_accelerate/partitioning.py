"""Runs a kernel on each shard under automatic mesh axes, unless they shard a pooled axis.

XLA chooses those shardings after lowering. So the program holds XLA's own pool too, and a callback
of the partitioner picks one of the two. The other is dead code.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning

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


@functools.cache
def request_for_devices() -> Any:
    """A jaxpr that never runs. JAX tells a lowering its devices, as `custom_partitioning` needs,
    only if it has seen such a call in the program or in a parameter of one of its primitives."""
    return jax.make_jaxpr(_choice((), lambda: jax.numpy.zeros(())))(0.0)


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
    def take_original(original: jax.Array, *_: jax.Array) -> jax.Array:
        return original

    def take_native(_: jax.Array, *operands: jax.Array) -> jax.Array:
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


def on_shards_or_original(geometry: Geometry, native: Pool, original: Pool) -> Pool:
    return lambda *operands: _choice(geometry, native)(original(*operands), *operands)
