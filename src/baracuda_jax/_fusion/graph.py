"""A fused function, as the values of its results."""

import collections
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from baracuda_jax._fusion import nodes
from baracuda_jax._fusion.layouts import Layout
from baracuda_jax._fusion.nodes import Node, is_float
from baracuda_jax._fusion.values import Value

ROUGH = "tanh", "erfc"  # a GPU has a faster form of each, which is right to 10 bits
_CHOICES = "narrow", "select", "maximum", "minimum", "negate", "absolute"  # they round nothing more


class Graph(NamedTuple):
    results: tuple[Value, ...]
    first_cotangent: int | None = None  # among the operands of a gradient
    compares_recomputed: bool = False  # the gradient tests a value for equality with its maximum
    spent: frozenset[int] = frozenset()  # operands that nothing reads afterwards

    @property
    def roots(self) -> list[Node]:
        return [part.node for result in self.results for part in result.parts]

    def nodes(self) -> list[Node]:
        return nodes.in_order(self.roots, through_loads=True)

    def with_roots(self, change: Callable[[Node], Node]) -> "Graph":
        def changed(value: Value) -> Value:
            return value._replace(parts=tuple(p._replace(node=change(p.node)) for p in value.parts))

        return self._replace(results=tuple(map(changed, self.results)))

    def rewritten(self, change: Callable[[Node, Node], Node]) -> "Graph":
        """See `nodes.rewritten`."""
        return self.with_roots(nodes.rewritten(self.roots, change, through_loads=True).__getitem__)


def _depends_on(reader: Node, product: Node) -> bool:
    """Whether `reader` may depend on `product`, in whatever shape."""

    def sources(root: Node) -> set[Node]:
        return {each.source for each in nodes.loads_in([root])}

    below, own = nodes.in_order([reader], through_loads=True), sources(product)
    return any(each.op == "multiply" and sources(each) == own for each in below)


def _contracted(each: Node) -> Node:
    """Makes one multiply-add of a product and a sum, so that it rounds alike in every kernel.

    In `x * s - max(x * s)` the product must be rounded as it was for the maximum.
    """
    if each.op not in ("add", "subtract") or not is_float(each.dtype):
        return each
    for place, (product, other) in enumerate([each.arguments, each.arguments[::-1]]):
        if product.op == "multiply" and not _depends_on(other, product):
            a, b = product.arguments
            if each.op == "subtract" and place == 0:
                other = nodes.apply("negate", other)
            elif each.op == "subtract":
                b = nodes.apply("negate", b)
            return nodes.apply("multiply_add", a, b, other)
    return each


def _needs_rounding(results: Sequence[Value]) -> set[Node]:
    """Returns the roundings to half types of what the function both returns and goes on to use.

    A result may be one of several values, chosen as a maximum is. Those are rounded too, or the
    gradient could not tell by comparing which one it was.
    """
    roots = [part.node for result in results for part in result.parts]
    every = nodes.in_order(roots, through_loads=True)
    uses = collections.Counter([*set(roots), *(own for each in every for own in each.arguments)])
    returned, shared = set(roots), set[Node]()
    for each in reversed(every):
        if each in returned and uses[each] > 1:
            shared.add(each)
        if each in returned and each.op in _CHOICES:
            returned.update(each.arguments)
            shared.update(each.arguments * (each in shared))
    return {each for each in shared if each.op == "narrow"}


def _rough(each: Node) -> Node:
    return nodes.node(each.op, each.dtype, *each.arguments, detail=1) if each.op in ROUGH else each


def _with_quick_division(each: Node) -> Node:
    """Multiplies by the inverse of a constant, as XLA does. Other divisions need no branch."""
    if each.op != "divide" or not is_float(each.dtype):
        return each
    (x, divisor), is_single = each.arguments, each.dtype == np.float32
    is_mean = x.op == "load" and x.source.is_reduction  # it costs little, and should stay exact
    if is_mean or divisor.op != "constant" or not 2**-100 < abs(divisor.value) < 2**100:
        return nodes.node("divide", each.dtype, x, divisor, detail=1) if is_single else each
    return nodes.apply("multiply", x, nodes.constant(1 / divisor.value, each.dtype))


def _without_floor(root: Node) -> tuple[Node, Node | None]:
    has_floor = root.op == "maximum" and root.arguments[1].op == "constant"
    return (root.arguments[0], root.arguments[1]) if has_floor else (root, None)


def _floored_once(root: Node) -> Node:
    """Turns `max(relu(a), relu(b))` into `relu(max(a, b))`, also where `b` may be padding."""
    if root.op != "maximum":
        return root
    first, second = root.arguments
    is_padded = second.op == "select"
    (a, floor), (b, other) = map(
        _without_floor, (first, second.arguments[1] if is_padded else second)
    )
    if floor is None or floor is not other:
        return root
    b = nodes.apply("select", second.arguments[0], b, second.arguments[2]) if is_padded else b
    return nodes.apply("maximum", nodes.apply("maximum", a, b), floor)


def is_worse_if_found(results: Sequence[Value]) -> bool:
    """Whether `finished` would make a function less exact, had `accelerate` found it."""
    whole = Graph(tuple(results))

    def is_worse(each: Node) -> bool:
        if each.op == "narrow" and each.detail == "bfloat16":
            return each.arguments[0].op in ROUGH
        if each.op == "narrow":
            return each.detail == "float16" and each not in whole.roots
        is_inverted = _with_quick_division(each).op != each.op
        return is_inverted and abs(math.frexp(each.arguments[1].value)[0]) != 0.5

    return any(map(is_worse, whole.nodes()))


def finished(results: Sequence[Value], primal: int, *, is_found: bool) -> Graph:
    """Drops the roundings to half types, and contracts multiply-adds.

    A rounding stays where it gives one of the first `primal` results. The gradient can then read
    that result in the place of what it was made from.

    A function that `accelerate` found need only be as good as its types. It keeps each rounding to
    float16, because loss scaling tests for that overflow. A function in bfloat16 may be rough.
    """
    kept = _needs_rounding(results[:primal])

    def change(old: Node, new: Node) -> Node:
        is_kept = old in kept or (is_found and old.op == "narrow" and old.detail == "float16")
        if is_found and old.op == "narrow" and old.detail == "bfloat16":
            new = new.with_arguments([_rough(*new.arguments)])
        is_rounding = old.op == "narrow" and is_float(old.dtype)
        if is_rounding and (not is_kept or is_exact_in(new.arguments[0], old.detail)):
            return new.arguments[0]
        return _floored_once(_contracted(_with_quick_division(new) if is_found else new))

    return Graph(tuple(results)).rewritten(change)


def batched(graph: Graph, size: Any, operand_sizes: dict[int, Any]) -> Graph:
    """Adds a first axis to every result, and to the operands whose old sizes are given."""

    def pitch(buffer: Node) -> Any:
        if buffer.op == "operand":
            return operand_sizes.get(buffer.detail, 0)
        if buffer.is_reduction:
            return buffer.detail.kept.distinct
        return buffer.detail.size if buffer.arguments else 0

    def with_axis(layout: Layout, stride: Any) -> Layout:
        return Layout.of([(size, stride), *layout.digits], layout.offset)

    done: dict[Node, Node] = {}
    for old in graph.nodes():
        detail = old.detail
        if old.op == "iota":
            detail = with_axis(detail, 0)
        elif old.op == "load":
            detail = detail._replace(layout=with_axis(detail.layout, pitch(old.source)))
        elif old.is_reduction:
            detail = detail._replace(kept=with_axis(detail.kept, pitch(old)))
        elif old.op == "stored":
            detail = nodes.stored(done[old.arguments[0]], old.dtype, (size, *detail.shape)).detail
        elif old.op == "segments":
            detail = detail._replace(samples=size * detail.samples)
        elif old.op == "outside" and old.arguments:
            detail = detail._replace(size=size * detail.size)
        done[old] = nodes.node(
            old.op, old.dtype, *map(done.__getitem__, old.arguments), detail=detail
        )
    results = graph.with_roots(done.__getitem__).results
    return graph._replace(results=tuple(value.reshaped((size, *value.shape)) for value in results))


def operands_of(value: Value) -> set[int]:
    """Numbers the operands that a value depends on."""
    return {each.detail for each in Graph((value,)).nodes() if each.op == "operand"}


def bytes_read(roots: Iterable[Node]) -> Any:
    """Counts what the expressions load. A symbolic size counts as a large one."""
    return sum(each.source.dtype.itemsize * each.layout.weight for each in nodes.loads_in(roots))


def is_exact_in(root: Node, dtype: Any) -> bool:
    """Whether storing a node as `dtype` loses nothing."""
    if dtype == root.dtype:
        return True
    if root.op == "select":
        return all(is_exact_in(each, dtype) for each in root.arguments[1:])
    if root.op in ("maximum", "minimum"):
        return all(is_exact_in(each, dtype) for each in root.arguments)
    if root.op == "gather":
        return is_exact_in(root.arguments[0], dtype)
    if root.op == "constant":
        with np.errstate(over="ignore"):
            return bool(root.value.astype(dtype) == root.value)
    if root.op == "load":
        return bool(root.source.dtype == dtype)
    return bool(root.op == "narrow" and root.detail == dtype)


def largest_parts(roots: Iterable[Node], is_wanted: Callable[[Node], bool]) -> Collection[Node]:
    """Returns the wanted nodes that a root reaches without passing another."""
    found: dict[Node, None] = {}
    waiting, seen = list(roots), set[Node]()
    while waiting:
        if (each := waiting.pop()) not in seen:
            seen.add(each)
            if is_wanted(each):
                found[each] = None
            else:
                waiting += each.inputs
    return found
