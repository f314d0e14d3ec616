"""Divides a reduction among devices while it is lowered, so that its input is never gathered.

Under explicit mesh axes, a piece is a shard. Under automatic ones the sharding is not known yet, so
the first reduced axis is cut into as many pieces as it could have shards. Their number becomes a
leading axis, along which XLA can split the call.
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

# A sample that follows leading axes is seldom the sharded part. It is cut only where that is cheap.
_LEAST_PIECE = 1024


def _automatic_pieces(spec: ReduceSpec, ctx: Any) -> int:
    x = ctx.avals_in[0]
    is_constant = all(isinstance(size, int) for size in (*x.shape, *spec.sample))
    if spec.partition is None or not is_constant or spec.op in ("and", "or"):
        return 1  # GPUs have no collective for the last two
    mesh = x.sharding.mesh
    shards = sharding.most_shards(ctx) if mesh.empty else explicit.shard_count(mesh, mesh.auto_axes)
    count = math.gcd(spec.sample[0], shards)
    return count if x.ndim == spec.core_rank or spec.reduced >= count * _LEAST_PIECE else 1


def _on_cuts(function: Function, rank: int, count: int, *operands: jax.Array) -> list[jax.Array]:
    """Cuts the first of `rank` core axes. An operand with size 1 there is repeated."""
    axis = operands[0].ndim - rank

    def cut(x: jax.Array) -> jax.Array:
        x = jnp.repeat(x, count, axis) if x.shape[axis] == 1 else x
        return x.reshape(*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :])

    return [jax.lax.collapse(y, axis, axis + 2) for y in function(*map(cut, operands))]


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
    count = _automatic_pieces(spec, ctx)
    if count == 1 or not has_kernel:
        return None
    piece = spec._replace(sample=(spec.sample[0] // count, *spec.sample[1:]), partition=None)
    on_cuts = functools.partial(_on_cuts, functools.partial(of_piece, piece), spec.core_rank, count)
    return explicit.partitioned_by_xla(lambda *operands: merge(on_cuts(*operands)), ctx.avals_out)


def divide_forward(bind: Function, spec: ReduceSpec, *others: Any) -> Function | None:
    of_piece = functools.partial(merging.reduce_piece, bind)
    merge = functools.partial(merging.merge, spec)
    return _divide(twin.reduce, of_piece, merge, bind, spec, *others)


def divide_backward(bind: Function, spec: ReduceSpec, *others: Any) -> Function | None:
    of_piece = functools.partial(merging.gradient_of_piece, bind, spec)
    return _divide(twin.backward, of_piece, list, bind, spec, *others)


def divide_tangent(bind: Function, spec: ReduceSpec, has_kernel: bool, ctx: Any) -> Function | None:
    if spec.is_sharded:
        return explicit.partitioned_by_xla(functools.partial(twin.tangent, spec), ctx.avals_out)
    return None
