"""Splits a reduction into pieces while it is lowered, so that XLA never gathers its input.

Under explicit mesh axes, a piece is a shard. Under automatic ones the sharding is not known yet, so
each reduced axis is split into as many pieces as it could have shards. The index of the piece
becomes a kept axis, along which XLA can split the call. `merging.py` combines the pieces' results.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from baracuda_jax._core import explicit, sharding
from baracuda_jax._core.explicit import Function
from baracuda_jax._reduction import lax_impl, merging
from baracuda_jax._reduction.specs import VARIANCE_OPS, ReduceSpec

# A reduced axis may turn out not to be sharded, so it is split only where that costs little.
_SMALL_SHARD = 2**18  # up to this many elements, the launch takes most of the time
_MIN_PIECE = 256  # elements for each result
_MIN_RUN = 128  # elements that are contiguous in memory


def _automatic_splits(spec: ReduceSpec, ctx: Any) -> dict[int, int]:
    """Returns the number of pieces for each reduced axis that is worth splitting."""
    shards, splits = sharding.automatic_shards(ctx), dict[int, int]()
    if spec.partition is None or shards == 1:
        return {}
    leading = ctx.avals_in[0].shape[: -spec.core_rank]
    is_small = math.prod(leading) * math.prod(spec.core_shape) <= shards * _SMALL_SHARD
    for axis in spec.axes:
        count = math.gcd(spec.core_shape[axis], shards)
        piece = spec.num_reduced // (count * math.prod(splits.values()))
        run = math.prod(spec.core_shape[axis:]) // count
        is_outermost = not leading and axis == spec.axes[0]  # most often the sharded one
        is_cheap = is_small or (piece >= _MIN_PIECE and run >= _MIN_RUN)
        if count > 1 and (is_outermost or is_cheap):
            splits[axis] = count
    return splits


def _on_pieces(
    on_piece: Callable[..., Any], spec: ReduceSpec, splits: dict[int, int], *operands: jax.Array
) -> list[jax.Array]:
    """Runs `on_piece` with each split axis reshaped to `(pieces, length)`.

    An operand that has size 1 along a split axis is repeated for each piece.
    """
    leading = operands[0].ndim - spec.core_rank
    shape, reduced, piece_axes = list[int](), list[bool](), list[int]()
    for axis, size in enumerate(spec.core_shape, -spec.core_rank):
        if axis in splits:
            piece_axes.append(leading + len(shape))
            shape.append(splits[axis])
        shape.append(size // splits.get(axis, 1))
        reduced += [False] * (axis in splits) + [axis in spec.axes]
    # An index needs the reduced axes to be neighbours, so the piece axes move before them all.
    is_moved = spec.op in ("argmax", "argmin")
    places = list(range(leading, leading + len(splits))) if is_moved else piece_axes
    order = [i for i in range(len(shape)) if not (is_moved and leading + i in piece_axes)]
    order = order[[reduced[i] for i in order].index(True) :]
    piece = spec._replace(
        core_shape=tuple(shape[i] for i in order),
        axes=tuple(axis for axis, i in enumerate(order, -len(order)) if reduced[i]),
        partition=None,
    )

    def split(x: jax.Array) -> jax.Array:
        for count, at in zip(splits.values(), piece_axes, strict=True):
            x = jnp.repeat(x, count, at) if x.shape[at] == 1 else x
            x = x.reshape(*x.shape[:at], count, x.shape[at] // count, *x.shape[at + 1 :])
        return jnp.moveaxis(x, piece_axes, places)

    def joined(y: jax.Array) -> jax.Array:
        y = jnp.moveaxis(y, places, piece_axes)
        for at in reversed(piece_axes):
            y = jax.lax.collapse(y, at, at + 2)
        return y

    return list(map(joined, on_piece(piece, *map(split, operands))))


def _shards_a_reduced_axis(spec: ReduceSpec) -> bool:
    """Whether explicit mesh axes shard a reduced axis."""
    return bool(spec.partition and any(spec.partition[axis] for axis in spec.axes))


def _partition(
    lax_function: Callable[..., Any],
    on_piece: Callable[..., Any],
    merge: Callable[..., Any],
    bind: Function,
    spec: ReduceSpec,
    has_kernel: bool,
    ctx: Any,
) -> Function | None:
    """Returns a function that works piece by piece, or None if the op needs no splitting.

    `on_piece(piece_spec, *operands)` runs on each piece, and `merge(results)` combines them.
    `lax_function` takes over where a reduced axis is sharded and there is no kernel.
    """
    if spec.partition and spec.is_sharded:
        mesh, leading = ctx.avals_out[0].sharding.mesh, ctx.avals_out[0].sharding.spec
        counts = [explicit.shard_count(mesh, entry) for entry in spec.partition]
        core_shape = tuple(
            size // count for size, count in zip(spec.core_shape, counts, strict=True)
        )
        # Its partition is not None, so that automatic mesh axes may split it further.
        piece = spec._replace(core_shape=core_shape, partition=(None,) * len(core_shape))
        like_x = jax.P(*tuple(leading)[: ctx.avals_in[0].ndim - spec.core_rank], *spec.partition)
        if not _shards_a_reduced_axis(spec):
            return explicit.on_each_shard(functools.partial(bind, spec=piece), ctx.avals_in, like_x)
        if not has_kernel:
            return explicit.partitioned_by_xla(functools.partial(lax_function, spec), ctx.avals_out)
        on_shards = explicit.on_each_shard(functools.partial(on_piece, piece), ctx.avals_in, like_x)
        merged = explicit.partitioned_by_xla(merge, ctx.avals_out)
        return lambda *operands: merged(on_shards(*operands))
    splits = _automatic_splits(spec, ctx) if has_kernel else {}
    if not splits:
        return None
    on_pieces = functools.partial(_on_pieces, on_piece, spec, splits)
    return explicit.partitioned_by_xla(lambda *operands: merge(on_pieces(*operands)), ctx.avals_out)


def partition_forward(bind: Function, spec: ReduceSpec, *others: Any) -> Function | None:
    on_piece = functools.partial(merging.reduce_piece, bind, spec)
    merge = functools.partial(merging.merge, spec)
    return _partition(lax_impl.reduce, on_piece, merge, bind, spec, *others)


def partition_backward(bind: Function, spec: ReduceSpec, *others: Any) -> Function | None:
    on_piece = functools.partial(merging.gradient_of_piece, bind, spec)
    return _partition(lax_impl.backward, on_piece, list, bind, spec, *others)


def partition_tangent(
    bind: Function, spec: ReduceSpec, has_kernel: bool, ctx: Any
) -> Function | None:
    is_split = has_kernel and (_shards_a_reduced_axis(spec) or _automatic_splits(spec, ctx))
    if is_split and spec.op in VARIANCE_OPS:  # its kernel centres each piece's own tangent
        return explicit.partitioned_by_xla(functools.partial(lax_impl.tangent, spec), ctx.avals_out)
    on_piece = functools.partial(merging.tangent_of_piece, bind)
    merge = functools.partial(merging.merge_tangents, spec)
    return _partition(lax_impl.tangent, on_piece, merge, bind, spec, has_kernel, ctx)
