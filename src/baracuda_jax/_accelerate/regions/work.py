"""Counts the work in a region, as our kernels would do it and as XLA would."""

import collections
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from baracuda_jax._fusion import graph, nodes
from baracuda_jax._fusion.calls import OPS
from baracuda_jax._fusion.execution import passes_of
from baracuda_jax._fusion.graph import Graph
from baracuda_jax._fusion.nodes import Node
from baracuda_jax._fusion.scheduling import Pass

_FUNCTIONS = {"divide", *OPS[OPS.index("sqrt") : OPS.index("reduce_sum")]}
# The CPU's kernels call the C library for each element of these, and of any function in f64.
_SCALAR = {"remainder", *OPS[OPS.index("sin") : OPS.index("reduce_sum")]}


class Work(NamedTuple):
    """Operations and functions are counted once for each element."""

    kernels: float = 0
    bytes: float = 0
    operations: float = 0
    functions: float = 0  # such as `exp`
    scalar_functions: float = 0
    half_operations: float = 0  # those of `operations` that XLA rounds to a half type
    runs: float = 0  # how often an operation starts on a new run of neighbouring elements
    totals: float = 0
    in_columns: float = 0  # elements that are reduced along an axis other than the last


def total(parts: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*parts, strict=True)))


def _computing(roots: Sequence[Node], shape: Sequence[int]) -> Work:
    """A node is computed once for each of its different values."""
    counts, axes = [0, 0, 0], dict[Node, set[int]]()  # along which each node varies
    for each in nodes.in_order(roots):
        strides = each.layout.strides(shape) if each.layout else ()
        own = {axis for axis, stride in enumerate(strides) if stride}
        axes[each] = own.union(*map(axes.__getitem__, each.inputs))
        is_function = each.op in _FUNCTIONS
        is_scalar = each.op in _SCALAR or (is_function and each.dtype.itemsize == 8)
        counts[2 if is_scalar else is_function] += math.prod(shape[axis] for axis in axes[each])
    return Work(0, 0, *counts)._replace(runs=math.prod(shape[:-1]) * len(axes))


def _is_of_columns(reduction: Node) -> bool:
    return bool(reduction.detail.pattern.endswith("k"))


def _reducing(reduction: Node) -> Work:
    kept = reduction.detail.kept
    return Work(totals=kept.distinct, in_columns=kept.size * _is_of_columns(reduction))


def _of_pass(pass_: Pass, sizes: Sequence[int]) -> Work:
    read = graph.bytes_read(x for x in nodes.loads_in(pass_.roots) if x.source not in pass_.members)
    written = sum(x.dtype.itemsize * nodes.size_of(x, sizes) for x in pass_.members)
    reductions = [_reducing(each) for each in pass_.members if each.is_reduction]
    return total([Work(1, read + written), _computing(pass_.roots, pass_.sizes), *reductions])


@functools.lru_cache(256)
def in_kernels(whole: Graph, sizes: tuple[int, ...]) -> Work:
    """`sizes` are those of the operands."""
    passes = [each for each in passes_of(whole, sizes) if isinstance(each, Pass)]
    return total([Work(), *(_of_pass(each, sizes) for each in passes)])


def _in_loop(root: Node) -> Work:
    work = _computing([root], root.sizes)
    is_half = any(each.source.dtype.itemsize == 2 for each in nodes.loads_in([root]))
    return work._replace(half_operations=work.operations * is_half)


@functools.lru_cache(256)
def in_xla(whole: Graph, platform: str) -> Work:
    """Each result is a kernel, and so is each reduction. On a GPU, those of one stage and one
    shape share a kernel.
    """
    kernels = collections.defaultdict[Any, list[Node]](list)
    stages: dict[Node, int] = {}
    parts = []
    for each in whole.nodes():
        stages[each] = max(map(stages.__getitem__, each.arguments), default=0) + each.is_reduction
        if each.is_reduction:
            [term], kept = each.arguments, each.detail.kept
            # On a CPU, XLA hands reductions of rows to a library, which computes in f32.
            computing = _in_loop(term) if _is_of_columns(each) else _computing([term], term.sizes)
            parts += [Work(bytes=each.dtype.itemsize * kept.distinct), _reducing(each), computing]
            kernels[each if platform == "cpu" else (stages[each], kept)].append(term)
    for value in whole.results:
        parts.append(Work(bytes=value.size * value.dtype.itemsize))
        for root, _ in value.parts:
            parts.append(_in_loop(root))
            kernels[root if platform == "cpu" else (stages[root], value.size)].append(root)
    return total([*parts, *(Work(1, graph.bytes_read(roots)) for roots in kernels.values())])
