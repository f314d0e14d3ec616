"""Arrays as expressions, and the operations that change their shapes.

The gradient of a slice is padded, so a value may consist of *parts*, each with its own expression.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from baracuda_jax._core.arguments import DType
from baracuda_jax._fusion import nodes
from baracuda_jax._fusion.layouts import (
    Box,
    Layout,
    Shape,
    Taps,
    UnfusableError,
    box_shape,
    pitches,
    refined,
)
from baracuda_jax._fusion.nodes import Node, Reduction

_MOST_PARTS = 64
MOST_POOLED = 16  # within kMostOverhung of ffi/expression/reader.h


class Cut(NamedTuple):
    """Some indices of an axis. The axis is named by its place in memory, which a reshape keeps."""

    pitch: Any
    size: int
    indices: range


class Part(NamedTuple):
    node: Node
    cuts: tuple[Cut, ...] = ()

    @staticmethod
    def at(node: Node, shape: Shape, box: Box) -> "Part":
        axes = zip(pitches(shape), shape, box, strict=True)
        return Part(node, tuple(Cut(p, n, own) for p, n, own in axes if own and len(own) != n))

    def size_within(self, whole: Any) -> Any:
        uncut = whole // math.prod(cut.size for cut in self.cuts)
        return uncut * math.prod(len(cut.indices) for cut in self.cuts)

    def box(self, shape: Shape) -> Box:
        cuts = {(cut.pitch, cut.size): cut.indices for cut in self.cuts}
        box = tuple(cuts.pop(axis, None) for axis in zip(pitches(shape), shape, strict=True))
        if cuts:
            raise UnfusableError("it meets an axis that was both sliced and reshaped")
        return box


class Value(NamedTuple):
    shape: Shape
    dtype: DType
    parts: tuple[Part, ...]

    @staticmethod
    def of(shape: Shape, dtype: DType, node: Node) -> "Value":
        return Value(tuple(shape), dtype, (Part(node),))

    @staticmethod
    def in_buffer(shape: Shape, buffer: Node, field: int = 0) -> "Value":
        layout = Layout.dense(math.prod(shape))
        return Value.of(shape, buffer.dtype, nodes.load(buffer, layout, field))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def node(self) -> Node:
        """The expression of a value that has one part."""
        if len(self.parts) > 1:
            raise UnfusableError("it reads an array that was padded or concatenated")
        return self.parts[0].node

    def reshaped(self, shape: Shape) -> "Value":
        return self._replace(shape=tuple(shape))

    def grid(self, shape: Shape = ()) -> Shape:
        """Splits `shape` until each cut is along one axis."""
        cuts = {cut[:2] for part in self.parts for cut in part.cuts}
        shapes = [(self.size // (pitch * size), size, pitch) for pitch, size in cuts]
        return functools.reduce(refined, shapes, refined(shape, (self.size,)))


def axes_of(shape: Shape, grid: Shape) -> list[list[int]]:
    """Returns the axes of the finer `grid` that each axis of `shape` was split into."""
    numbers, groups = iter(range(len(grid))), [list[int]() for _ in shape]
    for size, group in zip(shape, groups, strict=True):
        while math.prod(grid[axis] for axis in group) != size:
            group.append(next(numbers))
    return groups


def arranged(value: Value, shape: Shape, sources: Sequence[int | None]) -> Value:
    """Each axis of `shape` is the named axis of `value`, or is broadcast if that is None."""
    is_in_order = [axis for axis in sources if axis is not None] == list(range(len(value.shape)))
    if is_in_order and math.prod(shape) == value.size:
        return value.reshaped(shape)
    grid = value.grid(value.shape)
    groups = axes_of(value.shape, grid)
    axes = [
        axis
        for size, source in zip(shape, sources, strict=True)
        for axis in (
            [(size, None)]
            if source is None or value.shape[source] == 1
            else [(grid[own], own) for own in groups[source]]
        )
    ]
    new_grid, origins = tuple(size for size, _ in axes), [origin for _, origin in axes]

    def moved(part: Part) -> Part:
        box = part.box(grid)
        new_box = tuple(None if origin is None else box[origin] for origin in origins)
        old, new = box_shape(grid, box), box_shape(new_grid, new_box)
        node = nodes.with_layouts(part.node, lambda layout: layout.arranged(old, new, origins))
        return Part.at(node, new_grid, new_box)

    return Value(tuple(shape), value.dtype, tuple(map(moved, value.parts)))


def broadcast(value: Value, shape: Shape) -> Value:
    """For a scalar, or a value of the same rank."""
    return arranged(value, shape, range(len(shape)) if value.shape else [None] * len(shape))


def sliced(value: Value, box: Box) -> Value:
    node = nodes.with_layouts(value.node, lambda layout: layout.sliced(value.shape, box))
    return Value.of(box_shape(value.shape, box), value.dtype, node)


def windowed(value: Value, shape: Shape, taps: Mapping[int, Taps]) -> Value:
    """See `Layout.windowed`."""

    def change(leaf: Node) -> Node:
        layout, span = leaf.layout.windowed(value.shape, taps)
        if leaf.op == "iota":
            return leaf.with_layout(layout)
        if leaf.detail.span:
            raise UnfusableError("it pools the result of another pool")
        detail = leaf.detail._replace(layout=layout, span=span)
        return nodes.node("load", leaf.dtype, leaf.source, detail=detail)

    if len({each.source for each in nodes.loads_in([value.node])}) > MOST_POOLED:
        raise UnfusableError(f"its input is made of more than {MOST_POOLED} arrays")
    return Value.of(shape, value.dtype, nodes.with_leaves(value.node, change))


def _common(a: range | None, b: range | None) -> range | None:
    if a is None or b is None:
        return b if a is None else a
    step = math.lcm(a.step, b.step)
    later = a[max(0, -((a.start - b.start) // a.step)) :]
    first = next((index for index in later[: step // a.step] if index in b), None)
    return range(0) if first is None else range(first, min(a[-1], b[-1]) + 1, step)


def _within(part: Part, grid: Shape, box: Box) -> Node:
    """Returns the expression of a smaller box."""
    own = part.box(grid)

    def relative(indices: range | None, outer: range | None) -> range | None:
        if outer is None or indices is None:
            return indices
        step = max(indices.step // outer.step, 1)
        return range(outer.index(indices[0]), outer.index(indices[-1]) + 1, step)

    shape, inner = box_shape(grid, own), tuple(map(relative, box, own))
    return nodes.with_layouts(part.node, lambda layout: layout.sliced(shape, inner))


def mapped(function: Callable[..., Node], dtype: DType, *values: Value) -> Value:
    """Applies an elementwise function to values of one shape."""
    shape = values[0].shape
    if all(len(value.parts) == 1 for value in values):
        return Value.of(shape, dtype, function(*(value.node for value in values)))
    grid: Shape = functools.reduce(lambda finer, value: value.grid(finer), values, ())
    parts = []
    for chosen in itertools.product(*(value.parts for value in values)):
        box: Box = (None,) * len(grid)
        for part in chosen:
            if range(0) not in box:
                box = tuple(map(_common, box, part.box(grid)))
        if range(0) not in box:
            parts.append(Part.at(function(*(_within(p, grid, box) for p in chosen)), grid, box))
    return _of_parts(shape, dtype, parts)


def _of_parts(shape: Shape, dtype: DType, parts: Sequence[Part]) -> Value:
    if len(parts) > _MOST_PARTS:
        raise UnfusableError(f"its slices cut an array into more than {_MOST_PARTS} parts")
    return Value(tuple(shape), dtype, tuple(parts))


def _placed(value: Value, shape: Shape, box: Box) -> list[Part]:
    """Returns the parts of `value`, as they lie in that box of a larger array."""

    def moved(outer: range | None, own: range | None) -> range | None:
        if outer is None or own is None:
            return own if outer is None else outer
        return outer[own.start : own.stop : own.step]

    return [
        Part.at(part.node, shape, tuple(map(moved, box, part.box(value.shape))))
        for part in value.parts
    ]


def _static(size: Any) -> int:
    if jax.export.is_symbolic_dim(size):
        raise UnfusableError("it cuts an axis of symbolic size")
    return int(size)


def indices(start: Any, stop: Any, step: int, size: Any) -> range | None:
    """Returns one axis of a box."""
    if (start, stop, step) == (0, size, 1):
        return None
    return range(_static(start), _static(stop), step)


def padded(value: Value, shape: Shape, box: Box, filler: Node) -> Value:
    parts = _placed(value, shape, box)
    for axis, own in enumerate(box):
        if own is None:
            continue
        size, step = _static(shape[axis]), own.step if len(own) > 1 else 1
        if step > _MOST_PARTS:
            raise UnfusableError(f"a slice has a stride of more than {_MOST_PARTS}")
        others = [range(first, size, step) for first in range(step) if first != own[0] % step]
        others += [range(own[0] % step, own[0], step), range(own[-1] + step, size, step)]
        rest = (None,) * (len(box) - axis - 1)
        parts += [Part.at(filler, shape, (*box[:axis], each, *rest)) for each in others if each]
    return _of_parts(shape, value.dtype, parts)


def concatenated(values: Sequence[Value], shape: Shape, axis: int) -> Value:
    parts, start = [], 0
    for value in values:
        own = indices(start, start + value.shape[axis], 1, _static(shape[axis]))
        parts += _placed(value, shape, tuple(own if i == axis else None for i in range(len(shape))))
        start += value.shape[axis]
    return _of_parts(shape, values[0].dtype, parts)


def totals(op: str, value: Value, axes: Sequence[int], is_sharded: bool) -> tuple[Shape, Node]:
    """Returns the shape of a reduction that keeps its axes, and its buffer."""
    is_kept = [axis not in axes for axis in range(len(value.shape))]
    detail = Reduction(Layout.keeping(value.shape, is_kept), is_sharded)
    shape = tuple(size if kept else 1 for size, kept in zip(value.shape, is_kept, strict=True))
    return shape, nodes.node(f"reduce_{op}", value.node.dtype, value.node, detail=detail)


def reduced(op: str, value: Value, axes: Sequence[int], is_sharded: bool) -> Value:
    """For a reduction with one field. The result keeps the axes, and only a sum takes parts."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(value.shape))
    if shape == value.shape:
        return value
    if len(value.parts) == 1 or op != "sum":
        buffer = totals(op, value, axes, is_sharded)[1]
        return Value.in_buffer(shape, buffer)._replace(dtype=value.dtype)
    grid = value.grid(value.shape)
    fine = [own for axis in axes for own in axes_of(value.shape, grid)[axis]]
    small = tuple(1 if axis in fine else size for axis, size in enumerate(grid))
    zero = nodes.constant(0, nodes.word_type(value.dtype))
    total = Value.of(small, value.dtype, zero)
    add = functools.partial(nodes.apply, "add")
    terms: dict[tuple[Shape, Box], Node] = {}  # parts of one shape and the same rows share a sum
    for part in value.parts:
        box = part.box(grid)
        key = box_shape(grid, box), tuple(None if i in fine else x for i, x in enumerate(box))
        terms[key] = add(terms.get(key, zero), part.node)
    for (own_shape, kept), term in terms.items():
        if term is not zero:
            own = reduced(op, Value.of(own_shape, value.dtype, term), fine, is_sharded)
            total = mapped(add, value.dtype, total, padded(own, small, kept, zero))
    return total.reshaped(shape)
