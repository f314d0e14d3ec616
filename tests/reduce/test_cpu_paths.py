"""Each path through the CPU's reductions is taken, and agrees with the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support.cpu_cases import REDUCTIONS
from tests.support.cpu_plans import needs_the_requested_instruction_set, taking_paths
from tests.support.reductions import check_reduction, values_for

pytestmark = needs_the_requested_instruction_set


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("sum", "float16"), ("max", "bfloat16"), ("norm2", "float32"), ("var", "float64")],
)
@pytest.mark.parametrize("case", REDUCTIONS)
def test_reduction(case, op, dtype):
    shape, axes, forward, backward = REDUCTIONS[case]
    kind = "ties" if op == "max" else "smooth"
    x = values_for(op, np.random.default_rng(0), shape, jnp.dtype(dtype), kind)
    with jax.enable_x64(dtype == "float64"), taking_paths(forward, backward):
        check_reduction(op, x, axes)


@pytest.mark.parametrize("op", ["argmax", "argmin"])
@pytest.mark.parametrize("case", ["short columns", "transposed rows", "grouped rows"])
def test_positions_with_ties_and_nan(case, op):
    shape, axes, forward, _ = REDUCTIONS[case]
    x = values_for("max", np.random.default_rng(0), shape, jnp.dtype("float32"), "ties")
    x.flat[5 :: x.size // 7] = np.nan
    with taking_paths(forward):
        positions = jax.jit(lambda x: getattr(bj, op)(x, *axes))(x)
    assert_array_equal(positions, getattr(np, op)(x, *axes))


@pytest.mark.parametrize(
    ("shape", "facts"),
    [((64, 40), {"layout": "transposed"}), ((64, 300), {"groups_rows": True})],
    ids=["transposed", "grouped"],
)
def test_a_norm_does_not_depend_on_its_neighbours(shape, facts):
    rng = np.random.default_rng(0)
    scales = 10.0 ** rng.integers(-30, 30, (64, 1))
    x = (rng.normal(size=shape) * scales).astype(np.float32)
    x[::3, :16] = 0
    x[::5, 30] = 1e25
    with taking_paths({"group_width": 64, **facts}):
        norms = jax.jit(lambda x: bj.norm2(x, 1))(x)
    assert_allclose(norms, np.linalg.norm(x.astype(np.float64), axis=1), rtol=3e-7)
    with jax.default_device(jax.devices("cpu")[0]):
        assert_array_equal(norms, [bj.norm2(row) for row in x])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("op", ["max", "min"])
def test_long_rows_of_halves_compare_as_numbers(op, dtype):
    x = np.random.default_rng(0).uniform(1, 99, (8, 1500)).astype(jnp.dtype(dtype))
    x[1::2] *= -1
    x[2:, 77] = np.nan, -np.nan, -np.inf, np.inf, -0.5, 0.5
    with taking_paths({"lanes_per_output": 32}):
        result = jax.jit(lambda x: getattr(bj, op)(x, 1))(x)
    assert_array_equal(np.float32(result), getattr(np, op)(np.float32(x), 1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_short_rows_of_each_length(dtype):
    rng = np.random.default_rng(0)
    rows = [rng.integers(-9, 9, (1100, length)).astype(jnp.dtype(dtype)) for length in range(2, 18)]
    with taking_paths({"layout": "transposed"}):
        results = jax.jit(lambda rows: [(bj.sum(x, 1), bj.argmax(x, 1)) for x in rows])(rows)
    for x, (sums, positions) in zip(map(np.float32, rows), results, strict=True):
        assert_array_equal(np.float32(sums), x.sum(1))
        assert_array_equal(positions, x.argmax(1))
