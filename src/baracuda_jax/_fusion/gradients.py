"""Divides a function and its gradient into two graphs, and chooses what the first one saves.

JAX derives the gradient. The backward graph recomputes what it needs from the operands, from
results where those are fewer bytes, and from a few saved numbers for each row.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax

from baracuda_jax._fusion import graph, nodes
from baracuda_jax._fusion.conversion import Converter, known, operand
from baracuda_jax._fusion.definitions import opened, with_fusable_gradients
from baracuda_jax._fusion.graph import Graph
from baracuda_jax._fusion.nodes import Node
from baracuda_jax._fusion.pools.winners import with_masks_in_winners
from baracuda_jax._fusion.values import Value

Function = Callable[..., Sequence[Any]]

_EXACT = {"load", "iota", "constant", "convert", "narrow", "select", "negate", "absolute", "add"}
_EXACT |= {"subtract", "multiply", "maximum", "minimum", "not", "and", "or", *nodes.COMPARISONS}


def pull_back(
    function: Function, primals: Sequence[Any], wanted: Sequence[int], cotangents: dict[int, Any]
) -> tuple[list[Any], list[Any]]:
    """Returns the results, and the gradients of the wanted operands. Cotangents are by result."""

    def of_wanted(*arrays: Any) -> Any:
        own = dict(zip(wanted, arrays, strict=True))
        results = function(*(own.get(i, primal) for i, primal in enumerate(primals)))
        return [results[i] for i in cotangents], results

    _, transposed, results = jax.vjp(of_wanted, *(primals[i] for i in wanted), has_aux=True)
    return list(results), list(transposed(list(cotangents.values())))


def _with_masks_in_winners(closed: Any) -> Any:
    inner = opened(closed)[0]
    changed = inner.replace(eqns=with_masks_in_winners(inner.eqns, inner.outvars, inner.eqns))
    return changed if inner is closed else closed.replace(jaxpr=changed)


def _expressions(backward: Graph, but: Collection[Node] = ()) -> list[Node]:
    """Returns the root of every expression, and of each that makes a buffer other than `but`."""
    buffers = [each for each in backward.nodes() if each.is_buffer and each not in but]
    return [*backward.roots, *(root for buffer in buffers for root in buffer.arguments)]


def _compares_recomputed(joint: Graph) -> bool:
    """Whether a value that XLA would round otherwise than we do is compared with its extreme."""
    compared = [each.arguments for each in joint.nodes() if each.op == "equal"]
    return any(
        extreme.op == "load"
        and extreme.source.op in ("reduce_max", "reduce_min")
        and not {each.op for each in nodes.in_order([value])} <= _EXACT
        for pair in compared
        for value, extreme in (pair, pair[::-1])
    )


class Training:
    """The graphs of a function that is differentiated by its `wanted` operands.
    `differentiable` numbers the results that may have a cotangent.

    The operands of a backward graph are those of the function, then `constants`, then the results
    of `forward` that `residuals` numbers, and then the cotangents.
    """

    def __init__(
        self,
        function: Function,
        operands: Sequence[Any],
        results: Sequence[Any],
        wanted: Sequence[int],
        differentiable: tuple[int, ...],
        is_found: bool,
        has_segments: bool,
    ) -> None:
        self._function, self.operands, self._results = function, operands, results
        self.wanted, self.differentiable = wanted, differentiable
        self._is_found, self._has_segments = is_found, has_segments
        self.constants: list[Any] = []  # that the custom derivatives close over
        self._converter = Converter(is_derived=True, has_segments=has_segments)
        self._types: dict[Node, Any] = {}  # of the buffers that might be saved
        self._joint: dict[tuple[int, ...], tuple[Graph, Graph]] = {}
        forward, backward = self._traced(self.differentiable)
        self._known = len(operands) + len(self.constants)
        saved = self._rows_to_save(forward, backward)
        self._save(forward, saved)
        reused = self._results_to_reuse(forward, backward)
        # A result that is read back may make some of those numbers needless.
        read = self._reading([*reused, *self.residuals], backward).nodes()
        places = {each.detail - self._known - len(reused) for each in read if each.op == "operand"}
        self._save(forward, dict(each for i, each in enumerate(saved.items()) if i in places))
        self.residuals[:0] = reused

    def _save(self, forward: Graph, saved: dict[Node, Any]) -> None:
        values = [Value.of(aval.shape, aval.dtype, each) for each, aval in saved.items()]
        self.forward = forward._replace(results=(*forward.results, *values))
        self.types = (*self._results, *saved.values())
        self.residuals = list(range(len(forward.results), len(self.types)))

    def backward(self, given: tuple[int, ...]) -> Graph:
        """`given` numbers the results that have a cotangent."""
        first = self._known + len(self.residuals)
        backward = self._traced(given)[1]._replace(first_cotangent=first)
        return self._reading(self.residuals, backward).rewritten(
            lambda old, new: (
                nodes.node("operand", old.dtype, detail=first - 1 - old.detail)
                if old.op == "operand" and old.detail < 0
                else new
            )
        )

    def _traced(self, given: tuple[int, ...]) -> tuple[Graph, Graph]:
        """Until the residuals are counted, the cotangents are the operands -1, -2 and so on."""
        if given not in self._joint:
            fusable = with_fusable_gradients(self._function, self._has_segments)

            def both(primals: Sequence[Any], cotangents: Sequence[Any]) -> Any:
                return pull_back(
                    fusable, primals, self.wanted, dict(zip(given, cotangents, strict=True))
                )

            types = [self._results[i].to_tangent_aval() for i in given]
            jaxpr = jax.make_jaxpr(both)(self.operands, types)
            jaxpr = _with_masks_in_winners(jaxpr)
            arguments = [
                *map(self._constant, opened(jaxpr)[1]),
                *(operand(*each) for each in enumerate(self.operands)),
                *(operand(-1 - i, aval) for i, aval in enumerate(types)),
            ]
            count = len(self._results)
            values = self._converter.convert(jaxpr, arguments)
            typed = self._converter.types
            loads = [Value.in_buffer((), each) for each in typed]  # to see what becomes of them
            joint = graph.finished([*values, *loads], count, is_found=self._is_found)
            for new, aval in zip(joint.results[len(values) :], typed.values(), strict=True):
                self._types[new.node.source] = aval
            joint = joint._replace(results=joint.results[: len(values)])
            joint = joint._replace(compares_recomputed=_compares_recomputed(joint))
            forward, backward = (
                joint._replace(results=x) for x in (joint.results[:count], joint.results[count:])
            )
            self._joint[given] = forward, backward
        return self._joint[given]

    def _constant(self, array: Any) -> Value:
        if not isinstance(array, jax.core.Tracer):
            return known(array, jax.typeof(array))
        if not any(array is each for each in self.constants):
            self.constants.append(array)
        place = next(i for i, each in enumerate(self.constants) if each is array)
        return operand(len(self.operands) + place, jax.typeof(array))

    def _rows_to_save(self, forward: Graph, backward: Graph) -> dict[Node, Any]:
        """Returns the largest parts of the gradient that are one number for each row of a
        reduction in `forward`, and what its pools and gathers save, with their types.
        """
        of_pools = [
            each for each in backward.nodes() if each.op == "stored" and each in self._types
        ]
        computed = {*forward.nodes(), *nodes.in_order(of_pools, through_loads=True)}
        saved = {each.arguments[0]: self._types[each] for each in of_pools}

        def is_saved(each: Node) -> bool:
            sources = {own.source for own in nodes.loads_in([each])}
            made = [own.source for own in nodes.loads_in([each]) if own.source.arguments]
            if any(own.op == "stored" for own in made):
                return False
            has_cotangent = any(own.op == "operand" and own.detail < 0 for own in sources)
            if has_cotangent or not made or not computed.issuperset(made):
                return False
            small, layout = nodes.shrunk(each)
            for source in made:
                if (aval := self._types.get(source)) and aval.size == layout.distinct:
                    saved[small] = aval.update(dtype=small.dtype, weak_type=False)
                    return True
            return False

        graph.largest_parts(_expressions(backward, but=computed), is_saved)
        return saved

    def _results_to_reuse(self, forward: Graph, backward: Graph) -> list[int]:
        def cost(numbers: Sequence[int]) -> Any:
            return sum(
                graph.bytes_read([x]) for x in _expressions(self._reading(numbers, backward))
            )

        saved, chosen = self.residuals, list[int]()
        for number, value in enumerate(forward.results):
            is_exact = len(value.parts) == 1 and graph.is_exact_in(value.node, value.dtype)
            if is_exact and cost([*chosen, number, *saved]) < cost([*chosen, *saved]):
                chosen.append(number)
        return chosen

    def _reading(self, numbers: Sequence[int], backward: Graph) -> Graph:
        """Reads those results of `forward` wherever the backward graph would compute them."""
        buffers = {}
        for place, number in enumerate(numbers):
            value = self.forward.results[number]
            buffer = nodes.node("operand", value.dtype, detail=self._known + place)
            buffers[value.node] = buffer
        shapes = {(each.op, each.dtype) for each in buffers}

        def change(old: Node, new: Node) -> Node:
            if old.op == "stored" and old in self._types:
                return buffers.get(old.arguments[0], new)
            if old.is_buffer or (old.op, old.dtype) not in shapes:
                return new
            small, layout = nodes.shrunk(old)
            return nodes.load(buffers[small], layout) if small in buffers else new

        return backward.rewritten(change)
