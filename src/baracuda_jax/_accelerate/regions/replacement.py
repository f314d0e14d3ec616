"""Replaces the regions of a jaxpr, and of those nested in it, with fused functions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax.extend import core
from jax.extend.core import Jaxpr, JaxprEqn, Var

from baracuda_jax._accelerate.caching import cached_by_jaxpr
from baracuda_jax._accelerate.nesting import open_jaxpr, with_nested_changed
from baracuda_jax._accelerate.regions import judging, pools
from baracuda_jax._accelerate.regions.equations import (
    Kind,
    has_placement,
    is_cut,
    is_ours,
    keeps_axes,
    kind_of,
    largest_size,
    variables,
)
from baracuda_jax._accelerate.regions.inlining import inlined
from baracuda_jax._accelerate.regions.judging import Judgement
from baracuda_jax._accelerate.regions.products import padded_products
from baracuda_jax._accelerate.regions.row_indices import with_rows_batched
from baracuda_jax._accelerate.regions.storing import Candidate, candidates
from baracuda_jax._accelerate.report import Decision, product_decision, region_decision
from baracuda_jax._accelerate.tracing import run_traced
from baracuda_jax._core.lowering import PLATFORMS
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._fusion.layouts import UnfusableError
from baracuda_jax._fusion.nodes import is_float
from baracuda_jax._fusion.primitive import fuse_p
from baracuda_jax._fusion.region import Choice, Region, region_of

# JAX transposes the programs in these, and must tell their linear parts from the others.
_LINEAR = "custom_linear_solve", "linear_call", "custom_lin", "custom_transpose_call"
_NO_KERNEL = "no kernel takes it"


class Settings(NamedTuple):
    platform: str
    force: bool


class Outcome(NamedTuple):
    jaxpr: Any  # None if nothing changes
    decisions: list[Decision]


class Found(NamedTuple):
    flat: Jaxpr  # the program as its regions need it
    calls: list[JaxprEqn]
    decisions: list[Decision]


class Hindrances(NamedTuple):
    """What regions that were left hold, and could do without."""

    pools: set[Any]  # their families
    cuts: set[JaxprEqn]


def _sources(candidate: Candidate) -> tuple[frozenset[int], ...]:
    of_values = {each: frozenset([i]) for i, each in enumerate(candidate.operands)}
    eqn: Any
    for eqn in candidate.eqns:
        operands = () if eqn.primitive.name == "stop_gradient" else variables(eqn.invars)
        own = frozenset[int]().union(*map(of_values.__getitem__, operands))
        of_values.update({y: own if is_float(y.aval.dtype) else frozenset() for y in eqn.outvars})
    return tuple(of_values[each] for each in candidate.results)


def _is_alone(candidate: Candidate, platform: str) -> bool:
    """Whether it has no neighbours to take in, and is small or runs on a kernel already."""
    anchor = candidate.anchor
    is_alone = all(eqn is anchor or kind_of(eqn) == Kind.VIEW for eqn in candidate.eqns)
    is_small = largest_size(anchor) < judging.FEWEST_ELEMENTS[platform]
    return is_alone and (is_small or is_ours(anchor) or bool(pools.pool_of(anchor)))


def _judged(
    candidate: Candidate, whole: Jaxpr, settings: Settings, obstacle: str
) -> tuple[Region | None, Judgement]:
    if reason := obstacle or judging.reason_to_skip(candidate, *settings):
        return None, Judgement("left", reason)
    jaxpr = whole.replace(
        constvars=[],
        invars=candidate.operands,
        outvars=candidate.results,
        eqns=candidate.eqns,
        effects=core.no_effects,
    )
    try:
        with candidate.anchor.ctx.manager:
            region = region_of(jaxpr, native=True, is_found=True)
            assert region.graph
            judgement = judging.judged(candidate, region.graph, *settings)
    except (ValueError, UnfusableError) as error:
        return None, Judgement("left", f"{_NO_KERNEL}: {str(error).split(': ')[-1]}")
    if judgement.verdict == "left":
        return None, judgement
    platforms = frozenset(PLATFORMS if settings.force else [settings.platform])
    is_whole = all(map(keeps_axes, candidate.eqns))
    choice = Choice(platforms, judgement.verdict != "replaced", is_whole, _sources(candidate))
    graph = region.graph._replace(spent=candidate.spent)
    return dataclasses.replace(region, graph=graph, choice=choice), judgement


def _in_order(eqns: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    """Moves equations up to where they are first needed. Those with effects keep their order."""
    makers = {each: eqn for eqn in eqns for each in eqn.outvars}
    effectful = [eqn for eqn in eqns if eqn.effects]
    previous = dict(zip(effectful[1:], effectful, strict=False))
    ordered: dict[JaxprEqn, None] = {}
    waiting = [(eqn, False) for eqn in reversed(eqns)]
    while waiting:
        eqn, is_ready = waiting.pop()
        if is_ready:
            ordered[eqn] = None
        elif eqn not in ordered:
            earlier = [previous.get(eqn), *map(makers.get, variables(eqn.invars))]
            waiting += [(eqn, True), *((each, False) for each in reversed(earlier) if each)]
    return list(ordered)


def _with_calls(eqns: Sequence[JaxprEqn], calls: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    """The replaced equations stay, with results that nothing reads. `jit` drops them, but
    `checkify` still finds their bad indices, divisions by zero and NaN.
    """
    taken = {each for call in calls for each in call.outvars}
    rest = [
        eqn.replace(outvars=[Var(y.aval) if y in taken else y for y in eqn.outvars]) for eqn in eqns
    ]
    return _in_order([*rest, *calls])


def _with_nested_replaced(eqn: JaxprEqn, settings: Settings, decisions: list[Decision]) -> Any:
    def change(jaxpr: Any) -> Any:
        outcome = nested_outcome(jaxpr, with_regions, settings)
        decisions.extend(outcome.decisions)
        return outcome.jaxpr or jaxpr

    def run_changed(rule: Callable[..., Any], *arguments: Any) -> Any:
        return run_traced(lambda: rule(*arguments), lambda jaxpr, _: change(jaxpr), [rule])

    if eqn.primitive.name in _LINEAR or has_placement(eqn) or kind_of(eqn) != Kind.OPAQUE:
        return eqn
    if eqn.primitive.name == "custom_jvp_call":  # its rule too is transposed
        return eqn.replace(params=eqn.params | {"call_jaxpr": change(eqn.params["call_jaxpr"])})
    return with_nested_changed(eqn, change, run_changed)


@cached_by_jaxpr
def nested_outcome(jaxpr: Any, change: Callable[..., Outcome], settings: Settings) -> Outcome:
    """Changes the jaxpr of an equation, which may be a closed one."""
    inner, decisions = change(open_jaxpr(jaxpr), settings)
    is_open = isinstance(jaxpr, Jaxpr)
    return Outcome(inner if is_open or inner is None else jaxpr.replace(jaxpr=inner), decisions)


def _attempt(
    jaxpr: Jaxpr, settings: Settings, obstacle: str, kept_out: Hindrances
) -> tuple[Found, Hindrances]:
    eqns, fused_pools = jaxpr.eqns, set[JaxprEqn]()
    if not obstacle:
        eqns, fused_pools = pools.opened(eqns, jaxpr.outvars, kept_out.pools, *settings)
    flat, calls, decisions = jaxpr.replace(eqns=eqns), [], []
    hindrances = Hindrances(set(), set())
    for candidate in candidates(with_rows_batched(eqns), flat.outvars, fused_pools, kept_out.cuts):
        anchor = candidate.anchor
        is_map = kind_of(anchor) == Kind.MAP
        if _is_alone(candidate, settings.platform) or (is_map and settings.platform != "cuda"):
            continue
        region, judgement = _judged(candidate, flat, settings, obstacle)
        if region:
            call = anchor.replace(primitive=fuse_p, params={"spec": region})
            calls.append(call.replace(invars=candidate.operands, outvars=candidate.results))
        else:
            hindrances.pools.update(pools.families(fused_pools.intersection(candidate.eqns)))
        if judgement.reason.startswith(_NO_KERNEL):
            hindrances.cuts.update(filter(is_cut, candidate.eqns))
        if region or not is_map:
            decisions.append(region_decision(anchor, *judgement))
        decisions += pools.decisions(candidate.eqns, judgement.verdict)
    return Found(flat, calls, decisions), hindrances


def _found(jaxpr: Jaxpr, settings: Settings, obstacle: str) -> Found:
    """The rest of a region that is left may still gain. Three attempts keep the time linear."""
    attempt = functools.partial(_attempt, jaxpr, settings, obstacle)
    # The devices would exchange the parts of a sharded axis again wherever a cut is repeated.
    cuts = {eqn for eqn in filter(is_cut, jaxpr.eqns) if may_be_partitioned(eqn.outvars[0].aval)}
    found, first = attempt(Hindrances(set(), cuts))
    if not any(first):
        return found
    first.cuts.update(cuts)
    found, second = attempt(first)
    return attempt(first._replace(pools=pools.families(jaxpr.eqns)))[0] if second.pools else found


def _with_products_padded(flat: Jaxpr, decisions: list[Decision]) -> Jaxpr:
    changed = padded_products(flat.eqns, flat.outvars)
    decisions += map(product_decision, changed)
    eqns = [each for eqn in flat.eqns for each in changed.get(eqn, [eqn])]
    return inlined(flat.replace(eqns=eqns), lambda _: True) if changed else flat


def with_regions(
    jaxpr: Jaxpr, settings: Settings, *, is_compiled: bool = True, obstacle: str = ""
) -> Outcome:
    """`obstacle` is a reason to leave all the regions that are not nested."""
    flat = inlined(jaxpr, lambda eqn: is_compiled or not (obstacle or kind_of(eqn) == Kind.OPAQUE))
    before, decisions = list(flat.eqns), list[Decision]()
    if settings.platform == "cuda" and is_compiled and not obstacle:
        flat = _with_products_padded(flat, decisions)
    flat, calls, own = _found(flat, settings, obstacle)
    decisions += own
    eqns = [_with_nested_replaced(eqn, settings, decisions) for eqn in flat.eqns]
    if not calls and list(map(id, eqns)) == list(map(id, before)):
        return Outcome(None, decisions)
    return Outcome(flat.replace(eqns=_with_calls(eqns, calls) if calls else eqns), decisions)
