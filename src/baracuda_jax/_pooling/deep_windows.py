"""Runs a pool of three axes as two pools: one within each plane, and then one across the planes.

A kernel slides its windows along two axes, and takes the third tap by tap. Where many taps of that
axis fall on each plane, an array between two calls costs less.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from baracuda_jax._core.arguments import FLOAT_TYPES
from baracuda_jax._core.explicit import Function
from baracuda_jax._pooling.lax_impl.taps import read_winners
from baracuda_jax._pooling.specs import PoolSpec, Reducer
from baracuda_jax._pooling.windows import Axis

# The overlap along the third axis from which two calls are faster. Joining winners takes a third.
_DEEP_ON_CPU, _DEEP_ON_CUDA, _DEEP_WINNERS = 6, 11, 32


def _is_deep(spec: PoolSpec, on_cuda: bool) -> bool:
    windows = spec.windows
    if len(windows.axes) < 3 or windows.placement != "strided":
        return False
    least = _DEEP_WINNERS if spec.saved == "winners" else _DEEP_ON_CUDA if on_cuda else _DEEP_ON_CPU
    is_planar = 2 in windows.kept_axes and (on_cuda or 1 in windows.kept_axes)
    return (
        windows.axes[0].overlap >= least
        and not is_planar  # the kernels join such axes, and slide along the first
        and spec.input_dtype in FLOAT_TYPES
        and 0 < math.prod(windows.outputs[1:]) <= 2 * math.prod(windows.sizes[1:])
    )


def _reducers(reducer: Reducer) -> tuple[Reducer, Reducer]:
    if reducer.divisor is not None:
        return Reducer("sum"), reducer
    sums_lifted_values = reducer.op == "sum_squares" or (reducer.op == "lp" and reducer.p == 1)
    return reducer, Reducer("sum") if sums_lifted_values else reducer


def _stages(spec: PoolSpec) -> tuple[PoolSpec, PoolSpec]:
    depth, *plane = spec.windows.axes
    within = spec.windows._replace(axes=(Axis(depth.size, depth.size), *plane))
    across = spec.windows._replace(axes=(depth, *(Axis(a.outputs, a.outputs) for a in plane)))
    between = spec.input_dtype if spec.reducer.selects else spec.float_accumulator
    first, second = _reducers(spec.reducer)
    return (
        PoolSpec(within, first, spec.input_dtype, between, spec.saved),
        PoolSpec(across, second, between, spec.output_dtype, spec.saved),
    )


def _forward(pool: Function, spec: PoolSpec, x: jax.Array) -> Any:
    within, across = _stages(spec)
    if spec.saved != "winners":
        return pool(*pool(x, spec=within._replace(saved=None)), spec=across)
    extremes, offsets = pool(x, spec=within)
    if not spec.reducer.propagate_nan:  # a plane with no winner must not tie with one that has
        extremes = jnp.where(offsets == within.no_offset, jnp.nan, extremes)
    y, planes = pool(extremes, spec=across)
    offsets = read_winners(across.windows, offsets, planes, None)
    joined = planes.astype(spec.offset_dtype) * within.windows.taps + offsets
    has_none = (planes == across.no_offset) | (offsets == within.no_offset)
    return [y, jnp.where(has_none, spec.no_offset, joined)]


def _backward(
    pool: Function, backward: Function, spec: PoolSpec, dy: jax.Array, *others: jax.Array
) -> Any:
    within, across = _stages(spec)
    if not spec.reducer.needs_norms:
        return backward(*backward(dy, spec=across), *others, spec=within)
    norms, x, _ = spec.residuals(others)
    [partial] = pool(x, spec=within._replace(saved=None))
    return backward(*backward(dy, norms, partial, spec=across), partial, x, spec=within)


def _tangent(
    pool: Function, tangent: Function, spec: PoolSpec, t: jax.Array, *others: jax.Array
) -> Any:
    within, across = _stages(spec)
    if not spec.reducer.needs_norms:
        return tangent(*tangent(t, *others, spec=within), spec=across)
    norms, x, _ = spec.residuals(others)
    [partial] = pool(x, spec=within._replace(saved=None))
    return tangent(*tangent(t, partial, x, spec=within), norms, partial, spec=across)


def forward_in_stages(pool: Function, spec: PoolSpec, on_cuda: bool) -> Function | None:
    return functools.partial(_forward, pool, spec) if _is_deep(spec, on_cuda) else None


def backward_in_stages(
    pool: Function, backward: Function, spec: PoolSpec, on_cuda: bool
) -> Function | None:
    """Not for a selection, which keeps only the winners of whole windows."""
    if spec.reducer.selects or not _is_deep(spec, on_cuda):
        return None
    return functools.partial(_backward, pool, backward, spec)


def tangent_in_stages(
    pool: Function, tangent: Function, spec: PoolSpec, on_cuda: bool
) -> Function | None:
    return functools.partial(_tangent, pool, tangent, spec) if _is_deep(spec, on_cuda) else None
