"""Forward-mode derivatives of reductions run on kernels, and agree with the oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import baracuda_jax as bj
from tests.reduce.cuda_cases import PATHS
from tests.support.backends import everywhere, run, tangent_of
from tests.support.compare import FLOATS
from tests.support.covering import quick_by_name
from tests.support.cpu_cases import REDUCTIONS
from tests.support.cpu_plans import taking_paths
from tests.support.cuda_plans import assert_compiles, launches_of
from tests.support.reductions import SMOOTH, check_reduction_tangent, values_for

NONLINEAR = [op for op in SMOOTH if op not in ("sum", "mean")]


def check(op, shape, axes, dtype, implementation="native"):
    kind = "ties" if op in ("max", "min") else "offset" if op == "var" else "smooth"
    x = values_for(op, np.random.default_rng(1), shape, jnp.dtype(dtype), kind)
    check_reduction_tangent(op, x, axes, implementation)


@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["max", "var", "logsumexp"])
@pytest.mark.parametrize("case", REDUCTIONS)
def test_each_path_on_the_cpu(case, op, dtype):
    shape, axes, forward, _ = REDUCTIONS[case]
    with taking_paths({}, tangent=forward):
        check(op, shape, axes, dtype)


@everywhere
@pytest.mark.cover("values")
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", NONLINEAR)
def test_each_op(implementation, op, axis):
    check(op, (37, 75), (axis,), "float32", implementation)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", ["max", "min"])
def test_a_long_extreme_with_few_ties(op, axis):
    x = np.random.default_rng(0).integers(-300, 300, (700, 900)).astype(np.float32)
    x[5, 600] = np.nan
    check_reduction_tangent(op, x, (axis,), "native")


@everywhere
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", ["var", "std"])
def test_a_spread_does_not_cancel_where_the_tangent_has_a_large_mean(implementation, op, axis):
    x = np.float32(1e6 + np.random.default_rng(0).normal(size=(37, 75)))
    function = tangent_of(lambda x: getattr(bj, op)(x, axis))
    expected = getattr(np, op)(np.float64(x), axis) * (2 if op == "var" else 1)
    assert_allclose(run(implementation, "baracuda_reduce_tangent", function, x, x), expected, 1e-5)


@everywhere
def test_a_product_ignores_a_weight_that_overflows_but_has_no_tangent(implementation):
    arrays = np.float32([1e30, 1e30, 1e-30]), np.float32([1, 0, 0])
    result = run(implementation, "baracuda_reduce_tangent", tangent_of(bj.prod), *arrays)
    assert_allclose(result, 1, 1e-6)


@pytest.mark.parametrize("path", quick_by_name(PATHS, "several odd runs", "short runs"))
def test_each_path_on_cuda(path):
    check("var", path.shape, path.axes, path.dtype, "on_cuda")


@pytest.mark.parametrize("path", quick_by_name(PATHS, "odd rows", "long columns"))
def test_the_path_compiles(compiler, path):
    x = jax.ShapeDtypeStruct(path.shape, path.dtype)
    function = tangent_of(functools.partial(bj.logsumexp, axis=path.axes))
    assert_compiles(launches_of(function, x, x), 90)
