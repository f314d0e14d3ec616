"""Forward-mode derivatives of pools run on kernels, and agree with the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.emulator.devices import emulated
from tests.pool.cuda_cases import PATHS, same
from tests.support.backends import everywhere, run, tangent_of
from tests.support.compare import FLOATS, check_pool_tangent, public_function
from tests.support.covering import quick_by_name
from tests.support.cpu_cases import LAST, POOLS, cubic
from tests.support.cpu_plans import SEVERAL, taking_paths
from tests.support.cuda_plans import assert_compiles, launches_of
from tests.support.geometry import Geometry
from tests.support.random_cases import values_of_kind

STRIDED = [name for name, case in POOLS.items() if isinstance(case.geometry, Geometry)]
FLOAT_PATHS = {name: path for name, path in PATHS.items() if path.backward is not None}
FOR_SUMS = {name: p for name, p in FLOAT_PATHS.items() if isinstance(p.geometry, Geometry)}
SUMS = {
    "tiled": cubic(2, 3, 2, 1),
    "direct": cubic(2, 9, 9, 4, **LAST),
    "sliding": same(5, 7, **LAST),
}


def values(shape, dtype, kind="smooth"):
    return values_of_kind(np.random.default_rng(1), shape, kind).astype(jnp.dtype(dtype))


@pytest.mark.parametrize("case", POOLS)
def test_a_max_on_the_cpu(case):
    shape, geometry, *_ = POOLS[case]
    with taking_paths({}, tangent={"kernel": "picking"}):
        check_pool_tangent("max", values(shape, "bfloat16", "ties"), geometry)


@pytest.mark.parametrize(
    ("shape", "geometry", "facts"),
    [
        ((3, 100, 100), cubic(2, 3, 1, 1), {"parts": SEVERAL, "lists_taps": True}),
        ((2, 40, 40, 3), cubic(2, 38, 1, **LAST), {"parts": 1, "lists_taps": False}),
    ],
)
def test_each_way_to_pick_on_the_cpu(shape, geometry, facts):
    with taking_paths({}, tangent=facts):
        check_pool_tangent("abs_max", values(shape, "float32", "special"), geometry)


@pytest.mark.cover("values")
@pytest.mark.parametrize(("op", "extra"), [("lp", {}), ("lp", {"p": 3}), ("sum_squares", {})])
@pytest.mark.parametrize("case", STRIDED)
def test_a_sum_on_the_cpu(case, op, extra):
    shape, geometry, *_ = POOLS[case]
    with jax.default_device("cpu"):
        check_pool_tangent(op, values(shape, "float32"), geometry, **extra)


@pytest.mark.parametrize(
    "path", quick_by_name(FLOAT_PATHS, "strips of columns", "winners of wide, dilated pixels")
)
def test_a_max_on_cuda(path):
    x = values(path.shape, path.dtype, "ties")
    check_pool_tangent("max", x, path.geometry, implementation="on_cuda")


@pytest.mark.parametrize(
    "path", quick_by_name(FOR_SUMS, "runs of norms", "sliding norms of wide pixels")
)
def test_a_norm_on_cuda(path):
    x = values(path.shape, path.dtype)
    check_pool_tangent("lp", x, path.geometry, implementation="on_cuda")


@everywhere
@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kernel", SUMS)
@pytest.mark.parametrize(
    ("op", "extra"),
    [
        ("min", {"propagate_nan": False}),
        ("abs_max", {}),
        ("max", {"dtype": "float32"}),
        ("sum_squares", {"dtype": "float32"}),
        *(("lp", {"p": p}) for p in (0.1, 0.5, 1, 2, 40)),
    ],
)
def test_each_reducer(implementation, op, extra, kernel, dtype):
    x = values((3, 17, 24), "float32" if extra.get("p") == 0.1 else dtype, "ties")
    with jax.enable_x64(dtype == "float64"):
        check_pool_tangent(op, x, SUMS[kernel], implementation=implementation, **extra)


@everywhere
def test_only_a_winner_gives_its_tangent(implementation):
    x, t = np.float32([1, 5, 2, 4]), np.float32([np.inf, 3, np.nan, 7])
    function = tangent_of(lambda x: bj.max_pool1d(x, 2))
    assert_array_equal(run(implementation, "baracuda_pool_tangent", function, x, t), [3, 7])


@everywhere
@pytest.mark.cover("values")
@pytest.mark.parametrize("kernel", SUMS)
@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize(("of_x", "of_t"), [(1e30, 1e30), (1e-30, 1e-30), (1e30, 1e-30)])
def test_norms_of_any_size(implementation, kernel, p, of_x, of_t):
    x = values((3, 17, 24), "float32")
    t = np.float32(of_t) * x[::-1]
    check_pool_tangent("lp", np.float32(of_x) * x, SUMS[kernel], t, implementation, p=p)


@everywhere
@pytest.mark.parametrize(("op", "expected"), [("sum_squares", 6), ("lp", 0)])
def test_an_infinite_element_without_a_tangent_adds_nothing(implementation, op, expected):
    x, t = np.float32([np.inf, 3]), np.float32([0, 1])
    function = tangent_of(public_function(op, cubic(1, 2, 2)))
    assert_array_equal(run(implementation, "baracuda_pool_tangent", function, x, t), [expected])


@pytest.mark.parametrize("implementation", ["native", "on_cuda"])
def test_a_deep_window(implementation):
    geometry = Geometry((13, 2, 2), (1, 1, 1), ((6, 6), (0, 0), (1, 0)), (1, 1, 1))
    check_pool_tangent("lp", values((20, 5, 8), "float32"), geometry, None, implementation)


def test_the_cotangent_of_a_backward_pass_is_picked():
    indices = np.int32([1, 1, 0, 4])  # the third is outside its window

    def pulled_back(dy, cotangent):
        return jax.vjp(lambda dy: bj.max_pool_backward(dy, indices, 5, [2], 1), dy)[1](cotangent)[0]

    arrays = np.zeros(4, np.float32), np.float32([1, 2, 3, 4, 5])
    assert_array_equal(run("native", "baracuda_pool_tangent", pulled_back, *arrays), [2, 2, 0, 5])


@pytest.mark.parametrize(
    ("op", "geometry", "kernel"),
    [
        ("abs_max", SUMS["direct"], "pool_picking"),
        ("lp", SUMS["tiled"], "pool_forward_tiled"),
        ("lp", SUMS["direct"], "pool_forward_direct"),
        ("lp", SUMS["sliding"], "pool_sliding"),
    ],
)
def test_the_kernel_compiles(compiler, op, geometry, kernel):
    x = jax.ShapeDtypeStruct((3, 17, 24), jnp.bfloat16)
    launches = launches_of(tangent_of(public_function(op, geometry)), x, x)
    [launch] = [each for each in launches if each.facts["IsTangent"]]
    assert launch.function == kernel
    assert_compiles([launch], 90)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", SUMS)
@pytest.mark.parametrize("op", ["abs_max", "lp"])
def test_unaligned_buffers_on_cuda(op, kernel):
    x = values((3, 17, 24), "bfloat16")
    with emulated(misalignment=1):
        unaligned = np.asarray(jax.jit(tangent_of(public_function(op, SUMS[kernel])))(x, x[::-1]))
    with emulated():
        assert_array_equal(
            unaligned, jax.jit(tangent_of(public_function(op, SUMS[kernel])))(x, x[::-1])
        )
