"""Lets XLA split an FFI call along its kept axes, such as last channels.

XLA splits only leading axes. So the call's arrays are transposed to put the kept axes right after
those, and are given layouts that leave the memory as it was. The `axis_order` attribute tells the
handler the true order. On a GPU the transposes then cost nothing. On a CPU they would copy, so
there a plain call runs on each shard where possible.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from baracuda_jax._core import partitioning, sharding
from baracuda_jax._core.sharding import Call

Axes = tuple[int, ...]


def _permuted(aval: Any, order: Sequence[int]) -> Any:
    return aval.update(shape=tuple(aval.shape[axis] for axis in order))


def _transposed(ctx: Any, value: Any, aval: Any, order: Sequence[int]) -> Any:
    """Emits a transpose. No axis that moves may be sharded by an explicit mesh axis."""
    transpose = mlir.lower_fun(lambda x: [x.transpose(order)])
    return transpose(ctx.replace(avals_in=[aval], avals_out=[_permuted(aval, order)]), value)[0]


def call_with_kept_first(description: Call, kept: Sequence[Axes]) -> list[Any]:
    """Emits the call with its kept axes right after the leading ones.

    `kept` says where those axes are in each operand, and then in each result.
    """
    target, ctx, operands, attributes, leading = description
    avals, count = [*ctx.avals_in, *ctx.avals_out], len(operands)
    orders = [
        [*range(leading), *own, *(axis for axis in range(leading, aval.ndim) if axis not in own)]
        for aval, own in zip(avals, kept, strict=True)
    ]
    inverses = [np.argsort(order).tolist() for order in orders]
    permuted, layouts = list(map(_permuted, avals, orders)), [each[::-1] for each in inverses]
    call = jax.ffi.ffi_lowering(
        target,
        operand_layouts=layouts[:count],
        result_layouts=layouts[count:],
        extra_attributes=sharding.call_attributes(
            permuted[:count], permuted[count:], leading + len(kept[0])
        ),
    )
    outputs: Any = call(
        ctx.replace(avals_in=permuted[:count], avals_out=permuted[count:]),
        *(_transposed(ctx, *each) for each in zip(operands, avals, orders, strict=False)),
        axis_order=np.concatenate(orders, dtype=np.int64),
        **attributes,
    )
    results = zip(outputs, permuted[count:], inverses[count:], strict=True)
    return [_transposed(ctx, *each) for each in results]


def prefer_plain_call(description: Call, kept: Sequence[Axes], results: Sequence[Any]) -> Any:
    """Switches to a plain call on each shard, if only leading and kept axes turn out sharded.

    `results`, from `call_with_kept_first`, are the fallback.
    """
    target, ctx, operands, attributes, leading = description
    count, rank = len(results), max(aval.ndim for aval in (*ctx.avals_in, *ctx.avals_out))
    ranks = [aval.ndim for aval in (*ctx.avals_out, *ctx.avals_in)]
    places, common = [*kept[-count:], *kept[:-count]], kept[0]

    def aligned(arrays: Sequence[jax.Array]) -> list[jax.Array]:
        """Gives all arrays one rank and the same kept axes, so that one sharding fits them all."""
        padded = [jnp.expand_dims(x, range(x.ndim, rank)) for x in arrays]
        return [jnp.moveaxis(x, own, common) for x, own in zip(padded, places, strict=False)]

    def restored(arrays: Sequence[jax.Array]) -> list[jax.Array]:
        moved = [jnp.moveaxis(x, common, own) for x, own in zip(arrays, places, strict=False)]
        return [jax.lax.squeeze(x, range(own, rank)) for x, own in zip(moved, ranks, strict=False)]

    def on_shard(fallback: Sequence[jax.Array], inputs: Sequence[jax.Array]) -> list[jax.Array]:
        arrays = restored([*fallback, *inputs])
        call = jax.ffi.ffi_call(target, [jax.typeof(x) for x in arrays[:count]])
        return aligned(call(*arrays[count:], **attributes))

    def switch(fallback: Sequence[jax.Array], inputs: Sequence[jax.Array]) -> list[jax.Array]:
        arrays = aligned([*fallback, *inputs])
        needs_whole = [axis >= leading and axis not in common for axis in range(rank)]
        return restored(
            partitioning.switch_on_sharding(needs_whole, on_shard, arrays[:count], arrays[count:])
        )

    return partitioning.lower_switch(ctx, switch, results, operands)
