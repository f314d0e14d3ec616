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


def reduce_piece(bind: Function, piece: ReduceSpec, x: jax.Array) -> Arrays:
    if piece.op in _OF_POSITIONS:
        [index] = bind(x, spec=piece)
        first, end = x.ndim + piece.axes[0], x.ndim + piece.axes[-1] + 1
        line, place = (lax.collapse(each, first, end) for each in (x, index))
        return [index, jnp.take_along_axis(line, place, first, mode="clip").reshape(index.shape)]
    piece = _widened(piece)
    if piece.op in _OF_MOMENTS:
        piece = piece._replace(op="moments", ddof=0)
    if piece.op in ("moments", "prod") and piece.output_dtype == piece.float_accumulator:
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
    if piece.op in _OF_MOMENTS:
        piece = piece._replace(ddof=whole.ddof + piece.reduced - whole.reduced)
    return list(bind(*dy, *operands[piece.results :], spec=piece))


def _again(op: str, spec: ReduceSpec, parts: jax.Array) -> jax.Array:
    """Reduces the pieces' results, in their own type."""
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
    (means, variances), (centres, remainders) = results, stats
    centre = centres.max(spec.axes, keepdims=True)
    offsets = centres - centre + remainders
    remainder = _again("mean", spec, offsets)
    freedom = spec.reduced - spec.ddof if spec.reduced > spec.ddof else math.nan
    spread = _again("mean", spec, variances + (offsets - remainder) ** 2)
    variance = spread * (spec.reduced / freedom)
    if spec.op == "std":
        root = jnp.sqrt(variance)
        return [root], [centre, remainder, jnp.where(root == 0, 0, 1 / freedom / root)]
    mean = jnp.where(jnp.isfinite(remainder), centre + remainder, _again("mean", spec, means))
    return [mean, variance][-spec.results :], [centre, remainder]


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
        return [y]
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
