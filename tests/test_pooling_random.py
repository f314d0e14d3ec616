"""Random geometry, dtypes and values against the float64 oracle."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.support.compare import CHECKS, FLOATS, check_avg_pool, check_max_pool
from tests.support.oracle import Geometry
from tests.support.random_cases import (
    random_averaging,
    random_dtype,
    random_geometry,
    random_values,
)

SEEDS = int(os.environ.get("BARACUDA_TEST_SEEDS", "80"))

pytestmark = pytest.mark.usefixtures("strict_promotion")


@pytest.mark.parametrize(
    ("implementation", "seed"),
    [("native", seed) for seed in range(SEEDS)] + [("lax", seed) for seed in range(SEEDS // 2)],
)
def test_random_problem(implementation, seed):
    rng = np.random.default_rng(seed)
    (geometry, shape), dtype = random_geometry(rng), random_dtype(rng)
    x = random_values(rng, shape, dtype)
    with (
        bj.options(implementation=implementation),
        jax.enable_x64(dtype == np.float64),
        np.errstate(invalid="ignore"),
    ):
        check_max_pool(x, geometry)
        check_avg_pool(x, geometry, **random_averaging(rng))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_common_layers_with_aligned_rows(window, stride, padding, channels_last, dtype):
    geometry = Geometry.cubic(2, window, stride, padding, channels_last=channels_last)
    rng = np.random.default_rng(window + stride)
    shape = (2, 14, 32, 16) if channels_last else (2, 16, 14, 32)
    x = rng.integers(-9, 9, shape).astype(jnp.dtype(dtype))
    with jax.enable_x64(dtype == "float64"):
        for check in CHECKS.values():
            check(x, geometry)
