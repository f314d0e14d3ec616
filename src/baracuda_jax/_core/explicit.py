"""Helpers for explicit mesh axes, under which an array's type says how it is sharded."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax

Function = Callable[..., Sequence[jax.Array]]


def mesh_axes_in(*entries: Any) -> tuple[str, ...]:
    """Returns the names of the mesh axes in some entries of a `PartitionSpec`."""
    return tuple(jax.tree.leaves(entries))


def shard_count(mesh: Any, entry: Any) -> int:
    """Returns the number of shards that one entry of a `PartitionSpec` makes."""
    return math.prod(mesh.shape[name] for name in mesh_axes_in(entry))


def has_sharded_core(types: Sequence[Any], core_rank: int) -> bool:
    """Whether any of the types has a sharded core axis. `core_rank` is that of the first."""
    leading = types[0].ndim - core_rank
    return any(mesh_axes_in(*tuple(each.sharding.spec)[leading:]) for each in types)


def mesh_of(types: Sequence[Any]) -> Any:
    return next(each.sharding.mesh for each in types if not each.sharding.mesh.empty)


def replicated(array: jax.Array, beside: jax.Array) -> jax.Array:
    """Keeps `array` whole on the mesh of `beside`, however its readers are sharded."""
    mesh = jax.typeof(beside).sharding.mesh
    whole = jax.NamedSharding(mesh, jax.P())
    array = jax.sharding.reshard(array, whole) if mesh.explicit_axes else array
    return jax.lax.with_sharding_constraint(array, whole) if mesh.auto_axes else array


def on_each_shard(function: Function, operands: Sequence[Any], out_specs: Any) -> Function:
    """Wraps `function` in `shard_map`, for operands of the given types.

    Use it only while lowering. Under `vmap` it would gather the mapped axis.
    """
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
    """Runs `function` with the explicit mesh axes made automatic. `results` are its types."""
    axes = results[0].sharding.mesh.explicit_axes
    if not axes:
        return function
    shardings = [each.sharding for each in results]
    automatic: Function = jax.sharding.auto_axes(function, axes=axes, out_sharding=shardings)
    return automatic
