"""Expressions that between them take each path through the CPU's interpreter and its planners."""

from typing import NamedTuple

import numpy as np

from tests.fuse.by_hand import Expression, word_type
from tests.support.cpu_plans import SEVERAL


def operand(e, dtype, *axes):
    return e.random(word_type(dtype), e.shape_along(*axes))


def affine(e, dtype):
    """Has an operand along each axis, and arithmetic on each that can be hoisted."""
    y = e.random(dtype)
    for axis in range(len(e.extents)):
        y = y.then("multiply_add", operand(e, dtype, axis) * 0.5, 1)
    e.store(y.then("maximum", 0), dtype)


def strided(e, dtype):
    rank = len(e.extents)
    shape = [2 * size + 1 for size in e.extents]
    x = e.random(dtype, shape, starts=[1] * rank, steps=[2] * rank)
    gate = e.random(dtype, shape, starts=e.extents, steps=[1] * rank)
    y = x * gate + e.iota(range(1, rank + 1)).then("convert", dtype=x.dtype) / sum(e.extents)
    e.store(y - y.reduce("max") if e.reduced else y, dtype)


def norm(e, dtype):
    x = e.random(dtype) + 3
    unit, centre, remainder, variance = x.fields("moments", 4)
    inverse = (variance * unit * unit + 0.1).then("rsqrt")
    scale = operand(e, dtype, len(e.extents) - 1) + 1
    e.store(((x - centre * unit) - remainder * unit) * inverse * scale, dtype)
    e.store_rows((centre + remainder) * unit, inverse)


def softmax(e, dtype):
    x = e.random(dtype)
    powers = (x - x.reduce("max")).then("exp")
    e.store(powers * (1 / powers.reduce()), dtype)


def loss(e, dtype):
    x = e.random(dtype)
    axis = e.reduced[-1]
    labels = e.rng.integers(0, e.extents[axis], e.shape_without(e.reduced), np.int32)
    classes = e.iota([int(each == axis) for each in range(len(e.extents))])
    picked = classes.then("equal", e.load(labels)).then("select", x, 0).reduce()
    peak, rest = x.fields("exponentials", 2)
    e.store_rows(rest.then("log1p") + (peak - picked))


def statistics(e, dtype):
    x = e.random(dtype) + 0.5
    unit, squares = x.fields("squares", 2)
    weights = operand(e, dtype, e.reduced[0]).then("absolute")
    e.store(x, dtype)
    e.store_rows(squares.then("sqrt") * unit, (x * weights).reduce(), weights.reduce())
    e.store_rows(x.reduce("min"), (x > 0).then("convert", dtype="int32").reduce())


def norm_gradient(e, dtype):
    x, dy = e.random(dtype), e.random(dtype)
    mean = e.random(x.dtype, e.shape_without(e.reduced))
    centred, scaled = x - mean, dy * operand(e, dtype, *e.reduced)
    count = np.prod([e.extents[axis] for axis in e.reduced])
    dx = scaled - (scaled * centred).reduce() / count * centred - scaled.reduce() / count
    e.store(dx, dtype)
    for term in dy * centred, dy, dx:
        e.store_sum_across(term)


def every_function():
    """Of numbers of many sizes, with no NaN among the results, whose bits could differ."""
    e = Expression((5003,))
    x = e.load(np.float32(e.rng.normal(size=5003) * 10 ** e.rng.uniform(-5, 5, 5003)))
    for op in "exp", "exp2", "expm1", "logistic", "tanh", "erf", "erfc", "sin", "cos":
        e.store(x.then(op))
    for op in "log", "log1p", "rsqrt":
        e.store(x.then("absolute").then(op))
    return e


class Case(NamedTuple):
    write: object
    extents: tuple
    reduced: tuple
    facts: dict
    across: tuple = ()

    def expression(self, dtype):
        expression = Expression(self.extents, self.reduced, self.across)
        self.write(expression, dtype)
        return expression


def _map(write, extents, **facts):
    return Case(write, extents, (), {"kernel": "map", **facts})


def _rows(write, extents, reduced, across=(), **facts):
    return Case(write, extents, reduced, {"kernel": "rows", **facts}, across)


def _columns(write, extents, reduced, **facts):
    return Case(write, extents, reduced, {"kernel": "columns", **facts})


CASES = {
    "one point": _map(affine, (1,)),
    "flat map": _map(affine, (40_001,), blocks_across=SEVERAL, tiles_across=SEVERAL),
    "map of rows": _map(affine, (301, 333), blocks_down=SEVERAL, hoisted=1, tile_rows=SEVERAL),
    "map of long rows": _map(affine, (31, 1500), tiles_across=3, tile_rows=4),
    "map of narrow rows": _map(affine, (9001, 3), packs_tiles=1, tiles_down=SEVERAL),
    "map of wide rows": _map(affine, (19, 17_001), blocks_across=2, blocks_down=2),
    "wide rows in order": _map(strided, (3, 17_001), blocks_down=3, holds_columns=0),
    "map of groups": _map(affine, (3, 70, 33, 2), matrices=3, columns=66),
    "map of planes": _map(affine, (5, 50, 49), matrices=1, columns=49),
    "strided map": _map(strided, (3, 70, 67), matrices=3),
    "tiny rows": _rows(norm, (2001, 3), (1,), packs_tiles=1, blocks_down=SEVERAL),
    "short rows": _rows(norm, (301, 21), (1,), packs_tiles=1, transposes=1),
    "longest transposed rows": _rows(statistics, (301, 47), (1,), packs_tiles=0, transposes=1),
    "rows": _rows(norm, (90, 1001), (1,), packs_tiles=0, tiles_across=1, tile_rows=SEVERAL),
    "long rows": _rows(norm, (3, 11_001), (1,), tiles_across=SEVERAL, holds_columns=1, pieces=1),
    "very long rows": _rows(norm, (2, 17_001), (1,), holds_columns=0, pieces=1),
    "rows of one": _rows(softmax, (70, 1), (1,)),
    "short softmax": _rows(softmax, (7, 33, 50), (2,), passes=3, keeps_values=0),
    "long softmax": _rows(softmax, (3, 5003), (1,), passes=3, keeps_values=1),
    "softmax in pieces": _rows(softmax, (2, 150_001), (1,), pieces=SEVERAL),
    "loss": _rows(loss, (9, 32_001), (1,), passes=2, holds_columns=0),
    "short loss": _rows(loss, (900, 10), (1,), packs_tiles=1),
    "whole array": _rows(statistics, (301, 1001), (0, 1), pieces=SEVERAL, blocks_down=1),
    "planes": _rows(norm, (50, 7, 49), (0, 2), tiles_across=SEVERAL, tile_rows=7),
    "large planes": _rows(norm, (9, 3, 301), (0, 2), tiles_across=2, tile_rows=1),
    "small planes": _rows(statistics, (3, 200, 4), (0, 2), packs_tiles=1),
    "strided rows": _rows(strided, (3, 9, 70), (2,)),
    "sums across": _rows(norm_gradient, (700, 200), (1,), (0,), summed_parts=SEVERAL),
    "sums across short rows": _rows(norm_gradient, (999, 17), (1,), (0,), packs_tiles=1),
    "sums across long rows": _rows(norm_gradient, (40, 4099), (1,), (0,), tiles_across=SEVERAL),
    "sums across in a batch": _rows(norm_gradient, (3, 5, 90, 130), (3,), (1, 2), matrices=3),
    "sums across one row": _rows(norm_gradient, (3, 1, 40), (2,), (1,), summed_parts=1),
    "columns": _columns(statistics, (3, 301, 300), (1,), matrices=3, tiles_across=SEVERAL),
    "columns in pieces": _columns(norm, (2001, 70), (0,), pieces=SEVERAL),
    "wide columns in pieces": _columns(norm, (520, 2100), (0,), pieces=SEVERAL, blocks_across=2),
    "few columns": _columns(norm, (30_001, 3), (0,), packs_tiles=1, pieces=SEVERAL),
    "small matrices": _columns(statistics, (700, 5, 3), (1,), matrices=1),
    "groups": _columns(norm, (2, 130, 8, 10), (1,), matrices=2, columns=80),
    "short columns": _columns(softmax, (2, 21, 3001), (1,), keeps_values=1, blocks_across=SEVERAL),
    "narrow softmax": _columns(softmax, (2, 700, 7), (1,), keeps_values=1, packs_tiles=1),
    "loss of columns": _columns(loss, (3, 21, 500), (1,)),
    "alternating axes": _columns(statistics, (9, 4, 17, 40), (0, 2), matrices=4),
    "columns of one": _columns(softmax, (3, 1, 70), (1,)),
    "strided columns": _columns(strided, (3, 19, 70), (1,)),
}
