"""What the public functions accept, and how they refuse the rest."""

import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import baracuda_jax as bj

X = np.arange(96, dtype=np.float32).reshape(2, 6, 8)

each_function = pytest.mark.parametrize("function", [bj.max_pool2d, bj.avg_pool2d])


@each_function
@pytest.mark.parametrize(
    "keywords",
    [
        {"window": [3, 3], "stride": [2, 2], "padding": [1, 1]},
        {"window": np.int64(3), "stride": np.uint8(2), "padding": np.int8(1)},
        {"window": np.array([3, 3]), "stride": jnp.array(2), "padding": np.ones((2, 2), int)},
        {"window": 3, "stride": 2, "padding": [1, [1, 1]], "ceil_mode": np.False_},
        {"window": jnp.array([3, 3]), "stride": 2, "padding": jnp.ones((2, 2), int)},
        {"window": 3, "stride": 2, "padding": "same_lower"},
    ],
)
def test_ways_to_write_one_geometry(function, keywords):
    expected = function(X, 3, 2, 1)
    assert_array_equal(function(X.tolist(), **keywords), expected)
    assert_array_equal(jax.jit(lambda x: function(x, **keywords))(X), expected)


@each_function
@pytest.mark.parametrize(
    ("name", "value", "error", "allowed"),
    [
        ("window", 0, ValueError, "from 1"),
        ("window", (2, -1), ValueError, "from 1"),
        ("window", (2, 2, 2), ValueError, "sequence of 2"),
        ("window", 2.0, TypeError, "an int"),
        ("window", True, TypeError, "an int"),
        ("window", None, TypeError, "an int"),
        ("window", "2", TypeError, "an int"),
        ("window", 7, ValueError, "no output"),
        ("window", 2**16, ValueError, "2**30 taps"),
        ("stride", 0, ValueError, "from 1"),
        ("stride", [1], ValueError, "sequence of 2"),
        ("stride", 2**31, ValueError, "2**31 - 1"),
        ("dilation", -1, ValueError, "from 1"),
        ("padding", -1, ValueError, "from 0"),
        ("padding", [(0, 1), (0, -1)], ValueError, "from 0"),
        ("padding", [(0, 1, 2), 0], ValueError, "(low, high)"),
        ("padding", (1, 1, 1, 1), ValueError, "sequence of 2"),
        ("padding", "full", ValueError, "SAME_LOWER"),
        ("padding", 0.5, TypeError, "an int"),
        ("padding", 2**31 - 1, ValueError, "2**48 elements"),
        ("ceil_mode", "no", TypeError, "True or False"),
        ("channels_last", None, TypeError, "True or False"),
    ],
)
def test_a_bad_argument_is_named(function, name, value, error, allowed):
    with pytest.raises(error) as caught:
        jax.eval_shape(lambda x: function(x, **{"window": 2, name: value}), X)
    assert str(caught.value).startswith(f"{function.__name__}: {name} must")
    assert repr(value) in str(caught.value)
    assert allowed in str(caught.value)


@pytest.mark.parametrize("divisor", [1e-37, -1e-37, 1e37])
def test_the_most_extreme_divisors(implementation, divisor):
    y = bj.avg_pool1d(np.array([1, 2, 0, 0], np.float32), 2, divisor=divisor)
    np.testing.assert_allclose(y, [3 / divisor, 0], rtol=1e-6)


@pytest.mark.parametrize(
    "divisor", [0, 1e-40, -1e39, np.nan, np.inf, 10**400, "3", True, 1j, [3]], ids=type
)
def test_a_bad_divisor(divisor):
    with pytest.raises((TypeError, ValueError), match="avg_pool2d: divisor must"):
        bj.avg_pool2d(X, 2, divisor=divisor)


KEY, SAMPLES, INDICES = jax.random.key(0), np.zeros((2, 2), np.float32), np.zeros(X.shape, np.int32)
# Calls that work.
CALLS = {
    "lp_pool2d": {"x": X, "window": 2},
    "adaptive_avg_pool2d": {"x": X, "output_size": 2},
    "adaptive_max_pool2d": {"x": X, "output_size": [None, np.int8(2)]},
    "fractional_max_pool2d": {"x": X, "window": 2, "output_size": 3, "samples": SAMPLES},
    "max_unpool2d": {"y": X, "indices": INDICES, "output_size": 9},
    "pool": {"x": X, "op": "sum", "window": [2, 2]},
    "max_pool_backward": {"dy": X, "indices": INDICES, "input_size": (12, 16), "window": (2, 2)},
}
BY_RATIO, BY_KEY = {"output_size": None}, {"samples": None}


@pytest.mark.parametrize(
    ("function", "changes", "error", "message"),
    [
        *[
            ("lp_pool2d", {"p": p}, ValueError, "p must be above 0")
            for p in (0, -1, np.nan, -np.inf)
        ],
        ("lp_pool2d", {"p": "2"}, TypeError, "p must be a real number; got '2'"),
        ("lp_pool2d", {"x": INDICES}, TypeError, "x must have dtype .* float64; got int32"),
        ("adaptive_avg_pool2d", {"output_size": 0}, ValueError, "output_size must be from 1"),
        ("adaptive_avg_pool2d", {"output_size": [2]}, ValueError, "output_size must .* of 2"),
        ("adaptive_avg_pool2d", {"output_size": 2**30}, ValueError, "output_size must leave"),
        ("adaptive_max_pool2d", {"output_size": 1.5}, TypeError, "output_size must be an int"),
        ("adaptive_max_pool2d", {"x": X[:, :0]}, ValueError, "x must have an element"),
        (
            "fractional_max_pool2d",
            {"output_size": 6},
            ValueError,
            r"output_size must give .*\(6, 6\)",
        ),
        ("fractional_max_pool2d", {"output_size": 0}, ValueError, "output_size must be from 1"),
        ("fractional_max_pool2d", {"output_ratio": 0.5}, ValueError, "exactly one .* got both"),
        ("fractional_max_pool2d", BY_RATIO, ValueError, "exactly one .*output_ratio.* got neither"),
        *[
            (
                "fractional_max_pool2d",
                BY_RATIO | {"output_ratio": r},
                ValueError,
                "output_ratio must",
            )
            for r in (0, 0.1, 1, 1.5, np.nan, np.inf, [0.5])
        ],
        ("fractional_max_pool2d", {"key": KEY}, ValueError, "exactly one of key and .* got both"),
        ("fractional_max_pool2d", BY_KEY, ValueError, "exactly one of key and .* got neither"),
        *[
            ("fractional_max_pool2d", BY_KEY | {"key": key}, TypeError, "key must be one key")
            for key in (0, "seed", jax.random.split(KEY))
        ],
        ("fractional_max_pool2d", {"samples": SAMPLES[0]}, ValueError, r"samples must .*\(2, 2\)"),
        (
            "fractional_max_pool2d",
            {"samples": INDICES},
            TypeError,
            "samples must have dtype float32",
        ),
        ("max_unpool2d", {"indices": X}, TypeError, "indices must have dtype int8.* got float32"),
        ("max_unpool2d", {"indices": INDICES[0]}, ValueError, r"indices must .*\(2, 6, 8\)"),
        ("max_unpool2d", {"output_size": (3, 0)}, ValueError, "output_size must be from 1"),
        ("max_unpool2d", {"output_size": 2**16}, ValueError, "output_size must .*jax_enable_x64"),
        (
            "max_unpool2d",
            {"output_size": 2},
            ValueError,
            "output_size must be .*not its window.* at least 8 .*got 2",
        ),
        ("max_unpool2d", {"y": INDICES}, TypeError, "y must have dtype float16"),
        ("pool", {"op": "median"}, ValueError, 'op must be "sum", .* got .median.'),
        ("pool", {"window": 2}, TypeError, "window must be a sequence"),
        ("pool", {"window": [1] * 4}, ValueError, "window must be a sequence of 1, 2 or 3"),
        ("pool", {"return_indices": True}, ValueError, 'return_indices must be False for op "sum"'),
        ("pool", {"dtype": np.int32}, TypeError, "dtype must be float16.* for x of float32"),
        ("pool", {"dtype": "wide"}, TypeError, "dtype must be .* got 'wide'"),
        ("pool", {"x": INDICES, "dtype": np.uint32}, TypeError, "dtype must be .* or int32"),
        ("pool", {"x": INDICES, "op": "abs_max"}, TypeError, 'x must .* op "abs_max"; got int32'),
        ("pool", {"propagate_nan": "no"}, TypeError, "propagate_nan must be True or False"),
        ("max_pool_backward", {"input_size": 16}, ValueError, r"dy must have shape \(2, 8, 8\)"),
        ("max_pool_backward", {"window": 2}, TypeError, "window must be a sequence"),
        ("max_pool_backward", {"indices": INDICES > 0}, TypeError, "indices must .* got bool"),
        ("max_pool_backward", {"indices": INDICES[0]}, ValueError, "indices must have shape"),
        ("max_pool_backward", {"dtype": np.int32}, TypeError, "dtype must be float16"),
    ],
)
def test_a_bad_argument_of_one_op(function, changes, error, message):
    jax.eval_shape(lambda: getattr(bj, function)(**CALLS[function]))
    with pytest.raises(error, match=f"^{function}: {message}"):
        jax.eval_shape(lambda: getattr(bj, function)(**CALLS[function] | changes))


def test_samples_may_be_a_list_of_python_floats(x64):
    assert bj.fractional_max_pool1d(np.arange(7.0), 2, 4, samples=[0.5]).tolist() == [1, 3, 5, 6]


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("max_pool2d", "kernel_size", "window"),
        ("min_pool1d", "window_shape", "window"),
        ("avg_pool3d", "strides", "stride"),
        ("avg_pool2d", "divisor_override", "divisor"),
        ("lp_pool2d", "norm_type", "p"),
        ("max_unpool2d", "kernel_size", "output_size"),
        ("pool", "padding_mode", "mode"),
        ("pool", "skipna", "propagate_nan"),
        ("cumsum", "dim", "axis"),
        ("segment_sum", "index", "segment_ids"),
    ],
)
def test_the_keyword_of_another_library(name, theirs, ours):
    with pytest.raises(TypeError, match=f"^{name}: there is no {theirs}; use {ours}$"):
        getattr(bj, name)(X, **{theirs: 2})


def test_a_wrong_call_names_the_public_function():
    with pytest.raises(TypeError, match=r"^adaptive_avg_pool2d: missing .*'output_size'"):
        bj.adaptive_avg_pool2d(np.ones((4, 4)))
    with pytest.raises(TypeError, match=r"^max_pool1d: .*unexpected keyword argument 'leap'"):
        bj.max_pool1d(np.ones(4), 2, leap=2)


def test_a_bare_pair_in_one_dimension_is_ambiguous():
    with pytest.raises(ValueError, match=r"max_pool1d: padding .* \[\(low, high\)\]; got \(1, 2\)"):
        bj.max_pool1d(X, 2, padding=(1, 2))


@each_function
@pytest.mark.parametrize("dtype", ["int4", "complex64", "float8_e4m3fn"])
def test_an_unsupported_dtype(function, dtype):
    with pytest.raises(TypeError, match=f"x must have dtype float16.*; got {dtype}"):
        function(jnp.zeros((4, 4), dtype), 2)


@each_function
def test_a_bad_input(function):
    with pytest.raises(TypeError, match="x must be an array; got 'image'"):
        function("image", 2)
    with pytest.raises(TypeError, match="x must be an array"):
        function([[10**30]], 1)
    with pytest.raises(ValueError, match=r"at least 3 axes.*got shape \(6, 8\)"):
        function(X[0], 2, channels_last=True)
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("h, 8"), jnp.float32)
    with pytest.raises(ValueError, match="constant pooled sizes"):
        jax.eval_shape(lambda x: function(x, 2), symbolic)


@each_function
@pytest.mark.parametrize("window", [2, (2, 2), np.array([2, 2])], ids=type)
def test_a_traced_window(function, window):
    with pytest.raises(TypeError, match=r"window must be known while tracing.*static_argnames"):
        jax.jit(function)(X, window)


def test_indices_that_would_not_fit():
    def index_type():
        x = jax.ShapeDtypeStruct((2**16, 2**16), jnp.float16)
        return jax.eval_shape(lambda x: bj.max_pool2d(x, 2, return_indices=True), x)[1].dtype

    with pytest.raises(ValueError, match=r"return_indices.*jax_enable_x64"):
        index_type()
    with jax.enable_x64(True):
        assert index_type() == jnp.int64


def test_the_lax_implementation_refuses_padding_that_it_cannot_hold():
    with bj.options(implementation="lax"), pytest.raises(ValueError, match="cannot number"):
        bj.max_pool3d(X, 1, 2**30, 2**30)


@pytest.mark.parametrize("name", ["implementation", "autodiff"])
def test_a_bad_option(name):
    refused = pytest.raises(ValueError, match=f"options: {name} must be one of .*; got 'fast'")
    with refused, bj.options(**{name: "fast"}):
        pass


def test_nested_options_keep_what_they_do_not_set():
    with bj.options(implementation="lax"), bj.options(autodiff="custom_vjp"):
        jaxpr = str(jax.make_jaxpr(lambda x: bj.max_pool2d(x, 2))(X))
    assert "native=False" in jaxpr
    assert "custom_vjp" in jaxpr


@pytest.mark.parametrize("name", [name for name in bj.__all__ if name.endswith("2d")])
def test_functions_are_documented_and_picklable(name):
    function = getattr(bj, name)
    assert "(..., H, W, C)" in function.__doc__
    assert next(iter(inspect.signature(function).parameters)) in ("x", "y")
    assert pickle.loads(pickle.dumps(function)) is function
