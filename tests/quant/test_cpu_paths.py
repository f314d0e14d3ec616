"""Each path through the CPU's chains and products is taken, and agrees with the oracle."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.cpu_plans import SEVERAL, needs_the_requested_instruction_set, taking_paths
from tests.support.matmul_cases import (
    BYTE_PAIRS,
    PRODUCTS,
    check_integers,
    float_product,
    rescaling,
)

pytestmark = needs_the_requested_instruction_set


@pytest.mark.cover("values")
@pytest.mark.parametrize("types", BYTE_PAIRS, ids="-".join)
@pytest.mark.parametrize("case", PRODUCTS)
def test_integer_product(case, types):
    sizes, facts = PRODUCTS[case]
    with taking_paths(facts):
        check_integers(sizes, types)


@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("case", PRODUCTS)
def test_float_product(case, dtype, x64):
    sizes, facts = PRODUCTS[case]
    with taking_paths(facts):
        float_product(sizes, dtype).run_and_check()
    float_product(sizes, dtype, is_direct=False).run_and_check()


@pytest.mark.parametrize("has_one_shift", [False, True])
def test_rescaling(has_one_shift):
    with taking_paths({"kernel": "map"}):
        rescaling(has_one_shift).run_and_check()


TILES = {
    "parts of rows": ((3, 2500), {"tile_rows": 1, "tiles_across": SEVERAL, "tiles_down": 3}),
    "parts of one row": ((5000,), {"tiles_across": SEVERAL, "tiles_down": 1}),
    "many short rows": ((700, 3), {"packs_tiles": 1, "tiles_down": SEVERAL}),
    "one whole row": ((2, 3, 1100), {"tile_rows": 1, "tiles_across": 1, "tiles_down": 6}),
    "rows of two axes": ((9, 50, 49), {"tile_rows": SEVERAL, "columns": 49, "matrices": 1}),
}


@pytest.mark.parametrize("overflowing", [0.01, 1])
@pytest.mark.parametrize("case", TILES)
def test_tiles_of_apply(case, overflowing):
    shape, facts = TILES[case]
    rng = np.random.default_rng(0)
    acc = exact.draw(rng, shape, "int32") >> np.int32(12 * (rng.random(shape) > overflowing))
    shapes = [(size, *[1] * axis) for axis, size in enumerate(shape[::-1])]
    steps = [quant.Add(exact.draw(rng, each, "int16")) for each in shapes]
    steps.append(quant.Mul(exact.draw(rng, shape, "int8")))
    with taking_paths(facts | {"checks_overflow": 1}):
        y = jax.jit(lambda acc, steps: quant.apply(acc, *steps))(acc, steps)
    assert_array_equal(y, exact.chain(acc, steps))
