"""Reductions that skip NaN, or what a mask hides."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import baracuda_jax as bj
from tests.rolling.compare import series
from tests.support.backends import all_passes, everywhere, run
from tests.support.compare import assert_rounded_once
from tests.support.cuda_plans import assert_compiles, launches_of
from tests.support.programs import native_calls

TARGET = "baracuda_skipping_reduce"
MASKED = ["sum", "prod", "mean", "max", "min", "var", "std", "logsumexp"]
OF_NAN = [f"nan{op}" for op in (*MASKED[:-1], "argmax", "argmin")]
SHAPES = {  # the layouts of both backends
    "short rows": ((70, 11), 1),
    "odd rows": ((3, 2501), 1),
    "everything": ((150_000,), None),
    "columns": ((300, 52), 0),
    "wide columns": ((2, 37, 1101), 1),
    "planes": ((5, 7, 9, 3), (0, 2, 3)),
}


def skipping(name, x, shown, axis):
    """Hides the same elements in both ways."""
    if name in OF_NAN:
        return getattr(bj, name)(x, axis)
    start = {"initial": inf if name == "min" else -inf} if name in ("max", "min") else {}
    return getattr(bj, name)(x, axis, where=shown, **start)


def in_numpy(name, x, axis):
    x, is_empty = x.astype(np.float64), np.isnan(x).all(axis)
    with warnings.catch_warnings(action="ignore"):
        if name in ("logsumexp", "max", "min"):
            function = special.logsumexp if name == "logsumexp" else getattr(np, name)
            return function(np.nan_to_num(x, nan=inf if name == "min" else -inf), axis)
        if "arg" in name:
            filled = np.nan_to_num(x, nan=inf if "min" in name else -inf)
            return np.where(is_empty, -1, getattr(np, name[3:])(filled, axis))
        return getattr(np, "nan" + name.removeprefix("nan"))(x, axis)


def sample(name, shape, dtype):
    x = series(shape, "float64", 0.2)
    x = 1 + (x - 3) / 1000 if "prod" in name else x
    if len(shape) > 1:
        x[0], x[..., -1] = nan, nan
    return x.astype(dtype), ~np.isnan(x)


@pytest.mark.cover("values", crossed=["name", "implementation"])
@pytest.mark.parametrize("implementation", ["native", "lax", "on_cuda"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("case", SHAPES)
@pytest.mark.parametrize("name", MASKED + OF_NAN)
def test_the_kernel_agrees_with_numpy(name, case, dtype, implementation):
    shape, axis = SHAPES[case]
    axis = -2 if "arg" in name and isinstance(axis, tuple) else axis
    x, shown = sample(name, shape, dtype)
    y = run(implementation, TARGET, partial(skipping, name, axis=axis), x, shown)
    expected = np.asarray(in_numpy(name, x, axis))
    size = np.asarray(in_numpy(name, abs(x), axis)) * (20 if "prod" in name else 1)
    assert_rounded_once(y, expected, size, y.dtype if "arg" in name else x.dtype)


@pytest.mark.cover("values", crossed=["name"])
@everywhere
@pytest.mark.parametrize("shape", [(40, 300), (300, 1), (300,)])
@pytest.mark.parametrize("name", MASKED)
def test_a_broadcast_mask_and_its_gradient(name, shape, implementation):
    x = sample(name, (41, 301), "float32")[0][1:, :-1]
    shown = np.random.default_rng(1).random(shape[::-1] if shape == (40, 300) else shape) < 0.7
    x = np.where(shown, np.nan_to_num(x.T if len(shape) == 2 else x, nan=1), nan)

    def theirs(x):
        if name in ("max", "min"):
            return getattr(jnp, name)(x, 0, where=shown, initial=inf if name == "min" else -inf)
        return getattr(jax.nn if name == "logsumexp" else jnp, name)(x, 0, where=shown)

    dy = np.float32(np.arange(x.shape[1]) % 3 - 1)
    ours = all_passes(lambda x: skipping(name, x, shown, 0))
    *results, dx = run(implementation, "baracuda_fuse", ours, x, dy)
    for y in results:
        assert_allclose(np.nan_to_num(y), np.nan_to_num(np.float32(in_numpy(name, x, 0))), 2e-5)
    assert_array_equal(dx[np.isnan(x)], 0)
    expected = jax.vjp(theirs, np.nan_to_num(x, nan=1))[1](dy)[0]
    assert_allclose(dx, np.where(shown, expected, 0), 1e-3, 1e-6)


@everywhere
def test_a_masked_peak_does_not_hide_the_rest(implementation):
    function = all_passes(partial(bj.logsumexp, where=np.array([True, False])))
    *results, dx = run(implementation, TARGET, function, np.float32([0, 100]), np.float32(1))
    assert (results, dx.tolist()) == ([0, 0], [1, 0])


@everywhere
@pytest.mark.parametrize("name", MASKED)
def test_a_nan_that_is_shown_still_spreads(name, implementation):
    x, shown = np.float32([[1, nan, 3], [-0.0, nan, 2]]), np.array([[1, 1, 0], [1, 0, 1]], bool)
    function = all_passes(lambda x: skipping(name, x, shown, 1))
    for y in run(implementation, TARGET, function, x, np.ones(2, np.float32))[:2]:
        assert_allclose(y, [nan, in_numpy(name, x[1], 0)], 1e-6)


@everywhere
@pytest.mark.parametrize("prefix", ["", "nan"])
@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("mean", [3e38, nan, 3e38], 3e38),
        ("mean", [inf, nan, 1], inf),
        ("std", [-3e20, nan, 3e20], 3e20),
        ("std", [-3e-30, nan, 3e-30], 3e-30),
        ("var", [nan, 1e7, 1e7 + 2], 1),
        ("std", [nan, *[0.1] * 999], 0),
        ("max", [nan, -inf, nan], -inf),
    ],
)
def test_nothing_overflows_or_cancels(op, x, expected, prefix, implementation):
    function = all_passes(lambda own: skipping(prefix + op, own, ~np.isnan(x), 0))
    *results, dx = run(implementation, TARGET, function, np.float32(x), np.float32(1))
    assert_allclose(results, expected, 1e-6)
    assert np.isfinite(dx).all()


@pytest.mark.parametrize(("dtype", "offset"), [("int32", 1_700_000_000), ("int64", 2**62)])
def test_masked_integers_keep_their_digits(dtype, offset, implementation):
    with jax.enable_x64(dtype == "int64"):
        x, shown = np.array([0, 10, -offset, 20, 30], dtype) + offset, np.arange(5) != 2
        assert bj.var(x, where=shown) == 125
        assert bj.mean(np.array([offset + 1, 5, -offset], dtype), where=shown[1:4]) == 0.5


def test_the_position_of_a_number(implementation, x64):
    assert bj.nanargmax(np.float32([[nan, -inf], [nan, nan]]), 1).tolist() == [1, -1]


@pytest.mark.parametrize("name", ["nanmean", "nanvar", "nanstd", "nanmax", "nanprod", "logsumexp"])
def test_derivatives_of_two_orders_in_both_modes(name, x64):
    x, shown = series((3, 6), "float64", 0), np.arange(18).reshape(3, 6) % 4 > 0
    check_grads(jax.jit(lambda x: skipping(name, x + np.where(shown, 0, nan), shown, 1)), [x], 2)


def test_the_derivatives_of_weights_and_of_a_given_mean(x64):
    x, other = series((2, 3, 5), "float64", 0)
    shown = np.arange(5) != 1
    check_grads(lambda x, b: bj.logsumexp(x, 1, b, False, True, shown)[0], [x, other - 3], 1)
    check_grads(lambda x, m: bj.std(x, 1, ddof=1, where=shown, mean=m), [x, other[:, :1]], 1)


def test_a_masked_sum_is_linear(autodiff):
    function = partial(bj.sum, where=np.array([True, False, True]))
    assert jax.grad(function)(jnp.ones(3)).tolist() == [1, 0, 1]
    if autodiff == "primitive":
        assert jax.linear_transpose(function, jnp.ones(3))(2.0)[0].tolist() == [2, 0, 2]


@pytest.mark.parametrize("name", ["nanstd", "mean"])
def test_a_row_has_the_same_bits_in_any_batch(name):
    x, shown = sample(name, (5, 3000), "float32")
    function = partial(skipping, name, axis=-1)
    for batched in function, jax.vmap(function):
        assert batched(x, shown)[3].tobytes() == function(x[3], shown[3]).tobytes()


def test_it_may_stand_inside_fuse():
    x, shown = sample("mean", (4, 50), "float32")
    standardised = bj.fuse(
        lambda x: (x - bj.nanmean(x, 1, keepdims=True)) / bj.std(x, 1, keepdims=True, where=shown)
    )
    assert native_calls(standardised, x) == ["baracuda_fuse_v1"]
    mean, deviation = (in_numpy(op, x, 1)[:, None] for op in ("mean", "std"))
    assert_allclose(standardised(x), (x - mean) / deviation, 1e-5, 1e-6)


@pytest.mark.parametrize("spec", [jax.P("a", None), jax.P(None, "a")], ids=["kept", "reduced"])
@pytest.mark.parametrize("name", ["nanstd", "mean", "nanmax", "nanargmin"])
def test_a_sharded_array_is_not_gathered(name, spec, mesh):
    x, shown = sample(name, (8, 4096), "float32")
    x[3, :2048], shown[3, :2048] = nan, False
    arrays = jax.device_put((x, shown), jax.NamedSharding(mesh, spec))
    with jax.set_mesh(mesh):
        compiled = jax.jit(partial(skipping, name, axis=1)).lower(*arrays).compile()
    assert "all-gather" not in compiled.as_text()
    assert_allclose(compiled(*arrays), in_numpy(name, x, 1), 1e-5)


def test_a_sharded_mask_is_not_gathered_for_a_whole_array(mesh):
    x, shown = sample("mean", (8, 4096), "float32")
    mask = jax.device_put(shown, jax.NamedSharding(mesh, jax.P("a", None)))
    with jax.set_mesh(mesh):
        compiled = jax.jit(partial(skipping, "mean", axis=1)).lower(x, mask).compile()
    assert "all-gather" not in compiled.as_text()
    assert_allclose(compiled(x, mask), in_numpy("mean", x, 1), 1e-5)


@pytest.mark.parametrize(
    ("x", "b"),
    [
        ([0, 100], [1e30, 1e-30]),
        ([0, -20], [1, 1]),
        ([0, 0], [3e38, 3e38]),
        ([0, -88], [1, 3e38]),
        ([5, -300], [2e-38, 1]),
    ],
)
def test_weights_of_any_size_keep_their_digits(x, b):
    x, b = np.float32(x), np.float32(b)
    terms = b.astype(np.float64) * np.exp(x.astype(np.float64))
    y, dx = jax.value_and_grad(partial(bj.logsumexp, b=b))(x)
    assert_allclose(y, np.log(terms.sum()), 5e-6)  # 88 is itself only known to 4e-6
    assert_allclose(dx, terms / terms.sum(), 1e-5, 1e-37)


@pytest.mark.parametrize("name", ["mean", "var", "std"])
def test_no_rows_of_masked_integers(name):
    y = getattr(bj, name)(np.zeros((0, 3), np.int32), 1, where=True)
    assert (y.shape, y.dtype) == ((0,), np.float32)


def test_an_infinite_initial_value_for_integers():
    assert jax.jit(partial(bj.nanmin, initial=inf))(np.int32([4, 3])) == 3


@pytest.mark.cover("values")
@pytest.mark.parametrize("case", ["odd rows", "columns"])
@pytest.mark.parametrize("name", ["mean", "std", "nanargmax", "nanmin"])
def test_the_kernels_compile(name, case, compiler):
    shape, axis = SHAPES[case]
    arrays = (jax.ShapeDtypeStruct(shape, dtype) for dtype in ("bfloat16", bool))
    assert_compiles(launches_of(partial(skipping, name, axis=axis), *arrays), 90)


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("sum", [np.ones((1, 3), np.int32)], "only floats"),
        ("any", [np.ones((1, 3), np.float32)], "must be bool"),
        ("norm2", [np.ones((1, 3), np.float32)], "does not skip NaN"),
        ("norm2", [np.ones((1, 3), np.float32), np.ones((1, 3), bool)], "takes no mask"),
        ("sum", [np.ones((1, 3), np.float32), np.ones((1, 2), bool)], "its buffer has"),
        ("sum", [np.ones((1, 3), np.float32)] * 2, "the mask must be bool"),
    ],
)
def test_a_bad_direct_call_is_refused(op, operands, message):
    call = jax.ffi.ffi_call(f"{TARGET}_v1", jax.ShapeDtypeStruct((1, 1), np.float32))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        call(*operands, op=op, axes=np.int64([-1])).block_until_ready()
