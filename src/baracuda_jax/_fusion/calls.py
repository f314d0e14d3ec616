"""The spec of one native call. docs/design/ffi-targets.md describes its attributes."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from baracuda_jax._core.arguments import DType
from baracuda_jax._fusion import nodes
from baracuda_jax._fusion.layouts import Layout, Shape
from baracuda_jax._fusion.nodes import Gather, Node
from baracuda_jax._fusion.scheduling import Pass
from baracuda_jax._fusion.totals import field_count
from baracuda_jax._fusion.views import View, view_of

# In the order of `Op` in ffi/expression/operations.h, and of `ElementType`.
OPS = [
    "load",
    "store",
    "iota",
    "constant",
    "convert",
    "narrow",
    "bitcast",
    "select",
    "negate",
    "absolute",
    "add",
    "subtract",
    "multiply",
    "divide",
    "remainder",
    "multiply_add",
    "maximum",
    "minimum",
    "equal",
    "not_equal",
    "less",
    "less_or_equal",
    "not",
    "and",
    "or",
    "xor",
    "shift_left",
    "shift_right",
    "count_ones",
    "leading_zeros",
    "floor",
    "ceil",
    "round_even",
    "sqrt",
    "rsqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "logistic",
    "tanh",
    "erf",
    "erfc",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
    "cbrt",
    "lgamma",
    "atan2",
    "pow",
    "reduce_sum",
    "reduce_product",
    "reduce_max",
    "reduce_min",
    "reduce_and",
    "reduce_or",
    "reduce_xor",
    "reduce_squares",
    "reduce_moments",
    "reduce_exponentials",
    "field",
    "sum_across",
    "load_overhanging",
    "load_overwritten",
    "load_gathered",
    "reduce_nan_moments",
]
_TYPES = [
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "int8",
    "uint8",
    "int32",
    "int64",
    "uint16",
    "uint32",
    "int16",
    "uint64",
    "bool",
]


class Gathered(NamedTuple):
    table: int  # this and the next are the numbers of views
    indices: int
    rows: Gather


class Instruction(NamedTuple):
    op: str
    dtype: DType
    arguments: tuple[int, ...] = ()
    detail: Any = None  # the number of a view or a field, a constant's bytes, or a narrow type

    def numbers(self) -> list[int]:
        immediate, given = self.detail or 0, self.arguments
        if self.op == "constant":
            immediate = int.from_bytes(self.detail, "little", signed=len(self.detail) == 8)
        elif self.op == "narrow":
            immediate = _TYPES.index(self.detail.name)
        elif self.op == "load_gathered":
            immediate, given = self.detail.table, (self.detail.indices, self.detail.rows.pitch)
        arguments = [*given, 0, 0, 0][:3]
        return [OPS.index(self.op), _TYPES.index(self.dtype.name), *arguments, immediate]


class Totals(NamedTuple):
    """Results that are the fields of a reduction, so that those of several shards can be merged."""

    op: str
    axes: tuple[int, ...]
    results: tuple[int, ...]


class Call(NamedTuple):
    """Attributes:
    views: each with the number of its buffer among the operands and then the results, or -1.
    results: their shapes and dtypes.
    aliases: each is an operand, and the result that starts out as it.
    is_local: whether it is the call of one shard, and must not be split again.
    """

    extents: Shape
    reduced: tuple[int, ...]
    across: tuple[int, ...]
    views: tuple[tuple[int, View], ...]
    instructions: tuple[Instruction, ...]
    results: tuple[tuple[Shape, DType], ...]
    totals: tuple[Totals, ...]
    is_raw: bool
    aliases: tuple[tuple[int, int], ...]
    is_local: bool = False

    def __repr__(self) -> str:
        return f"Call({self.extents}, reduced={self.reduced}, across={self.across})"

    def can_split(self, axis: int) -> bool:
        """Whether each shard of an axis can run the call on its own part."""
        extent, of_buffers = (
            self.extents[axis],
            [view for buffer, view in self.views if buffer >= 0],
        )
        if extent == 1 or (axis in self.reduced and not self.is_raw):
            return False
        return all(each.can_split(axis, self.extents) for each in of_buffers)

    def on_shard(self, extents: Shape) -> "Call":
        def shortened(shape: Shape) -> Shape:
            sizes = zip(shape, self.extents, extents, strict=True)
            return tuple(new if size == old else size for size, old, new in sizes)

        return self._replace(
            extents=extents,
            views=tuple((i, view._replace(shape=shortened(view.shape))) for i, view in self.views),
            results=tuple((shortened(shape), dtype) for shape, dtype in self.results),
        )

    def _stated_extents(self) -> list[Any]:
        """An extent is left to the buffers where they show it, so that it may be symbolic."""
        shapes = [view.shape for buffer, view in self.views if buffer >= 0]
        return [
            -1 if {shape[axis] for shape in shapes} | {1} == {extent, 1} else extent
            for axis, extent in enumerate(self.extents)
        ]

    def _view_numbers(self) -> list[Any]:
        return [
            number
            for buffer, view in self.views
            for number in (
                buffer,
                *(x for pair in zip(view.starts, view.steps, strict=True) for x in pair),
            )
        ]

    @property
    def has_static_attributes(self) -> bool:
        numbers = self._stated_extents() + self._view_numbers()
        numbers += [x.detail.rows.pitch for x in self.instructions if x.op == "load_gathered"]
        return not any(map(jax.export.is_symbolic_dim, numbers))

    def attributes(self) -> dict[str, Any]:
        return {
            "extents": np.array(self._stated_extents(), np.int64),
            "reduced": np.int64(sum(1 << axis for axis in self.reduced)),
            "across": np.int64(sum(1 << axis for axis in self.across)),
            "views": np.array(self._view_numbers(), np.int64),
            "nodes": np.array([x for each in self.instructions for x in each.numbers()], np.int64),
            "results": np.int64(len(self.results)),
        }


Field = tuple[Node, int]  # a buffer, and the number of a field if it holds totals


class Encoder:
    """Writes a pass as a call.

    Attributes:
      operands: for each, what to read and in which shape. An iota node stands for its own values.
      results: what each holds.
    """

    def __init__(
        self,
        pass_: Pass,
        extents: Shape,
        operand_sizes: Sequence[Any],
        wanted: Collection[Field],
        is_sharded: bool,
    ) -> None:
        self._pass, self._extents, self._sizes, self._is_sharded = (
            pass_,
            extents,
            operand_sizes,
            is_sharded,
        )
        self._instructions: dict[Instruction, int] = {}
        self._views: dict[tuple[Any, View], int] = {}  # by operand, by result, or None for an iota
        self._aliases: list[tuple[int, int]] = []
        self._numbers: dict[Node, int] = {}
        self.operands: list[tuple[Field, Shape]] = []
        self.results: dict[Field, Shape] = {}
        totals = [self._member(buffer, wanted) for buffer in pass_.members]
        self.call = self._call([each for each in totals if each])

    def _emit(self, *fields: Any) -> int:
        return self._instructions.setdefault(Instruction(*fields), len(self._instructions))

    def _view(self, owner: Any, view: View) -> int:
        return self._views.setdefault((owner, view), len(self._views))

    def _axes(self, kept: Layout | None) -> tuple[int, ...]:
        axes = enumerate(
            zip(self._extents, kept.strides(self._extents), strict=True) if kept else ()
        )
        return tuple(axis for axis, (extent, stride) in axes if stride == 0 and extent != 1)

    def _of_operand(self, field: Field, view: View) -> int:
        if (field, view.shape) not in self.operands:
            self.operands.append((field, view.shape))
        return self._view(self.operands.index((field, view.shape)), view)

    def _source(self, load: Node) -> tuple[Field, View]:
        view = view_of(load.layout, self._extents, nodes.size_of(load.source, self._sizes))
        return (load.source, load.detail.field), view._replace(span=load.detail.span)

    def _read(self, each: Node, field: Field, view: View) -> int:
        number = self._of_operand(field, view)
        return self._emit("load_overhanging" if view.span else "load", each.dtype, (), number)

    def _total(self, reduction: Node, field: int) -> int:
        total = self._numbers[reduction]
        is_across = reduction.detail.kept == self._pass.across
        return total if is_across else self._emit("field", reduction.dtype, (total,), field)

    def _iota(self, each: Node) -> int:
        ones, zeros = ((number,) * len(self._extents) for number in (1, 0))
        first = jax.core.max_dim(each.layout.offset, 0)
        view = View(ones, (*zeros[1:], first), each.layout.strides(self._extents))
        own = self._emit("iota", each.dtype, (), self._view(None, view))
        if first != each.layout.offset:  # it starts in a pool's padding
            shift = self._expression(nodes.constant(each.layout.offset, each.dtype))
            own = self._emit("add", each.dtype, (own, shift))
        if not self._is_sharded:
            return own
        start = self._read(each, (each, 0), View(ones, zeros, zeros))  # of this shard
        return self._emit("add", each.dtype, (own, start))

    def _expression(self, root: Node) -> int:
        for each in nodes.in_order([root]):
            if each in self._numbers or (each.op == "load" and each.detail.is_table):
                continue
            if each.op == "iota":
                number = self._iota(each)
            elif each.op == "load" and each.source in self._pass.members:
                number = self._total(each.source, each.detail.field)
            elif each.op == "load":
                number = self._read(each, *self._source(each))
            elif each.op == "gather":
                table, indices = (self._of_operand(*self._source(x)) for x in each.arguments)
                number = self._emit(
                    "load_gathered", each.dtype, (), Gathered(table, indices, each.detail)
                )
            else:
                arguments = tuple(self._numbers[own] for own in each.arguments)
                number = self._emit(each.op, each.dtype, arguments, each.detail)
            self._numbers[each] = number
        return self._numbers[root]

    def _store(self, field: Field, layout: Layout, value: int) -> View:
        view = view_of(layout, self._extents, nodes.size_of(field[0], self._sizes))
        self.results[field] = view.shape
        self._emit("store", nodes.word_type(field[0].dtype), (value,), self._view(field, view))
        return view

    def _member(self, buffer: Node, wanted: Collection[Field]) -> Totals | None:
        values, layouts = (
            list(map(self._expression, self._pass.members[buffer])),
            self._pass.layouts(buffer),
        )
        if not buffer.is_reduction:
            for layout, value in zip(layouts, values, strict=True):
                view = self._store((buffer, 0), layout, value)
            if buffer.detail.into:
                self._aliases.append((len(self.operands), len(self.results) - 1))
                self._view(len(self.operands), view)
                self.operands.append(((buffer.detail.into, 0), view.shape))
            return None
        is_across, op = layouts[0] == self._pass.across, buffer.op.removeprefix("reduce_")
        self._numbers[buffer] = self._emit(
            "sum_across" if is_across else buffer.op, buffer.dtype, tuple(values)
        )
        first = len(self.results)
        for field in range(field_count(op, buffer.dtype)):
            if self._pass.is_raw or (buffer, field) in wanted:
                self._store((buffer, field), layouts[0], self._total(buffer, field))
        own = tuple(range(first, len(self.results)))
        return (
            Totals(op, self._axes(layouts[0]), own)
            if own and (self._pass.is_raw or is_across)
            else None
        )

    def _call(self, totals: Sequence[Totals]) -> Call:
        pass_ = self._pass
        numbers: dict[Any, int] = {
            field: i for i, field in enumerate(self.results, len(self.operands))
        }
        numbers[None] = -1
        return Call(
            self._extents,
            self._axes(pass_.rows.kept if pass_.rows else None),
            self._axes(pass_.across),
            tuple((numbers.get(owner, owner), view) for owner, view in self._views),
            tuple(self._instructions),
            tuple((shape, buffer.dtype) for (buffer, _), shape in self.results.items()),
            tuple(totals),
            pass_.is_raw,
            tuple(self._aliases),
        )
