"""Each path through the CPU's pooling kernels is taken, and agrees with the oracle."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support.compare import check_max_unpool, check_pool, public_function
from tests.support.cpu_cases import POOLS, cubic, ops_of
from tests.support.cpu_plans import SEVERAL, needs_the_requested_instruction_set, taking_paths
from tests.support.oracle import LIFTS
from tests.support.programs import output_of

pytestmark = needs_the_requested_instruction_set


def tied(shape, dtype):
    """Of so few values that most windows have ties."""
    return (np.random.default_rng(0).integers(-20, 20, shape) / 7).astype(dtype)


@pytest.mark.parametrize(
    ("case", "op"), [(name, op) for name, case in POOLS.items() for op in ops_of(case)]
)
def test_pool(case, op):
    shape, geometry, forward, backward = POOLS[case]
    with taking_paths(forward, backward[op]):
        check_pool(op, tied(shape, jnp.bfloat16 if op == "max" else jnp.float32), geometry)


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        ({"row_method": "direct"}, None, "not row_method=direct"),
        ({"pieces": SEVERAL}, None, "not pieces=range"),
        ({}, {"tiles": 1}, "has no tiles"),
    ],
)
def test_a_wrong_claim_about_a_path_fails(forward, backward, message):
    shape, geometry, *_ = POOLS["taps in groups"]
    with pytest.raises(AssertionError, match=message), taking_paths(forward, backward):
        check_pool("avg", tied(shape, np.float32), geometry)


@pytest.mark.cover("values")
@pytest.mark.parametrize(
    ("op", "dtype", "extra"),
    [
        ("min", np.float32, {"propagate_nan": False}),
        ("abs_max", np.float64, {}),
        *((op, np.float16, {"dtype": np.float32}) for op in LIFTS),
        ("lp", np.float32, {}),
        ("sum", np.int32, {}),
    ],
)
@pytest.mark.parametrize("case", ["groups, then a scan", "sliding down", "slices of channels"])
def test_other_reducers(case, op, dtype, extra):
    shape, geometry, forward, _ = POOLS[case]
    with jax.enable_x64(dtype == np.float64), taking_paths(forward):
        check_pool(op, tied(shape, dtype), geometry, **extra)


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("case", ["groups, then a scan", "sliding down", "pieces of rows"])
def test_nan_stays_in_its_windows(case, op):
    shape, geometry, forward, _ = POOLS[case]
    x = tied(shape, np.float32)
    x.flat[[x.size // 3, x.size // 3 + 2]] = np.nan
    with taking_paths(forward):
        check_pool(op, x, geometry)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("scattered", [False, True], ids=["local", "scattered"])
def test_one_sample_is_unpooled_in_parts(channels, scattered):
    shape, positions = (30_000, channels), 150_001
    indices = np.random.default_rng(0).integers(-900, positions + 900, shape)
    indices = indices if scattered else np.sort(indices, 0)
    with taking_paths({"parts": SEVERAL}, {"parts": SEVERAL}):
        check_max_unpool(tied(shape, np.float32), indices, (positions,), True)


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


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize(
    ("shape", "geometry"),
    [
        ((2, 9001), cubic(1, 2, 1)),
        ((300, 113), cubic(1, 3, 2)),
        ((3, 9001), cubic(1, 8, 8, 3)),
        ((40, 301, 12), cubic(1, 3, 2, channels_last=True)),
    ],
    ids=["long", "short", "padded", "pixels"],
)
def test_rows_that_are_read_in_place(shape, geometry, op):
    x = tied(shape, np.float32)
    x[:, :30], x[0, 50] = -0.0, np.nan
    pool = jax.jit(public_function(op, geometry))
    with taking_paths({"reads_in_place": True}):
        y = np.asarray(pool(x))
    with jax.default_device("cpu"):
        assert y[-1].tobytes() == np.asarray(pool(x[::-1]))[0].tobytes()  # the end is copied
        check_pool(op, x, geometry)
