"""Runs a function on arrays whose types say how they are sharded: under explicit mesh axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax

Function = Callable[..., Sequence[jax.Array]]


def names_in(*entries: Any) -> tuple[str, ...]:
    """The mesh axes in some entries of a `PartitionSpec`."""
    return tuple(jax.tree.leaves(entries))


def shard_count(mesh: Any, entry: Any) -> int:
    return math.prod(mesh.shape[name] for name in names_in(entry))


def has_sharded_core(types: Sequence[Any], core_rank: int) -> bool:
    """`core_rank` is that of the first type. All have the same leading axes."""
    leading = types[0].ndim - core_rank
    return any(names_in(*tuple(each.sharding.spec)[leading:]) for each in types)


def mesh_of(types: Sequence[Any]) -> Any:
    return next(each.sharding.mesh for each in types if not each.sharding.mesh.empty)


def on_each_shard(function: Function, operands: Sequence[Any], out_specs: Any) -> Function:
    """`operands` are types. It is for lowerings: under `vmap`, it would gather the mapped axis."""
    mesh = mesh_of(operands)
    return jax.shard_map(
        function,
        mesh=mesh,
        in_specs=tuple(each.sharding.spec for each in operands),
        out_specs=out_specs,
        axis_names=set(mesh.explicit_axes),
        check_vma=False,
    )


def partitioned_by_xla(function: Function, results: Sequence[Any]) -> Function:
    """Frees `function` from JAX's rules for sharded types. `results` are types."""
    axes = results[0].sharding.mesh.explicit_axes
    if not axes:
        return function
    shardings = [each.sharding for each in results]
    freed: Function = jax.sharding.auto_axes(function, axes=axes, out_sharding=shardings)
    return freed
