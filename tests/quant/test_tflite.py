"""Known answers of TFLite's requantisation. `conformance` compares with LiteRT itself."""

import jax.numpy as jnp
import pytest
from numpy.testing import assert_array_equal

from baracuda_jax import quant
from tests.support.manual import recipe_for


@pytest.mark.cover("all")
@pytest.mark.parametrize(
    ("shifts", "expected"), [([-1, -3], [25, 6]), ([2, 2], [200, 200]), ([2, -3], [200, 6])]
)
def test_the_recipe_shifts_each_channel_either_way(shifts, expected, implementation):
    scales = [0.5 * 2.0**shift for shift in shifts]  # a multiplier of 2**30 is a half
    steps = recipe_for("TFLite")["tflite_steps"](0, 1.0, scales, 1.0, 0)
    assert_array_equal(quant.apply(jnp.array([100, 100]), *steps), expected)
