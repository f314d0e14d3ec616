"""Asks the cost model whether a region is replaced."""

import math
from typing import Any, NamedTuple

from baracuda_jax._accelerate import pool_work
from baracuda_jax._accelerate.cost_model import Subject, Work, is_faster, total
from baracuda_jax._accelerate.regions import pools, work
from baracuda_jax._accelerate.regions.equations import (
    byte_count,
    is_scatter,
    keeps_axes,
    largest_size,
    size,
)
from baracuda_jax._accelerate.regions.storing import Candidate, is_fused_by_xla
from baracuda_jax._accelerate.report import SMALL, Verdict, is_differentiated
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._fusion.graph import Graph

# A smaller array cannot gain what a call costs, so it is not worth the time to convert its region.
FEWEST_ELEMENTS = {"cpu": 2**15, "cuda": 2**20}


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str = ""
    bytes_saved: int = 0


def reason_to_skip(candidate: Candidate, platform: str, force: bool) -> str:
    """Says why a region is left, if that is plain without a look inside it."""
    if candidate.is_too_large:
        return "it has too many operations"
    if not force and largest_size(candidate.anchor) < FEWEST_ELEMENTS[platform]:
        return SMALL
    y: Any = candidate.anchor.outvars[0].aval
    is_sharded = not y.sharding.mesh.empty and may_be_partitioned(y)
    if is_sharded and not all(map(keeps_axes, candidate.eqns)):
        return "it splits or merges an axis that XLA may shard"
    return ""


def _at_the_edges(candidate: Candidate) -> Work:
    """XLA would not have stored an array that only such neighbours make or read."""
    arrays = [
        x for x, eqns in candidate.outside.items() if eqns and all(map(is_fused_by_xla, eqns))
    ]
    return Work(len(arrays), 2 * sum(map(byte_count, arrays)))


def _of_odd_masks(candidate: Candidate) -> Work:
    """On a GPU, XLA is slow to store a mask for us whose rows fill no vector."""
    masks = [x for x in candidate.stored_by_xla if x.aval.dtype == bool]
    return Work(odd_masks=sum(size(x) for x in masks if math.prod(x.aval.shape[-1:]) % 4))


def _of_scatters(candidate: Candidate) -> Work:
    """On a GPU, XLA stores the array that it scatters into, and reads it again."""
    arrays = [eqn.outvars[0] for eqn in candidate.eqns if is_scatter(eqn)]
    return Work(2 * len(arrays), 2 * sum(map(byte_count, arrays)))


def judged(candidate: Candidate, whole: Graph, platform: str, force: bool) -> Judgement:
    sizes = tuple(map(size, candidate.operands))
    ours = total([work.in_kernels(whole, sizes, platform), _at_the_edges(candidate)])
    stock = work.in_xla(whole, sizes, platform)
    if platform == "cuda":
        ours = total([ours, _of_odd_masks(candidate)])
        stock = total([stock, _of_scatters(candidate)])
    selecting = [each for each in map(pools.pool_of, candidate.eqns) if each and each.op != "sum"]
    saved = int(stock.bytes - ours.bytes)
    saved += sum(
        pool_work.saved_by_winners(each.geometry, each.x.shape, each.x.dtype)
        for each in selecting
        if each.is_gradient
    )
    subject: Subject = "region in training" if is_differentiated(candidate.anchor) else "region"
    # As on its own, a max that is differentiated is always replaced.
    if force or any(x.trains for x in selecting) or is_faster(platform, subject, ours, stock):
        return Judgement("replaced", "", saved)
    if selecting or is_faster(platform, "region in training", ours, stock):
        return Judgement("replaced under grad")
    return Judgement("left", "XLA is about as fast")
