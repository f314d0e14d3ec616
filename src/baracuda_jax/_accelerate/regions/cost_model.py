"""Estimates how long a region takes in our kernels and in XLA's, and chooses between them."""

import operator
from typing import NamedTuple

from baracuda_jax._accelerate.regions import work
from baracuda_jax._accelerate.regions.equations import byte_count, size
from baracuda_jax._accelerate.regions.storing import Candidate, is_fused_by_xla
from baracuda_jax._accelerate.regions.work import Work
from baracuda_jax._accelerate.report import SMALL, Verdict, is_in_gradient
from baracuda_jax._fusion.graph import Graph

FEWEST_ELEMENTS = 2**15  # a smaller reduction cannot gain what a call costs


class Speeds(NamedTuple):
    """Times are in nanoseconds, and `ours` and `xla` give them for a unit of each kind of work.

    Attributes:
      least_ratio: of XLA's time to ours, for a region to be replaced. It covers the model's error.
      least_ratio_in_training: the same for a backward pass, and for a region under `grad`. It is
        lower, because the arrays that XLA would keep between the passes are not counted.
    """

    ours: Work
    xla: Work
    least_gain: float
    least_ratio: float
    least_ratio_in_training: float


# Fitted to `python -m benchmarks.regions` on two AVX2 cores. Wider vectors and more cores favour
# the kernels. XLA's scalar functions are counted as ours, because they are only sometimes slower.
_SPEEDS = {
    "cpu": Speeds(
        ours=Work(6000, 0.014, 0.09, 0.27, 1.3, 0, 0.25, 0.9, 0.08),
        xla=Work(4000, 0.014, 0.06, 0.13, 1.3, 0.19, 0.5, 3.4, 0.04),
        least_gain=500_000,
        least_ratio=1.7,
        least_ratio_in_training=1.3,
    )
}


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str = ""
    bytes_saved: int = 0


def reason_to_skip(candidate: Candidate, platform: str, force: bool) -> str:
    """Says why a region is left, if that is plain without a look inside it."""
    if candidate.is_too_large:
        return "it has too many operations"
    if force:
        return ""
    if size(candidate.reduction.invars[0]) < FEWEST_ELEMENTS:
        return SMALL
    return "" if platform in _SPEEDS else "on a GPU it needs force=True"


def _at_the_edges(candidate: Candidate) -> Work:
    """XLA would not have stored an array that only such neighbours make or read."""
    arrays = [
        x for x, eqns in candidate.outside.items() if eqns and all(map(is_fused_by_xla, eqns))
    ]
    return Work(len(arrays), 2 * sum(map(byte_count, arrays)))


def _time(counts: Work, speeds: Work) -> float:
    return float(sum(map(operator.mul, counts, speeds)))


def judged(candidate: Candidate, whole: Graph, platform: str, force: bool) -> Judgement:
    sizes = tuple(map(size, candidate.operands))
    ours = work.total([work.in_kernels(whole, sizes), _at_the_edges(candidate)])
    stock = work.in_xla(whole, platform)
    saved = int(stock.bytes - ours.bytes)
    if force:
        return Judgement("replaced", "", saved)
    speeds = _SPEEDS[platform]
    before, after = _time(stock, speeds.xla), _time(ours, speeds.ours)
    if before - after < speeds.least_gain or before < speeds.least_ratio_in_training * after:
        return Judgement("left", "XLA is about as fast")
    if before >= speeds.least_ratio * after or is_in_gradient(candidate.reduction):
        return Judgement("replaced", "", saved)
    return Judgement("replaced under grad")
