"""Counts the work in a region, as our kernels would do it and as XLA would."""

import collections
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from baracuda_jax._accelerate.cost_model import Work, total
from baracuda_jax._fusion import nodes
from baracuda_jax._fusion.calls import OPS
from baracuda_jax._fusion.execution import passes_of
from baracuda_jax._fusion.graph import Graph
from baracuda_jax._fusion.nodes import Node
from baracuda_jax._fusion.scheduling import Pass

_FUNCTIONS = {"divide", *OPS[OPS.index("sqrt") : OPS.index("reduce_sum")]}
# The CPU's kernels call the C library for each element of these, and of any function in f64.
_SCALAR = {"remainder", *OPS[OPS.index("sin") : OPS.index("reduce_sum")]}
_OPERATIONS_OF_ERFC = 50
_NARROW = 16  # elements of a row or a line
_WIDE_GROUP = 32  # channels; the cost of wider groups was not measured


def _computing(roots: Sequence[Node], shape: Sequence[int], is_rough: bool = False) -> Work:
    """A node is computed once for each of its different values. With `is_rough`, a rough function
    is one operation.
    """
    counts, axes = [0, 0, 0], dict[Node, set[int]]()  # along which each node varies
    for each in nodes.in_order(roots):
        strides = each.layout.strides(shape) if each.layout else ()
        own = {axis for axis, stride in enumerate(strides) if stride}
        axes[each] = own.union(*map(axes.__getitem__, each.inputs))
        is_function = each.op in _FUNCTIONS and not (each.detail and is_rough)
        is_scalar = each.op in _SCALAR or (is_function and each.dtype.itemsize == 8)
        counts[2 if is_scalar else is_function] += math.prod(shape[axis] for axis in axes[each])
    return Work(0, 0, *counts)._replace(runs=math.prod(shape[:-1]) * len(axes))


def _is_of_columns(reduction: Node) -> bool:
    return bool(reduction.detail.pattern.endswith("k"))


def _reducing(reduction: Node) -> Work:
    kept = reduction.detail.kept
    return Work(totals=kept.distinct, in_columns=kept.size * _is_of_columns(reduction))


def _bytes_read(loads: Iterable[Node], sizes: Sequence[int]) -> int:
    """The taps of a pool find each other's elements in a cache."""
    counts = collections.Counter[tuple[Node, int]]()
    for each in loads:
        counts[each.source, each.detail.field] += each.layout.distinct
    return sum(
        source.dtype.itemsize * min(count, nodes.size_of(source, sizes))
        for (source, _), count in counts.items()
    )


def _narrow_moves(pass_: Pass) -> float:
    """On a GPU, a vector of a reduction stays within its row, or within a line of columns."""
    if not pass_.rows or (lanes := math.gcd(math.prod(pass_.rows.kept.sizes[-1:]), 4)) == 4:
        return 0
    layouts = [each.layout for each in nodes.loads_in(pass_.roots)]
    layouts += [each for member in pass_.members for each in pass_.layouts(member)]
    return int(sum(each.distinct for each in layouts if each.distinct == pass_.size)) / lanes


def _of_pass(pass_: Pass, sizes: Sequence[int], platform: str) -> Work:
    loads = nodes.loads_in(pass_.roots)
    read = _bytes_read((each for each in loads if each.source not in pass_.members), sizes)
    written = sum(
        member.dtype.itemsize * layout.distinct
        for member in pass_.members
        for layout in pass_.layouts(member)
    )
    reductions = [_reducing(each) for each in pass_.members if each.is_reduction]
    computing = _computing(pass_.roots, pass_.sizes, is_rough=platform == "cuda")
    moving = Work(1, read + written, narrow_moves=_narrow_moves(pass_))
    return total([moving, computing, *reductions])


@functools.lru_cache(256)
def in_kernels(whole: Graph, sizes: tuple[int, ...], platform: str) -> Work:
    """`sizes` are those of the operands."""
    passes = [each for each in passes_of(whole, sizes) if isinstance(each, Pass)]
    return total([Work(), *(_of_pass(each, sizes, platform) for each in passes)])


def _in_loop(root: Node) -> Work:
    work = _computing([root], root.sizes)
    is_half = any(each.source.dtype.itemsize == 2 for each in nodes.loads_in([root]))
    return work._replace(half_operations=work.operations * is_half)


def _more_on_a_gpu(each: Node) -> Work:
    """XLA spells out `erfc`, and leaves threads idle on a few columns. It reduces a group norm's
    columns first, and then its groups.
    """
    if each.op == "erfc" and each.detail:
        return Work(operations=_OPERATIONS_OF_ERFC * math.prod(each.sizes))
    if not each.is_reduction:
        return Work()
    kept = each.detail.kept
    if _is_of_columns(each) and kept.sizes[-1] < _NARROW:
        return Work(narrow_lines=kept.size / kept.sizes[-1])
    is_of_groups = each.detail.pattern.endswith("rkr") and kept.sizes[-3] >= _NARROW
    if is_of_groups and kept.sizes[-1] < _WIDE_GROUP:
        return Work(0.5, in_columns=kept.size)
    return Work()


def _normalises_short_rows(whole: Graph, stages: dict[Node, int]) -> bool:
    """On a GPU, XLA runs such a graph as one kernel, near the floor. Each reduction follows the
    last, as in a softmax, and no operand or result has one number for each row.
    """
    reductions = [each for each in stages if each.is_reduction]
    if len({each.detail for each in reductions}) != 1 or max(stages.values()) < len(reductions):
        return False
    rows = reductions[0].detail
    read = {each.layout for each in stages if each.op == "load" and each.source.op == "operand"}
    return (
        rows.pattern == "kr"
        and rows.count <= (_NARROW if rows.count % 2 else 2 * _NARROW)
        and rows.kept not in read
        and [each.size for each in whole.results] == [rows.kept.size]
    )


@functools.lru_cache(256)
def in_xla(whole: Graph, sizes: tuple[int, ...], platform: str) -> Work:
    """Each result is a kernel, and so is each reduction. On a GPU, those of one stage and one
    shape share a kernel.
    """
    kernels = collections.defaultdict[Any, list[Node]](list)
    stages: dict[Node, int] = {}
    parts, reductions = [], []
    for each in whole.nodes():
        stages[each] = max(map(stages.__getitem__, each.arguments), default=0) + each.is_reduction
        if platform == "cuda":
            parts.append(_more_on_a_gpu(each))
        if each.is_reduction:
            reductions.append(each)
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
    work = total(parts)
    if platform == "cuda" and _normalises_short_rows(whole, stages):
        kernels = collections.defaultdict(list, one=[x for own in kernels.values() for x in own])
        work = work._replace(operations=0, half_operations=0, runs=0, totals=0)
    elif platform == "cuda" and len(reductions) == 1:
        [lone], kept = reductions, reductions[0].detail.kept
        is_last = (1, kept.size) not in kernels
        if is_last and not _is_of_columns(lone):  # it also writes what it is made from
            kernels[1, kept] += kernels.pop((0, kept.size), [])
        elif is_last and (0, kept.size) not in kernels:  # it runs as fast as one of rows
            work = work._replace(in_columns=0)
    reads = [Work(1, _bytes_read(nodes.loads_in(roots), sizes)) for roots in kernels.values()]
    return total([work, *reads])
