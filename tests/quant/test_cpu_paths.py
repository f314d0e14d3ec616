"""Each path through the CPU's chains and products is taken, and agrees with the oracle."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.cpu_plans import SEVERAL, needs_the_requested_instruction_set, taking_paths
from tests.support.matmul_cases import (
    BYTE_PAIRS,
    CONVOLUTIONS,
    PRODUCTS,
    check_integers,
    convolution,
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


@pytest.mark.cover("values")
@pytest.mark.parametrize("types", BYTE_PAIRS, ids="-".join)
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(case, types):
    *layer, facts = CONVOLUTIONS[case]
    with taking_paths(facts):
        convolution(*layer, types).run_and_check()


@pytest.mark.cover("pairs")
@pytest.mark.parametrize("largest", [64, 65])
@pytest.mark.parametrize(
    "case", ["one row of a matrix", "blocks that cut a tap", "depthwise, 3 by 3"]
)
def test_weights_on_either_side_of_small(case, largest):
    """With AVX2, two products of small weights share 16 bits."""
    *layer, facts = CONVOLUTIONS[case]
    with taking_paths(facts):
        convolution(*layer, largest=largest).run_and_check()


def near_ties(columns, policy):
    """Sums and scalers such that the results are ties, or too near one for f32 to tell."""
    rng = np.random.default_rng(0)
    mults = (
        rng.integers(2**30, 2**31, columns)
        >> 30 * (np.arange(columns) % 2)
        << 30 * (np.arange(columns) % 2)
    )
    scalers = [
        quant.Scaler.from_params(mult, 21, policy or rng.choice(exact.POLICIES)) for mult in mults
    ]
    ties = [
        int((rng.integers(-100, 100) + Fraction(1, 2)) / exact.value_of(each)) for each in scalers
    ]
    return np.int32(ties), quant.Scale(scalers)


# The steps after the scale.
ENDINGS = {
    "none": [],
    "a zero point and a clamp": [
        quant.Add(9),
        quant.Max(-7),
        quant.Min(101),
        quant.Sub(np.int8(-3)),
    ],
    "crossed bounds": [quant.Min(5), quant.Max(9)],
    "bounds outside the type": [quant.Max(300), quant.Add(-2)],
    "a zero point too large for it": [quant.Sub(2**31 - 1), quant.Add(2**31 - 1)],
}


@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("columns", [3, 19, 40, 64, 110])
@pytest.mark.parametrize("policy", [*exact.POLICIES, None])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_requantiser_rounds_exactly(ending, policy, columns, dtype):
    a, b = np.arange(-20, 20, dtype=np.int8)[:, None], np.ones((1, columns), np.int8)
    bias, scale = near_ties(columns, policy)
    steps = [quant.Add(bias), scale, *ENDINGS[ending]]
    with taking_paths({"requantises": 1}):
        y = jax.jit(lambda a, b: quant.matmul(a, b, *steps, dtype=dtype))(a, b)
    assert_array_equal(y, exact.chain(exact.product(a, b), steps, dtype), strict=True)


@pytest.mark.parametrize(
    ("bias", "scale"), [(2**31 - 1, 2.0**-25), (0, 3e9), (0, np.inf), (0, np.nan)]
)
def test_values_that_could_overflow_the_requantiser_are_left_to_the_interpreter(bias, scale):
    a, b = np.arange(-20, 20, dtype=np.int8)[:, None], np.ones((1, 19), np.int8)
    steps = [quant.Add(np.int32(bias)), quant.FloatScale(np.float32(scale))]
    with taking_paths({"requantises": 1}):
        y = jax.jit(lambda a, b, steps: quant.matmul(a, b, *steps, dtype="int8"))(a, b, steps)
    with np.errstate(invalid="ignore"):
        scaled = np.rint(np.float32(exact.product(a, b) + bias) * np.float32(scale))
    assert_array_equal(y, np.nan_to_num(scaled).clip(-128, 127))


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
