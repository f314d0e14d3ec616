"""Picks the quick suite: few of a test's cases, which between them cover its parameters."""

import collections
import itertools
import math
import random

import pytest

MARKERS = [
    "slow: runs only with --all-cases",
    "cover(what, crossed=(), lax=None): the quick suite covers the 'values' of the parameters, "
    "'pairs' of values (the default) or 'all' cases, and each combination of the `crossed` "
    "parameters. With the lax implementation it covers the values, in at most `lax` cases.",
]


def slow(*values):
    """A case for `parametrize` that only the long sweep runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def quick(values, *kept):
    """`values` for `parametrize`, of which the quick suite takes only the `kept`."""
    assert all(value in values for value in kept)
    return [value if value in kept else slow(value) for value in values]


def quick_by_name(cases, *kept):
    """The same for a dict's values, which its keys name."""
    assert set(kept) <= set(cases)
    return [
        pytest.param(case, id=name, marks=() if name in kept else pytest.mark.slow)
        for name, case in cases.items()
    ]


def quick_suite(items, seed):
    tests = collections.defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            tests[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for name, cases in tests.items():
        marker = cases[0].get_closest_marker("cover", pytest.mark.cover.mark)
        random.Random(f"{name} {seed}").shuffle(cases)
        kept.update(_cover(cases, *marker.args, **marker.kwargs))
    return kept


def _cover(items, what="pairs", crossed=(), lax=None):
    # The lax implementation takes several times as long to compile as a native call.
    in_lax = [item for item in items if _values(item).get("implementation") == "lax"]
    others = [item for item in items if _values(item).get("implementation") != "lax"]
    return _covering_set(others, what, crossed) + _covering_set(in_lax, "values")[:lax]


def _covering_set(items, what, crossed=()):
    """Greedily takes the case that adds most, until every combination is in some case."""
    cases = [_choices(item) for item in items]
    size = {"values": 1, "pairs": 2, "all": math.inf}[what]
    if not cases or size >= len(cases[0]):
        return items
    parameter_of = {name: names for names in cases[0] for name in names}

    def combinations(case, size):
        return {frozenset(each) for each in itertools.combinations(case.items(), size)}

    def crossing(case):
        return frozenset((parameter_of[name], case[parameter_of[name]]) for name in crossed)

    needed = [combinations(case, size) | {crossing(case)} for case in cases]
    # Of two cases that add as much, take the one that adds more pairs.
    pairs = [combinations(case, 2) for case in cases]
    missing, seen, chosen = set().union(*needed), set(), []
    while missing:
        best = max(
            range(len(cases)), key=lambda i: (len(needed[i] & missing), len(pairs[i] - seen))
        )
        chosen.append(items[best])
        missing -= needed[best]
        seen |= pairs[best]
    return chosen


def _values(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _choices(item):
    """Names that one `parametrize` sets together count as one parameter, as does each fixture."""
    values = _values(item)
    parameters = {name: (name,) for name in values}
    for marker in item.iter_markers("parametrize"):
        given = marker.args[0]
        names = tuple(given.replace(",", " ").split() if isinstance(given, str) else given)
        parameters.update(dict.fromkeys(names, names))
    # By identity, as arrays have no hash.
    return {names: tuple(id(values[name]) for name in names) for names in parameters.values()}
