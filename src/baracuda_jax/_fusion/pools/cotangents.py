"""Brings the cotangent of a pool into a form whose taps can be read."""

import functools
from typing import Any

from baracuda_jax._fusion import nodes, values
from baracuda_jax._fusion.layouts import Layout, Shape, Taps, UnfusableError, box_shape
from baracuda_jax._fusion.nodes import INT32, Node
from baracuda_jax._fusion.pools.by_taps import is_tiled
from baracuda_jax._fusion.pools.windows import UNROLLED_TAPS
from baracuda_jax._fusion.values import MOST_POOLED, Part, Value
from baracuda_jax._pooling.windows import Windows

_MOST_REPEATED = 250  # nodes of a cotangent, in all its taps


def in_memory(x: Value) -> Value:
    if x.node.op == "load" and not x.node.detail.span:
        return x
    return Value.in_buffer(x.shape, nodes.stored(x.node, x.dtype, x.shape))


def _is_among(grid: Shape, axis: int, indices: range) -> Node:
    def apply(op: str, x: Node, number: int) -> Node:
        return nodes.apply(op, x, nodes.constant(number, INT32))

    along = Layout.keeping(grid, [own == axis for own in range(len(grid))])
    index = nodes.node("iota", INT32, detail=along)
    nearest = apply("minimum", apply("maximum", index, indices[0]), indices[-1])
    if indices.step > 1:
        excess = apply("remainder", apply("subtract", nearest, indices[0]), indices.step)
        nearest = nodes.apply("subtract", nearest, excess)
    return nodes.apply("equal", index, nearest)


def _over(part: Part, grid: Shape, dtype: Any, others: Node) -> Node:
    """Reads a part as the one tap of a padded window. A strided part is first repeated."""
    box = part.box(grid)
    small, cuts = box_shape(grid, box), {axis: own for axis, own in enumerate(box) if own}
    steps = [own.step if own else 1 for own in box]
    repeated = values.arranged(
        Value.of(small, dtype, part.node),
        tuple(size for pair in zip(small, steps, strict=True) for size in pair),
        [source for axis in range(len(grid)) for source in (axis, None)],
    ).reshaped(tuple(size * step for size, step in zip(small, steps, strict=True)))
    buffer = nodes.stored(repeated.node, dtype, repeated.shape)
    taps = {axis: Taps(grid[axis], 1, -own[0], 1, 1) for axis, own in cuts.items()}
    read = values.windowed(Value.in_buffer(repeated.shape, buffer), grid, taps).node
    tests = [_is_among(grid, *each) for each in cuts.items()]
    is_inside = functools.reduce(functools.partial(nodes.apply, "and"), tests)
    return nodes.apply("select", is_inside, read, others)


def in_one_buffer(dy: Value) -> Value:
    root = zero = nodes.constant(0, nodes.word_type(dy.dtype))
    parts = [each for each in dy.parts if each.node is not zero]
    if len(parts) > MOST_POOLED:
        raise UnfusableError(f"slices cut its result into more than {MOST_POOLED} parts")
    for part in parts:
        root = _over(part, dy.grid(dy.shape), dy.dtype, root)
    return in_memory(Value.of(dy.shape, dy.dtype, root))


def readable(dy: Value, windows: Windows) -> Value:
    """A tap cannot read parts, or another tap. Nor should it repeat a long expression."""
    if len(dy.parts) > 1:
        return in_one_buffer(dy)
    if is_tiled(windows):
        return dy
    own = nodes.in_order([dy.node])
    is_long = min(windows.taps, 4 * UNROLLED_TAPS) * len(own) > _MOST_REPEATED
    has_taps = any(each.op == "load" and each.detail.span for each in own)
    return in_memory(dy) if is_long or has_taps else dy
