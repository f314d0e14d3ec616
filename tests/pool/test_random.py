"""Random geometry, dtypes and values against the float64 oracle."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import oracle
from tests.support import random_cases as cases
from tests.support.compare import (
    FLOATS,
    INTEGERS,
    check_max_pool_backward,
    check_max_unpool,
    check_pool,
)
from tests.support.covering import slow
from tests.support.geometry import Geometry
from tests.support.seeds import seed_count, seeds

SEEDS, QUICK, QUICK_IN_LAX = seed_count(80), 16, 2

pytestmark = pytest.mark.usefixtures("strict_promotion")


def each_seed(divisor):
    count = SEEDS // divisor
    runs = [
        (name, seed) if seed < quick // divisor else slow(name, seed)
        for name, total, quick in [("native", count, QUICK), ("lax", count // 2, QUICK_IN_LAX)]
        for seed in range(total)
    ]
    return pytest.mark.parametrize(("implementation", "rng"), runs, indirect=True)


@pytest.fixture
def rng(request):
    return np.random.default_rng(request.param)


@contextlib.contextmanager
def allowing(*dtypes):
    with jax.enable_x64(np.float64 in map(jnp.dtype, dtypes)), np.errstate(invalid="ignore"):
        yield


@each_seed(1)
def test_max_and_average(implementation, rng):
    (geometry, shape), dtype = cases.random_geometry(rng), cases.random_dtype(rng)
    x = cases.random_values(rng, shape, dtype)
    with allowing(dtype):
        check_pool("max", x, geometry)
        check_pool("avg", x, geometry, **cases.random_averaging(rng))


@each_seed(1)
def test_general_pool(implementation, rng):
    (geometry, shape), dtype = cases.random_geometry(rng), cases.random_dtype(rng)
    op = str(rng.choice(["sum", *oracle.LIFTS, *oracle.SELECTING]))
    extra = {"dtype": [dtype, cases.random_dtype(rng)][rng.integers(2)]}
    if op in oracle.SELECTING:
        extra["propagate_nan"] = bool(rng.integers(2))
    with allowing(dtype, extra["dtype"]):
        check_pool(op, cases.random_values(rng, shape, dtype), geometry, **extra)


@pytest.mark.parametrize("rng", seeds(SEEDS // 2, QUICK // 2), indirect=True)
def test_overlapping_windows(rng):
    (geometry, shape), dtype = cases.random_overlapping(rng), cases.random_dtype(rng)
    x = cases.random_values(rng, shape, dtype)
    with allowing(dtype):
        check_pool("max", x, geometry)
        check_pool("avg", x, geometry, **cases.random_averaging(rng))
        op = str(rng.choice([*oracle.LIFTS, *oracle.SELECTING]))
        check_pool(op, x, geometry, **({"propagate_nan": False} if op in oracle.SELECTING else {}))


@pytest.mark.parametrize("draw", [cases.random_patches, cases.random_tiny_planes])
@pytest.mark.parametrize("rng", seeds(SEEDS // 4, QUICK // 4), indirect=True)
def test_narrow_pixels(draw, rng):
    (geometry, shape), dtype = draw(rng), cases.random_dtype(rng)
    x = cases.random_values(rng, shape, dtype)
    with allowing(dtype):
        for op in ("max", "avg", str(rng.choice(["lp", "abs_max", *oracle.LIFTS]))):
            check_pool(op, x, geometry)
    integers = cases.random_integers(rng, shape, rng.choice(INTEGERS))
    check_pool(str(rng.choice(["max", "avg"])), integers, geometry)


@each_seed(2)
def test_lp(implementation, rng):
    (geometry, shape), dtype = cases.random_geometry(rng), cases.random_dtype(rng)
    p = float(rng.choice([0.5, 1, 1.5, 2, 2, 2, 3]))
    with allowing(dtype):
        check_pool("lp", cases.random_values(rng, shape, dtype), geometry, p=p)


@each_seed(2)
def test_adaptive(implementation, rng):
    (geometry, shape), dtype = cases.random_adaptive(rng), cases.random_dtype(rng)
    x = cases.random_values(rng, shape, dtype)
    with allowing(dtype):
        check_pool("max", x, geometry)
        check_pool("avg", x, geometry)


@each_seed(2)
def test_fractional(implementation, rng):
    (geometry, shape), dtype = cases.random_fractional(rng), cases.random_dtype(rng)
    with allowing(dtype):
        check_pool("max", cases.random_values(rng, shape, dtype), geometry)


@each_seed(2)
def test_integers(implementation, rng):
    dtype, result = rng.choice(INTEGERS), rng.choice(FLOATS + INTEGERS)
    geometry, shape = cases.random_geometry(rng)
    x = cases.random_integers(rng, shape, dtype)
    averaging = [cases.random_averaging(rng), {"divisor": -2}, {"divisor": 40000}][rng.integers(3)]
    with allowing(result):
        check_pool("avg", x, geometry, **averaging)
        check_pool(str(rng.choice(["sum", "max", "min"])), x, geometry, dtype=result)
    geometry, shape = [cases.random_adaptive, cases.random_fractional][rng.integers(2)](rng)
    op = "avg" if geometry.prefix == "adaptive_" and rng.integers(2) else "max"
    check_pool(op, cases.random_integers(rng, shape, dtype), geometry)


@each_seed(2)
def test_given_indices(implementation, rng):
    (geometry, shape), dtype = cases.random_geometry(rng), cases.random_dtype(rng)
    result, sizes = cases.random_dtype(rng), oracle.Windows(shape, geometry).sizes
    winners = oracle.pool(rng.normal(size=shape), geometry, "max").indices
    strays = rng.integers(-3, np.prod(sizes) + 3, winners.shape)
    indices = np.where(rng.random(winners.shape) < 0.7, winners, strays)
    y = rng.normal(size=indices.shape).astype(dtype)
    with allowing(dtype, result):
        check_max_pool_backward(y, indices, shape, geometry, result)
        check_max_unpool(y, indices, sizes, geometry.channels_last)


@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_common_layers_with_aligned_rows(window, stride, padding, channels_last, dtype):
    geometry = Geometry.cubic(2, window, stride, padding, channels_last=channels_last)
    rng = np.random.default_rng(window + stride)
    shape = (2, 14, 32, 16) if channels_last else (2, 16, 14, 32)
    x = rng.integers(-9, 9, shape).astype(jnp.dtype(dtype))
    with allowing(dtype):
        for op in ("max", "avg", "lp", "min", "abs_max"):
            check_pool(op, x, geometry)
