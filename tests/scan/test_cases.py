"""Scans of small inputs with known answers, of special values, and of random shapes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.scan.compare import TARGET, UFUNCS, check_scan, values_for
from tests.support.backends import all_passes, everywhere, run
from tests.support.compare import FLOATS
from tests.support.programs import COLLECTIVE, compiled_text, with_gradient
from tests.support.seeds import seed_count, seeds

inf, nan = np.inf, np.nan
KNOWN = {  # x, y, and the gradient of the sum of y
    "ties go to the first": ("max", [1, 3, 3, 2, 4], [1, 3, 3, 3, 4], [1, 3, 0, 0, 1]),
    "ties of a minimum": ("min", [2, 2, 1, 1], [2, 2, 1, 1], [2, 0, 2, 0]),
    "a first -inf": ("max", [-inf, -inf, 0], [-inf, -inf, 0], [2, 0, 1]),
    "the first NaN stays": ("max", [1, nan, 5, nan], [1, nan, nan, nan], [1, 3, 0, 0]),
    "zeros": ("prod", [2, 0, 3, 0, 5], [2, 0, 0, 0, 0], [1, 8, 0, 0, 0]),
    "masked": ("logsumexp", [-inf, 0, -inf, 0], [-inf, 0, 0, np.log(2)], [0, 2.5, 0, 0.5]),
    "far apart": ("logsumexp", [-500, 500, 0], [-500, 500, 500], [1, 2, 0]),
    "large ties": ("logsumexp", [1e6, 1e6], [1e6, 1e6 + np.log(2)], [1.5, 0.5]),
    "a result near 0": ("logsumexp", [0, -20], [0, 2.0611536e-9], [2, 2.0611536e-9]),
    "infinities": ("sum", [1, inf, -inf], [1, inf, nan], [3, 2, 1]),
}


@pytest.mark.cover("values", crossed=["case"], lax=10)
@everywhere
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("case", KNOWN)
def test_a_known_answer(case, reverse, implementation):
    op, *arrays = KNOWN[case]
    x, y, dx = (np.float32(each)[:: -1 if reverse else 1] for each in arrays)
    function = all_passes(partial(getattr(bj, f"cum{op}"), reverse=reverse))
    assert_allclose(
        run(implementation, TARGET, function, x, np.ones_like(x)), [y, y, dx], rtol=2e-6
    )


@everywhere
def test_special_values_of_logsumexp(implementation):
    x = np.float32([[0, inf, inf, 1], [0, nan, inf, 1], [-3.4e38, 3.4e38, 0, 0]])
    y = run(implementation, TARGET, partial(bj.cumlogsumexp, axis=1), x)
    assert_array_equal(
        y, np.float32([[0, inf, inf, inf], [0, nan, nan, nan], [-3.4e38, *[3.4e38] * 3]])
    )


@everywhere
def test_each_sum_of_halves_is_rounded_once(implementation):
    x = np.full(1000, 0.1, jnp.bfloat16)
    y = run(implementation, TARGET, bj.cumsum, x)
    assert_array_equal(y, np.cumsum(x.astype(float)).astype(x.dtype), strict=True)
    assert y[-1] == 100


@pytest.mark.parametrize("shape", [(4_300_000, 1), (270_000, 16)])
def test_a_long_sum_does_not_drift(shape):
    y = run("native", TARGET, partial(bj.cumsum, axis=0), np.full(shape, 0.1, np.float32))
    assert_allclose(y[:, 0], np.arange(1, shape[0] + 1) * float(np.float32(0.1)), rtol=3e-6)


@everywhere
def test_no_partial_product_overflows(implementation):
    x = np.float32([[1e-30, *[1] * 700, 1e30, 1e30, 1e-30], [0, *[10] * 703]])
    y, _, dx = run(
        implementation, TARGET, all_passes(partial(bj.cumprod, axis=1)), x, np.float32(x == 0)
    )
    assert_allclose(y, np.cumprod(x.astype(float), 1), rtol=1e-6)
    assert_array_equal(dx, x == 0)


@pytest.mark.parametrize("zeros", [[], [1], [1, 3]])
def test_the_second_derivatives_of_a_product(zeros, implementation, x64):
    x = np.array([2.0, -3, 0.5, 4, 1.5])
    x[zeros] = 0
    check_grads(jax.jit(bj.cumprod), [x], order=2)


@pytest.mark.cover("values", lax=3)
@pytest.mark.parametrize("seed", seeds(seed_count(150), quick=5))
def test_a_random_scan(seed, implementation):
    random, op = np.random.default_rng(seed), list(UFUNCS)[seed % 5]
    integers = ["bool", "int8", "uint16", "int32", "uint32", "int64"] * (op != "logsumexp")
    shape = random.choice([1, 2, 3, 7, 16, 33, 130], random.integers(1, 4)).tolist()
    axis = int(random.integers(-len(shape), len(shape)))
    shape[axis] *= random.choice([1, 1, 19 if np.prod(shape) < 9000 else 1])
    x = values_for(op, shape, random.choice(FLOATS * 2 + integers), seed)
    check_scan(implementation, op, x, axis, bool(random.integers(2)))


@pytest.mark.cover("values")
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
@pytest.mark.parametrize("given", ["bool", "int8", "uint8", "int32", "bfloat16", "float32"])
@pytest.mark.parametrize("wanted", [None, "bool", "int8", "int32", "float16", "float32"])
def test_types_are_those_of_jax_numpy(name, given, wanted):
    x = np.array([[2.5, 1], [0, 3]]).astype(jnp.dtype(given))
    expected = np.asarray(getattr(np, name)(x.astype(wanted or x.dtype)))
    dtype = jax.eval_shape(partial(getattr(jnp, name), dtype=wanted), x).dtype
    assert_array_equal(getattr(bj, name)(x, dtype=wanted), expected.astype(dtype), strict=True)


def test_scalars_lists_and_empty_arrays():
    assert bj.cumsum(3).tolist() == [3]
    assert bj.cummin([[3, 1], [2, 2]], np.int64(0)).tolist() == [[3, 1], [2, 1]]
    assert bj.cumlogsumexp([0, 0]).dtype == "float32"
    assert jax.grad(lambda x: bj.cummax(x, 1).sum())(jnp.ones((2, 0))).shape == (2, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bj.cumsum([1], 1), ValueError, "cumsum: axis must be from -1 to 0"),
        (lambda: bj.cummax([1], (0,)), TypeError, "cummax: axis must be None or an int"),
        (lambda: bj.cumprod([1j]), TypeError, "cumprod: x must have dtype"),
        (lambda: bj.cumlogsumexp([1], dtype=int), TypeError, "dtype must be float16, "),
        (lambda: bj.cummin([1], reverse="yes"), TypeError, "reverse must be True or False"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("op", UFUNCS)
def test_the_drop_ins_for_lax(op):
    x = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
    ours, stock = (getattr(module, f"cum{op}") for module in (bj.lax, jax.lax))
    assert_allclose(run("native", TARGET, ours, x), stock(x), rtol=1e-5)
    assert_allclose(ours(x, 1, True), stock(x, 1, True), rtol=1e-5)
    with pytest.raises(ValueError, match=r"negative|out of bounds"):
        ours(x, -1)


@pytest.mark.cover("values", crossed=["mesh"], lax=1)
@pytest.mark.parametrize("op", UFUNCS)
def test_other_axes_stay_sharded(op, mesh, implementation):
    function = with_gradient(partial(getattr(bj, f"cum{op}"), axis=1))
    x = values_for(op, (4, 6, 8), "float32")
    expected = jax.jit(function)(x)
    for spec in jax.P("a", None, "b"), jax.P("b", None), jax.P(None, "a"):
        sharded = jax.device_put(x, jax.NamedSharding(mesh, spec))
        assert_allclose(jax.jit(function)(sharded), expected, rtol=1e-5, atol=1e-5)
        assert spec[1] or not COLLECTIVE.search(compiled_text(function, sharded))


@pytest.mark.cover("values", lax=2)
@pytest.mark.parametrize("op", UFUNCS)
def test_a_symbolic_length(op, implementation):
    function = jax.jit(with_gradient(partial(getattr(bj, f"cum{op}"), axis=0, reverse=True)))
    x = values_for(op, (21, 3), "float32")
    export = jax.export.export(function, disabled_checks=bj.EXPORT_CHECKS)
    program = export(jax.export.symbolic_args_specs(x, "n, _"))
    assert_allclose(program.call(x), function(x), rtol=1e-5, atol=1e-5)
