"""Turns a layout into what a native call takes: a start and a step along each axis of a buffer."""

import itertools
import math
from typing import Any, NamedTuple

import jax

from baracuda_jax._fusion.layouts import Layout, Shape, divides


class View(NamedTuple):
    """The buffer is reshaped to `shape`, which has an axis for each axis of the domain."""

    shape: Shape
    starts: Shape
    steps: Shape
    span: Any = 0  # as in `nodes.Load`

    def is_whole(self, axis: int, extent: Any) -> bool:
        """Whether it takes all of an axis in order, or broadcasts along it."""
        own = self.shape[axis], self.starts[axis], self.steps[axis]
        return own in ((extent, 0, 1), (1, 0, 0))

    def is_box(self, extents: Shape) -> bool:
        """Whether it is a slice of the reshaped buffer. If not, indices overrun an axis."""
        for start, step, extent, size in zip(
            self.starts, self.steps, extents, self.shape, strict=True
        ):
            end = start + (extent - 1) * step + 1
            if jax.core.min_dim(end, size) != end or jax.core.min_dim(start, 0) != 0:
                return False
        return True

    def axes_before_pool(self, extents: Shape) -> int:
        """Counts the first axes, along which a tap reads what a slice would."""

        def is_before(axis: int) -> bool:
            is_outside = divides(self.span, math.prod(self.shape[axis + 1 :]))
            return is_outside and self.is_whole(axis, extents[axis])

        return len(list(itertools.takewhile(is_before, range(len(extents))))) if self.span else 0

    def can_split(self, axis: int, extents: Shape) -> bool:
        """Whether each part of an axis reads only that part of the buffer."""
        is_apart = axis < self.axes_before_pool(extents) or self.is_box(extents)
        return is_apart and self.is_whole(axis, extents[axis])


def _pitch(stride: Any, outer: Any) -> Any:
    if stride == 0 or divides(stride, outer):
        return outer if stride == 0 else stride
    is_static = not any(map(jax.export.is_symbolic_dim, (stride, outer)))
    return math.gcd(stride, outer) if is_static else 1


def view_of(layout: Layout, extents: Shape, size: Any) -> View:
    """The buffer has `size` elements. A last extent of 1 takes those that the other axes leave."""
    axes, outer, offset = [], size, layout.offset
    for extent, stride in zip(extents, layout.strides(extents), strict=True):
        pitch = 1 if extent == 1 else _pitch(stride, outer)
        is_spanned = outer // pitch in (1, extent) and extent != 1
        start, offset = (0, offset) if is_spanned else divmod(offset, pitch)
        axes.append((outer // pitch, start, stride // pitch))
        outer = pitch
    return View(*zip(*axes, strict=True))


def needs_last_axis(layout: Layout, sizes: Shape, size: Any) -> bool:
    """Whether `view_of` needs that extent of 1. On a CPU, XLA may copy an array that has one."""
    view = view_of(layout, (*sizes, 1), size)
    return (view.shape[-1], view.starts[-1]) != (1, 0)


def is_box(layout: Layout, sizes: Shape, size: Any) -> bool:
    return view_of(layout, (*sizes, 1), size).is_box((*sizes, 1))
