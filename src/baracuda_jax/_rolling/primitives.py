"""The rolling primitive, and the two linear maps that its derivatives are made of."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from baracuda_jax._core.autodiff import define_linear, define_transpose
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.scratch import planned_scratch
from baracuda_jax._rolling import lax_impl
from baracuda_jax._rolling.specs import DeviationsSpec, Reach, RollingSpec

_TARGET = "baracuda_rolling_v1"
_SHORTEST_TILE = 32  # on a GPU, of those that are shorter than their window
_MOST_TOTAL_WORDS = 5


def _results(spec: RollingSpec, x: Any, *_: Any) -> list[ResultType]:
    return [(spec.reach.output_shape(x.shape), spec.dtype)] * spec.results


def _scratch(spec: RollingSpec, *operands: Any) -> list[ResultType]:
    reach, others = spec.reach, list(operands[0].shape)
    length = others.pop(reach.axis)
    if all(isinstance(size, int) for size in operands[0].shape[reach.axis :]):
        return planned_scratch(_TARGET, spec, operands, _results(spec, *operands), others)
    if reach.before + reach.after < _SHORTEST_TILE:
        return []
    totals = (7 * length + 5 * max(reach.growth, 0)) // _SHORTEST_TILE + 3  # for any symbolic size
    return [((*others, totals * _MOST_TOTAL_WORDS * max(spec.dtype.itemsize // 4, 1)), np.uint32)]


def _kept_axes(spec: RollingSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    rank, axis = operands[0].ndim, operands[0].ndim + spec.reach.axis
    kept = [tuple(range(axis + 1, rank))] * (len(operands) + spec.results)
    return kept + [tuple(range(axis, rank - 1))] * (len(results) - spec.results)


rolling_p = define_primitive(
    "rolling",
    results=_results,
    lax_impl=lax_impl.roll,
    target=_TARGET,
    cuda_scratch=_scratch,
    kept_axes=_kept_axes,
)


def window_sums(reaches: Sequence[Reach], native: bool, x: jax.Array) -> jax.Array:
    """It is linear, and does not skip NaN."""
    for reach in reaches:
        [x] = rolling_p.bind(x, spec=RollingSpec("plain_sum", reach, x.dtype), native=native)
    return x


def _sum_jvp(primals: Any, tangents: Any, *, spec: RollingSpec, native: bool) -> Any:
    assert spec.op == "plain_sum", "statistics.py has the derivatives of the other ops"
    return tuple(rolling_p.bind(*each, spec=spec, native=native) for each in (primals, tangents))


def _transposed_sum(dy: jax.Array, *, spec: RollingSpec, native: bool) -> Any:
    return [window_sums([spec.reach.transposed], native, dy)]


ad.primitive_jvps[rolling_p] = _sum_jvp
define_transpose(rolling_p, _transposed_sum)


def _deviations(spec: DeviationsSpec, weights: jax.Array, *parts: jax.Array) -> list[jax.Array]:
    value, value_remainder, origin, origin_remainder = parts
    total = [weights * value_remainder, weights, value]
    for reach in spec.reaches:
        own = RollingSpec("offsets", reach, weights.dtype, results=3)
        total = rolling_p.bind(*total, spec=own, native=spec.native)
    offsets, weights, centre = total
    return [offsets + jnp.where(weights == 0, 0, weights * ((centre - origin) - origin_remainder))]


def _expanded(spec: DeviationsSpec, weights: jax.Array, *parts: jax.Array) -> list[jax.Array]:
    """The same function, in a form that cancels but has derivatives."""
    value, origin = parts[0] + parts[1], parts[2] + parts[3]
    sums = (window_sums(spec.reaches, spec.native, x) for x in (weights * value, weights))
    return [next(sums) - origin * next(sums)]


# The sum of `weight * (value - origin)` over each window, with no cancellation. Each element has a
# weight and a value, and each window an origin. The last two come as a centre and a remainder.
deviations_p = define_primitive(
    "rolling_deviations",
    results=lambda spec, weights, *parts: [(parts[-1].shape, weights.dtype)],
    lax_impl=_deviations,
    target=None,
)


def _transposed_deviations(dy: jax.Array, *parts: Any, spec: DeviationsSpec, native: bool) -> Any:
    turned = spec._replace(reaches=tuple(reach.transposed for reach in reversed(spec.reaches)))
    return [-deviations_p.bind(dy, *parts[2:], *parts[:2], spec=turned, native=native)[0]]


define_linear(deviations_p, _transposed_deviations, _expanded)
