"""Rewrites reductions, so that fewer and faster passes compute them.

No rule looks at the size of a leading kept axis, so a row has the same bits in any batch.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence

import jax

from baracuda_jax._fusion import graph, nodes
from baracuda_jax._fusion.conversion import Converter
from baracuda_jax._fusion.definitions import defined_as
from baracuda_jax._fusion.graph import Graph
from baracuda_jax._fusion.layouts import Layout, Shape, UnfusableError, estimate, refined
from baracuda_jax._fusion.nodes import Node, Reduction, apply
from baracuda_jax._fusion.totals import Along, field_count, merged
from baracuda_jax._fusion.values import Value

_LONGEST_ROW = 2**18  # that a GPU's cluster of blocks, or a CPU's cache, holds
_LONG_ROW = 2**13
_LONGEST_COLUMN = 256
_SHORT_RUN = 64  # elements; neighbours fewer than this make poor vectors
_FEWEST_MERGED = 64  # elements in each total of a first level, so that the totals stay few


def fits_on_chip(rows: Reduction) -> bool:
    """Whether one kernel should take a row through all its stages."""
    longest = {"r": _LONGEST_ROW, "rk": _LONGEST_COLUMN}.get(rows.pattern.lstrip("k"), 0)
    return estimate(rows.count) <= longest


def _with_fields(whole: Graph, fields_of: Callable[[Node, Node], Sequence[Node]]) -> Graph:
    """Replaces the totals of reductions. `fields_of(old, new)` gives an expression over the rows
    for each field, or nothing to keep the reduction.
    """
    fields: dict[Node, Sequence[Node]] = {}

    def change(old: Node, new: Node) -> Node:
        if old.is_reduction:
            fields[old] = fields_of(old, new)
        if old.op != "load" or not fields.get(old.source):
            return new
        field, layout = fields[old.source][old.detail.field], old.layout
        rows = old.source.detail.kept.distinct
        is_plain = layout == Layout.keeping(layout.sizes, [d.stride != 0 for d in layout.digits])
        if is_plain and layout.distinct == rows:
            return nodes.broadcast_by(field, layout)
        buffer = nodes.stored(field, field.dtype, (rows,))
        return nodes.node("load", field.dtype, buffer, detail=old.detail._replace(field=0))

    return whole.rewritten(change)


def _is_reduced(rows: Reduction, shape: Shape) -> list[bool]:
    return [stride == 0 for stride in rows.kept.strides(shape)]


def _of_rows(term: Node, reduction: Node) -> Node | None:
    """Returns a part of a reduction's input as one number for each row, if that is all it is."""
    rows, shape = reduction.detail, reduction.sizes
    kept = [axis for axis, is_reduced in enumerate(_is_reduced(rows, shape)) if not is_reduced]
    small = tuple(shape[axis] for axis in kept)
    smaller = nodes.with_layouts(term, lambda layout: layout.arranged(shape, small, kept))
    return smaller if nodes.broadcast_by(smaller, rows.kept) is term else None


def _exponentials_in_one_pass(largest_result: int, _: Node, reduction: Node) -> list[Node]:
    """Frees `sum(exp(x - shift))` from waiting for a pass that finds the shift."""
    [term], rows = reduction.arguments, reduction.detail
    # A long row is worth holding only for a result that has as many elements.
    is_held = estimate(rows.count) <= _LONG_ROW or largest_result > estimate(rows.kept.size) // 4
    if (fits_on_chip(rows) and is_held) or (reduction.op, term.op) != ("reduce_sum", "exp"):
        return []
    if term.arguments[0].op != "subtract":
        return []
    x, shift = term.arguments[0].arguments
    is_made = any(each.source.arguments for each in nodes.loads_in([shift]))
    if not is_made or not (of_rows := _of_rows(shift, reduction)):
        return []
    totals = nodes.node("reduce_exponentials", x.dtype, x, detail=rows)
    peak, rest = (nodes.load(totals, Layout.dense(rows.kept.distinct), field) for field in (0, 1))
    total = apply("add", rest, nodes.constant(1, x.dtype))
    return [apply("multiply", total, apply("exp", apply("subtract", peak, of_rows)))]


def _with_factors_outside(first_cotangent: int, _: Node, reduction: Node) -> list[Node]:
    """Takes what a row's cotangents are all multiplied by out of their sum.

    The sums for the gradient of a batch norm's input are then those for its scale and its bias.
    """

    def has_cotangent(term: Node) -> bool:
        sources = [each.source for each in nodes.loads_in([term])]
        return any(each.op == "operand" and each.detail >= first_cotangent for each in sources)

    def factored(term: Node) -> tuple[tuple[Node, ...], Node]:
        if term.op == "negate":
            factors, rest = factored(*term.arguments)
            return (nodes.constant(-1, term.dtype), *factors), rest
        if term.op != "multiply" or sum(map(has_cotangent, term.arguments)) != 1:
            return (), term
        other, linear = sorted(term.arguments, key=has_cotangent)
        factors, rest = factored(linear)
        if factor := _of_rows(other, reduction):
            return (factor, *factors), rest
        return factors, apply("multiply", rest, other)  # in one order, so that equal sums are one

    if reduction.op != "reduce_sum" or not nodes.is_float(reduction.dtype):
        return []
    terms = list(reduction.arguments)  # each phase of a pool's gradient has one
    while terms[0].op == "add":
        terms[:1] = terms[0].arguments
    factors, rests = zip(*map(factored, terms), strict=True)
    if len(set(factors)) > 1:
        return []
    total = reduction.with_arguments([functools.reduce(functools.partial(apply, "add"), rests)])
    whole = nodes.load(total, Layout.dense(reduction.detail.kept.distinct))
    return [functools.reduce(functools.partial(apply, "multiply"), factors[0], whole)]


def _count(shape: Shape, chosen: Sequence[bool]) -> int:
    return math.prod(estimate(size) for size, own in zip(shape, chosen, strict=True) if own)


def _first_level(rows: Reduction, others: Sequence[Reduction]) -> tuple[Shape, list[bool]]:
    """Returns a shape of the input, and the axes that the pass over it should reduce."""
    shape = rows.kept.sizes
    is_first = _is_reduced(rows, shape)
    last = estimate(shape[-1])
    if rows.pattern.endswith("rkr") and last < _SHORT_RUN:  # it becomes a part of the columns
        if _count(shape[:-1], is_first[:-1]) >= _FEWEST_MERGED:
            is_first[-1] = False
    elif rows.pattern.endswith("rk") and last < _SHORT_RUN // 4 and isinstance(shape[-2], int):
        lines = math.gcd(shape[-2], _SHORT_RUN)  # several lines become one
        if lines > 1 and shape[-2] >= _SHORT_RUN * _LONGEST_COLUMN:
            return (*shape[:-2], shape[-2] // lines, lines * last), is_first
    # Reductions over different axes share one pass over the axes that they have in common.
    for other in others:
        with contextlib.suppress(UnfusableError):
            finer = refined(shape, other.kept.sizes)
            own = _is_reduced(Reduction(Layout.keeping(shape, [not x for x in is_first])), finer)
            common = [a and b for a, b in zip(own, _is_reduced(other, finer), strict=True)]
            if _count(finer, common) >= _FEWEST_MERGED:
                shape, is_first = finer, common
    return shape, is_first


def _in_two_levels(reduction: Node, others: Sequence[Reduction]) -> list[Node]:
    op, rows = reduction.op.removeprefix("reduce_"), reduction.detail
    shape, is_first = _first_level(rows, others)
    first = rows._replace(kept=Layout.keeping(shape, [not own for own in is_first]))
    if first == rows or op == "product":
        return []
    try:
        totals = nodes.node(reduction.op, reduction.dtype, *reduction.arguments, detail=first)
        shape = refined(shape, rows.kept.sizes)
    except UnfusableError:
        return []
    left = [axis for axis, is_done in enumerate(_is_reduced(first, shape)) if not is_done]
    small, is_reduced = tuple(shape[axis] for axis in left), _is_reduced(rows, shape)
    along = Along(tuple(i for i, axis in enumerate(left) if is_reduced[axis]))
    fields = [Value.in_buffer(small, totals, i) for i in range(field_count(op, totals.dtype))]
    merge = defined_as(lambda *arrays: merged(op, arrays, along))
    jaxpr = jax.make_jaxpr(merge)(*[jax.ShapeDtypeStruct(small, totals.dtype)] * len(fields))
    results = Converter(is_derived=True).convert(jaxpr, fields)

    def like_the_first(_: Node, new: Node) -> Node:
        if not new.is_reduction or new.detail.kept.size != first.kept.distinct:
            return new
        detail = new.detail._replace(is_sharded=rows.is_sharded or new.detail.is_sharded)
        return nodes.node(new.op, new.dtype, *new.arguments, detail=detail)

    return graph.Graph(tuple(results)).rewritten(like_the_first).roots


def with_reductions_split(whole: Graph) -> Graph:
    largest = max((estimate(each.size) for each in whole.results), default=0)
    whole = _with_fields(whole, functools.partial(_exponentials_in_one_pass, largest))
    every = list(dict.fromkeys(each.detail for each in whole.nodes() if each.is_reduction))

    def split(old: Node, new: Node) -> list[Node]:
        return _in_two_levels(
            new, [each for each in every if each.kept.size == old.detail.kept.size]
        )

    whole = _with_fields(whole, split)
    if whole.first_cotangent is None:
        return whole
    return _with_fields(whole, functools.partial(_with_factors_outside, whole.first_cotangent))
