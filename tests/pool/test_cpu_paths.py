"""The CPU kernels' ways, against the oracles."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support.compare import check_max_unpool, check_pool
from tests.support.cpu_cases import POOLS, REDUCTIONS
from tests.support.programs import output_of
from tests.support.reductions import check_reduction, values_for


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def tied(shape, dtype):
    """Of so few values that most windows have ties."""
    return (np.random.default_rng(0).integers(-20, 20, shape) / 7).astype(dtype)


@pytest.mark.parametrize(("op", "dtype"), [("max", jnp.bfloat16), ("avg", jnp.float32)])
@pytest.mark.parametrize("case", POOLS)
def test_pool(case, op, dtype):
    shape, geometry = POOLS[case]
    check_pool(op, tied(shape, dtype), geometry)


@pytest.mark.parametrize(
    ("op", "dtype", "extra"),
    [
        ("min", np.float32, {"propagate_nan": False}),
        ("abs_max", np.float64, {}),
        ("sum_squares", np.float16, {"dtype": np.float32}),
        ("lp", np.float32, {}),
        ("sum", np.int32, {}),
    ],
)
@pytest.mark.parametrize("case", ["groups, then a scan", "sliding down", "slices of channels"])
def test_other_reducers(case, op, dtype, extra):
    shape, geometry = POOLS[case]
    with jax.enable_x64(dtype == np.float64):
        check_pool(op, tied(shape, dtype), geometry, **extra)


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("case", ["groups, then a scan", "sliding down", "pieces of rows"])
def test_nan_stays_in_its_windows(case, op):
    shape, geometry = POOLS[case]
    x = tied(shape, np.float32)
    x.flat[[x.size // 3, x.size // 3 + 2]] = np.nan
    check_pool(op, x, geometry)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("scattered", [False, True], ids=["local", "scattered"])
def test_one_sample_is_unpooled_in_parts(channels, scattered):
    shape, positions = (30_000, channels), 150_001
    indices = np.random.default_rng(0).integers(-900, positions + 900, shape)
    indices = indices if scattered else np.sort(indices, 0)
    check_max_unpool(tied(shape, np.float32), indices, (positions,), True)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("sum", "float16"), ("max", "bfloat16"), ("norm2", "float32"), ("var", "float64")],
)
@pytest.mark.parametrize("case", REDUCTIONS)
def test_reduction(case, op, dtype):
    shape, axes = REDUCTIONS[case]
    kind = "ties" if op == "max" else "smooth"
    x = values_for(op, np.random.default_rng(0), shape, jnp.dtype(dtype), kind)
    with jax.enable_x64(dtype == "float64"):
        check_reduction(op, x, axes)


def test_a_norm_does_not_depend_on_its_neighbours():
    rng = np.random.default_rng(0)
    scales = 10.0 ** rng.integers(-30, 30, (64, 1))
    x = (rng.normal(size=(64, 40)) * scales).astype(np.float32)
    x[::3, :16] = 0
    x[::5, 30] = 1e25
    norms = bj.norm2(x, 1)
    assert_allclose(norms, np.linalg.norm(x.astype(np.float64), axis=1), rtol=3e-7)
    assert_array_equal(norms, [bj.norm2(row) for row in x])


EXTRA_BYTES = """
import baracuda_jax as bj
from benchmarks.scaling import Workload, measure
pool = lambda x: bj.{}_pool1d(x, 2, 1, channels_last=True)
print(measure(Workload("", pool, (2, 2**24), trains=True), 1)[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.parametrize("op", ["max", "avg"])
def test_scratch_does_not_grow_with_a_pixel(op):
    # One pixel takes 64 MiB, and its offsets 16.
    assert int(output_of("-c", EXTRA_BYTES.format(op), NPROC="4")) < 2**25
