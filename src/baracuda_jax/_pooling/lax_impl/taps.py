"""Visits all windows together, one tap at a time, so that memory does not grow with the window.

`lax.reduce_window` is used only for undilated sums. On a CPU, some XLA releases drop NaN from its
maximum, or ignore the dilation of a window that spans its axis.
"""

import abc
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._pooling import positions
from baracuda_jax._pooling.lax_impl.arrays import full_like, per_plane
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.windows import Axis, Windows

Carry = TypeVar("Carry")
AtTap = Callable[[jax.Array], jax.Array]  # maps a tap to an array like the pool's result

UNROLLED_TAPS = 9
_TAPS_PER_PARTIAL_SUM = 1024
_SHORT_AXIS = 64


def _ceil_div(numbers: jax.Array, divisor: int) -> jax.Array:
    return numbers if divisor == 1 else -(-numbers // divisor)


def _span(axis: Axis) -> int:
    """From the first window's start to the last one's, inclusive."""
    return (axis.outputs - 1) * axis.stride + 1


def _margins(axis: Axis) -> tuple[int, int]:
    """The padding that the windows reach; negative where they leave the input's end unread."""
    return axis.pad_low, _span(axis) + axis.extent - 1 - axis.pad_low - axis.size


class Taps(abc.ABC):
    """Reads and writes one tap of every window. `like` is shaped as the pool's input or result."""

    def __init__(self, windows: Windows, like: jax.Array, samples: jax.Array | None) -> None:
        self._is_strided = windows.placement == "strided"
        reach = [self._reach(axis) for axis in windows.axes]
        if max(*reach, windows.taps) > positions.largest_index():
            raise ValueError(
                f"baracuda_jax: the lax implementation cannot number pooled axes of {reach} with "
                "their padding. Without jax_enable_x64, it takes 2**31 - 1 on an axis or in a "
                "window."
            )
        self.windows, self._like = windows, like
        self._bounds = positions.window_bounds(windows, like.ndim, samples)
        self._visited = windows.taps  # of each window

    def _reach(self, axis: Axis) -> int:
        """A bound on the positions along `axis`, padding included."""
        return max(_span(axis), axis.size) + axis.extent

    def _tap_at(self, visit: jax.Array) -> jax.Array:
        """Returns the tap that iteration `visit` handles: one for all windows, or one for each.

        Later visits have later taps.
        """
        return visit

    @abc.abstractmethod
    def reader(self, x: jax.Array) -> AtTap:
        """Returns a function that reads a tap of `x`, and gives 0 where it is not inside."""

    @abc.abstractmethod
    def scatter_add(self, part: AtTap, dtype: Any) -> jax.Array:
        """The transpose of `reader`: adds `part(tap)` at each tap, into the input's shape."""

    def _pad(self, x: jax.Array, widths: Sequence[Any]) -> jax.Array:
        return lax.pad(
            x, np.array(0, x.dtype), self.windows.with_pooled(widths, [(0, 0, 0)] * x.ndim)
        )

    def _zeros(self, sizes: Sequence[int], dtype: Any) -> jax.Array:
        shape = self.windows.with_pooled(sizes, self._like.shape)
        widths = [(0, new - old, 0) for new, old in zip(shape, self._like.shape, strict=True)]
        return lax.pad(full_like(self._like, 0, dtype), np.array(0, dtype), widths)

    def full(self, value: Any, dtype: Any) -> jax.Array:
        """Returns a constant array with the shape of the pool's result."""
        return full_like(self._zeros(self.windows.outputs, dtype), value, dtype)

    def _positions(self, tap: jax.Array) -> list[jax.Array]:
        return positions.tap_positions(self.windows, self._bounds, tap)

    def indices(self, tap: jax.Array) -> jax.Array:
        return positions.flat_positions(self.windows, self._positions(tap))

    def is_inside(self, tap: jax.Array) -> jax.Array:
        """Whether the tap lies both in its window and in the input, for each window."""
        numbers = positions.unravel_tap(self.windows, tap)
        valid = (tap >= 0) & (tap < self.windows.taps)
        for i, position in enumerate(self._positions(tap)):
            inside = (position >= 0) & (position < self.windows.axes[i].size)
            valid &= inside & (numbers[i] < self._bounds[i][1])
        return valid

    def counts(self, reducer: Reducer) -> Any:
        """Returns the number of elements by which an average divides, for each window."""
        counts: Any = 1
        for axis, (start, length) in zip(self.windows.axes, self._bounds, strict=True):
            low, high = (axis.pad_low, axis.pad_high) if reducer.count_include_pad else (0, 0)
            first, end = (
                jnp.clip(_ceil_div(bound - start, axis.dilation), 0, length)
                for bound in (-low, min(axis.size + high, self._reach(axis)))
            )
            counts = counts * (end - first)
        return counts

    def loop(self, body: Callable[[jax.Array, Carry], Carry], initial: Carry) -> Carry:
        """Runs `carry = body(tap, carry)` from the last tap to the first."""
        return self._loop_visits(lambda visit, carry: body(self._tap_at(visit), carry), initial)

    def _loop_visits(self, body: Callable[[jax.Array, Carry], Carry], initial: Carry) -> Carry:
        taps, tap_dtype = self._visited, self._bounds[0][0].dtype
        # With the checkpoint, differentiating the loop stores no array for each tap.
        checkpointed = jax.checkpoint(
            lambda i, carry: body(taps - 1 - i.astype(tap_dtype), carry), prevent_cse=False
        )
        return cast(
            Carry, lax.fori_loop(0, taps, checkpointed, initial, unroll=taps <= UNROLLED_TAPS)
        )

    def add(self, part: AtTap, dtype: Any) -> jax.Array:
        """Sums `part(tap)` over the taps, in blocks, so that a long sum stays accurate."""

        def body(
            visit: jax.Array, sums: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            total, block = sums[0], sums[1] + part(self._tap_at(visit))
            ends_block = visit % _TAPS_PER_PARTIAL_SUM == 0  # visit 0 comes last
            return jnp.where(ends_block, total + block, total), jnp.where(ends_block, 0, block)

        zeros = self.full(0, dtype)
        return self._loop_visits(body, (zeros, zeros))[0]

    def sum(self, x: jax.Array) -> jax.Array:
        return self.add(self.reader(x), x.dtype)

    def sum_transposed(self, dy: jax.Array) -> jax.Array:
        return self.scatter_add(lambda _: dy, dy.dtype)


class _SlicedTaps(Taps):
    """For evenly spaced windows, a tap is a slice of the padded input."""

    def _per_axis(self, field: str) -> tuple[int, ...]:
        values = [getattr(axis, field) for axis in self.windows.axes]
        return self.windows.with_pooled(values, [1] * self._like.ndim)

    def _pad_input(self, x: jax.Array) -> jax.Array:
        return self._pad(x, [(*_margins(axis), 0) for axis in self.windows.axes])

    def _corner(self, tap: jax.Array) -> tuple[jax.Array, ...]:
        numbers = zip(positions.unravel_tap(self.windows, tap), self.windows.axes, strict=True)
        corner = [k * axis.dilation for k, axis in numbers]
        return self.windows.with_pooled(corner, [tap * 0] * self._like.ndim)

    def _under_tap(self, padded: jax.Array, tap: jax.Array) -> jax.Array:
        """The block of `padded` from the first window's `tap` to the last one's."""
        shape = self.windows.with_pooled([_span(axis) for axis in self.windows.axes], padded.shape)
        return lax.dynamic_slice(padded, self._corner(tap), shape)

    def reader(self, x: jax.Array) -> AtTap:
        padded = self._pad_input(x)

        def read(tap: jax.Array) -> jax.Array:
            block = self._under_tap(padded, tap)
            return lax.slice(block, [0] * block.ndim, block.shape, self._per_axis("stride"))

        return read

    def scatter_add(self, part: AtTap, dtype: Any) -> jax.Array:
        axes = self.windows.axes

        def body(tap: jax.Array, sums: jax.Array) -> jax.Array:
            spaced = self._pad(part(tap), [(0, 0, axis.stride - 1) for axis in axes])
            block = self._under_tap(sums, tap) + spaced
            return lax.dynamic_update_slice(sums, block, self._corner(tap))

        zeros = self._zeros([_span(axis) + axis.extent - 1 for axis in axes], dtype)
        crops = [(-low, -high, 0) for low, high in map(_margins, axes)]
        return self._pad(self.loop(body, zeros), crops)

    def sum(self, x: jax.Array) -> jax.Array:
        if any(axis.dilation > 1 for axis in self.windows.axes):
            return super().sum(x)
        geometry = self._per_axis("window"), self._per_axis("stride"), "VALID"
        zero = np.array(0, x.dtype)
        return cast(jax.Array, lax.reduce_window(self._pad_input(x), zero, lax.add, *geometry))

    def sum_transposed(self, dy: jax.Array) -> jax.Array:
        """Spaces `dy` out by the stride, and sums that with the same window at stride 1."""
        axes = self.windows.axes
        widths = [
            (a.extent - 1 - a.pad_low, a.size + a.pad_low - _span(a), a.stride - 1) for a in axes
        ]
        spaced = self._pad(dy, widths)
        dense = tuple(Axis(a.size + a.extent - 1, a.size, a.window, 1, a.dilation) for a in axes)
        windows = Windows(dense, self.windows.channels_last, "strided")
        return _SlicedTaps(windows, spaced, None).sum(spaced)


class _GatheredTaps(Taps):
    """Reads a tap with a gather, so the windows may lie anywhere, and each may read its own tap."""

    def _reach(self, axis: Axis) -> int:
        return super()._reach(axis) if self._is_strided else axis.size + axis.window

    def _at(
        self, function: Callable[..., jax.Array], tap: jax.Array, *arrays: jax.Array
    ) -> jax.Array:
        """Maps `function(*planes, *positions)` over planes."""
        where = [position + self.full(0, position.dtype) for position in self._positions(tap)]
        rank = len(self.windows.axes)
        return per_plane(function, rank, self.windows.channels_last, *arrays, *where)

    def reader(self, x: jax.Array) -> AtTap:
        if 0 in self.windows.sizes:
            return lambda _: self.full(0, x.dtype)

        def gather(plane: jax.Array, *where: jax.Array) -> jax.Array:
            return plane.at[where].get(mode="clip")

        return lambda tap: jnp.where(self.is_inside(tap), self._at(gather, tap, x), 0)

    def scatter_add(self, part: AtTap, dtype: Any) -> jax.Array:
        def scatter(plane: jax.Array, values: jax.Array, *where: jax.Array) -> jax.Array:
            return plane.at[where].add(values, mode="drop")

        def body(tap: jax.Array, sums: jax.Array) -> jax.Array:
            return self._at(scatter, tap, sums, jnp.where(self.is_inside(tap), part(tap), 0))

        return self.loop(body, self._zeros(self.windows.sizes, dtype))


class _ClippedTaps(_GatheredTaps):
    """For windows that are mostly padding. Only as many taps as fit in the input are visited."""

    def __init__(self, windows: Windows, like: jax.Array, samples: jax.Array | None) -> None:
        super().__init__(windows, like, samples)
        counts = (min(a.window, max(-(-a.size // a.dilation), 1)) for a in windows.axes)
        axes = tuple(a._replace(window=n) for a, n in zip(windows.axes, counts, strict=True))
        self._clipped = windows._replace(axes=axes)
        self._visited = self._clipped.taps

    def _tap_at(self, visit: jax.Array) -> jax.Array:
        tap, numbers = jnp.zeros_like(visit), positions.unravel_tap(self._clipped, visit)
        for i, axis in enumerate(self.windows.axes):
            spare = axis.window - self._clipped.axes[i].window
            first = jnp.clip(-(self._bounds[i][0] // axis.dilation), 0, spare)
            tap = tap * axis.window + first + numbers[i]
        return tap


def _is_mostly_padding(axis: Axis) -> bool:
    return _span(axis) + axis.extent > max(3 * (axis.size + axis.outputs), _SHORT_AXIS)


def taps_of(windows: Windows, like: jax.Array, samples: jax.Array | None) -> Taps:
    if windows.placement == "strided" and any(map(_is_mostly_padding, windows.axes)):
        return _ClippedTaps(windows, like, samples)
    return (_SlicedTaps if windows.is_evenly_spaced else _GatheredTaps)(windows, like, samples)


def read_winners(windows: Windows, x: jax.Array, offsets: jax.Array, samples: Any) -> jax.Array:
    """The element of `x` at each window's offset, or 0 for an offset past its taps."""
    return _GatheredTaps(windows, x, samples).reader(x)(offsets.astype(int))
