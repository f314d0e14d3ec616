"""Defines every segment reduction and its derivatives by sums, products, maxima and minima.

They serve where there is no kernel, where the rows are sharded, and for higher derivatives. The
derivatives read only `x`, so they can be differentiated again. The stats follow
`ffi/base/axis_reducers.h`, so that the backward kernels can read them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._reduction.lax_impl import binade, computed_once
from baracuda_jax._segments.specs import SegmentSpec

Array = jax.Array


class Segments(NamedTuple):
    """`forward` and `backward` bind the primitives."""

    spec: SegmentSpec
    ids: Array
    forward: Callable[..., Any]
    backward: Callable[..., Any]

    def reduce(self, op: str, x: Array) -> Any:
        return self.forward(x, self.ids, spec=self.spec.of(op, x.dtype))[0]

    def spread(self, y: Array) -> Any:
        """Gives each row its segment's value, or 0 if it is dropped."""
        return self.backward(y, self.ids, spec=self.spec.of("sum", y.dtype))[0]

    def counts(self) -> Any:
        """An empty segment counts as 1."""
        return jnp.maximum(self.reduce("sum", jnp.ones_like(self.ids, self.spec.accumulator)), 1)

    def mean(self, x: Array) -> Any:
        return self.reduce("sum", x) / self.counts()

    def kept(self, x: Array) -> Array:
        """Converts to the accumulator's type, and puts 0 in the place of dropped rows."""
        is_kept = (self.ids >= 0) & (self.ids < self.spec.segments)
        return jnp.where(is_kept, x.astype(self.spec.accumulator), 0)


class Outcome(NamedTuple):
    y: Array
    stats: list[Array]
    weights: Array  # the derivative of a result by each of its elements


def _scaled(own: Segments, x: Array) -> tuple[Array, Array]:
    """Returns `x / unit` and `unit`, a power of two near the largest finite magnitude."""
    tiny, sizes = np.finfo(x.dtype).tiny, abs(lax.stop_gradient(x))
    unit = binade(own.reduce("max", jnp.where(sizes < np.inf, sizes, 0)).clip(tiny, 1 / tiny))
    return x * own.spread(1 / unit), unit


def _mean(own: Segments, x: Array) -> Outcome:
    scaled, unit = _scaled(own, x)
    mean, largest = own.mean(scaled), np.finfo(x.dtype).max
    y = jnp.where(jnp.isfinite(mean), (mean * unit).clip(-largest, largest), mean)
    return Outcome(y, [], own.spread(1 / own.counts()))


def _extreme(own: Segments, x: Array) -> Outcome:
    x = computed_once(lax.stop_gradient(x))
    y = own.reduce(own.spec.op, x)
    is_tied = x == own.spread(y)
    ties = own.reduce("sum", is_tied.astype(x.dtype))
    shares = own.spread(1 / ties)  # infinite where no element ties, because one is NaN
    return Outcome(y, [y, ties], jnp.where(is_tied, shares, jnp.where(shares > 1, np.nan, 0)))


def _spread_about_the_mean(own: Segments, x: Array) -> Outcome:
    scaled, unit = _scaled(own, x)
    centre = own.mean(lax.stop_gradient(scaled))
    shifted = scaled - own.spread(centre)
    remainder = own.mean(shifted)
    deviations = shifted - own.spread(remainder)
    variance, stats = own.mean(deviations**2), [centre * unit, remainder * unit]
    if own.spec.op == "var":
        return Outcome(
            variance * unit * unit, stats, 2 * deviations * own.spread(unit / own.counts())
        )
    root = jnp.sqrt(jnp.where(variance == 0, 1, variance))
    y = jnp.where(variance == 0, 0, root * unit)
    slope = jnp.where(variance == 0, 0, 1 / (root * own.counts()))
    return Outcome(y, [*stats, -y], deviations * own.spread(slope))


def _log_sum_exp(own: Segments, x: Array) -> Outcome:
    """The largest term, which is 1, is left to `log1p`, so that small terms keep their digits."""
    x = computed_once(x)
    peak = own.reduce("max", lax.stop_gradient(x)).clip(
        np.finfo(x.dtype).min, np.finfo(x.dtype).max
    )
    excess = x - own.spread(peak)
    powers, is_peak = jnp.exp(excess), (excess == 0).astype(x.dtype)
    rest = own.reduce("sum", powers - is_peak) + (own.reduce("sum", is_peak) - 1)
    weight = jnp.where(rest == -1, 0, 1 / jnp.where(rest == -1, 1, 1 + rest))
    return Outcome(peak + jnp.log1p(rest), [peak, weight], powers * own.spread(weight))


def _products_of_the_others(own: Segments, factors: Array) -> Any:
    """The product of all may not fit where these do. The factors are then scaled towards 1."""
    limit = np.finfo(factors.dtype).maxexp - 4
    exponent = own.reduce("sum", jnp.log2(abs(lax.stop_gradient(factors))))
    shift = jnp.where(abs(exponent) < limit, 0, -exponent).clip(-limit, limit)
    scale = own.spread(jnp.where(shift == 0, 1, jnp.exp2(shift / own.counts())))
    scaled, scales = (own.spread(own.reduce("prod", each)) for each in (factors * scale, scale))
    return scaled / factors / jnp.where(scales == 0, 1, scales)


def _product(own: Segments, x: Array) -> Outcome:
    """A weight is the product of the others. Factors that cannot be divided out are counted."""

    def of_others(values: Array) -> Any:
        values = values.astype(x.dtype)
        return own.spread(own.reduce("sum", values)) - values

    is_zero, is_infinite, is_nan = abs(x) < np.finfo(x.dtype).tiny, jnp.isinf(x), jnp.isnan(x)
    factors = jnp.where(is_zero | is_nan, 1, jnp.where(is_infinite, jnp.sign(x), x))
    weights, zeros = _products_of_the_others(own, factors), of_others(is_zero)
    # The sum of the other zeros is 0, but the second derivative needs it.
    one_zero = jnp.nan_to_num(weights) * of_others(jnp.where(is_zero, x, 0))
    weights = jnp.where(zeros == 0, weights, jnp.where(zeros == 1, one_zero, 0))
    weights *= jnp.where(of_others(is_infinite) > 0, np.inf, 1)
    return Outcome(own.reduce("prod", x), [], jnp.where(of_others(is_nan) > 0, np.nan, weights))


_OUTCOMES: dict[str, Callable[[Segments, Array], Outcome]] = {
    "mean": _mean,
    "prod": _product,
    "max": _extreme,
    "min": _extreme,
    "var": _spread_about_the_mean,
    "std": _spread_about_the_mean,
    "logsumexp": _log_sum_exp,
}


def _outcome(own: Segments, x: Array) -> Outcome:
    return _OUTCOMES[own.spec.op](own, own.kept(x))


def forward(own: Segments, x: Array) -> list[Array]:
    y, stats, _ = _outcome(own, x)
    return [y.astype(own.spec.output_dtype), *stats * own.spec.saves_stats]


def tangent(own: Segments, t: Array, x: Array, *_: Array) -> list[Array]:
    terms = own.kept(t) * _outcome(own, x).weights
    return [own.reduce("sum", terms).astype(own.spec.output_dtype)]


def weighted_powers(own: Segments, weight: Array, x: Array, peak: Array) -> list[Array]:
    powers = jnp.exp(x.astype(peak.dtype) - own.spread(peak))
    return [own.kept(own.spread(weight) * powers).astype(own.spec.input_dtype)]


def backward(own: Segments, dy: Array, x: Array, *_: Array) -> list[Array]:
    terms = own.spread(dy.astype(own.spec.accumulator)) * _outcome(own, x).weights
    return [own.kept(terms).astype(own.spec.input_dtype)]
