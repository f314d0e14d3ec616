"""Reduces the pieces of an array that devices hold, and merges their results and stats.

Pieces are equal, and their results lie along the reduced axes. The stats are those of
`ffi/common/axis_reducers.h`, so that a kernel can make a piece's gradient from the whole's.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.explicit import Function
from baracuda_jax._reduction import twin
from baracuda_jax._reduction.specs import ReduceSpec

Arrays = list[jax.Array]

_OF_MOMENTS = "var", "std", "moments"
_OF_POSITIONS = {"argmax": "max", "argmin": "min"}


def _widened(piece: ReduceSpec) -> ReduceSpec:
    """So that only the merged result is rounded."""
    rounds = jnp.issubdtype(piece.output_dtype, jnp.floating) and piece.op not in ("max", "min")
    return piece._replace(output_dtype=piece.float_accumulator) if rounds else piece


def _with_freedom_of(whole: ReduceSpec, piece: ReduceSpec) -> ReduceSpec:
    """A kernel then divides a piece's squares by the whole's degrees of freedom."""
    return piece._replace(ddof=whole.ddof + piece.reduced - whole.reduced)


def reduce_piece(bind: Function, whole: ReduceSpec, piece: ReduceSpec, x: jax.Array) -> Arrays:
    if piece.op in _OF_POSITIONS:
        [index] = bind(x, spec=piece)
        first, end = x.ndim + piece.axes[0], x.ndim + piece.axes[-1] + 1
        line, place = (lax.collapse(each, first, end) for each in (x, index))
        return [index, jnp.take_along_axis(line, place, first, mode="clip").reshape(index.shape)]
    piece = _widened(piece)
    if piece.op in _OF_MOMENTS:
        # A piece's part of a variance fits wherever the whole does.
        piece = piece._replace(ddof=0) if piece.op == "std" else _with_freedom_of(whole, piece)
    if piece.op in (*_OF_MOMENTS, "prod") and piece.output_dtype == piece.float_accumulator:
        if not piece.is_differentiable:  # only floats have stats
            x = x.astype(piece.output_dtype)
        piece = piece._replace(input_dtype=x.dtype, saves_stats=True)
    return list(bind(x, spec=piece))


def gradient_of_piece(
    bind: Function, whole: ReduceSpec, piece: ReduceSpec, *operands: jax.Array
) -> Arrays:
    """A kernel divides by the piece's count, where the whole's is wanted."""
    piece = _widened(piece)
    dy = [each.astype(piece.output_dtype) for each in operands[: piece.results]]
    if piece.op in ("mean", "moments"):
        dy[0] /= whole.reduced // piece.reduced
    if piece.op == "std":  # only a negative last stat leaves the count to the kernel
        dy[0] /= jnp.where(operands[-1][..., -1] < 0, math.sqrt(whole.reduced // piece.reduced), 1)
    if piece.op in _OF_MOMENTS:
        piece = _with_freedom_of(whole, piece)
    return list(bind(*dy, *operands[piece.results :], spec=piece))


def _again(op: str, spec: ReduceSpec, parts: jax.Array) -> jax.Array:
    """Reduces the pieces' results, in their own type."""
    if op in ("and", "or") and parts.dtype != bool:  # GPUs have no collective for these
        places = jnp.arange(8 * parts.dtype.itemsize, dtype=parts.dtype)
        places = lax.expand_dims(places, range(1, parts.ndim + 1))
        bits = _again("min" if op == "and" else "max", spec, parts[None] >> places & 1)
        return (bits << places).sum(0, parts.dtype)
    sample = parts.shape[-spec.core_rank :]
    return twin.reduce(ReduceSpec(op, sample, spec.axes, parts.dtype, parts.dtype), parts)[0]


def _position(spec: ReduceSpec, index: jax.Array, value: jax.Array) -> jax.Array:
    flat, step = jnp.zeros_like(index), 1
    for axis in reversed(spec.axes):
        length = spec.sample[axis] // index.shape[axis]
        start = lax.broadcasted_iota(index.dtype, index.shape, index.ndim + axis) * length
        flat += (start + index % length) * step
        index, step = index // length, step * spec.sample[axis]
    wins = (value == _again(_OF_POSITIONS[spec.op], spec, value)) | (value != value)
    return _again("min", spec, jnp.where(wins, flat, np.iinfo(flat.dtype).max))


def _moments(spec: ReduceSpec, results: Arrays, stats: Arrays) -> tuple[Arrays, Arrays]:
    """Works on halves, whose differences cannot overflow."""
    centres, remainders = stats[:2]
    centre = centres.max(spec.axes, keepdims=True)
    offsets = centres / 2 - centre / 2 + remainders / 2
    moved = centre / 2 + _again("mean", spec, offsets)
    centre = jnp.where(jnp.isfinite(moved), 2 * moved, 0)
    offsets = centres / 2 - centre / 2 + remainders / 2
    half_remainder = _again("mean", spec, offsets)
    remainder = 2 * half_remainder
    freedom = spec.reduced - spec.ddof if spec.reduced > spec.ddof else math.nan
    share = math.sqrt(1 / math.prod(centres.shape[axis] for axis in spec.axes))
    between, correction = (offsets - half_remainder) * (2 * share), spec.reduced / freedom
    if spec.op == "std":
        root = _again("norm2", spec, jnp.hypot(results[0] * share, between))
        return [root * math.sqrt(correction)], [centre, remainder, -root]
    spreads = [_again("sum", spec, results[-1] + (between * math.sqrt(correction)) ** 2)]
    if spec.op == "moments":
        rough = _again("mean", spec, results[0])
        spreads.insert(0, jnp.where(jnp.isfinite(remainder), centre + remainder, rough))
    return spreads, [centre, remainder]


def _product(spec: ReduceSpec, stats: Arrays) -> tuple[Arrays, Arrays]:
    mantissas, exponents, *counts = stats
    # With mantissas centred on 1, the product of hundreds cannot overflow.
    halvings = (abs(mantissas) > math.sqrt(2)).astype(mantissas.dtype)
    half, shift = jnp.frexp((mantissas / (1 + halvings)).prod(spec.axes, keepdims=True))
    mantissa = 2 * half
    exponent = _again("sum", spec, exponents + halvings) + shift.astype(half.dtype) - 1
    zeros, infinities, nans = (_again("sum", spec, each) for each in counts)
    y = jnp.where(zeros + infinities > 0, mantissa, twin.doubled(mantissa, exponent))
    y *= jnp.where(zeros > 0, 0, 1.0) * jnp.where(infinities > 0, jnp.inf, 1)
    return [jnp.where(nans > 0, jnp.nan, y)], [mantissa, exponent, zeros, infinities, nans]


def _stats(spec: ReduceSpec, y: jax.Array, stats: Arrays) -> Arrays:
    if spec.op == "norm2":
        [norms], huge = stats, twin.huge(y.dtype)
        in_huge_units = _again("norm2", spec, jnp.where(norms < 0, norms, norms / huge))
        return [jnp.where(y == jnp.inf, -in_huge_units, y)]
    if spec.op == "logsumexp":
        peaks, weights = stats
        peak = peaks.max(spec.axes, keepdims=True)
        total = _again("sum", spec, jnp.where(weights == 0, 0, jnp.exp(peaks - peak) / weights))
        return [peak, jnp.where((total == 0) | (y == jnp.inf), 0, 1 / total)]
    extremes, ties = stats
    extreme = y.astype(extremes.dtype)
    return [extreme, _again("sum", spec, jnp.where(extremes == extreme, ties, 0))]


def merge(spec: ReduceSpec, parts: Sequence[Any]) -> Arrays:
    """From the results of `reduce_piece` to those of `spec`."""
    if spec.op in _OF_POSITIONS:
        return [_position(spec, *parts)]
    has_stats = len(parts) > 1
    stats = list(jnp.unstack(parts[-1], axis=-1)) if has_stats else []
    if spec.op in _OF_MOMENTS:
        results, stats = _moments(spec, list(parts[:-1]), stats)
    elif spec.op == "prod" and has_stats:
        results, stats = _product(spec, stats)
    else:
        results = [_again("sum" if spec.op == "count_nonzero" else spec.op, spec, parts[0])]
        stats = _stats(spec, results[0], stats) if has_stats else []
    results = [y.astype(spec.output_dtype) for y in results]
    return [*results, jnp.stack(stats, -1)] if spec.saves_stats else results
