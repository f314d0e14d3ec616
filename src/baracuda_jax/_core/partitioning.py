"""Switches between a kernel and a fallback, once XLA has chosen the shardings.

Under automatic mesh axes, XLA chooses shardings after lowering, and may shard an axis that a kernel
needs whole. So the program also computes a fallback result, which is right for any sharding. A
`custom_partitioning` callback then picks one of the two, and XLA deletes the other as dead code.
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
from baracuda_jax._core.sharding import max_shards

OnShard = Callable[[Arrays, Arrays], Arrays]


def may_be_partitioned(aval: Any) -> bool:
    """Whether automatic mesh axes might shard this type, as far as tracing can tell.

    A type need not name the mesh that `jit` will be given.
    """
    mesh = aval.sharding.mesh
    return (jax.device_count() if mesh.empty else shard_count(mesh, mesh.auto_axes)) > 1


def is_partitioned(ctx: Any) -> bool:
    """Whether the program being lowered has automatic mesh axes and can hold a switch.

    An exported program cannot, because the switch is a Python callback.
    """
    if ctx.module_context.lowering_parameters.for_export:
        return False
    aval = ctx.avals_in[0]
    return max_shards(ctx) > 1 and (aval.sharding.mesh.empty or may_be_partitioned(aval))


def _sharding_rule(needs_whole: Sequence[bool], arrays: Arrays, results: int) -> dict[str, Any]:
    """Returns Shardy's rule for a switch, and the sizes of the factors that it cannot infer.

    All arrays have the same factor on an axis that may be split, and longer ones a second factor
    after it. On the other axes, each result has the factors of its own fallback.
    """
    shortest, sizes = _shortest(arrays), {}

    def factor(array: int, axis: int, size: int) -> str:
        if needs_whole[axis]:
            return f"w{array}_{axis}"
        if size == shortest[axis]:
            return f"k{axis}"
        sizes[f"r{axis}"] = size // shortest[axis]
        return f"(k{axis} r{axis})"

    factors = [
        " ".join(factor(number, *each) for each in enumerate(array.shape))
        for number, array in enumerate(arrays)
    ]
    return {"sharding_rule": f"{', '.join(factors)} -> {', '.join(factors[:results])}", **sizes}


def _shortest(arrays: Arrays) -> list[int]:
    return [min(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]


def _shards_per_axis(sharding: Any, rank: int) -> list[int]:
    count = sharding.num_devices  # any sharding divides an axis of this size
    return [count // size for size in sharding.shard_shape((count,) * rank)]


def switch_on_sharding(
    needs_whole: Sequence[bool],
    on_shard: OnShard,
    fallback: Arrays,
    operands: Arrays,
    needs_even: Sequence[int] = (),
) -> Arrays:
    """Returns `on_shard(fallback, operands)`, or `fallback` if an axis in `needs_whole` is sharded.

    `needs_whole` has a flag for each axis, and all arrays have that many axes. `on_shard` runs on
    each shard, and may read only the shapes and dtypes of `fallback`. Lower this with
    `lower_switch`.

    Along the axes in `needs_even`, some arrays may have one shorter size that divides the others'.
    The fallback is also taken if the shards do not divide that.
    """
    if any(size >= 2**31 for array in (*fallback, *operands) for size in array.shape):
        return fallback  # JAX 0.10.2 cannot parse a sharding rule with such an axis
    count, rank = len(fallback), len(needs_whole)
    shortest = _shortest([*fallback, *operands])
    has_x64 = jax.enable_x64.value  # the callback runs later, in the compiler

    def take_fallback(*arrays: jax.Array) -> Arrays:
        return arrays[:count]

    def take_native(*arrays: jax.Array) -> Arrays:
        no_mesh = jax.sharding.AbstractMesh((), ())  # the caller's mesh is not a shard's
        with jax.enable_x64(has_x64), jax.sharding.use_abstract_mesh(no_mesh):
            return tuple(on_shard(arrays[:count], arrays[count:]))

    def partition(mesh: Any, arrays: Sequence[Any], results: Sequence[Any]) -> Any:
        own = tuple(each.sharding for each in arrays)
        given = [*(each.sharding for each in results), *own]
        parts = [_shards_per_axis(each, rank) for each in given]
        is_cut = any(whole and each[i] > 1 for each in parts for i, whole in enumerate(needs_whole))
        if is_cut or any(shortest[i] % each[i] for each in parts for i in needs_even):
            return mesh, take_fallback, own[:count], own
        finest = given[parts.index(max(parts, key=math.prod))]
        return mesh, take_native, (finest,) * count, (finest,) * len(own)

    switch: Any = custom_partitioning(take_fallback)
    switch.def_partition(
        partition,
        # GSPMD asks this callback for the results' sharding. Shardy reads the rule.
        lambda _, arrays, __: tuple(each.sharding for each in arrays[:count]),
        decode_shardings=False,
        **_sharding_rule(needs_whole, [*fallback, *operands], count),
    )
    # XLA gathers a callback's result if a reader wants it sharded along another axis. After a
    # barrier, it takes an all-to-all.
    return [jax.lax.optimization_barrier(each) for each in switch(*fallback, *operands)]


def lower_switch(ctx: Any, function: OnShard, fallback: Any, operands: Any) -> Any:
    """Lowers `function(fallback, operands)`, which calls `switch_on_sharding`.

    `custom_partitioning` needs a list of devices, but only its length matters here. So this passes
    a dummy list. Asking JAX for the real one would make it refuse to export the program for an
    `AbstractMesh`.
    """
    axes = ctx.module_context.axis_context
    count = axes.mesh.size if isinstance(axes, mlir.SPMDAxisContext) else axes.num_devices
    axes = mlir.ShardingContext(count, (jax.devices()[0],) * count)
    ctx = ctx.replace(
        module_context=ctx.module_context.replace(axis_context=axes),
        avals_in=[*ctx.avals_out, *ctx.avals_in],
    )
    first = len(fallback)
    lower = mlir.lower_fun(lambda *arrays: function(arrays[:first], arrays[first:]))
    return lower(ctx, *fallback, *operands)


def unless_sharded(ctx: Any, axes: Sequence[int], results: Any, fallback: Any) -> Any:
    """Lowers to `results`, or to `fallback` if one of these axes turns out to be sharded."""
    needs_whole = [axis in axes for axis in range(ctx.avals_out[0].ndim)]
    switch = functools.partial(switch_on_sharding, needs_whole, lambda _, own: own)
    return lower_switch(ctx.replace(avals_in=ctx.avals_out), switch, fallback, results)
