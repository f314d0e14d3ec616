"""Layouts, which say where in a buffer each element of a value comes from.

A layout takes the flat, row-major index of an element. So a reshape changes no layout, and a
broadcast or a slice changes nothing but layouts. Sizes and strides may be symbolic.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

Shape = tuple[Any, ...]
Box = tuple[range | None, ...]  # some indices of each axis, or None for all


class UnfusableError(Exception):
    """Says why an operation cannot be fused. The caller adds its name and its source line."""


class Digit(NamedTuple):
    size: Any
    stride: Any


def divides(part: Any, whole: Any) -> bool:
    return bool(whole % part == 0)


def estimate(size: Any) -> int:
    """A symbolic size counts as a large one."""
    return 2**24 if jax.export.is_symbolic_dim(size) else int(size)


def pitches(shape: Shape) -> list[Any]:
    """Returns the strides of a row-major array."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def refined(first: Shape, second: Shape) -> Shape:
    """Returns the shortest shape of which both are made by merging axes. It has no size of 1.

    An empty shape fits any other.
    """
    a, b = ([size for size in shape if size != 1] for shape in (first, second))
    common = []
    while a and b:
        if a[-1] != b[-1] and not divides(a[-1], b[-1]):
            a, b = b, a
        if not divides(a[-1], b[-1]):
            raise UnfusableError(
                f"it takes one array both as {first} and as {second}, and no splitting of axes "
                "makes those the same"
            )
        common.append(a.pop())
        if (rest := b.pop() // common[-1]) != 1:
            b.append(rest)
    return (*a, *b, *reversed(common))


class Layout(NamedTuple):
    """The flat index is written in `digits`, outermost first. Each moves by its stride."""

    digits: tuple[Digit, ...]
    offset: Any = 0

    @staticmethod
    def of(digits: Iterable[tuple[Any, Any]], offset: Any = 0) -> "Layout":
        """Merges what can be merged, so that equal mappings are equal layouts."""
        merged: list[Digit] = []
        for size, stride in digits:
            if merged and size != 1 and merged[-1].stride == size * stride:
                merged[-1] = Digit(merged[-1].size * size, stride)
            elif size != 1:
                merged.append(Digit(size, stride))
        return Layout(tuple(merged), offset)

    @staticmethod
    def dense(size: Any) -> "Layout":
        return Layout.of([(size, 1)])

    @staticmethod
    def keeping(shape: Shape, is_kept: Sequence[bool]) -> "Layout":
        """Reads an array that has only the kept axes, and broadcasts it along the others."""
        own = pitches(tuple(size if kept else 1 for size, kept in zip(shape, is_kept, strict=True)))
        axes = zip(shape, own, is_kept, strict=True)
        return Layout.of((size, pitch if kept else 0) for size, pitch, kept in axes)

    @property
    def sizes(self) -> Shape:
        return tuple(digit.size for digit in self.digits)

    @property
    def size(self) -> Any:
        return math.prod(self.sizes)

    @property
    def distinct(self) -> Any:
        """The number of different elements that it reads."""
        return math.prod(size for size, stride in self.digits if stride != 0)

    @property
    def weight(self) -> int:
        """`distinct`, for comparing costs."""
        return math.prod(estimate(size) for size, stride in self.digits if stride != 0)

    def by_axis(self, shape: Shape) -> list[list[Digit]]:
        """Returns the digits of each axis of `shape`."""
        waiting, fine = list(self.digits), list(refined(self.sizes, shape))
        axes: list[list[Digit]] = [[] for _ in shape]
        for digits, size in zip(axes[::-1], shape[::-1], strict=True):
            while size != 1:
                part, (whole, stride) = fine.pop(), waiting.pop()
                digits.insert(0, Digit(part, stride))
                size //= part
                if whole != part:
                    waiting.append(Digit(whole // part, stride * part))
        return axes

    def strides(self, extents: Shape) -> tuple[Any, ...]:
        """Returns the stride along each axis of a shape that is at least as fine as the digits."""
        return tuple(digits[0].stride if digits else 0 for digits in self.by_axis(extents))

    def arranged(self, shape: Shape, new_shape: Shape, sources: Sequence[int | None]) -> "Layout":
        """Moves axes. Each new axis names the old one that it is, or None to broadcast."""
        axes = self.by_axis(shape)
        digits = [
            digit
            for size, source in zip(new_shape, sources, strict=True)
            for digit in ([Digit(size, 0)] if source is None else axes[source])
        ]
        return Layout.of(digits, self.offset)

    def sliced(self, shape: Shape, box: Box) -> "Layout":
        digits, offset = [], self.offset
        for own, indices in zip(self.by_axis(shape), box, strict=True):
            if indices is not None:
                own, skipped = _sliced(own, indices)
                offset += skipped
            digits += own
        return Layout.of(digits, offset)

    def windowed(self, shape: Shape, taps: Mapping[int, "Taps"]) -> tuple["Layout", Any]:
        """Reads those taps of neighbouring axes. An axis for the taps of each follows the last.

        Also returns the elements of the buffer that the axes span.
        """
        axes, offset, span, inner = self.by_axis(shape), self.offset, 0, list[Digit]()
        for axis, own in sorted(taps.items(), reverse=True):
            [(size, stride), *others] = axes[axis] or [Digit(1, 0)]
            if others:
                raise UnfusableError("it pools an axis that a reshape merged")
            axes[axis] = [Digit(own.outputs, own.stride * stride)]
            inner.insert(0, Digit(own.length, own.dilation * stride))
            offset += own.start * stride
            span = jax.core.max_dim(span, size * stride)
        axes[max(taps)] += inner
        return Layout.of((digit for digits in axes for digit in digits), offset), span


class Taps(NamedTuple):
    """Along one axis, tap `t` of window `w` is at `start + w * stride + t * dilation`."""

    outputs: int
    stride: int
    start: int
    length: int
    dilation: int


def _sliced(digits: list[Digit], indices: range) -> tuple[list[Digit], Any]:
    """Returns the digits and the offset of some indices of one axis."""
    if not digits:
        return [], 0
    (_, stride), *inner = digits
    unit = math.prod(digit.size for digit in inner)
    outer, first = divmod(indices.start, unit)
    if indices[-1] // unit == outer:  # the outermost digit stays the same
        head, tail = [], range(first, first + indices[-1] - indices.start + 1, indices.step)
    elif divides(unit, indices.step):  # only that one changes
        head, tail = [Digit(len(indices), indices.step // unit * stride)], range(first, first + 1)
    else:
        tail = range(first, unit, indices.step)
        if not (first < indices.step and unit % indices.step == len(indices) % len(tail) == 0):
            raise UnfusableError("it cuts unevenly through axes that a reshape merged")
        head = [Digit(len(indices) // len(tail), stride)]
    rest, offset = _sliced(inner, tail)
    return head + rest, outer * stride + offset


def box_shape(shape: Shape, box: Box) -> Shape:
    return tuple(size if own is None else len(own) for size, own in zip(shape, box, strict=True))
