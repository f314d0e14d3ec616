"""Groups the buffers of a graph into passes. Each pass is one native call, over one domain."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from baracuda_jax._fusion import graph, nodes, views
from baracuda_jax._fusion.layouts import Layout, Shape, UnfusableError, estimate, refined
from baracuda_jax._fusion.nodes import Node, Reduction
from baracuda_jax._fusion.splitting import fits_on_chip
from baracuda_jax._fusion.totals import field_count
from baracuda_jax._fusion.values import MOST_POOLED

# Within the limits of ffi/expression/reader.h. A buffer of totals may take a store for each field.
_MOST_NODES, _MOST_BUFFERS, _MOST_REDUCTIONS = 600, 80, 12
_LONGEST_SUMMED_ROW = 8192  # the sums of a longer one would not fit in registers beside it
_SMALL = 16  # a value is small if it is broadcast this many times


@dataclasses.dataclass
class Pass:
    """Attributes:
    sizes: the shape of its domain.
    rows: what its reductions reduce.
    is_raw: whether it only stores their totals, because a reduced axis may be sharded.
    across: the kept layout of its sums across rows.
    members: the expressions, over the domain, that make each of its buffers.
    """

    size: Any
    sizes: Shape = ()
    rows: Reduction | None = None
    is_raw: bool = False
    across: Layout | None = None
    members: dict[Node, Sequence[Node]] = dataclasses.field(default_factory=dict)

    @property
    def roots(self) -> list[Node]:
        return [root for roots in self.members.values() for root in roots]

    def layouts(self, buffer: Node) -> Sequence[Layout]:
        """Returns where each expression of a member goes."""
        if buffer.is_reduction:
            return [buffer.detail.kept]
        if buffer.detail.layouts[0].size == self.size:
            return buffer.detail.layouts  # type: ignore[no-any-return]
        loads = nodes.loads_in(self.members[buffer])
        return [next(each.layout for each in loads if each.source in self.members)]


def _is_copy(buffer: Node, operand_sizes: Sequence[Any]) -> bool:
    """Whether a buffer would hold just what another one does."""
    if buffer.op != "stored" or buffer.arguments[0].op != "load":
        return False
    root, whole = buffer.arguments[0], Layout.dense(buffer.detail.size)
    is_alike = (root.source.dtype, nodes.size_of(root.source, operand_sizes)) == (
        buffer.dtype,
        whole.size,
    )
    return is_alike and (root.layout,) == (whole,) == buffer.detail.layouts


class _Scheduler:
    def __init__(self, sizes: Sequence[Any], is_automatic: bool, is_sharded: bool) -> None:
        self.passes: list[Pass | Node] = []  # a node is a buffer that is made otherwise
        self._place: dict[Node, int] = {}  # of each buffer among the passes
        self._sizes, self._is_automatic, self._is_sharded = sizes, is_automatic, is_sharded

    def add(self, buffer: Node) -> None:
        if buffer in self._place:
            return
        if buffer.op in ("outside", "segments") or _is_copy(buffer, self._sizes):
            self._place[buffer] = len(self.passes)
            self.passes.append(buffer)
            return
        earliest = self.earliest(buffer.arguments)
        if into := buffer.op == "stored" and buffer.detail.into:
            self.add(into)
            earliest = max(earliest, self._place[into] + 1)
        choices = [
            (graph.bytes_read([*pass_.roots, *roots]) - graph.bytes_read(pass_.roots), place, roots)
            for place, pass_ in enumerate(self.passes)
            if place >= earliest
            and isinstance(pass_, Pass)
            and (roots := self._joining(pass_, buffer))
        ]
        if not choices:
            choices = [(0, len(self.passes), buffer.arguments)]
            self.passes.append(self._new_pass(buffer))
        _, place, roots = min(choices, key=lambda choice: choice[:2])
        self._join(
            place, buffer, self._with_small_values_stored(place, self._reloading(place, roots))
        )

    def earliest(self, roots: Iterable[Node]) -> int:
        """Returns the last pass whose buffers the expressions read, or -1."""
        return max((self._place.get(each.source, -1) for each in nodes.loads_in(roots)), default=-1)

    def _pass(self, place: int) -> Pass:
        pass_ = self.passes[place]
        assert isinstance(pass_, Pass)
        return pass_

    def _new_pass(self, buffer: Node) -> Pass:
        if not buffer.is_reduction:
            return Pass(buffer.detail.layouts[0].size)
        rows = buffer.detail
        may_be_sharded = self._is_automatic and not (rows.pattern[0] == "k" and fits_on_chip(rows))
        return Pass(rows.kept.size, rows=rows, is_raw=rows.is_sharded or may_be_sharded)

    def _join(self, place: int, buffer: Node, roots: Sequence[Node]) -> None:
        pass_ = self._pass(place)
        if buffer.is_reduction and pass_.rows and buffer.detail.kept != pass_.rows.kept:
            pass_.across = buffer.detail.kept
        pass_.members[buffer], self._place[buffer] = roots, place
        pass_.sizes = _sizes(pass_)

    def _joining(self, pass_: Pass, buffer: Node) -> Sequence[Node]:
        """Returns the buffer's expressions over the domain of the pass, if it can be made there."""
        roots: Sequence[Node] = buffer.arguments
        own = [each for each in nodes.loads_in(roots) if each.source in pass_.members]
        trial = dataclasses.replace(pass_, members=dict(pass_.members))
        with contextlib.suppress(UnfusableError):
            if buffer.is_reduction:
                fits = buffer.detail == pass_.rows or _is_sum_across(pass_, buffer)
                fits = fits and _can_wait_for(pass_, own)
            elif buffer.detail.layouts[0].size == pass_.size:
                fits = _can_wait_for(pass_, own)
            else:
                roots = self._after_the_totals(pass_, buffer, own)
                fits = bool(roots)
            trial.members[buffer] = roots
            if fits and _is_within_limits(trial) and has_boxes(trial, _sizes(trial)):
                return roots
        return ()

    def _after_the_totals(self, pass_: Pass, buffer: Node, own: Sequence[Node]) -> Sequence[Node]:
        """For a buffer that is smaller than the domain: one number for each of its totals."""
        whole = Layout.dense(buffer.detail.size)
        if not own or buffer.detail.layouts != (whole,) or pass_.is_raw:
            return ()
        if any(each.layout != whole or not each.source.is_reduction for each in own):
            return ()
        kept, *others = {each.source.detail.kept for each in own}
        is_narrowing = buffer.arguments == (own[0],) and not self._is_sharded
        if others or kept.distinct != whole.size or (kept == pass_.across and not is_narrowing):
            return ()
        return [nodes.broadcast_by(buffer.arguments[0], kept)]

    def _reloading(self, place: int, roots: Sequence[Node]) -> Sequence[Node]:
        """Reads what an earlier pass has stored, where that is less than what it was made from."""
        pass_ = self._pass(place)
        whole = Layout.dense(pass_.size)
        for buffer, earlier in self._place.items():
            if earlier >= place or buffer.op != "stored" or buffer.detail.layouts != (whole,):
                continue
            if buffer.detail.size == pass_.size and graph.is_exact_in(
                buffer.arguments[0], buffer.dtype
            ):
                loads = {buffer.arguments[0]: nodes.load(buffer, whole)}
                new = [nodes.replaced(root, loads) for root in roots]
                if graph.bytes_read([*pass_.roots, *new]) < graph.bytes_read(
                    [*pass_.roots, *roots]
                ):
                    roots = new
        return roots

    def _with_small_values_stored(self, place: int, roots: Sequence[Node]) -> Sequence[Node]:
        """Leaves what follows from totals alone to the pass that makes them. Here, every thread
        would work it out again.
        """
        size, loads = estimate(self._pass(place).size), {}

        def is_stored(each: Node) -> bool:
            if not each.inputs or not each.sizes:
                return False
            small, layout = nodes.shrunk(each)
            owner = self.earliest([small])
            pass_ = self.passes[owner]
            if (
                _SMALL * layout.weight > size
                or not 0 <= owner < place
                or not isinstance(pass_, Pass)
            ):
                return False
            buffer = nodes.stored(small, small.dtype, (layout.distinct,))
            if buffer not in self._place:
                is_of_totals = any(own.source in pass_.members for own in nodes.loads_in([small]))
                if not (is_of_totals and (joining := self._joining(pass_, buffer))):
                    return False
                self._join(owner, buffer, joining)
            if self._place[buffer] < place:
                loads[each] = nodes.load(buffer, layout)
            return each in loads

        graph.largest_parts(roots, is_stored)
        return [nodes.replaced(root, loads) for root in roots]


def _sizes(pass_: Pass) -> Shape:
    of_layouts = [each.sizes for buffer in pass_.members for each in pass_.layouts(buffer)]
    shapes = [(pass_.size,), *(root.sizes for root in pass_.roots), *of_layouts]
    return functools.reduce(refined, shapes, pass_.sizes)


def has_boxes(pass_: Pass, sizes: Shape) -> bool:
    """Whether a native call could write each of the stored buffers."""
    return all(
        views.is_box(layout, sizes, buffer.detail.size)
        for buffer in pass_.members
        if buffer.op == "stored"
        for layout in pass_.layouts(buffer)
    )


def _can_wait_for(pass_: Pass, own: Sequence[Node]) -> bool:
    """Whether a later stage of the pass can read these loads of its own buffers."""
    if not own:
        return True
    if not pass_.rows or pass_.is_raw or not fits_on_chip(pass_.rows):
        return False
    return all(each.source.detail == pass_.rows and each.layout == pass_.rows.kept for each in own)


def _is_sum_across(pass_: Pass, buffer: Node) -> bool:
    rows, own = pass_.rows, buffer.detail
    if not rows or pass_.is_raw or rows.pattern != "kr" or pass_.across not in (None, own.kept):
        return False
    is_of_columns = own.pattern in ("rk", "krk") and own.kept.sizes[-1] == rows.count
    fits = own.kept.size == pass_.size and estimate(rows.count) <= _LONGEST_SUMMED_ROW
    return buffer.op == "reduce_sum" and nodes.is_float(buffer.dtype) and is_of_columns and fits


def _is_within_limits(pass_: Pass) -> bool:
    reductions = [buffer for buffer in pass_.members if buffer.is_reduction]
    fields = sum(field_count(each.op.removeprefix("reduce_"), each.dtype) for each in reductions)
    own = nodes.in_order(pass_.roots)
    buffers = fields + 2 * len(pass_.roots) + sum(bool(each.layout) for each in own)
    return (
        len(nodes.tables_among(own)) <= MOST_POOLED
        and len(own) <= _MOST_NODES
        and buffers <= _MOST_BUFFERS
        and len(reductions) <= _MOST_REDUCTIONS
    )


def schedule(
    results: Sequence[Node], operand_sizes: Sequence[Any], *, is_automatic: bool, is_sharded: bool
) -> list[Pass | Node]:
    """Returns the passes that make some stored buffers."""
    made = [each for each in nodes.in_order(results, through_loads=True) if each.is_buffer]
    made = [each for each in made if each.op not in ("operand", "array")]
    inner = [each for each in made if each not in results]
    needed = set(nodes.in_order((x for each in inner for x in each.arguments), through_loads=True))
    scheduler = _Scheduler(operand_sizes, is_automatic, is_sharded)

    def is_last(buffer: Node) -> bool:
        """A sum of columns comes after the reductions of rows, so that it can join their pass."""
        return buffer not in needed and buffer.is_reduction and buffer.detail.pattern[-1] == "k"

    read = [x.source for each in results for x in nodes.loads_in(each.arguments)]
    early = needed.union(inner, read)  # a result may be among them
    for buffer in sorted((each for each in made if each in early), key=is_last):
        scheduler.add(buffer)
    for buffer in sorted(results, key=lambda each: scheduler.earliest(each.arguments)):
        scheduler.add(buffer)
    return scheduler.passes
