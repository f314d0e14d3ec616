"""Tells XLA that it may split an FFI call along its leading axes, and must gather the others.

`explicit.py` and `axis_order.py` keep core axes sharded too, under explicit and under automatic
mesh axes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir
from jax.interpreters import mlir

from baracuda_jax._core import explicit

# JAX 0.10.2 parses a factor's size as an int32. Each factor here has an axis to itself, and Shardy
# needs true sizes only to divide one axis among several.
_LARGEST_FACTOR = 2**30
_MAX_COPIED_BYTES = 2**20  # of a broadcast operand on each device; one copy is always allowed


class Call(NamedTuple):
    """An FFI call that is being lowered."""

    target: str
    ctx: Any
    operands: Sequence[Any]
    attributes: dict[str, Any]
    leading: int  # the number of leading axes along which XLA may split it


def leading_shape(types: Sequence[Any], core_rank: int) -> tuple[int, ...]:
    """Returns the sizes of the leading axes, after broadcasting."""
    count = types[0].ndim - core_rank
    return jnp.broadcast_shapes(*(each.shape[:count] for each in types))


def leading_sharding(types: Sequence[Any], core_rank: int) -> Any:
    """Shards each leading axis as in the first operand that is not broadcast along it."""
    owners = [
        next(each for each in types if each.shape[axis] == size).sharding
        for axis, size in enumerate(leading_shape(types, core_rank))
    ]
    spec = [owner.spec[axis] for axis, owner in enumerate(owners)]
    on_mesh = next((owner for owner in owners if not owner.mesh.empty), types[0].sharding)
    return on_mesh.update(spec=jax.P(*spec))


def align_operands(
    operands: Sequence[jax.Array], core_rank: int, cores: Sequence[Sequence[Any]] = ()
) -> list[jax.Array]:
    """Gives all operands the same sharding of their leading axes.

    `cores` lists the mesh axes of each operand's core axes. Core axes that it omits are gathered.
    Under explicit mesh axes the gather must be traced, so that `grad` can transpose it. Under
    `shard_map`, the operands are also made to vary over the same mesh axes.
    """
    types = [jax.typeof(operand) for operand in operands]
    common, sizes = leading_sharding(types, core_rank), leading_shape(types, core_rank)
    varying = frozenset().union(*(each.manual_axis_type.varying for each in types))

    def aligned(operand: jax.Array, aval: Any, core: Sequence[Any]) -> jax.Array:
        leading = [
            name if own == size else None
            for name, own, size in zip(common.spec, aval.shape, sizes, strict=False)
        ]
        wanted = (*leading, *core, *[None] * (aval.ndim - len(leading) - len(core)))
        if tuple(aval.sharding.spec) != wanted:
            mesh = common.mesh if aval.sharding.mesh.empty else aval.sharding.mesh
            operand = jax.sharding.reshard(operand, jax.NamedSharding(mesh, jax.P(*wanted)))
        missing = tuple(varying - aval.manual_axis_type.varying)
        return jax.lax.pcast(operand, missing, to="varying") if missing else operand

    return list(map(aligned, operands, types, cores or [()] * len(types)))


def max_shards(ctx: Any) -> int:
    """Returns the number of devices that XLA may spread the op over, outside manual mesh axes."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape
        return math.prod(sizes[name] for name in sizes if name not in context.manual_axes)
    return int(context.num_devices)


def automatic_shards(ctx: Any) -> int:
    """Returns how many shards automatic mesh axes may make of a call, or 1 for symbolic sizes."""
    types = *ctx.avals_in, *ctx.avals_out
    if not all(isinstance(size, int) for each in types for size in each.shape):
        return 1
    mesh = next((each.sharding.mesh for each in types if not each.sharding.mesh.empty), None)
    return max_shards(ctx) if mesh is None else explicit.shard_count(mesh, mesh.auto_axes)


def _splittable_axes(types: Sequence[Any], sizes: Sequence[int], shards: int) -> int:
    """Returns how many leading axes can be split before the broadcast copies grow too large."""

    def is_cheap(aval: Any, count: int) -> bool:
        broadcast = [
            size for own, size in zip(aval.shape, sizes[:count], strict=False) if own != size
        ]
        if shards == 1:  # a program exported for one device may yet be called on many
            return not broadcast
        copies = math.prod(min(s, shards) if isinstance(s, int) else shards for s in broadcast)
        size = math.prod(aval.shape) * aval.dtype.itemsize
        return copies <= shards or (
            isinstance(size, int) and copies * size <= shards * _MAX_COPIED_BYTES
        )

    return max(n for n in range(len(sizes) + 1) if all(is_cheap(aval, n) for aval in types))


def splits_every_leading_axis(ctx: Any, core_rank: int) -> bool:
    """Whether XLA can split the call along every leading axis, after `copy_broadcast_operands`."""
    sizes = leading_shape(ctx.avals_in, core_rank)
    return _splittable_axes(ctx.avals_in, sizes, max_shards(ctx)) == len(sizes)


def copy_broadcast_operands(
    ctx: Any, operands: Sequence[Any], core_rank: int
) -> tuple[Any, Any, int]:
    """Repeats each broadcast operand, so that every shard gets a copy of it.

    XLA splits all operands of a call along the same axes, even where one has size 1. A kernel reads
    the first copy in its shard.

    Returns:
      The new lowering context, the new operands, and the number of leading axes that may be split.
    """
    shards, sizes = max_shards(ctx), leading_shape(ctx.avals_in, core_rank)
    count = _splittable_axes(ctx.avals_in, sizes, shards)
    common = ctx.avals_out[0].sharding

    def with_copies(aval: Any) -> Any:
        leading = [
            own if own == size else jax.core.min_dim(size, shards)
            for own, size in zip(aval.shape, sizes[:count], strict=False)
        ]
        shape = *leading, *aval.shape[count:]
        # Explicit mesh axes must shard the copies too, or XLA moves other operands to match them.
        spec = jax.P(*tuple(common.spec)[:count], *tuple(aval.sharding.spec)[count:])
        is_sharded = any(spec) and all(isinstance(size, int) for size in leading)
        return aval.update(
            shape=shape, sharding=common.update(spec=spec) if is_sharded else aval.sharding
        )

    def copy(*arrays: jax.Array) -> list[jax.Array]:
        return [
            jnp.broadcast_to(
                array, aval.shape, out_sharding=aval.sharding if any(aval.sharding.spec) else None
            )
            for array, aval in zip(arrays, copied, strict=True)
        ]

    copied = list(map(with_copies, ctx.avals_in))
    if copied != list(ctx.avals_in):
        operands = mlir.lower_fun(copy)(ctx.replace(avals_out=copied), *operands)
    return ctx.replace(avals_in=copied), operands, count


def _factor_name(number: int) -> str:
    """Shardy names factors i to z, then z_1, z_2 and so on."""
    last = ord("z") - ord("i")
    return chr(ord("i") + number) if number <= last else f"z_{number - last}"


def _shardy_rule(operands: Sequence[Any], results: Sequence[Any], leading: int) -> str:
    """Gives each leading axis a factor that all arrays have, and each other axis its own."""
    sizes = list(results[0].shape[:leading])

    def factors(aval: Any) -> str:
        own = range(len(sizes), len(sizes) + aval.ndim - leading)
        sizes.extend(aval.shape[leading:])
        return f"[{', '.join(map(_factor_name, [*range(leading), *own]))}]"

    mapping = f"({', '.join(map(factors, operands))})->({', '.join(map(factors, results))})"
    named_sizes = ", ".join(
        f"{_factor_name(i)}={min(size, _LARGEST_FACTOR)}" for i, size in enumerate(sizes)
    )
    whole = ", ".join(map(_factor_name, range(leading, len(sizes))))
    return (
        f"#sdy.op_sharding_rule<{mapping} {{{named_sizes}}} need_replication={{{whole}}}, custom>"
    )


def call_attributes(
    operands: Sequence[Any], results: Sequence[Any], leading: int
) -> dict[str, Any]:
    """Returns the attributes that let GSPMD and Shardy split a call along its leading axes.

    Without both of them, XLA gathers the operands on every device.
    """
    batch_dims: Any = {"num_batch_dims": str(leading)}
    attributes = {"mhlo.frontend_attributes": mlir.ir_attribute(batch_dims)}
    sizes = [size for aval in (*operands, *results) for size in aval.shape]
    if all(isinstance(size, int) and size > 0 for size in sizes):  # a rule can state no others
        rule = _shardy_rule(operands, results, leading)
        attributes["sdy.sharding_rule"] = ir.Attribute.parse(rule)
    return attributes


def plain_call(call: Call, aliases: dict[int, int] | None = None) -> Any:
    """Emits a call that XLA may split along its leading axes only.

    `aliases` maps an operand to the result that takes over its memory.
    """
    extra = call_attributes(call.ctx.avals_in, call.ctx.avals_out, call.leading)
    lower = jax.ffi.ffi_lowering(
        call.target, operand_output_aliases=aliases, extra_attributes=extra
    )
    return lower(call.ctx, *call.operands, **call.attributes)
