"""Divides the equations of a jaxpr into groups that could each run as one fused function.

An equation's *level* is above that of every opaque equation before it. So no path leaves a level
and comes back to it, and equations of one level can be replaced together.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from jax.extend.core import JaxprEqn

from baracuda_jax._accelerate.regions.equations import Kind, largest_size, size, variables

_SMALLER = 4  # statistics are at least this many times smaller than what was reduced


def _levels(eqns: Sequence[JaxprEqn], kinds: Mapping[JaxprEqn, Kind]) -> dict[JaxprEqn, int]:
    levels: dict[JaxprEqn, int] = {}
    of_values: dict[Any, int] = {}
    of_effects = 0  # their order is a dependency too
    pooled: set[Any] = set()  # what follows from a pool of its own level
    for eqn in eqns:
        operands = variables(eqn.invars)
        level = max((of_values.get(each, 0) for each in operands), default=0)
        follows_pool = any(each in pooled and of_values[each] == level for each in operands)
        if kinds[eqn] == Kind.POOL:  # no expression holds one pool within another
            level += follows_pool
        if kinds[eqn] == Kind.POOL or (follows_pool and kinds[eqn] != Kind.OPAQUE):
            pooled.update(eqn.outvars)
        if eqn.effects:
            level = of_effects = max(level, of_effects) + 1
        elif kinds[eqn] == Kind.OPAQUE:
            level += 1
        else:
            levels[eqn] = level
        of_values.update(dict.fromkeys(eqn.outvars, level))
    return levels


def _aftermath(eqns: Sequence[JaxprEqn], kinds: Mapping[JaxprEqn, Kind]) -> set[JaxprEqn]:
    """Of the equations of one level, returns those on statistics that nothing large waits for,
    such as the mean of the losses or the update of a scale.
    """
    reduced: dict[Any, int] = {}  # the size of the largest reduction that a value depends on
    is_small = {}
    for eqn in eqns:
        before = max((reduced.get(each, 0) for each in variables(eqn.invars)), default=0)
        is_small[eqn] = _SMALLER * largest_size(eqn) <= before
        own = largest_size(eqn) if kinds[eqn] == Kind.REDUCTION else 0
        is_pool = kinds[eqn] == Kind.POOL  # its result may be small, but is no statistic
        reduced.update(dict.fromkeys(eqn.outvars, 0 if is_pool else max(before, own)))
    awaited, found = set[Any](), set[JaxprEqn]()
    for eqn in reversed(eqns):
        if is_small[eqn] and awaited.isdisjoint(eqn.outvars):
            found.add(eqn)
        else:
            awaited.update(variables(eqn.invars))
    return found


def _connected(eqns: Sequence[JaxprEqn]) -> list[list[JaxprEqn]]:
    """Joins an equation with those that read its results, or the same operands at full size."""
    leader = {eqn: eqn for eqn in eqns}

    def leader_of(eqn: JaxprEqn) -> JaxprEqn:
        while leader[eqn] is not eqn:
            leader[eqn] = leader[leader[eqn]]
            eqn = leader[eqn]
        return eqn

    makers: dict[Any, JaxprEqn] = {}
    readers: dict[Any, JaxprEqn] = {}
    for eqn in eqns:
        for each in variables(eqn.invars):
            if each in makers:
                leader[leader_of(eqn)] = leader_of(makers[each])
            elif 1 < size(each) == largest_size(eqn):
                leader[leader_of(eqn)] = leader_of(readers.setdefault(each, eqn))
        makers.update(dict.fromkeys(eqn.outvars, eqn))
    found = collections.defaultdict(list)
    for eqn in eqns:
        found[leader_of(eqn)].append(eqn)
    return list(found.values())


def groups(eqns: Sequence[JaxprEqn], kinds: Mapping[JaxprEqn, Kind]) -> list[list[JaxprEqn]]:
    """Each group comes after those that it depends on. Opaque equations are in none."""
    by_level = collections.defaultdict(list)
    for eqn, level in _levels(eqns, kinds).items():
        by_level[level].append(eqn)
    found = []
    for _, own in sorted(by_level.items()):
        late = _aftermath(own, kinds)
        found += _connected([eqn for eqn in own if eqn not in late])
        found += _connected([eqn for eqn in own if eqn in late])
    return found
