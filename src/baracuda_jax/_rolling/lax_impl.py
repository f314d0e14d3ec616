"""The lax implementation of rolling windows. Its totals are those of ffi/ops/rolling/rollers.h."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._reduction.dtypes import float_accumulator
from baracuda_jax._reduction.lax_impl import binade, inverse_of_binade, within_range
from baracuda_jax._rolling.specs import Reach, RollingSpec

Total = Sequence[jax.Array]
Merge = Callable[[Total, Total], Total]


def _rolled(merge: Merge, totals: Total, window: int, outputs: int, axis: int) -> Total:
    """Each level's totals span twice as many elements, and the window's bits choose among them."""

    def step(bit: jax.Array, state: Any) -> Any:
        level, whole = state
        span, taken = 1 << bit, window & ((1 << bit) - 1)
        own = [jnp.roll(field, -taken, axis) for field in level]
        more = [jnp.where(taken == 0, *pair) for pair in zip(own, merge(own, whole), strict=True)]
        whole = [jnp.where(window & span != 0, *pair) for pair in zip(more, whole, strict=True)]
        return list(merge(level, [jnp.roll(field, -span, axis) for field in level])), whole

    whole = lax.fori_loop(0, window.bit_length(), step, (list(totals), list(totals)))[1]
    return [lax.slice_in_dim(field, 0, outputs, axis=axis) for field in whole]


def _unit_of(size: jax.Array) -> jax.Array:
    tiny = np.finfo(size.dtype).tiny
    return binade(size.clip(tiny, 1 / tiny))


def _in_common_units(a: Total, b: Total) -> tuple[jax.Array, jax.Array, jax.Array]:
    unit = jnp.maximum(a[0], b[0])
    return unit, a[0] * inverse_of_binade(unit), b[0] * inverse_of_binade(unit)


def _merged_sums(a: Total, b: Total) -> Total:
    return [x + y for x, y in zip(a, b, strict=True)]


def _merged_means(a: Total, b: Total) -> Total:
    unit, of_a, of_b = _in_common_units(a, b)
    return [unit, a[1] + b[1], a[2] * of_a + b[2] * of_b]


def _merged_moments(a: Total, b: Total) -> Total:
    unit, *ratios = _in_common_units(a, b)
    (m, *a), (n, *b) = (
        (count, centre * ratio, offsets * ratio, squares * ratio * ratio)
        for (_, count, centre, offsets, squares), ratio in zip((a, b), ratios, strict=True)
    )
    start = jnp.where(m == 0, b[0], a[0])
    mean = start + (n * (b[0] - start) + (a[1] + b[1])) / jnp.maximum(m + n, 1)

    def moved(count: jax.Array, centre: jax.Array, offsets: jax.Array, squares: jax.Array) -> Total:
        after = offsets + count * (centre - mean)
        return [after, squares + (centre - mean) * (offsets + after)]

    return [unit, m + n, mean, *_merged_sums(moved(m, *a), moved(n, *b))]


def _merged_offsets(a: Total, b: Total) -> Total:
    moves = b[0] > a[0]
    shift = jnp.where(moves, -a[2], b[2]) * (b[3] - a[3])
    return [jnp.maximum(a[0], b[0]), a[1] + b[1] + shift, a[2] + b[2], jnp.where(moves, b[3], a[3])]


def _spread(spec: RollingSpec, roll: Any, groups: Total) -> Total:
    deviation, count, centre, remainder = (jnp.where(groups[1] == 0, 0, x) for x in groups)
    unit = _unit_of(jnp.fmax(abs(centre), deviation))
    deviation, centre, remainder = (
        each * inverse_of_binade(unit) for each in (deviation, centre, remainder)
    )
    squares = count * (deviation * deviation + remainder * remainder) + 0 * centre  # NaN if inf
    unit, count, centre, offsets, squares = roll(
        _merged_moments, [unit, count, centre, count * remainder, squares]
    )
    remainder = offsets / jnp.maximum(count, 1)
    variance = jnp.maximum(squares - offsets * remainder, 0) / (count - spec.ddof)
    y = jnp.sqrt(variance) * unit if spec.root else variance * unit * unit
    return [y, count, within_range(centre, unit), remainder * unit]


def _of_elements(spec: RollingSpec, roll: Any, x: jax.Array) -> Total:
    """Returns the result, the count and any others."""
    count, known = (~jnp.isnan(x)).astype(x.dtype), jnp.where(jnp.isnan(x), 0, x)
    if spec.op == "spread":
        return _spread(spec, roll, [0 * count, count, x, 0 * count])
    if spec.op == "mean":
        unit = _unit_of(abs(known))
        unit, count, total = roll(_merged_means, [unit, count, known * inverse_of_binade(unit)])
        return [within_range(total / count, unit), count]
    if spec.op == "sum":
        sums: Total = roll(_merged_sums, [known, count])
        return sums
    choose = jnp.fmax if spec.op == "max" else jnp.fmin
    extremes: Total = roll(lambda a, b: [choose(a[0], b[0]), a[1] + b[1]], [x, count])
    return extremes


def _padded(reach: Reach, missing: float, x: jax.Array) -> jax.Array:
    """Returns what the windows cover, in the accumulator's type."""
    x = x.astype(float_accumulator(x.dtype))
    for sides in (reach.before, 0), (0, reach.after + reach.growth):
        widths = [(*sides, 0) if axis == reach.axis else (0, 0, 0) for axis in range(-x.ndim, 0)]
        x = lax.pad(x, x.dtype.type(missing), widths)
    return x


def roll(spec: RollingSpec, *inputs: jax.Array) -> list[jax.Array]:
    length, axis = inputs[0].shape[spec.reach.axis], inputs[0].ndim + spec.reach.axis
    reach = spec.reach.within(length)

    def rolled(merge: Merge, totals: Total) -> Total:
        return _rolled(merge, totals, reach.before + reach.after + 1, length + reach.growth, axis)

    skips_nan = spec.op not in ("plain_sum", "offsets", "spread_of_groups")
    padded = [_padded(reach, np.nan if skips_nan else 0, x) for x in inputs]
    if spec.op == "plain_sum":
        results = rolled(_merged_sums, padded)
    elif spec.op == "offsets":
        results = rolled(_merged_offsets, [abs(padded[1]), *padded])[1:]
    else:
        y, *others = (
            _of_elements(spec, rolled, *padded) if skips_nan else _spread(spec, rolled, padded)
        )
        results = [jnp.where(others[0] >= float(spec.min_count), y, jnp.nan), *others]
    return [y.astype(spec.dtype) for y in results[: spec.results]]
