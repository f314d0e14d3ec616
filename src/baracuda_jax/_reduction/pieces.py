"""Divides a reduction among devices while it is lowered, so that its input is never gathered.

Under explicit mesh axes, a piece is a shard. Under automatic ones the sharding is not known yet, so
each reduced axis is cut into as many parts as it could have shards. Their number becomes a kept
axis, along which XLA can split the call.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from baracuda_jax._core import explicit, sharding
from baracuda_jax._core.explicit import Function
from baracuda_jax._reduction import merging, twin
from baracuda_jax._reduction.specs import ReduceSpec

# Where a reduced axis turns out not to be sharded, cutting it must cost little.
_SMALL_SHARD = 2**18  # elements, for which the launch takes most of the time
_LEAST_PIECE = 256
_LEAST_RUN = 128  # of neighbouring elements


def _automatic_cuts(spec: ReduceSpec, ctx: Any) -> dict[int, int]:
    """The number of parts of each reduced axis that is cut."""
    shards, cuts = sharding.automatic_shards(ctx), dict[int, int]()
    if spec.partition is None or shards == 1:
        return {}
    leading = ctx.avals_in[0].shape[: -spec.core_rank]
    is_small = math.prod(leading) * math.prod(spec.sample) <= shards * _SMALL_SHARD
    for axis in spec.axes:
        count = math.gcd(spec.sample[axis], shards)
        piece = spec.reduced // (count * math.prod(cuts.values()))
        run = math.prod(spec.sample[axis:]) // count
        is_outermost = not leading and axis == spec.axes[0]  # most often the sharded one
        is_cheap = is_small or (piece >= _LEAST_PIECE and run >= _LEAST_RUN)
        if count > 1 and (is_outermost or is_cheap):
            cuts[axis] = count
    return cuts


def _on_cuts(
    of_piece: Callable[..., Any], spec: ReduceSpec, cuts: dict[int, int], *operands: jax.Array
) -> list[jax.Array]:
    """Puts an axis of parts before each cut axis. An operand with size 1 there is repeated."""
    leading = operands[0].ndim - spec.core_rank
    shape, reduced, of_parts = list[int](), list[bool](), list[int]()
    for axis, size in enumerate(spec.sample, -spec.core_rank):
        if axis in cuts:
            of_parts.append(leading + len(shape))
            shape.append(cuts[axis])
        shape.append(size // cuts.get(axis, 1))
        reduced += [False] * (axis in cuts) + [axis in spec.axes]
    # An index needs neighbouring axes, so there all parts go in front.
    is_moved = spec.op in ("argmax", "argmin")
    places = list(range(leading, leading + len(cuts))) if is_moved else of_parts
    order = [i for i in range(len(shape)) if not (is_moved and leading + i in of_parts)]
    order = order[[reduced[i] for i in order].index(True) :]
    piece = spec._replace(
        sample=tuple(shape[i] for i in order),
        axes=tuple(axis for axis, i in enumerate(order, -len(order)) if reduced[i]),
        partition=None,
    )

    def cut(x: jax.Array) -> jax.Array:
        for count, at in zip(cuts.values(), of_parts, strict=True):
            x = jnp.repeat(x, count, at) if x.shape[at] == 1 else x
            x = x.reshape(*x.shape[:at], count, x.shape[at] // count, *x.shape[at + 1 :])
        return jnp.moveaxis(x, of_parts, places)

    def joined(y: jax.Array) -> jax.Array:
        y = jnp.moveaxis(y, places, of_parts)
        for at in reversed(of_parts):
            y = jax.lax.collapse(y, at, at + 2)
        return y

    return list(map(joined, of_piece(piece, *map(cut, operands))))


def _is_cut(spec: ReduceSpec) -> bool:
    """Whether explicit mesh axes shard a reduced axis."""
    return bool(spec.partition and any(spec.partition[axis] for axis in spec.axes))


def _divide(
    whole_twin: Callable[..., Any],
    of_piece: Callable[..., Any],
    merge: Callable[..., Any],
    bind: Function,
    spec: ReduceSpec,
    has_kernel: bool,
    ctx: Any,
) -> Function | None:
    """`of_piece(piece_spec, *operands)` runs on each piece, and `merge(parts)` on the results."""
    if spec.partition and spec.is_sharded:
        mesh, leading = ctx.avals_out[0].sharding.mesh, ctx.avals_out[0].sharding.spec
        counts = [explicit.shard_count(mesh, entry) for entry in spec.partition]
        sample = tuple(size // count for size, count in zip(spec.sample, counts, strict=True))
        # Automatic axes may divide it further.
        piece = spec._replace(sample=sample, partition=(None,) * len(sample))
        like_x = jax.P(*tuple(leading)[: ctx.avals_in[0].ndim - spec.core_rank], *spec.partition)
        if not _is_cut(spec):
            return explicit.on_each_shard(functools.partial(bind, spec=piece), ctx.avals_in, like_x)
        if not has_kernel:
            return explicit.partitioned_by_xla(functools.partial(whole_twin, spec), ctx.avals_out)
        on_pieces = explicit.on_each_shard(functools.partial(of_piece, piece), ctx.avals_in, like_x)
        merged = explicit.partitioned_by_xla(merge, ctx.avals_out)
        return lambda *operands: merged(on_pieces(*operands))
    cuts = _automatic_cuts(spec, ctx) if has_kernel else {}
    if not cuts:
        return None
    on_cuts = functools.partial(_on_cuts, of_piece, spec, cuts)
    return explicit.partitioned_by_xla(lambda *operands: merge(on_cuts(*operands)), ctx.avals_out)


def divide_forward(bind: Function, spec: ReduceSpec, *others: Any) -> Function | None:
    of_piece = functools.partial(merging.reduce_piece, bind, spec)
    merge = functools.partial(merging.merge, spec)
    return _divide(twin.reduce, of_piece, merge, bind, spec, *others)


def divide_backward(bind: Function, spec: ReduceSpec, *others: Any) -> Function | None:
    of_piece = functools.partial(merging.gradient_of_piece, bind, spec)
    return _divide(twin.backward, of_piece, list, bind, spec, *others)


def divide_tangent(bind: Function, spec: ReduceSpec, has_kernel: bool, ctx: Any) -> Function | None:
    if spec.is_sharded:
        return explicit.partitioned_by_xla(functools.partial(twin.tangent, spec), ctx.avals_out)
    return None
