"""Runs a kernel on each shard under automatic mesh axes, unless they shard an axis it needs whole.

XLA chooses those shardings after lowering. So the program also holds results that are right for any
sharding, and a callback of the partitioner picks one of the two. The other is dead code.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir

from baracuda_jax._core.autodiff import Arrays
from baracuda_jax._core.explicit import shard_count
from baracuda_jax._core.sharding import most_shards

OnShard = Callable[[Arrays, Arrays], Arrays]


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


def _rule(is_whole: Sequence[bool], operands: int, results: int) -> str:
    """All arrays share the axes that may be split. A general result shares all with its own."""
    factors = [
        " ".join(f"w{array}_{i}" if whole else f"k{i}" for i, whole in enumerate(is_whole))
        for array in range(operands)
    ]
    return f"{', '.join(factors)} -> {', '.join(factors[:results])}"


def _parts(sharding: Any, rank: int) -> list[int]:
    count = sharding.num_devices  # which any sharding divides
    return [count // size for size in sharding.shard_shape((count,) * rank)]


def choose(
    is_whole: Sequence[bool], on_shard: OnShard, general: Arrays, operands: Arrays
) -> Arrays:
    """Gives `general`, or `on_shard(general, operands)`, which may use only the types of `general`.

    All arrays have an axis for each entry of `is_whole`. Lower this with `lower_choice`.
    """
    if any(size >= 2**31 for array in (*general, *operands) for size in array.shape):
        return general  # JAX 0.10.2 cannot parse a sharding rule with such an axis
    count, rank = len(general), len(is_whole)
    has_x64 = jax.enable_x64.value  # the callback runs later, in the compiler

    def take_general(*arrays: jax.Array) -> Arrays:
        return arrays[:count]

    def take_native(*arrays: jax.Array) -> Arrays:
        no_mesh = jax.sharding.AbstractMesh((), ())  # the caller's does not describe a shard
        with jax.enable_x64(has_x64), jax.sharding.use_abstract_mesh(no_mesh):
            return tuple(on_shard(arrays[:count], arrays[count:]))

    def partition(mesh: Any, arrays: Sequence[Any], results: Sequence[Any]) -> Any:
        own = tuple(each.sharding for each in arrays)
        given = [*(each.sharding for each in results), *own]
        parts = [_parts(each, rank) for each in given]
        if any(whole and each[i] > 1 for each in parts for i, whole in enumerate(is_whole)):
            return mesh, take_general, own[:count], own
        finest = given[parts.index(max(parts, key=math.prod))]
        return mesh, take_native, (finest,) * count, (finest,) * len(own)

    choice: Any = custom_partitioning(take_general)
    choice.def_partition(
        partition,
        # This is for GSPMD, where Shardy takes the rule.
        lambda _, arrays, __: tuple(each.sharding for each in arrays[:count]),
        decode_shardings=False,
        sharding_rule=_rule(is_whole, count + len(operands), count),
    )
    chosen: Arrays = choice(*general, *operands)
    return chosen


def lower_choice(ctx: Any, function: OnShard, general: Any, operands: Any) -> Any:
    """Lowers `function(general, operands)`, which calls `choose`.

    `custom_partitioning` needs a list of devices, of which only the length counts here. JAX gives
    the true one only to programs that it then refuses to export for an `AbstractMesh`.
    """
    axes = ctx.module_context.axis_context
    count = axes.mesh.size if isinstance(axes, mlir.SPMDAxisContext) else axes.num_devices
    axes = mlir.ShardingContext(count, (jax.devices()[0],) * count)
    ctx = ctx.replace(
        module_context=ctx.module_context.replace(axis_context=axes),
        avals_in=[*ctx.avals_out, *ctx.avals_in],
    )
    first = len(general)
    lower = mlir.lower_fun(lambda *arrays: function(arrays[:first], arrays[first:]))
    return lower(ctx, *general, *operands)


def unless_sharded(ctx: Any, axes: Sequence[int], results: Any, general: Any) -> Any:
    """Lowers to `results`, or to `general` if one of these axes turns out to be sharded."""
    is_whole = [axis in axes for axis in range(ctx.avals_out[0].ndim)]
    choice = functools.partial(choose, is_whole, lambda _, own: own)
    return lower_choice(ctx.replace(avals_in=ctx.avals_out), choice, general, results)
