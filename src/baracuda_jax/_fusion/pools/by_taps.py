"""Defines a pool and its derivatives by their taps, so that they become parts of expressions.

A tap of an expression is that expression with other layouts. So what comes before a pool is
computed again for each window that holds it, and is never written.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._fusion.layouts import Taps, UnfusableError
from baracuda_jax._fusion.nodes import is_float, word_type
from baracuda_jax._fusion.pools.windows import Along, TapGroup, folded, tap_groups
from baracuda_jax._pooling.lax_impl.arrays import narrowed
from baracuda_jax._pooling.lax_impl.derivatives import input_gradient
from baracuda_jax._pooling.lax_impl.forward import identity
from baracuda_jax._pooling.lax_impl.lifts import LIFTS
from baracuda_jax._pooling.lax_impl.norms import if_used, norm_weights, norms
from baracuda_jax._pooling.lax_impl.taps import taps_of
from baracuda_jax._pooling.specs import PoolSpec
from baracuda_jax._pooling.windows import Axis, Windows

_MOST_PHASES = 16  # the product of the strides of windows that do not tile their input


def is_tiled(windows: Windows) -> bool:
    """Whether each window starts where the last one ended, and none holds padding."""
    return all(
        (a.outputs == 1 or a.stride == a.window)
        and (a.extent, a.pad_low) == (a.window, 0)
        and a.outputs * a.window <= a.size
        for a in windows.axes
    )


def why_unfusable(spec: PoolSpec) -> str:
    windows = spec.windows
    if not windows.is_evenly_spaced:
        return "it is fractional, or it is adaptive and its outputs do not divide its input"
    if not (spec.reducer.selects or is_float(spec.input_dtype)):
        return "it sums integers"
    if spec.saved == "indices":
        return "it takes indices"
    if not is_tiled(windows) and math.prod(a.stride for a in windows.axes) > _MOST_PHASES:
        return f"its windows do not tile the input, and its strides multiply to over {_MOST_PHASES}"
    reach = max(a.size + a.pad_low + a.outputs * a.stride + a.extent for a in windows.axes)
    return "a pooled axis is too long" if reach >= 2**31 else ""


def _pitches(windows: Windows) -> list[int]:
    """What a step along each axis adds to the number of a tap."""
    return [math.prod(a.window for a in windows.axes[i + 1 :]) for i in range(len(windows.axes))]


def _groups(spec: PoolSpec, ndim: int) -> list[TapGroup]:
    if reason := why_unfusable(spec):
        raise UnfusableError(reason)
    axes = [
        Along(a.size, Taps(a.outputs, a.stride, -a.pad_low, a.window, a.dilation), 0, pitch)
        for a, pitch in zip(spec.windows.axes, _pitches(spec.windows), strict=True)
    ]
    return tap_groups(ndim - spec.core_rank, ndim, axes)


def _divisors(spec: PoolSpec, y: jax.Array) -> Any:
    reducer, axes = spec.reducer, spec.windows.axes
    if reducer.op != "average" or reducer.divisor:
        return reducer.divisor or 1
    if all(a.pad_low == 0 and (a.outputs - 1) * a.stride + a.extent <= a.size for a in axes):
        return spec.windows.taps
    return taps_of(spec.windows, y, None).counts(reducer).astype(y.dtype)


def _selected(spec: PoolSpec, groups: Sequence[TapGroup], x: jax.Array) -> list[jax.Array]:
    op, keeps_nan = spec.reducer.op, spec.reducer.propagate_nan
    worst = word_type(x.dtype).type(identity(op, x.dtype))
    x = x.astype(worst.dtype)
    x = abs(x) if op == "abs_max" else x
    ranked = x if keeps_nan else jnp.where(x == x, x, worst)
    best = folded("min" if op == "min" else "max", groups, lambda own: own.read(ranked), worst)
    if not spec.saved:
        return [best]
    winners: Any = jnp.full_like(best, spec.no_offset.astype(np.int32), np.int32)
    for own in reversed(groups):
        values = own.read(x)
        if spec.precedes_relu:  # neither NaN nor padding can be a winner that matters
            wins = own.inside(values, worst) == own.spread(best)
        else:
            wins = (values == own.spread(best)) | ((values != values) & keeps_nan)
            wins = own.inside(wins, False)
        numbers = jnp.where(wins, own.numbers(), own.spread(winners))
        # Unsigned, so that a window with no winner has the highest number.
        winners = numbers.astype(np.uint32).min(own.tap_axes).astype(np.int32)
    return [best, winners.astype(spec.offset_dtype)]


def pool(x: jax.Array, *_: Any, spec: PoolSpec, native: bool) -> list[jax.Array]:
    groups, reducer = _groups(spec, x.ndim), spec.reducer
    if reducer.selects:
        y, *winners = _selected(spec, groups, x)
        return [narrowed(y, spec.output_dtype), *winners]
    x = x.astype(spec.float_accumulator)
    x = x if reducer.is_linear else LIFTS[reducer.op].value(x)

    def powers(scale: jax.Array) -> jax.Array:
        return folded("sum", groups, lambda own: (own.read(x) / own.spread(scale)) ** reducer.p, 0)

    y = folded("max" if reducer.needs_norms else "sum", groups, lambda own: own.read(x), 0)
    y = norms(reducer.p, y, powers) if reducer.needs_norms else y / _divisors(spec, y)
    return [y.astype(spec.output_dtype), *[y] * bool(spec.saved)]


def at_winners(t: jax.Array, *residuals: jax.Array, spec: PoolSpec, native: bool) -> jax.Array:
    """The tangent of a max or a min."""
    if spec.reducer.needs_input:
        raise UnfusableError("fn may not differentiate it in forward mode itself")
    winners = residuals[0].astype(np.int32)

    def if_won(own: TapGroup) -> jax.Array:
        return jnp.where(own.spread(winners) == own.numbers(), own.read(t), 0)

    return folded("sum", _groups(spec, t.ndim), if_won, 0).astype(spec.output_dtype)


def _covering(axis: Axis, pitch: int, phase: int) -> Along | None:
    """Returns the windows that hold each of `x[phase::stride]`, as taps of the pool's result."""
    common = math.gcd(axis.stride, axis.dilation)
    period, place = axis.stride // common, phase + axis.pad_low
    firsts = (t for t in range(period) if (place - t * axis.dilation) % axis.stride == 0)
    taps = range(next(firsts, axis.window), axis.window, period)
    if not taps:
        return None
    start = (place - taps[-1] * axis.dilation) // axis.stride
    count = len(range(phase, axis.size, axis.stride))
    own = Taps(count, 1, start, len(taps), axis.dilation // common)
    return Along(axis.outputs, own, taps[-1] * pitch, -period * pitch)


# Takes a way to read an array of the result's shape, the numbers of the taps, and a way to read
# one of the input's shape.
Term = Callable[[Callable[[Any], Any], Any, Callable[[Any], Any]], jax.Array]


def _placed(spec: PoolSpec, part: jax.Array, box: Sequence[range]) -> jax.Array:
    axes = zip(spec.windows.axes, box, strict=True)
    widths = [(own[0], axis.size - 1 - own[-1], own.step - 1) for axis, own in axes]
    zero = np.zeros((), part.dtype)
    return lax.pad(part, zero, spec.windows.with_pooled(widths, [(0, 0, 0)] * part.ndim))


def _taken(spec: PoolSpec, box: Sequence[range], x: jax.Array) -> jax.Array:
    whole = [(0, size, 1) for size in x.shape]
    bounds = spec.windows.with_pooled([(own[0], own[-1] + 1, own.step) for own in box], whole)
    return lax.slice(x, *zip(*bounds, strict=True))


def _from_own_window(spec: PoolSpec, dy: jax.Array, term: Term) -> jax.Array:
    """Each pooled axis is split into the windows and their taps."""
    axes, first = spec.windows.axes, dy.ndim - spec.core_rank
    tap_axes = [first + 2 * i + 1 for i in range(len(axes))]
    sizes = [size for a in axes for size in (a.outputs, a.window)]
    split = (*dy.shape[:first], *sizes, *dy.shape[first + len(axes) :])
    box = [range(a.outputs * a.window) for a in axes]
    numbers = sum(
        lax.broadcasted_iota(np.int32, [n if i == axis else 1 for i, n in enumerate(split)], axis)
        * pitch
        for axis, pitch in zip(tap_axes, _pitches(spec.windows), strict=True)
    )
    terms = term(
        lambda y: jnp.expand_dims(y, tap_axes),
        numbers,
        lambda x: _taken(spec, box, x).reshape(split),
    )
    terms = terms + jnp.zeros([n if i in tap_axes else 1 for i, n in enumerate(split)], dy.dtype)
    return _placed(
        spec, terms.reshape(spec.windows.with_pooled(list(map(len, box)), dy.shape)), box
    )


def _from_all_windows(spec: PoolSpec, dy: jax.Array, term: Term) -> jax.Array:
    """The elements of one *phase* lie a stride apart, so their windows hold them at the same taps.
    Each phase is a part of the result.
    """
    axes, pitches = spec.windows.axes, _pitches(spec.windows)

    def of_phase(phases: Sequence[int]) -> jax.Array:
        box = [range(phase, a.size, a.stride) for a, phase in zip(axes, phases, strict=True)]
        covering: list[Any] = list(map(_covering, axes, pitches, phases))
        if not all(covering):
            shape = spec.windows.with_pooled(list(map(len, box)), dy.shape)
            return _placed(spec, jnp.zeros_like(dy, shape=shape), box)

        def of_taps(own: TapGroup) -> jax.Array:
            return term(own.read, own.numbers(), lambda x: own.spread(_taken(spec, box, x)))

        groups = tap_groups(dy.ndim - spec.core_rank, dy.ndim, covering)
        return _placed(spec, folded("sum", groups, of_taps, 0), box)

    phases = itertools.product(*(range(min(a.stride, a.size)) for a in axes))
    return functools.reduce(jnp.add, map(of_phase, phases))


def gradient(dy: jax.Array, *operands: jax.Array, spec: PoolSpec, native: bool) -> list[jax.Array]:
    if reason := why_unfusable(spec):
        raise UnfusableError(reason)
    residuals = spec.residuals(operands)
    dy = dy.astype(spec.float_accumulator)
    dy = dy * (1 / _divisors(spec, dy))

    def term(read: Any, numbers: Any, read_input: Any) -> Any:
        if spec.saved == "winners":
            return jnp.where(read(residuals.saved).astype(np.int32) == numbers, read(dy), 0)
        if spec.saved == "norms":
            x = read_input(residuals.x).astype(dy.dtype)
            weights = norm_weights(spec.reducer.p, x, read(residuals.saved))
            return if_used(read(dy), weights * read(dy))
        return read(dy)

    spread = _from_own_window if is_tiled(spec.windows) else _from_all_windows
    return input_gradient(spec, residuals, spread(spec, dy, term))


DEFINITIONS: dict[str, Callable[..., Any]] = {
    "baracuda_pool": pool,
    "baracuda_pool_tangent": at_winners,
    "baracuda_pool_backward": gradient,
}
