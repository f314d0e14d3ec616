"""Runs a call on each shard of its domain.

Along a sharded reduced axis, a result gets a *slot* for each shard's totals. Merging the slots is
left to XLA, which makes all-reduces of it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from baracuda_jax._core import explicit, partitioning
from baracuda_jax._core.autodiff import Arrays
from baracuda_jax._fusion.calls import Call
from baracuda_jax._fusion.layouts import Shape
from baracuda_jax._fusion.totals import Along, merged_by_xla, repeated

Run = Callable[..., Arrays]  # takes a call and its operands


def trimmed(call: Call, operands: Arrays) -> list[jax.Array]:
    """Cuts each operand down to the shape that its view reads.

    An operand may come broadcast, so that XLA gives each shard its own first element. XLA removes
    the broadcast and the slice together.
    """
    shapes = {buffer: view.shape for buffer, view in call.views}
    return [jax.lax.slice(x, (0,) * x.ndim, shapes[i]) for i, x in enumerate(operands)]


def _changed(call: Call, results: Arrays, change: Callable[..., Arrays]) -> list[jax.Array]:
    outputs = list(results)
    for totals in call.totals:
        fields = change(totals, [results[i] for i in totals.results])
        for i, field in zip(totals.results, fields, strict=True):
            outputs[i] = field
    return outputs


def _merged(call: Call, results: Arrays) -> list[jax.Array]:
    def merge(totals: Any, fields: Arrays) -> Arrays:
        axes = tuple(axis for axis in totals.axes if fields[0].shape[axis] != 1)
        return merged_by_xla(totals.op, fields, Along(axes)) if axes else fields

    return _changed(call, results, merge)


def _in_slots(call: Call, results: Arrays, slots: Sequence[int]) -> list[jax.Array]:
    def spread(totals: Any, fields: Arrays) -> Arrays:
        shape = [
            slots[axis] if axis in totals.axes else n for axis, n in enumerate(fields[0].shape)
        ]
        return repeated(totals.op, fields, shape, totals.axes)

    return _changed(call, results, spread)


def on_explicit_shards(run: Run, call: Call, mesh: Any, entries: Shape, operands: Arrays) -> Arrays:
    """`entries` are the mesh axes of each axis of the domain. They are automatic by now."""
    counts = [explicit.shard_count(mesh, entry) for entry in entries]
    local = call.on_shard(
        tuple(size // count for size, count in zip(call.extents, counts, strict=True))
    )

    def spec(array: jax.Array) -> Any:
        return jax.P(
            *(None if size == 1 else own for size, own in zip(array.shape, entries, strict=True))
        )

    on_shards: Any = jax.shard_map(
        lambda *arrays: list(run(local, *arrays)),
        mesh=mesh,
        in_specs=tuple(map(spec, operands)),
        out_specs=jax.P(*entries),
        axis_names=set(explicit.mesh_axes_in(*entries)),
        check_vma=False,
    )
    return _merged(call, on_shards(*operands))


def on_automatic_shards(
    run: Run, call: Call, shards: int, fallback: Arrays, operands: Arrays
) -> Arrays:
    """Takes `fallback` if XLA shards an axis that the call needs whole."""
    summed = (*call.reduced, *call.across)
    slots = [
        math.gcd(size, shards) if call.can_split(axis) else 1
        for axis, size in enumerate(call.extents)
    ]
    is_split = [
        slots[axis] > 1 if axis in summed else call.can_split(axis) for axis in range(len(slots))
    ]

    def chosen(if_split: Shape, if_whole: Shape) -> Shape:
        return tuple(
            a if own else b for a, b, own in zip(if_split, if_whole, is_split, strict=True)
        )

    def on_shard(results: Arrays, arrays: Arrays) -> Arrays:
        local = call.on_shard(chosen(arrays[0].shape, call.extents))._replace(is_local=True)
        own = [min(result.shape[axis] for result in results) for axis in range(len(slots))]
        return _in_slots(call, run(local, *arrays), own)

    # One sharding must fit all arrays, so each operand spans every axis that may be split.
    spanning = [jnp.broadcast_to(x, chosen(call.extents, x.shape)) for x in operands]
    results = partitioning.switch_on_sharding(
        [not own for own in is_split],
        on_shard,
        _in_slots(call, fallback, slots),
        spanning,
        [axis for axis in summed if is_split[axis]],
    )
    return _merged(call, results)
