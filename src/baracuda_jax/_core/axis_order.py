"""Lets XLA split a native call along axes that it keeps, wherever they lie in memory.

XLA splits only leading axes. So the call lists the kept axes right after those, with layouts that
leave memory as it was, and the `axis_order` attribute tells the handler the true order. On a
GPU the transposes around it then cost nothing. A CPU would copy, so it runs a plain call on each
shard where it can.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from baracuda_jax._core import partitioning, sharding

Axes = tuple[int, ...]


class Call(NamedTuple):
    target: str
    ctx: Any
    operands: Sequence[Any]
    attributes: dict[str, Any]
    leading: int
    kept: Sequence[Axes]  # where the kept axes are in each operand, and then in each result


def _listed(aval: Any, order: Sequence[int]) -> Any:
    return aval.update(shape=tuple(aval.shape[axis] for axis in order))


def _transposed(ctx: Any, value: Any, aval: Any, order: Sequence[int]) -> Any:
    """No explicit mesh axis shards an axis that moves."""
    transpose = mlir.lower_fun(lambda x: [x.transpose(order)])
    return transpose(ctx.replace(avals_in=[aval], avals_out=[_listed(aval, order)]), value)[0]


def call_with_kept_first(described: Call) -> list[Any]:
    target, ctx, operands, attributes, leading, kept = described
    avals, count = [*ctx.avals_in, *ctx.avals_out], len(operands)
    orders = [
        [*range(leading), *own, *(axis for axis in range(leading, aval.ndim) if axis not in own)]
        for aval, own in zip(avals, kept, strict=True)
    ]
    inverses = [np.argsort(order).tolist() for order in orders]
    listed, layouts = list(map(_listed, avals, orders)), [each[::-1] for each in inverses]
    call = jax.ffi.ffi_lowering(
        target,
        operand_layouts=layouts[:count],
        result_layouts=layouts[count:],
        extra_attributes=sharding.call_attributes(
            listed[:count], listed[count:], leading + len(kept[0])
        ),
    )
    outputs: Any = call(
        ctx.replace(avals_in=listed[:count], avals_out=listed[count:]),
        *(_transposed(ctx, *each) for each in zip(operands, avals, orders, strict=False)),
        axis_order=np.concatenate(orders, dtype=np.int64),
        **attributes,
    )
    results = zip(outputs, listed[count:], inverses[count:], strict=True)
    return [_transposed(ctx, *each) for each in results]


def prefer_plain_call(described: Call, results: Sequence[Any]) -> Any:
    """Replaces the `results` of `call_with_kept_first`, unless the call must gather an axis."""
    target, ctx, operands, attributes, leading, kept = described
    count, rank = len(results), max(aval.ndim for aval in (*ctx.avals_in, *ctx.avals_out))
    ranks = [aval.ndim for aval in (*ctx.avals_out, *ctx.avals_in)]
    places, common = [*kept[-count:], *kept[:-count]], kept[0]

    def aligned(arrays: Sequence[jax.Array]) -> list[jax.Array]:
        """One sharding then fits them all."""
        padded = [jnp.expand_dims(x, range(x.ndim, rank)) for x in arrays]
        return [jnp.moveaxis(x, own, common) for x, own in zip(padded, places, strict=False)]

    def restored(arrays: Sequence[jax.Array]) -> list[jax.Array]:
        moved = [jnp.moveaxis(x, common, own) for x, own in zip(arrays, places, strict=False)]
        return [jax.lax.squeeze(x, range(own, rank)) for x, own in zip(moved, ranks, strict=False)]

    def on_shard(general: Sequence[jax.Array], inputs: Sequence[jax.Array]) -> list[jax.Array]:
        arrays = restored([*general, *inputs])
        call = jax.ffi.ffi_call(target, [jax.typeof(x) for x in arrays[:count]])
        return aligned(call(*arrays[count:], **attributes))

    def choice(general: Sequence[jax.Array], inputs: Sequence[jax.Array]) -> list[jax.Array]:
        arrays = aligned([*general, *inputs])
        is_whole = [axis >= leading and axis not in common for axis in range(rank)]
        return restored(partitioning.choose(is_whole, on_shard, arrays[:count], arrays[count:]))

    return partitioning.lower_choice(ctx, choice, results, operands)
