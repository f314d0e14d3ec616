"""How many seeds a random test takes."""

import os


def seed_count(default):
    return int(os.environ.get("BARACUDA_TEST_SEEDS", default))
