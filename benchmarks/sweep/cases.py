"""Draws random pools and reductions."""

import math
import random
from typing import NamedTuple

from benchmarks.measure import ON_CPU, TORCH, Trial
from benchmarks.reductions import ReductionTrial
from benchmarks.workloads import Pool, Reduce

_POWERS = (19, 23.5) if ON_CPU else (25.5, 27.5)  # of two: the elements of an input
_CHANNELS = 1, 3, 8, 16, 24, 32, 64, 64, 96, 128, 192, 256, 512, 1024, 2048
_SIDES = {1: (16, 16384), 2: (6, 256), 3: (4, 48)}  # of a plane, by its rank
_WINDOWS = {1: (2, 2, 3, 3, 4, 5, 8, 16, 31), 2: (2, 2, 3, 3, 3, 4, 5, 7), 3: (2, 2, 3)}


def _between(draw: random.Random, low: float, high: float) -> int:
    """Evenly spread over the logarithm. Half are multiples of 8, where those are in range."""
    size = round(math.exp(draw.uniform(math.log(low), math.log(high))))
    return size // 8 * 8 if size // 8 * 8 >= low and draw.random() < 0.5 else size


def _drawn_pool(draw: random.Random, elements: float) -> Pool:
    rank = draw.choice([1, 2, 2, 2, 3])
    channels = draw.choice([*_CHANNELS, *(_between(draw, 2, 300) for _ in range(4))])
    side = _between(draw, *_SIDES[rank])
    spatial = tuple(draw.choice([side, side, _between(draw, *_SIDES[rank])]) for _ in range(rank))
    batch = round(elements / channels / math.prod(spatial))
    if batch == 0:
        return _drawn_pool(draw, elements)
    op = draw.choice(["max", "max", "max", "avg", "avg", "lp", "adaptive_avg", "adaptive_max"])
    if op.startswith("adaptive"):
        outputs = min(draw.choice([1, 1, 1, 2, 3, 7 if rank < 3 else 2]), *spatial)
        return Pool("", op, batch, channels, spatial, (outputs,) * rank)
    window = min(draw.choice(_WINDOWS[rank]), *spatial)
    stride = draw.choice([1, 2, window, window])
    padding = 0 if op == "lp" else draw.choice([0, (window - 1) // 2])
    return Pool("", op, batch, channels, spatial, (window,) * rank, stride, padding)


def _drawn_reduction(draw: random.Random, elements: float, op: str) -> Reduce:
    rank = draw.choice([2, 2, 3, 3, 4])
    sides = [_between(draw, 2, elements ** (1 / rank) * 4) for _ in range(rank - 1)]
    sides.insert(draw.randrange(rank), max(round(elements / math.prod(sides)), 2))
    count = 1 if op == "argmax" else draw.choice([1, draw.randint(1, rank - 1), rank - 1])
    return Reduce("", tuple(sides), tuple(sorted(draw.sample(range(rank), count))))


def _joined(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


class Case(NamedTuple):
    workload: Pool | Reduce
    variant: str  # a pool's layout, or a reduction's op
    dtype: str
    passes: str

    @staticmethod
    def drawn(draw: random.Random) -> "Case":
        elements = 2 ** draw.uniform(*_POWERS)
        dtype = draw.choice(["float32", "float32", "bfloat16"])
        passes = draw.choice(["forward", "forward", "both"])  # peers are closest forward
        if draw.random() < 0.6:
            return Case(_drawn_pool(draw, elements), draw.choice(["last", "first"]), dtype, passes)
        op = draw.choice(Reduce._field_defaults["ops"])
        passes = "forward" if op == "argmax" else passes
        return Case(_drawn_reduction(draw, elements, op), op, dtype, passes)

    def __str__(self) -> str:
        work = self.workload
        if isinstance(work, Reduce):
            return f"{self.variant} of {_joined(work.shape)} over {_joined(work.axes)}"
        steps = "" if work.is_adaptive else f", stride {work.stride}, padding {work.padding}"
        shape = _joined(work.shape(self.variant == "last"))
        return f"{work.op} {_joined(work.window)} of {shape}, channels {self.variant}{steps}"

    def trial(self, libraries: list[str]) -> Trial | ReductionTrial:
        work, arguments = self.workload, (self.variant, self.dtype, [self.passes])
        if isinstance(work, Reduce):
            return ReductionTrial(work, *arguments, libraries)
        if ON_CPU and work.op in ("avg", "lp") and len(work.window) == 3 and "16" in self.dtype:
            libraries = [each for each in libraries if each != TORCH]  # which has no such kernel
        return Trial(work, *arguments, libraries)
