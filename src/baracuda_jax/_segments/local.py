"""Runs a segment reduction, or its gradient, on rows that are all on one device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.scratch import planned_scratch
from baracuda_jax._reduction.monoids import identity
from baracuda_jax._scans.prefixes import cumulative
from baracuda_jax._segments.grouping import GroupSpec, for_each_sample, group_p
from baracuda_jax._segments.specs import SOFTMAX, SegmentSpec

_FORWARD = "baracuda_segment_v1"
_SOFTMAX = "baracuda_segment_softmax_v1"
_MANY_ROWS = 2**30


def is_narrow(width: Any) -> bool:
    """Such short rows are sorted themselves, because gathering them would cost more."""
    return isinstance(width, int) and width <= 4


def forward_results(spec: SegmentSpec, x: Any, *_: Any) -> list[ResultType]:
    shape = *x.shape[:-2], spec.segments, x.shape[-1]
    stats = [(shape, spec.accumulator)] * (spec.num_stats * spec.saves_stats)
    return [(shape, spec.output_dtype), *stats]


def _slots(x: Any, plan: Callable[[Any], list[ResultType]]) -> list[ResultType]:
    """`plan` gives the scratch for an `x` whose number of rows is known."""
    *leading, rows, width = x.shape
    if not jax.export.is_symbolic_dim(rows):
        return plan(x)
    [((*_, slots, words), dtype)] = plan(x.update(shape=(*leading, _MANY_ROWS, width)))
    return [((*leading, rows // (_MANY_ROWS // (slots - 1)) + 1, words), dtype)]


def scratch(spec: SegmentSpec, x: Any, starts: Any, *order: Any) -> list[ResultType]:
    spec, leading = spec._replace(segments=1), x.shape[:-2]
    starts = starts.update(shape=(*leading, 2))
    return _slots(
        x, lambda x: planned_scratch(_FORWARD, spec, [x, starts], forward_results(spec, x), leading)
    )


def _softmax_scratch(spec: SegmentSpec, x: Any, *others: Any) -> list[ResultType]:
    inputs, leading = 1 + SOFTMAX.index(spec.op), x.shape[:-2]
    starts = others[inputs - 1].update(shape=(*leading, 2))

    def plan(x: Any) -> list[ResultType]:
        operands = *[x] * inputs, starts
        return planned_scratch(_SOFTMAX, spec, operands, [(x.shape, x.dtype)], leading)

    return _slots(x, plan)


def _monoid_of_sample(spec: SegmentSpec, x: jax.Array, starts: jax.Array, *order: Any) -> jax.Array:
    nothing = spec.accumulator.type(identity(spec.op, spec.accumulator))
    if x.shape[0] == 0:
        return jnp.full((spec.segments, x.shape[1]), nothing)
    x = (x.at[order].get(mode="promise_in_bounds") if order else x).astype(spec.accumulator)
    is_first = jnp.zeros((x.shape[0], 1), bool).at[starts].set(True, mode="drop")
    totals = cumulative(spec.op, x, 0, False, is_first)
    last = totals.at[starts[1:] - 1].get(mode="clip")
    return jnp.where((starts[1:] > starts[:-1])[:, None], last, nothing)


def _monoid_in_lax(spec: SegmentSpec, x: jax.Array, *others: jax.Array) -> list[jax.Array]:
    of_sample = functools.partial(_monoid_of_sample, spec)
    return [for_each_sample(of_sample, x.ndim - 2)(x, *others).astype(spec.output_dtype)]


def _copies_in_lax(spec: SegmentSpec, dy: jax.Array, ids: jax.Array) -> list[jax.Array]:
    if spec.segments == 0:
        return [jnp.zeros((*ids.shape, dy.shape[-1]), spec.input_dtype)]

    def of_sample(dy: jax.Array, ids: jax.Array) -> jax.Array:
        return dy.at[ids].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    return [for_each_sample(of_sample, dy.ndim - 2)(dy, ids).astype(spec.input_dtype)]


# Without kernels, these two take only monoids, and only the gradient of a sum.
_grouped_p = define_primitive(
    "segment_grouped",
    results=forward_results,
    lax_impl=_monoid_in_lax,
    target=_FORWARD,
    cuda_scratch=scratch,
)
_spread_p = define_primitive(
    "segment_spread",
    results=lambda spec, dy, ids, *_: [((*ids.shape, dy.shape[-1]), spec.input_dtype)],
    lax_impl=_copies_in_lax,
    target="baracuda_segment_backward_v1",
)


def _without_a_kernel(spec: SegmentSpec, *_: Any) -> Any:
    raise AssertionError(f"softmax.py lowers {spec.op} to its definition where no kernel runs")


_softmax_p = define_primitive(
    "segment_grouped_softmax",
    results=lambda spec, x, *_: [(x.shape, x.dtype)],
    lax_impl=_without_a_kernel,
    target=_SOFTMAX,
    cuda_scratch=_softmax_scratch,
)


def _for_each_sample_of(x: jax.Array, array: jax.Array) -> jax.Array:
    return jnp.broadcast_to(array, (*x.shape[:-2], array.shape[-1]))


def _by_grouping(
    native: bool, spec: SegmentSpec, x: jax.Array, ids: jax.Array
) -> Sequence[jax.Array]:
    grouping = GroupSpec(spec.segments, spec.is_sorted)
    group = functools.partial(group_p.bind, spec=grouping, native=native)
    if not spec.is_sorted and is_narrow(x.shape[-1]):
        starts, x = group(_for_each_sample_of(x, ids), x)
        places = [starts]
    else:
        places = [_for_each_sample_of(x, each) for each in group(ids)]
    results: Sequence[jax.Array] = _grouped_p.bind(x, *places, spec=spec, native=native)
    return results


# Its kernels need no sort.
_extremes_p = define_primitive(
    "segment_extremes",
    results=forward_results,
    lax_impl=functools.partial(_by_grouping, False),
    target="baracuda_segment_extremes_v1",
)


def forward(spec: SegmentSpec, native: bool, x: jax.Array, ids: jax.Array) -> Sequence[jax.Array]:
    is_extreme = spec.op in ("max", "min") and spec.is_monoid and spec.accumulator.itemsize == 4
    if spec.is_sorted or not (native and is_extreme and is_narrow(x.shape[-1])):
        return _by_grouping(native, spec, x, ids[..., 0])
    ids, wide = _for_each_sample_of(x, ids[..., 0]), spec._replace(output_dtype=spec.accumulator)
    [y] = _extremes_p.bind(x, ids, spec=wide, native=True)
    return [y.astype(spec.output_dtype)]


def backward(
    spec: SegmentSpec, native: bool, dy: jax.Array, ids: jax.Array, *residuals: jax.Array
) -> Sequence[jax.Array]:
    ids, spec = _for_each_sample_of(dy, ids[..., 0]), spec._replace(output_dtype=dy.dtype)
    results: Sequence[jax.Array] = _spread_p.bind(dy, ids, *residuals, spec=spec, native=native)
    return results


def softmax(
    spec: SegmentSpec, first: jax.Array, ids: jax.Array, *x: jax.Array
) -> Sequence[jax.Array]:
    """`first` is `x` for a softmax, and `dy` for its gradient. Both need the kernels."""
    places = group_p.bind(ids[..., 0], spec=GroupSpec(spec.segments, spec.is_sorted), native=True)
    others = (_for_each_sample_of(first, each) for each in places)
    results: Sequence[jax.Array] = _softmax_p.bind(*x, first, *others, spec=spec, native=True)
    return results
