"""The seeds of a random test."""

import os

from tests.support.covering import slow


def seed_count(default):
    return int(os.environ.get("BARACUDA_TEST_SEEDS", default))


def seeds(count, quick):
    """`count` seeds as parameters, of which the quick suite takes the first `quick`."""
    return [*range(count)[:quick], *(slow(seed) for seed in range(quick, count))]
