"""Chooses what each group stores, and what later groups compute again.

A differentiated program keeps many arrays for its backward pass. Most follow cheaply from a few
others, so a group stores only the cheapest values from which all the wanted ones follow.
"""

import collections
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn

from baracuda_jax._accelerate.regions import equations
from baracuda_jax._accelerate.regions.cut import minimum_cut
from baracuda_jax._accelerate.regions.equations import Kind, byte_count, variables
from baracuda_jax._accelerate.regions.grouping import groups
from baracuda_jax._fusion.conversion import live_equations

# These bound the work for each equation, so that the whole grows linearly with the program.
_LONGEST_CHAIN = 48  # of equations that are computed again
_LARGEST_GROUP = 1000

_FUSED_NAMES = """transpose concatenate stack unstack rev gather dynamic_slice dynamic_update_slice
pad reshape random_bits threefry2x32 bitcast_convert_type convert_element_type name real imag abs
sharding_constraint reshard baracuda_window baracuda_window_counts slice split"""
_FUSED_BY_XLA = frozenset(_FUSED_NAMES.split())


class Candidate(NamedTuple):
    """A part of a program that holds a reduction, a pool, a scatter or a rough function.

    Attributes:
      eqns: its group's own equations, and those of earlier groups that it computes again.
      anchor: the largest of those.
      outside: the opaque equations that make or read each of its operands and results.
      spent: numbers the operands that a product makes, and that nothing else reads.
      stored_by_xla: the operands that come from groups with no anchor.
    """

    eqns: list[JaxprEqn]
    operands: list[Any]
    results: list[Any]
    anchor: JaxprEqn
    outside: dict[Any, list[JaxprEqn]]
    spent: frozenset[int]
    stored_by_xla: list[Any]

    @property
    def is_too_large(self) -> bool:
        return len(self.eqns) > _LARGEST_GROUP


def is_fused_by_xla(eqn: JaxprEqn) -> bool:
    """Whether XLA can run an opaque equation within its neighbour's loop, with no array between."""
    return eqn.primitive.name in _FUSED_BY_XLA


class _Planner:
    def __init__(
        self,
        eqns: Sequence[JaxprEqn],
        results: Sequence[Any],
        pools: Collection[JaxprEqn],
        opaque: Collection[JaxprEqn],
    ) -> None:
        self.kinds = {x: Kind.OPAQUE if x in opaque else equations.kind_of(x) for x in eqns}
        for eqn in pools:  # the others compute on a pool's winners
            self.kinds[eqn] = Kind.POOL if "spec" in eqn.params else Kind.REDUCTION
        self._places = {eqn: i for i, eqn in enumerate(eqns)}
        self._makers = {each: eqn for eqn in eqns for each in eqn.outvars}
        self._readers = collections.defaultdict[Any, list[JaxprEqn]](list)
        self._outside = collections.defaultdict[Any, list[JaxprEqn]](list)
        self._stored = set(map(self._viewed, variables(results)))
        self._read_outside = set(self._stored)
        fusable = [eqn for eqn in eqns if self.kinds[eqn] != Kind.OPAQUE]
        self._pinned = equations.pinned(fusable)
        self._chains: dict[Any, int] = {}
        self._stored_by_xla = set[Any]()
        for eqn in eqns:
            for each in variables(eqn.invars):
                self._readers[each].append(eqn)
            if self.kinds[eqn] == Kind.OPAQUE:
                for each in *eqn.outvars, *map(self._viewed, variables(eqn.invars)):
                    self._outside[each].append(eqn)
                    self._stored.add(each)
                self._read_outside.update(map(self._viewed, variables(eqn.invars)))

    def _viewed(self, value: Any) -> Any:
        while (eqn := self._makers.get(value)) and self.kinds[eqn] == Kind.VIEW:
            if not variables(eqn.invars):
                break
            value = eqn.invars[0]
        return value

    def _is_at_hand(self, value: Any) -> bool:
        """Whether a group should read this value of another, and not compute it."""
        eqn = self._makers.get(value)
        return not eqn or (value in self._stored and self.kinds[eqn] != Kind.VIEW)

    def _making(self, values: Iterable[Any], own: set[JaxprEqn]) -> list[JaxprEqn]:
        """Returns the equations that a group runs for these values, in order."""
        waiting, found = list(values), set[JaxprEqn]()
        while waiting:
            eqn = self._makers.get(value := waiting.pop())
            if eqn and eqn not in found and (eqn in own or not self._is_at_hand(value)):
                found.add(eqn)
                waiting += variables(eqn.invars)
        return sorted(found, key=self._places.__getitem__)

    def _cost(self, value: Any, is_own: bool) -> float:
        """The bytes that it takes to hand a value on to a later group."""
        eqn = self._makers.get(value)
        if eqn and self.kinds[eqn] == Kind.VIEW:
            return math.inf
        if self._is_at_hand(value):
            return byte_count(value) * (2 if eqn and not is_own and is_fused_by_xla(eqn) else 1)
        return 2 * byte_count(value) if is_own else math.inf

    def _store_for_later(self, group: list[JaxprEqn]) -> None:
        own = set(group)
        wanted = [
            value
            for eqn in group
            for value in eqn.outvars
            if any(x not in own and self.kinds[x] != Kind.OPAQUE for x in self._readers[value])
        ]
        if len(group) > _LARGEST_GROUP:
            self._stored.update(map(self._viewed, wanted))
            return
        predecessors: dict[Any, list[Any]] = {}
        starts, costs = [], {}
        for eqn in self._making(wanted, own):
            operands = variables(eqn.invars)
            for each in operands:
                if each not in predecessors:
                    predecessors[each], costs[each] = [], self._cost(each, is_own=False)
                    starts.append(each)
            chain = max((self._chain(each) for each in operands), default=0)
            for each in eqn.outvars:
                predecessors[each], costs[each] = operands, self._cost(each, eqn in own)
                if eqn in own:
                    self._chains[each] = chain + (self.kinds[eqn] != Kind.VIEW)
                    if self._is_computed_once(each):
                        predecessors[each], self._chains[each] = [], 0
                        starts.append(each)
        self._stored.update(minimum_cut(predecessors, costs, starts, wanted))

    def _chain(self, value: Any) -> int:
        return 0 if value in self._stored else self._chains.get(value, 0)

    def _is_computed_once(self, value: Any) -> bool:
        kind = self.kinds[self._makers[value]]
        is_late = self._chains[value] > _LONGEST_CHAIN
        return kind >= Kind.REDUCTION or value in self._pinned or is_late

    def _is_spent(self, value: Any, group: set[JaxprEqn]) -> bool:
        """Whether nothing outside a group reads a product's result, or computes again from it."""
        maker = self._makers.get(value)
        if not maker or maker.primitive.name != "dot_general" or value in self._read_outside:
            return False
        waiting, seen = [value], {value}
        for each in waiting:  # the list grows meanwhile
            for reader in self._readers[each]:
                if reader not in group:
                    return False
                new = [y for y in reader.outvars if y not in seen and not self._is_at_hand(y)]
                seen.update(new)
                waiting += new
        return True

    def candidate(self, group: list[JaxprEqn]) -> Candidate | None:
        self._store_for_later(group)
        own = set(group)
        results = [each for eqn in group for each in eqn.outvars if self._is_at_hand(each)]
        eqns = self._making(results, own)
        anchors = [eqn for eqn in eqns if self.kinds[eqn] >= Kind.REDUCTION]
        anchors = anchors or [x for x in eqns if equations.is_rough(x) or equations.is_scatter(x)]
        if not anchors:
            self._stored_by_xla.update(results)
            return None
        made = {each for eqn in eqns for each in eqn.outvars}
        operands = {x: None for eqn in eqns for x in variables(eqn.invars) if x not in made}
        outside = {each: self._outside[each] for each in (*operands, *results)}
        spent = frozenset(i for i, each in enumerate(operands) if self._is_spent(each, own))
        largest = max(anchors, key=equations.largest_size)
        by_xla = [each for each in operands if each in self._stored_by_xla]
        return Candidate(eqns, list(operands), results, largest, outside, spent, by_xla)


def candidates(
    eqns: Sequence[JaxprEqn],
    results: Sequence[Any],
    pools: Collection[JaxprEqn],
    opaque: Collection[JaxprEqn],
) -> Iterator[Candidate]:
    """They may hold the equations in `pools`, and none in `opaque`."""
    eqns = live_equations(eqns, results)
    planner = _Planner(eqns, results, pools, opaque)
    return filter(None, map(planner.candidate, groups(eqns, planner.kinds)))
