"""Picks the quick suite: few of a test's cases, which between them cover its parameters."""

import collections
import itertools
import random

MARKERS = [
    "slow: runs only with --all-cases",
    "cover(what, crossed=()): the quick suite runs each of the 'values' of the parameters, all "
    "'pairs' of values (the default) or 'all' cases, and each combination of the `crossed` ones",
]


def quick_suite(items, seed):
    tests = collections.defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            tests[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for name, cases in tests.items():
        marker = cases[0].get_closest_marker("cover")
        arguments, keywords = (marker.args, marker.kwargs) if marker else ((), {})
        random.Random(f"{name} {seed}").shuffle(cases)
        chosen = covering_set([_choices(case) for case in cases], *arguments, **keywords)
        kept.update(cases[index] for index in chosen)
    return kept


def covering_set(cases, what="pairs", crossed=()):
    """The indices of a covering set. A case maps the names of each parameter to its value."""
    width = len(cases[0])
    strength = min({"values": 1, "pairs": 2, "all": width}[what], width)
    if strength == width:
        return range(len(cases))
    parameter_of = {name: names for names in cases[0] for name in names}

    def combinations(case, size):
        return {frozenset(each) for each in itertools.combinations(case.items(), size)}

    def crossing(case):
        return frozenset((parameter_of[name], case[parameter_of[name]]) for name in crossed)

    needed = [combinations(case, strength) | {crossing(case)} for case in cases]
    # Of two cases that add as much, take the one that adds more pairs.
    pairs = [combinations(case, 2) for case in cases]
    missing, seen, chosen = set().union(*needed), set(), []
    while missing:
        best = max(
            range(len(cases)), key=lambda i: (len(needed[i] & missing), len(pairs[i] - seen))
        )
        chosen.append(best)
        missing -= needed[best]
        seen |= pairs[best]
    return chosen


def _choices(item):
    """Names that one `parametrize` sets together count as one parameter, as does each fixture."""
    values = item.callspec.params if hasattr(item, "callspec") else {}
    parameters = {name: (name,) for name in values}
    for marker in item.iter_markers("parametrize"):
        given = marker.args[0]
        names = tuple(given.replace(",", " ").split() if isinstance(given, str) else given)
        parameters.update(dict.fromkeys(names, names))
    # By identity, as arrays have no hash.
    return {names: tuple(id(values[name]) for name in names) for names in parameters.values()}
