"""Reduces each piece of a sharded array, and merges the pieces' results and stats.

All pieces have the same size, and their partial results lie side by side along the reduced axes.
The merged stats follow `ffi/base/axis_reducers.h`, so that the backward kernel can compute a
piece's gradient from the stats of the whole array.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.explicit import Function
from baracuda_jax._reduction import lax_impl
from baracuda_jax._reduction.specs import VARIANCE_OPS, ReduceSpec

Arrays = list[jax.Array]

_EXTREME_OF_ARG_OP = {"argmax": "max", "argmin": "min"}


def _widened(piece: ReduceSpec) -> ReduceSpec:
    """Keeps a piece's result in the accumulator's type, so that only the merged one is rounded."""
    rounds = jnp.issubdtype(piece.output_dtype, jnp.floating) and piece.op not in ("max", "min")
    return piece._replace(output_dtype=piece.float_accumulator) if rounds else piece


def _with_dof_of(whole: ReduceSpec, piece: ReduceSpec) -> ReduceSpec:
    """Adjusts `ddof`, so that a piece's squares are divided by the whole's degrees of freedom."""
    return piece._replace(ddof=whole.ddof + piece.num_reduced - whole.num_reduced)


def reduce_piece(bind: Function, whole: ReduceSpec, piece: ReduceSpec, x: jax.Array) -> Arrays:
    """Returns the partial results of a piece, and whatever else `merge` needs from it."""
    if piece.op in _EXTREME_OF_ARG_OP:
        [index] = bind(x, spec=piece)
        first, end = x.ndim + piece.axes[0], x.ndim + piece.axes[-1] + 1
        flat, place = (lax.collapse(each, first, end) for each in (x, index))
        return [index, jnp.take_along_axis(flat, place, first, mode="clip").reshape(index.shape)]
    piece = _widened(piece)
    if piece.op in VARIANCE_OPS:
        # Scaled like this, a piece's result overflows only if the whole's does.
        piece = piece._replace(ddof=0) if piece.op == "std" else _with_dof_of(whole, piece)
    if piece.op in (*VARIANCE_OPS, "prod") and piece.output_dtype == piece.float_accumulator:
        if not piece.is_differentiable:  # only floats have stats
            x = x.astype(piece.output_dtype)
        piece = piece._replace(input_dtype=x.dtype, saves_stats=True)
    return list(bind(x, spec=piece))


def gradient_of_piece(
    bind: Function, whole: ReduceSpec, piece: ReduceSpec, *operands: jax.Array
) -> Arrays:
    """Runs the backward kernel on a piece.

    The kernel divides by the piece's number of elements, so `dy` is scaled to correct for that.
    """
    piece = _widened(piece)
    dy = [each.astype(piece.output_dtype) for each in operands[: piece.num_results]]
    if piece.op in ("mean", "moments"):
        dy[0] /= whole.num_reduced // piece.num_reduced
    if piece.op == "std":  # the kernel divides by its count only if the last stat is negative
        dy[0] /= jnp.where(
            operands[-1][..., -1] < 0, math.sqrt(whole.num_reduced // piece.num_reduced), 1
        )
    if piece.op in VARIANCE_OPS:
        piece = _with_dof_of(whole, piece)
    return list(bind(*dy, *operands[piece.num_results :], spec=piece))


def tangent_of_piece(bind: Function, piece: ReduceSpec, *operands: jax.Array) -> Arrays:
    return list(bind(*operands, spec=piece._replace(output_dtype=piece.float_accumulator)))


def merge_tangents(spec: ReduceSpec, partials: Sequence[Any]) -> Arrays:
    return [_reduce_partials("sum", spec, each).astype(spec.output_dtype) for each in partials]


def _reduce_partials(op: str, spec: ReduceSpec, partials: jax.Array) -> jax.Array:
    """Reduces the pieces' partial results, in their own type."""
    if op in ("and", "or") and partials.dtype != bool:  # GPUs have no collective for these
        places = jnp.arange(8 * partials.dtype.itemsize, dtype=partials.dtype)
        places = lax.expand_dims(places, range(1, partials.ndim + 1))
        bits = _reduce_partials("min" if op == "and" else "max", spec, partials[None] >> places & 1)
        return (bits << places).sum(0, partials.dtype)
    core_shape = partials.shape[-spec.core_rank :]
    return lax_impl.reduce(
        ReduceSpec(op, core_shape, spec.axes, partials.dtype, partials.dtype), partials
    )[0]


def _merge_indices(spec: ReduceSpec, index: jax.Array, value: jax.Array) -> jax.Array:
    """Converts each piece's index to one into the whole array, and picks the first extreme."""
    flat, stride = jnp.zeros_like(index), 1
    for axis in reversed(spec.axes):
        length = spec.core_shape[axis] // index.shape[axis]
        start = lax.broadcasted_iota(index.dtype, index.shape, index.ndim + axis) * length
        flat += (start + index % length) * stride
        index, stride = index // length, stride * spec.core_shape[axis]
    wins = (value == _reduce_partials(_EXTREME_OF_ARG_OP[spec.op], spec, value)) | (value != value)
    return _reduce_partials("min", spec, jnp.where(wins, flat, np.iinfo(flat.dtype).max))


def _merge_moments(spec: ReduceSpec, results: Arrays, stats: Arrays) -> tuple[Arrays, Arrays]:
    """Merges means and variances. Values are halved, so that their differences cannot overflow."""
    centres, remainders = stats[:2]
    centre = centres.max(spec.axes, keepdims=True)
    offsets = centres / 2 - centre / 2 + remainders / 2
    moved = centre / 2 + _reduce_partials("mean", spec, offsets)
    centre = jnp.where(jnp.isfinite(moved), 2 * moved, 0)
    offsets = centres / 2 - centre / 2 + remainders / 2
    half_remainder = _reduce_partials("mean", spec, offsets)
    remainder = 2 * half_remainder
    dof = spec.num_reduced - spec.ddof if spec.num_reduced > spec.ddof else math.nan
    weight = math.sqrt(1 / math.prod(centres.shape[axis] for axis in spec.axes))
    between, correction = (offsets - half_remainder) * (2 * weight), spec.num_reduced / dof
    if spec.op == "std":
        root = _reduce_partials("norm2", spec, jnp.hypot(results[0] * weight, between))
        return [root * math.sqrt(correction)], [centre, remainder, -root]
    merged = [_reduce_partials("sum", spec, results[-1] + (between * math.sqrt(correction)) ** 2)]
    if spec.op == "moments":
        rough = _reduce_partials("mean", spec, results[0])
        merged.insert(0, jnp.where(jnp.isfinite(remainder), centre + remainder, rough))
    return merged, [centre, remainder]


def _merge_products(spec: ReduceSpec, stats: Arrays) -> tuple[Arrays, Arrays]:
    mantissas, exponents, *counts = stats
    # With mantissas centred on 1, the product of hundreds cannot overflow.
    halvings = (abs(mantissas) > math.sqrt(2)).astype(mantissas.dtype)
    half, shift = jnp.frexp((mantissas / (1 + halvings)).prod(spec.axes, keepdims=True))
    mantissa = 2 * half
    exponent = _reduce_partials("sum", spec, exponents + halvings) + shift.astype(half.dtype) - 1
    zeros, infinities, nans = (_reduce_partials("sum", spec, each) for each in counts)
    y = jnp.where(zeros + infinities > 0, mantissa, lax_impl.ldexp(mantissa, exponent))
    y *= jnp.where(zeros > 0, 0, 1.0) * jnp.where(infinities > 0, jnp.inf, 1)
    return [jnp.where(nans > 0, jnp.nan, y)], [mantissa, exponent, zeros, infinities, nans]


def _norm_stats(spec: ReduceSpec, y: jax.Array, stats: Arrays) -> Arrays:
    [norms], huge = stats, lax_impl.huge(y.dtype)
    in_huge_units = _reduce_partials("norm2", spec, jnp.where(norms < 0, norms, norms / huge))
    return [jnp.where(y == jnp.inf, -in_huge_units, y)]


def _log_sum_exp_stats(spec: ReduceSpec, y: jax.Array, stats: Arrays) -> Arrays:
    peaks, weights = stats
    peak = peaks.max(spec.axes, keepdims=True)
    terms = jnp.where(weights == 0, 0, jnp.exp(peaks - peak) / weights)
    total = _reduce_partials("sum", spec, terms)
    return [peak, jnp.where((total == 0) | (y == jnp.inf), 0, 1 / total)]


def _extreme_stats(spec: ReduceSpec, y: jax.Array, stats: Arrays) -> Arrays:
    extremes, ties = stats
    extreme = y.astype(extremes.dtype)
    return [extreme, _reduce_partials("sum", spec, jnp.where(extremes == extreme, ties, 0))]


# The op that merges the pieces' results. Variances and products of floats need their stats instead.
_MERGED_BY = {
    **{op: op for op in ("sum", "mean", "prod", "max", "min", "norm2", "logsumexp")},
    **{op: op for op in ("and", "or", "all", "any")},
    "count_nonzero": "sum",
}
# The stats of the whole array, from its merged result and the pieces' stats.
_MERGED_STATS: dict[str, Callable[[ReduceSpec, jax.Array, Arrays], Arrays]] = {
    "max": _extreme_stats,
    "min": _extreme_stats,
    "norm2": _norm_stats,
    "logsumexp": _log_sum_exp_stats,
}


def merge(spec: ReduceSpec, partials: Sequence[Any]) -> Arrays:
    """Combines the results of `reduce_piece` into those that `spec` describes."""
    if spec.op in _EXTREME_OF_ARG_OP:
        return [_merge_indices(spec, *partials)]
    has_stats = len(partials) > 1
    stats = list(jnp.unstack(partials[-1], axis=-1)) if has_stats else []
    if spec.op in VARIANCE_OPS:
        results, stats = _merge_moments(spec, list(partials[:-1]), stats)
    elif spec.op == "prod" and has_stats:
        results, stats = _merge_products(spec, stats)
    else:
        results = [_reduce_partials(_MERGED_BY[spec.op], spec, partials[0])]
        stats = _MERGED_STATS[spec.op](spec, results[0], stats) if has_stats else []
    results = [y.astype(spec.output_dtype) for y in results]
    return [*results, jnp.stack(stats, -1)] if spec.saves_stats else results
