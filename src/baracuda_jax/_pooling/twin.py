"""The pooling primitives in `jax.lax` operations, for platforms without native kernels.

Windows are visited one tap at a time, with slices: that needs no temporary that grows with the
window, and no scatter. `lax.reduce_window` serves only undilated sums, because on CPU some XLA
releases drop NaN from a maximum, or ignore the dilation of a window that spans its axis.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._pooling.positions import largest_index, tap_positions, unravel_tap
from baracuda_jax._pooling.specs import AverageSpec, MaxSpec
from baracuda_jax._pooling.windows import Axis, Windows, is_too_large

Carry = TypeVar("Carry")

_UNROLLED_TAPS = 9
_TAPS_PER_BLOCK = 1024


def _span(axis: Axis) -> int:
    """From the first window's start to the last one's, inclusive."""
    return (axis.outputs - 1) * axis.stride + 1


def _margins(axis: Axis) -> tuple[int, int]:
    """The padding that the windows reach; negative where they leave the input's end unread."""
    return axis.pad_low, _span(axis) + axis.extent - 1 - axis.pad_low - axis.size


def _pad(windows: Windows, x: jax.Array, value: float, widths: Sequence[Any]) -> jax.Array:
    reach = [max(_span(axis), axis.size) + axis.extent for axis in windows.axes]
    if is_too_large(windows.spread(reach, x.shape)) or max(reach) > largest_index():
        raise ValueError(
            f"baracuda_jax: the lax implementation cannot pad the pooled axes to {reach}. It takes "
            "2**48 elements in all, and without jax_enable_x64, 2**31 - 1 on an axis."
        )
    return lax.pad(x, np.array(value, x.dtype), windows.spread(widths, [(0, 0, 0)] * x.ndim))


def _pad_input(windows: Windows, x: jax.Array, value: float) -> jax.Array:
    return _pad(windows, x, value, [(*_margins(axis), 0) for axis in windows.axes])


def _per_axis(windows: Windows, field: str, ndim: int) -> tuple[int, ...]:
    return windows.spread([getattr(axis, field) for axis in windows.axes], [1] * ndim)


def _widened(x: jax.Array) -> jax.Array:
    return x if x.dtype == jnp.float64 else x.astype(jnp.float32)


def _divided(spec: AverageSpec, sums: jax.Array) -> jax.Array:
    if spec.divisor is not None:
        return sums / spec.divisor
    axes = spec.windows.axes
    starts = tap_positions(spec.windows, sums.ndim, [0] * len(axes))
    counts: Any = 1
    for axis, start in zip(axes, starts, strict=True):
        low, high = (axis.pad_low, axis.pad_high) if spec.count_include_pad else (0, 0)
        first, end = (
            jnp.clip(-((start - bound) // axis.dilation), 0, axis.window)
            for bound in (-low, min(axis.size + high, _span(axis) + axis.extent))
        )
        counts = counts * (end - first)
    return sums / counts.astype(sums.dtype)  # type: ignore[no-any-return]


def _over_taps(
    windows: Windows, step: Callable[[jax.Array, Carry], Carry], initial: Carry
) -> Carry:
    """Folds `step(tap, carry)` from the last tap to the first."""
    last = windows.taps - 1
    return lax.fori_loop(  # type: ignore[no-any-return]
        0,
        windows.taps,
        lambda i, carry: step(last - i.astype(int), carry),
        initial,
        unroll=windows.taps <= _UNROLLED_TAPS,
    )


def _corner(windows: Windows, tap: jax.Array, ndim: int) -> tuple[jax.Array, ...]:
    numbers = zip(unravel_tap(windows, tap), windows.axes, strict=True)
    return windows.spread([k * axis.dilation for k, axis in numbers], [tap * 0] * ndim)


def _under_tap(windows: Windows, padded: jax.Array, tap: jax.Array) -> jax.Array:
    """The block of `padded` from the first window's `tap` to the last one's."""
    shape = windows.spread([_span(axis) for axis in windows.axes], padded.shape)
    return lax.dynamic_slice(padded, _corner(windows, tap, padded.ndim), shape)


def _at_tap(windows: Windows, padded: jax.Array, tap: jax.Array) -> jax.Array:
    block = _under_tap(windows, padded, tap)
    return lax.slice(block, [0] * block.ndim, block.shape, _per_axis(windows, "stride", block.ndim))


def _full_like(x: jax.Array, value: Any, dtype: Any) -> jax.Array:
    """A loop's first carry. Unlike `lax.full_like`, it is sharded as `x` without a current mesh."""
    return jnp.where(False, x.astype(dtype), np.array(value, dtype))


def _zeros_like_output(windows: Windows, padded: jax.Array) -> jax.Array:
    return _full_like(_at_tap(windows, padded, jnp.array(0)), 0, padded.dtype)


def _sum_taps(windows: Windows, padded: jax.Array) -> jax.Array:
    """Adds in blocks, so that a long sum keeps its digits. Tap 0 ends the last block."""

    def step(tap: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total, block = sums
        block += _at_tap(windows, padded, tap)
        ends_block = tap % _TAPS_PER_BLOCK == 0
        return jnp.where(ends_block, total + block, total), jnp.where(ends_block, 0, block)

    zeros = _zeros_like_output(windows, padded)
    return _over_taps(windows, step, (zeros, zeros))[0]


def _sum_windows(windows: Windows, padded: jax.Array) -> jax.Array:
    if any(axis.dilation > 1 for axis in windows.axes):
        return _sum_taps(windows, padded)
    window, stride = (_per_axis(windows, field, padded.ndim) for field in ("window", "stride"))
    return cast(jax.Array, lax.reduce_window(padded, 0.0, lax.add, window, stride, "VALID"))


def average(spec: AverageSpec, x: jax.Array) -> list[jax.Array]:
    sums = _sum_windows(spec.windows, _pad_input(spec.windows, _widened(x), 0))
    return [_divided(spec, sums).astype(x.dtype)]


def average_backward(spec: AverageSpec, dy: jax.Array) -> list[jax.Array]:
    """Spaces the shares out by the stride, and sums them with the same window at stride 1."""
    windows = spec.windows
    widths = [
        (axis.extent - 1 - axis.pad_low, axis.size + axis.pad_low - _span(axis), axis.stride - 1)
        for axis in windows.axes
    ]
    shares = _pad(windows, _divided(spec, _widened(dy)), 0, widths)
    dense = tuple(axis._replace(outputs=axis.size, stride=1) for axis in windows.axes)
    return [_sum_windows(windows._replace(axes=dense), shares).astype(dy.dtype)]


def maximum(spec: MaxSpec, x: jax.Array) -> list[jax.Array]:
    windows = spec.windows
    padded = _pad_input(windows, x, -np.inf)

    def step(tap: jax.Array, best: list[jax.Array]) -> list[jax.Array]:
        values = _at_tap(windows, padded, tap)
        wins = (values >= best[0]) | jnp.isnan(values)
        positions = tap_positions(windows, x.ndim, unravel_tap(windows, tap))
        for axis, position in zip(windows.axes, positions, strict=True):
            wins &= (position >= 0) & (position < axis.size)
        rivals = values, tap.astype(spec.offset_dtype)
        return [jnp.where(wins, new, old) for new, old in zip(rivals, best, strict=False)]

    zeros = _zeros_like_output(windows, padded)
    nothing = [zeros - np.inf, _full_like(zeros, spec.no_offset, spec.offset_dtype)]
    return _over_taps(windows, step, nothing[: 1 + spec.with_offsets])


def gather(spec: MaxSpec, x: jax.Array, offsets: jax.Array) -> list[jax.Array]:
    padded = _pad_input(spec.windows, x, 0)

    def step(tap: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(
            offsets == tap.astype(offsets.dtype), _at_tap(spec.windows, padded, tap), y
        )

    return [_over_taps(spec.windows, step, _full_like(offsets, 0, x.dtype))]


def scatter(spec: MaxSpec, dy: jax.Array, offsets: jax.Array) -> list[jax.Array]:
    windows, wide = spec.windows, _widened(dy)

    def step(tap: jax.Array, sums: jax.Array) -> jax.Array:
        won = jnp.where(offsets == tap.astype(offsets.dtype), wide, 0)
        spaced = _pad(windows, won, 0, [(0, 0, axis.stride - 1) for axis in windows.axes])
        block = _under_tap(windows, sums, tap) + spaced
        return lax.dynamic_update_slice(sums, block, _corner(windows, tap, dy.ndim))

    widths = [(0, axis.extent - 1, axis.stride - 1) for axis in windows.axes]
    sums = _over_taps(windows, step, _pad(windows, _full_like(wide, 0, wide.dtype), 0, widths))
    crops = [(-low, -high, 0) for low, high in map(_margins, windows.axes)]
    return [_pad(windows, sums, 0, crops).astype(dy.dtype)]
