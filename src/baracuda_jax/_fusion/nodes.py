"""The nodes of a fused function. Equal nodes are one object, so common parts are computed once.

An *expression* gives one word for each element of a value. Its leaves are constants, iotas, and
loads from *buffers*. A buffer is an operand, or is made from another expression, as the totals of
a reduction are. All the layouts in one expression have the same size.
"""

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import DType
from baracuda_jax._fusion.layouts import Layout, Shape, refined

BOOL, INT32, FLOAT32 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.float32)
COMPARISONS = "equal", "not_equal", "less", "less_or_equal"
# Besides these, every reduction is a buffer.
_BUFFERS = "operand", "array", "stored", "outside", "segments"


def is_float(dtype: DType) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def word_type(dtype: DType) -> DType:
    """Returns the type in which an expression computes with elements of `dtype`."""
    if dtype == BOOL or dtype.itemsize >= 4:
        return dtype
    return FLOAT32 if is_float(dtype) else INT32


class Load(NamedTuple):
    layout: Layout
    field: int = 0  # of a reduction's totals
    # If it is a tap of a pool, the elements of the buffer that the pooled axes span. A point that
    # leaves its own span is padding, and may load any value.
    span: Any = 0
    is_table: bool = False  # whether it is only the first row of a gather, and no value itself


class Gather(NamedTuple):
    """Its node takes a load of a table, and moves it by a load of indices."""

    pitch: Any
    count: Any  # an index that is not below this gives any value


class Grouped(NamedTuple):
    """A segment reduction. Its node takes the rows, and a load of their ids."""

    op: str
    samples: Any
    rows: Any
    width: Any
    segments: Any
    is_sorted: bool

    @property
    def domain(self) -> Shape:
        return self.samples, self.rows, self.width

    @property
    def size(self) -> Any:
        return self.samples * self.segments * self.width


class Reduction(NamedTuple):
    kept: Layout  # maps each element to its row, and so also broadcasts the totals back
    is_sharded: bool = False  # whether explicit mesh axes shard a reduced axis

    @property
    def count(self) -> Any:
        """The number of elements in a row."""
        return self.kept.size // self.kept.distinct

    @property
    def pattern(self) -> str:
        """A letter for each digit: "k" if it is kept, and "r" if it is reduced."""
        return "".join("r" if digit.stride == 0 else "k" for digit in self.kept.digits)


class Stored(NamedTuple):
    shape: Shape
    layouts: tuple[Layout, ...]  # where each of its expressions goes
    into: "Node | None" = None  # a stored buffer with other parts, whose memory it takes over

    @property
    def size(self) -> Any:
        return math.prod(self.shape)


class Node:
    """Make one with `node`.

    Attributes:
      op: an operation of ffi/expression/operations.h, or a kind of buffer.
      dtype: a word type, or for an operand or an array, the type of its elements.
      detail: a `Load`, an iota's `Layout`, a constant's bits, a `Reduction`, the type that "narrow"
        rounds to, an operand's number, or what else tells the node apart.
      sizes: the shortest shape along which each of the expression's layouts has plain strides.
    """

    __slots__ = ("__weakref__", "arguments", "detail", "dtype", "op", "sizes")

    def __init__(self, op: str, dtype: DType, arguments: tuple["Node", ...], detail: Any) -> None:
        self.op, self.dtype, self.arguments, self.detail = op, dtype, arguments, detail
        own = [each.sizes for each in self.inputs]
        if self.is_reduction:
            own.append(detail.kept.sizes)
        self.sizes: Shape = self.layout.sizes if self.layout else functools.reduce(refined, own, ())

    @property
    def is_reduction(self) -> bool:
        return self.op.startswith("reduce_")

    @property
    def is_buffer(self) -> bool:
        return self.is_reduction or self.op in _BUFFERS

    @property
    def inputs(self) -> tuple["Node", ...]:
        """Its arguments within the same expression."""
        return () if self.op == "load" else self.arguments

    @property
    def source(self) -> "Node":
        """The buffer that a load reads."""
        return self.arguments[0]

    @property
    def layout(self) -> Any:
        """That of a load or an iota. Other nodes have None."""
        return (
            self.detail.layout if self.op == "load" else self.detail if self.op == "iota" else None
        )

    @property
    def value(self) -> Any:
        """That of a constant. Other nodes have None."""
        return np.frombuffer(self.detail, self.dtype)[0] if self.op == "constant" else None

    def with_arguments(self, arguments: Iterable["Node"]) -> "Node":
        return node(self.op, self.dtype, *arguments, detail=self.detail)

    def with_layout(self, layout: Layout) -> "Node":
        detail = self.detail._replace(layout=layout) if self.op == "load" else layout
        return node(self.op, self.dtype, *self.arguments, detail=detail)


_known: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def node(op: str, dtype: DType, *arguments: Node, detail: Any = None) -> Node:
    key = op, dtype, tuple(map(id, arguments)), detail  # a live node keeps its arguments alive
    with _lock:
        return _known.get(key) or _known.setdefault(key, Node(op, dtype, arguments, detail))


def constant(value: Any, dtype: DType) -> Node:
    return node("constant", dtype, detail=np.asarray(value).astype(dtype).tobytes())


def load(buffer: Node, layout: Layout, field: int = 0) -> Node:
    return node("load", word_type(buffer.dtype), buffer, detail=Load(layout, field))


def stored(root: Node, dtype: DType, shape: Shape) -> Node:
    return node("stored", dtype, root, detail=Stored(shape, (Layout.dense(math.prod(shape)),)))


def size_of(buffer: Node, operand_sizes: Sequence[Any]) -> Any:
    if buffer.op in ("operand", "array"):
        is_operand = buffer.op == "operand"
        return (
            operand_sizes[buffer.detail]
            if is_operand
            else len(buffer.detail) // buffer.dtype.itemsize
        )
    return buffer.detail.kept.distinct if buffer.is_reduction else buffer.detail.size


def apply(op: str, *arguments: Node) -> Node:
    """Makes an elementwise node whose type follows from its arguments, unless it does nothing."""
    first, last = arguments[0], arguments[-1]
    if op == "select" and first.op == "constant":
        return arguments[1 if first.value else 2]
    if op == "select" and arguments[1] is last:
        return last
    neutral = {"add": 0, "multiply": 1, "maximum": -np.inf, "minimum": np.inf}.get(op)
    if neutral is not None and neutral in (first.value, last.value):
        return last if first.value == neutral else first
    return node(op, BOOL if op in COMPARISONS else last.dtype, *arguments)


def in_order(roots: Iterable[Node], *, through_loads: bool = False) -> list[Node]:
    """Lists the nodes of some expressions, each after its arguments."""
    order: dict[Node, None] = {}
    waiting = [(root, False) for root in reversed(list(roots))]
    while waiting:
        each, is_ready = waiting.pop()
        if is_ready:
            order[each] = None
        elif each not in order:
            arguments = each.arguments if through_loads else each.inputs
            waiting += [(each, True), *((argument, False) for argument in reversed(arguments))]
    return list(order)


def loads_in(roots: Iterable[Node]) -> list[Node]:
    return [each for each in in_order(roots) if each.op == "load"]


def tables_among(listed: Iterable[Node]) -> set[Node]:
    return {each.arguments[0].source for each in listed if each.op == "gather"}


def rewritten(
    roots: Iterable[Node], change: Callable[[Node, Node], Node], *, through_loads: bool = False
) -> dict[Node, Node]:
    """Maps each node to `change(old, new)`, where `new` has the arguments that were changed."""
    done: dict[Node, Node] = {}
    for old in in_order(roots, through_loads=through_loads):
        arguments = tuple(done.get(each, each) for each in old.arguments)
        done[old] = change(
            old, old if arguments == old.arguments else old.with_arguments(arguments)
        )
    return done


def replaced(root: Node, replacements: Mapping[Node, Node]) -> Node:
    return rewritten([root], lambda old, new: replacements.get(old, new))[root]


def with_layouts(root: Node, change: Callable[[Layout], Layout]) -> Node:
    """Changes all the layouts of one expression."""
    return with_leaves(root, lambda leaf: leaf.with_layout(change(leaf.layout)))


def with_leaves(root: Node, change: Callable[[Node], Node]) -> Node:
    """Changes all the loads and iotas of one expression."""
    done: dict[Node, Node] = {}
    for old in in_order([root]):
        done[old] = (
            change(old) if old.layout else old.with_arguments(map(done.__getitem__, old.arguments))
        )
    return done[root]


def shrunk(root: Node) -> tuple[Node, Layout]:
    """Drops the digits along which an expression is broadcast.

    Returns the smaller expression, and the layout that would read it back from a buffer.
    """
    shape = root.sizes
    strides = [each.layout.strides(shape) for each in in_order([root]) if each.layout]
    varies = [any(own[axis] != 0 for own in strides) for axis in range(len(shape))]
    kept = [axis for axis, is_kept in enumerate(varies) if is_kept]
    small = tuple(shape[axis] for axis in kept)
    smaller = with_layouts(root, lambda layout: layout.arranged(shape, small, kept))
    return smaller, Layout.keeping(shape, varies)


def broadcast_by(root: Node, kept: Layout) -> Node:
    """Undoes `shrunk`, for a `kept` that was made by `Layout.keeping`."""
    axes = [axis for axis, digit in enumerate(kept.digits) if digit.stride != 0]
    small = tuple(kept.sizes[axis] for axis in axes)
    sources = [axes.index(axis) if axis in axes else None for axis in range(len(kept.digits))]
    return with_layouts(root, lambda layout: layout.arranged(small, kept.sizes, sources))
