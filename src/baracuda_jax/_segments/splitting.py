"""Splits a segment reduction while it is lowered, so that XLA never gathers its rows or features.

Each device reduces its own rows, and an all-reduce combines the results. Under automatic mesh axes
the sharding is not known yet. There the rows are cut into as many *pieces* as they could have
shards, and a switch drops that if they turn out to be whole.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from baracuda_jax._core import explicit, partitioning
from baracuda_jax._core.arguments import FLOAT_TYPES
from baracuda_jax._core.autodiff import Arrays
from baracuda_jax._core.explicit import Function
from baracuda_jax._segments.specs import SegmentSpec


def _merged(spec: SegmentSpec, partials: jax.Array) -> list[jax.Array]:
    y = getattr(lax, f"reduce_{spec.op}")(partials, [partials.ndim - 3])
    if spec.op in ("max", "min") and y.dtype in FLOAT_TYPES:  # a collective may lose a NaN
        y = jnp.where(jnp.isnan(partials).any(-3), jnp.nan, y)
    return [y.astype(spec.output_dtype)]


def _of_piece(spec: SegmentSpec) -> SegmentSpec:
    """Only the merged result is rounded."""
    return spec._replace(output_dtype=spec.accumulator) if spec.op in ("sum", "prod") else spec


def monoid_on_shards(bind: Function, spec: SegmentSpec, ctx: Any) -> Function:
    """For rows that explicit mesh axes shard."""

    def on_shard(x: jax.Array, ids: jax.Array) -> Any:
        return bind(x, ids, spec=_of_piece(spec))[0][..., None, :, :]

    *others, features = ctx.avals_in[0].sharding.spec
    partials: Any = explicit.on_each_shard(on_shard, ctx.avals_in, jax.P(*others, None, features))
    merge = explicit.partitioned_by_xla(functools.partial(_merged, spec), ctx.avals_out)
    return lambda x, ids: merge(partials(x, ids))


def _in_pieces(x: jax.Array, count: int) -> jax.Array:
    return x.reshape(*x.shape[:-2], count, x.shape[-2] // count, x.shape[-1])


def monoid_in_pieces(bind: Function, spec: SegmentSpec, count: int, *operands: jax.Array) -> Arrays:
    piece = _of_piece(spec)._replace(is_piece=True)
    return _merged(spec, *bind(*(_in_pieces(each, count) for each in operands), spec=piece))


def gradient_in_pieces(
    spread: Callable[..., Arrays], spec: SegmentSpec, count: int, *operands: jax.Array
) -> Arrays:
    """The operands are `dy`, the ids, and perhaps `x` and its stats."""

    def repeated(y: jax.Array) -> jax.Array:
        return jnp.repeat(y[..., None, :, :], count, -3)

    pieces = [_in_pieces(x, count) if i in (1, 2) else repeated(x) for i, x in enumerate(operands)]
    [dx] = spread(*pieces, spec=spec._replace(is_piece=True))
    return [lax.collapse(dx, dx.ndim - 3, dx.ndim - 1)]


def unless_rows_are_sharded(
    local: Function, shards: int, fallback: Arrays, operands: Arrays
) -> Arrays:
    """Switches from `fallback` to `local` on each shard. Each shard needs a copy of the ids."""
    first, ids, *others = operands
    copies = math.gcd(first.shape[-1], shards)
    ids = jnp.broadcast_to(ids, (*first.shape[:-2], ids.shape[-2], copies))
    needs_whole = [*[False] * (first.ndim - 2), True, copies == 1]

    def on_shard(_: Arrays, own: Sequence[jax.Array]) -> Arrays:
        return local(own[0], own[1][..., :1], *own[2:])

    return partitioning.switch_on_sharding(
        needs_whole, on_shard, fallback, [first, ids, *others], [first.ndim - 1]
    )
