"""`baracuda_jax.lax.reduce_window` against `jax.lax`, and `baracuda_jax.flax` against Flax."""

import inspect
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.linen import pooling
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support.compare import FLOATS
from tests.support.covering import quick, slow
from tests.support.programs import native_calls, output_of, with_gradient
from tests.support.seeds import seed_count, seeds
from tests.support.windows import MONOIDS, POOL, random_windows, small_numbers

X = small_numbers((2, 6, 7, 3), "float32")
WINDOW = (1, 2, 3, 1)


def both_passes(function, x):
    """In whole numbers, so that neither side rounds."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return [function(x)]
    y, pull_back = jax.vjp(function, x)
    return y, *pull_back(small_numbers(y.shape, y.dtype))


def assert_same(ours, theirs, x, tolerance=0):
    results = [jax.jit(both_passes, static_argnums=0)(each, x) for each in (ours, theirs)]
    for actual, expected in zip(*results, strict=True):
        assert jax.typeof(actual) == jax.typeof(expected)
        assert_allclose(np.float64(actual), np.float64(expected), tolerance, 4 * tolerance)


def through(module, *arguments):
    return lambda x: module.reduce_window(x, *arguments)


@pytest.mark.parametrize("seed", seeds(seed_count(48), quick=6))
def test_random_windows_over_any_axes(seed, x64):
    rng = np.random.default_rng(seed)
    op, dtype = rng.choice(list(MONOIDS)), rng.choice([*FLOATS, "int8", "uint8"])
    # JAX cannot differentiate a dilated maximum.
    shape, *geometry = random_windows(rng, dilates=op == "sum" or "int" in dtype)
    x = small_numbers(shape, dtype, seed, 100 if "int" in dtype else 2)
    ours, theirs = (through(module, *MONOIDS[op], *geometry) for module in (bj.lax, lax))
    assert_same(ours, theirs, x)
    assert POOL in native_calls(ours, x)


@pytest.mark.parametrize(
    ("window", "calls", "calls_apart"),
    [
        slow((2, 1, 1, 1, 1, 1), 1, 1),
        slow((1, 2, 1, 1, 2, 1), 1, 1),
        slow((2, 2, 2, 1, 1, 1), 1, 1),
        slow((2, 1, 1, 1, 1, 2), 1, 1),
        ((2, 1, 2, 1, 2, 1), 2, 1),
        ((2, 2, 2, 2, 2, 2), 2, 2),
    ],
    ids=str,
)
def test_axes_fold_into_few_calls(window, calls, calls_apart):
    x = small_numbers((3,) * 6, "float32")
    ours, theirs = (through(module, *MONOIDS["max"], window) for module in (bj.lax, lax))
    # Kept axes stay apart where there are several devices.
    assert native_calls(ours, x) == [POOL] * (calls_apart if jax.device_count() > 1 else calls)
    assert_same(ours, theirs, x)
    with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:1], "a")):
        x = jax.device_put(x, jax.P())
        assert native_calls(ours, x) == [POOL] * calls
        assert "transpose" not in str(jax.make_jaxpr(ours)(x))
        assert_same(ours, theirs, x)


def test_a_sum_in_several_calls_rounds_once():
    x = np.zeros((2, 2, 2, 2), jnp.bfloat16)
    x[:, 0, 0] = [256, 1], [-256, 0]
    assert bj.lax.reduce_window(x, 0, lax.add, x.shape).item() == 1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [((0.0, operator.add), "sum"), ((jnp.float32(-np.inf), jnp.maximum), "max")],
)
def test_other_spellings_of_an_op(ours, theirs):
    function = through(bj.lax, *ours, np.array(WINDOW), None, [[0, 0]] * 4)
    assert native_calls(function, X) == [POOL]
    assert_same(function, through(lax, *MONOIDS[theirs], WINDOW), X)


@pytest.mark.parametrize(
    ("x", "arguments"),
    [
        (X, (1.0, lax.mul, WINDOW)),
        (X, (0.0, lax.max, WINDOW)),
        (X, (0.0, lax.add, WINDOW, None, "VALID", (1, 2, 1, 1))),
        (X, (0.0, lax.add, WINDOW, None, [(0, 0), (-1, 0), (0, 0), (0, 0)])),
        (X, (0.0, lax.add, (1, 7, 1, 1))),
        (X, (0.0, lax.add, (1, 1, 1, 1))),
        (X.astype(np.complex64), (0, lax.add, WINDOW)),
        (X.astype(np.int32) << 30, (0, lax.add, WINDOW)),
        (X.astype(np.int16), (0, lax.add, WINDOW)),
        (X > 0, (False, lax.max, WINDOW)),
        ((X, X), ((0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), WINDOW)),
    ],
)
def test_what_has_no_kernel_goes_to_the_original(x, arguments):
    ours, theirs = (through(module, *arguments) for module in (bj.lax, lax))
    assert native_calls(ours, x) == []
    assert jax.tree.map(jax.typeof, ours(x)) == jax.tree.map(jax.typeof, theirs(x))
    jax.tree.map(assert_array_equal, ours(x), theirs(x))


@pytest.mark.cover("values")
@pytest.mark.parametrize("shape", [(0, 6, 7, 3), (2, 6, 7, 0), (2, 0, 7, 3)], ids=str)
@pytest.mark.parametrize("window", [WINDOW, (2, 1, 2, 1)], ids=str)
def test_empty_axes(shape, window):
    arguments = *MONOIDS["sum"], window, None, [(w - 1, w - 1) for w in window]
    assert_same(through(bj.lax, *arguments), through(lax, *arguments), np.ones(shape, np.float32))


@pytest.mark.parametrize(
    "geometry",
    [
        ((2, 2),),
        ((1, 0, 1, 1),),
        ((1, 2.0, 1, 1),),
        (WINDOW, (1, 0, 1, 1), "SAME"),
        (WINDOW, (1, 1, 1, 1), "full"),
        (WINDOW, None, [(1, 1)]),
    ],
    ids=str,
)
def test_errors_are_the_originals(geometry):
    with pytest.raises(Exception) as original:
        lax.reduce_window(X, 0.0, lax.add, *geometry)
    with pytest.raises(original.type) as ours:
        bj.lax.reduce_window(X, 0.0, lax.add, *geometry)
    assert str(ours.value) == str(original.value)


def test_a_symbolic_axis_between_pooled_ones():
    ours, theirs = (through(module, *MONOIDS["max"], (2, 1, 2, 1)) for module in (bj.lax, lax))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2, b, 7, c"), X.dtype)
    exported = jax.export.export(jax.jit(ours), disabled_checks=bj.EXPORT_CHECKS)(symbolic)
    assert POOL in exported.mlir_module()
    assert_array_equal(exported.call(X), theirs(X))


@pytest.mark.parametrize("name", bj.flax.__all__)
def test_flax_signatures(name):
    def parameters(module):
        given = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.default, each.kind) for each in given]

    assert parameters(bj.flax) == parameters(pooling)


@pytest.mark.parametrize("seed", seeds(seed_count(48), quick=6))
def test_random_flax_pools(seed):
    rng = np.random.default_rng(seed)
    name, dtype = rng.choice([*bj.flax.__all__, "avg_pool"]), rng.choice([*FLOATS, "int8", "int32"])
    sizes, window, strides, padding, _ = random_windows(rng, most_axes=4)
    # Flax fails on pairs of padding with two batch axes.
    shape = (*[2] * rng.integers(2 + isinstance(padding, str)), *sizes, rng.integers(1, 4))
    keywords = {"strides": strides if rng.random() < 0.7 else None, "padding": padding}
    if name == "avg_pool":
        keywords["count_include_pad"] = bool(rng.integers(2))

    def in_module(module):
        return lambda x: getattr(module, name)(x, window, **keywords)

    # Flax rounds each term of an average's gradient.
    tolerance = (
        4 * jnp.finfo(str(dtype) if "float" in dtype else "float32").eps * (name == "avg_pool")
    )
    with jax.enable_x64(dtype == "float64" or seed % 4 == 0):
        x = small_numbers(shape, dtype, seed)
        assert_same(in_module(bj.flax), in_module(pooling), x, float(tolerance))
        assert POOL in native_calls(in_module(bj.flax), x)


@pytest.mark.cover("values")
@pytest.mark.parametrize("count_include_pad", [False, True])
@pytest.mark.parametrize("arguments", [((9, 2),), ((2, 2), None, [(-1, 0), (1, 1)])], ids=str)
def test_flax_averages_without_a_kernel(arguments, count_include_pad):
    ours, theirs = (
        lambda x, module=module: module.avg_pool(x, *arguments, count_include_pad=count_include_pad)
        for module in (bj.flax, pooling)
    )
    assert jax.typeof(ours(X)) == jax.typeof(theirs(X))
    assert_allclose(ours(X), theirs(X))


@pytest.mark.parametrize("unset", [None, 0, ()], ids=str)
def test_flax_takes_any_false_value_as_unset(unset):
    arguments = X, (2, 2), unset, "SAME", unset
    assert_allclose(bj.flax.avg_pool(*arguments), pooling.avg_pool(*arguments))


@pytest.mark.cover("values")
@pytest.mark.parametrize(
    "dtype", quick(["int8", "uint8", "int16", "int32", "uint32"], "int8", "int16", "int32")
)
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_a_flax_average_of_integers_does_not_wrap(dtype, count_include_pad):
    def average(module, x):
        return module.avg_pool(x, (2,), padding=[(1, 0)], count_include_pad=count_include_pad)

    x = np.iinfo(dtype).max - np.array([[27], [7]], dtype)
    y = average(bj.flax, x)
    assert y.dtype == average(pooling, x).dtype
    assert_allclose(y, average(pooling, np.float32(x)), rtol=1e-6)
    assert POOL in native_calls(lambda x: average(bj.flax, x), x)
    assert bj.flax.avg_pool(np.int8([[100], [120]]), (2,)) == 110


@pytest.mark.parametrize("op", MONOIDS)
def test_an_initial_value_made_under_jit(op):
    identity, computation = MONOIDS[op]

    @jax.jit
    def ours(x):
        return bj.lax.reduce_window(x, jnp.array(identity), computation, WINDOW)

    def theirs(x):
        return lax.reduce_window(x, identity, computation, WINDOW)

    jax.tree.map(assert_array_equal, *(jax.jit(with_gradient(f))(X) for f in (ours, theirs)))
    assert native_calls(ours, X) == [POOL]


@pytest.mark.cover("values")
@pytest.mark.parametrize("op", MONOIDS)
@pytest.mark.parametrize("initial", [1.0, np.nan])
def test_a_traced_initial_value_that_is_no_identity(op, initial):
    ours = jax.jit(lambda v: bj.lax.reduce_window(X, v, MONOIDS[op][1], WINDOW))(initial)
    combine = {"sum": np.add, "max": np.maximum, "min": np.minimum}[op]
    assert_array_equal(ours, combine(lax.reduce_window(X, *MONOIDS[op], WINDOW), initial))


def test_a_flax_average_of_halves_does_not_overflow():
    assert bj.flax.avg_pool(np.full((4, 1), 30000, np.float16), [4]).item() == 30000


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((2,), TypeError, "window_shape must be a sequence"),
        (((2, 2, 2, 2),), ValueError, "window_shape must be shorter than"),
        (((2, 2), (2,)), ValueError, "strides must be a sequence of 2 ints"),
        (((2, 2), 2), TypeError, "strides must be a sequence of 2 ints"),
        (((2, 2), None, (1, 1)), ValueError, r"padding must be \(low, high\) pairs"),
    ],
)
def test_flax_errors(arguments, error, message):
    with pytest.raises(error, match=f"max_pool: {message}"):
        bj.flax.max_pool(X, *arguments)


def test_flax_is_not_imported():
    assert (
        output_of("-c", "import sys, baracuda_jax.flax; print('flax' in sys.modules)") == "False\n"
    )
