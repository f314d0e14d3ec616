"""The quick suite covers what each test's markers ask for."""

import itertools

import pytest

from tests.support.covering import quick, quick_suite

GRID = {"a": range(5), "b": range(3), "c": range(2), "implementation": ["native", "lax"]}


class Case:
    """As much of a pytest item as the choice reads."""

    def __init__(self, params, decorators):
        self.nodeid, self.params, self.callspec = f"test[{params}]", params, self
        self.marks = [decorator.mark for decorator in decorators]

    def iter_markers(self, name):
        return (mark for mark in self.marks if mark.name == name)

    def get_closest_marker(self, name, default=None):
        return next(self.iter_markers(name), default)


def chosen(*decorators, implementation="native", seed=0):
    rows = itertools.product(*GRID.values())
    cases = [Case(dict(zip(GRID, row, strict=True)), decorators) for row in rows]
    kept = quick_suite(cases, seed)
    return [c.params for c in cases if c in kept and c.params["implementation"] == implementation]


def covers(cases, names):
    found = {tuple(case[name] for name in names) for case in cases}
    return found == set(itertools.product(*(GRID[name] for name in names)))


def test_pairs_are_the_default():
    cases = chosen()
    assert len(cases) < 20 and all(covers(cases, names) for names in ("ab", "ac", "bc"))


def test_values_and_all():
    cases = chosen(pytest.mark.cover("values"))
    assert len(cases) == 5 and all(covers(cases, name) for name in "abc")
    assert covers(chosen(pytest.mark.cover("all")), "abc")


def test_parameters_that_are_crossed_or_set_together():
    values = pytest.mark.cover("values")
    assert covers(chosen(pytest.mark.cover("values", crossed=["a", "c"])), "ac")
    assert covers(chosen(values, pytest.mark.parametrize(("a", "b"), [])), "ab")


def test_the_lax_implementation_gets_fewer_cases():
    cases = chosen(implementation="lax")
    assert len(cases) == 5 and all(covers(cases, name) for name in "abc")
    assert len(chosen(pytest.mark.cover("pairs", lax=2), implementation="lax")) == 2


def test_slow_cases_are_left_out():
    assert not chosen(pytest.mark.slow)
    kept, left_out = quick([1, 2], 1)
    assert kept == 1 and left_out == pytest.param(2, marks=pytest.mark.slow)


def test_only_the_seed_changes_the_choice():
    assert chosen() == chosen() != chosen(seed=1)
