"""Each elementwise operation of `jax.lax` on each type, and each activation of `jax.nn`.

The oracle is the same function without `fuse`: in float64, unless its result is exact.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from numpy import inf, nan
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.fuse.running import Failures, assert_near, everywhere, run, types_of
from tests.support.compare import FLOATS
from tests.support.covering import quick, slow

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES = [*FLOATS, *INTEGERS, "bool"]
TOGETHER = 8  # functions in one fused call


def unary(module, names):
    return {name: lambda a, b, name=name: getattr(module, name)(a) for name in names.split()}


def binary(names):
    return {name: getattr(lax, name) for name in names.split()}


# Each takes two arrays of one type.
OF_ANY_TYPE = binary("eq ne lt le gt ge max min") | {
    "select": lambda a, b: lax.select(a < b, b, a),
    "select_n": lambda a, b: lax.select_n(jnp.int32(a < b) + jnp.int32(a <= b), a, b, a * a),
    "stop_gradient": lambda a, b: lax.stop_gradient(a),
}
OF_NUMBERS = binary("add sub mul div rem") | unary(lax, "neg sign square")
OF_NUMBERS["clamp"] = lambda a, b: lax.clamp(b, a, jnp.full_like(a, 7))
OF_BITS = binary("bitwise_and bitwise_or bitwise_xor") | unary(lax, "bitwise_not")
OF_INTEGERS = binary("shift_left shift_right_arithmetic shift_right_logical")
OF_INTEGERS |= unary(lax, "population_count clz") | {
    "abs": lambda a, b: jnp.abs(a),
    "cube": lambda a, b: lax.integer_pow(a, 3),
    "floor_divide": jnp.floor_divide,
    "mod": jnp.mod,
    # A narrow integer must wrap before the next operation reads it.
    "wrapped": lambda a, b: lax.max(a * b, a + b) >> 1,
}
EXACT_OF_FLOATS = unary(lax, "abs floor ceil is_finite") | binary("nextafter")
EXACT_OF_FLOATS |= {
    "round_away": lambda a, b: lax.round(a, lax.RoundingMethod.AWAY_FROM_ZERO),
    "round_even": lambda a, b: lax.round(a, lax.RoundingMethod.TO_NEAREST_EVEN),
    "reduce_precision": lambda a, b: lax.reduce_precision(a, 4, 3),
    "signbit": lambda a, b: jnp.signbit(a) & (a == a),
    "copysign": lambda a, b: jnp.copysign(a, jnp.where(b == b, b, 1)),
}
ROUNDED = unary(lax, "sqrt rsqrt cbrt reciprocal exp exp2 expm1 log log1p logistic erf erfc")
ROUNDED |= unary(lax, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh lgamma")
ROUNDED |= binary("atan2 pow")
ROUNDED |= {f"power_{n}": lambda a, b, n=n: lax.integer_pow(a, n) for n in (0, 1, 2, 5, -1, -3)}
ROUNDED["pow_of_integers"] = lambda a, b: lax.pow(a, jnp.int32(jnp.clip(b, -3, 3)))
# Only later versions of JAX have these.
NEWER = unary(lax, "log2 log2p1 exp2m1 sinpi cospi tanpi asinpi acospi atanpi") | {
    "atan2pi": lambda a, b: lax.atan2pi(a, b),
    "fma": lambda a, b: lax.fma(a, a, abs(b)),
    "fmuladd": lambda a, b: lax.fmuladd(a, a, abs(b)),
    "polynomial": lambda a, b: lax.polynomial(abs(a), [1, abs(b), 3]),
}
ROUNDED |= {name: function for name, function in NEWER.items() if hasattr(lax, name)}
# What a function's error scales with, where that is not its value.
MAGNITUDES = {
    "lgamma": lambda a, y: abs(y) + 1 + abs(a),  # it is a difference near its zeros
    "exp2": lambda a, y: abs(y) * (1 + abs(a) / 8),  # JAX defines it as exp(a * log(2))
}
# In float64, some versions of XLA miss these by over 100 last places. The kernels must not.
BETTER_THAN_XLA = {"log1p": np.log1p, "atanh": np.arctanh, "erfc": np.vectorize(math.erfc)}

ACTIVATIONS = unary(
    nn,
    "celu elu gelu hard_sigmoid hard_silu hard_tanh identity leaky_relu log_sigmoid mish relu "
    "relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus tanh",
) | {
    "exact_gelu": lambda a, b: nn.gelu(a, approximate=False),
    "log1mexp": lambda a, b: nn.log1mexp(abs(a) + 0.125),
    "prelu": nn.leaky_relu,
}


def fused(functions):
    """A few fused calls, which give a dict of all the results."""
    names = list(functions)
    parts = [names[start : start + TOGETHER] for start in range(0, len(names), TOGETHER)]
    calls = [bj.fuse(plain({name: functions[name] for name in part})) for part in parts]
    return lambda a, b: {name: y for call in calls for name, y in call(a, b).items()}


def plain(functions):
    return lambda a, b: {name: function(a, b) for name, function in functions.items()}


def in_float64(function, *arrays):
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda array: array.astype(np.float64), arrays)
        return jax.tree.map(np.asarray, jax.jit(function)(*wide))


def pairs_of(dtype):
    """Each pair of the special values of the type, and some random pairs."""
    random = np.random.default_rng(0)
    if dtype == "bool":
        special, drawn = [False, True], random.random((2, 50)) < 0.5
    elif dtype in INTEGERS:
        limits = np.iinfo(dtype)
        special = [0, 1, 2, 7, -1, -7, limits.bits - 1, limits.bits, 100, limits.max // 2 + 1]
        special = [each for each in special if each >= limits.min] + [limits.min, limits.max]
        drawn = random.integers(limits.min, limits.max, (2, 200), dtype, endpoint=True)
    else:
        special = [0.0, 1e-3, 0.5, 1, 1.5, 2, 2.5, 3, 20.25, 300, 6e4, inf]
        special = [*special, *(-each for each in special), nan]
        drawn = random.normal(size=(2, 500)) * 2.0 ** random.integers(-6, 5, (2, 500))
    crossed = np.array(list(itertools.product(special, repeat=2)), dtype).T
    return np.concatenate([crossed, drawn.astype(dtype)], 1)


def check_exact(implementation, functions, a, b):
    with types_of(a.dtype):
        actual = run(implementation, fused(functions), a, b)
        expected = jax.jit(plain(functions))(a, b)
    assert_all_equal(actual, expected)


def assert_all_equal(actual, expected):
    with Failures() as failures, np.errstate(invalid="ignore"):  # some bits are a signalling NaN
        for name, y in expected.items():
            with failures.of(name):
                assert actual[name].dtype == y.dtype
                wide = np.float64 if jnp.issubdtype(y.dtype, jnp.floating) else y.dtype
                assert_array_equal(actual[name].astype(wide), np.asarray(y).astype(wide))


few = pytest.mark.cover("values", lax=1)
few_without_lax = pytest.mark.cover("values", lax=0)  # of programs that compile slowly


@few
@everywhere
@pytest.mark.parametrize(
    "dtype", quick(TYPES, "float32", "bfloat16", "int8", "uint32", "int64", "bool")
)
def test_exact_operations(implementation, dtype):
    functions = OF_ANY_TYPE | (OF_NUMBERS if dtype != "bool" else {})
    functions |= EXACT_OF_FLOATS if dtype in FLOATS else OF_BITS
    functions |= OF_INTEGERS if dtype in INTEGERS else {}
    if dtype in FLOATS:  # a GPU's XLA divides approximately, and the next after 0 is subnormal
        del functions["div"]
        functions["nextafter"] = lambda a, b: lax.nextafter(jnp.where(a == 0, 1, a), b)
    check_exact(implementation, functions, *pairs_of(dtype))


@pytest.mark.parametrize("implementation", ["native", slow("on_cuda")])
def test_division_is_correctly_rounded(implementation):
    """Otherwise the floor of a whole quotient may be one less, as in the gradient of `rem`."""
    a = np.arange(1, 257, dtype=np.float32)
    divide = bj.fuse(lambda a, b: (a / b, jnp.floor(a / b), b / b))
    quotients, floors, ones = run(implementation, divide, a, a[:, None])
    assert_array_equal(quotients, a / a[:, None])
    assert_array_equal(floors, a // a[:, None])
    assert_array_equal(ones, 1)


@few
@everywhere
@pytest.mark.parametrize("dtype", quick(TYPES, "float32", "float16", "int32", "uint64"))
def test_casts(implementation, dtype):
    functions = {to: lambda a, b, to=to: lax.convert_element_type(a, to) for to in TYPES}
    functions |= {
        f"bits as {to}": lambda a, b, to=to: lax.bitcast_convert_type(jnp.where(a == a, a, 1), to)
        for to in FLOATS + INTEGERS
        if dtype != "bool" and jnp.dtype(to).itemsize == jnp.dtype(dtype).itemsize
    }
    a, b = pairs_of(dtype)
    with jax.enable_x64(True):
        actual = run(implementation, fused(functions), a, b)
        assert_all_equal(actual, jax.jit(plain(functions))(a, b))


@few
@everywhere
@pytest.mark.parametrize("dtype", quick(FLOATS, "float32", "float64"))
def test_rounded_operations(implementation, dtype):
    functions, (a, b) = ROUNDED | binary("div"), pairs_of(dtype)
    with types_of(dtype):
        actual = run(implementation, fused(functions), a, b)
    with Failures() as failures, np.errstate(all="ignore"):
        for name, y in in_float64(plain(functions), a, b).items():
            if name in BETTER_THAN_XLA and implementation != "lax":
                y = BETTER_THAN_XLA[name](a.astype(np.float64))
            magnitude = MAGNITUDES.get(name, lambda a, y: y)(a.astype(np.float64), y)
            with failures.of(name):
                assert_near(actual[name], y, magnitude, dtype)


def widened(a):
    return a.astype(jnp.promote_types(a.dtype, jnp.float32))


def with_derivatives(function, wrap):
    def both(a, b, dy):
        y, vjp = jax.vjp(wrap(function), a, b)
        return y, *vjp(dy)

    return both


def check_derivatives(implementation, functions, a, b):
    """Errors scale with 1 and a moderate `a` too, as JAX's rules hold `a * (1 - tanh(a)**2)`."""
    terms = 1 + np.minimum(abs(a.astype(np.float64)), 8)
    dy = np.random.default_rng(1).uniform(0.5, 1, a.shape).astype(a.dtype)

    def each(wrap):
        return lambda *arrays: {n: with_derivatives(f, wrap)(*arrays) for n, f in functions.items()}

    with types_of(a.dtype):
        actual = run(implementation, each(bj.fuse), a, b, dy, calls=len(functions))
    with Failures() as failures:
        for name, results in in_float64(each(lambda f: f), a, b, dy).items():
            for what, ours, exact in zip(["y", "da", "db"], actual[name], results, strict=True):
                with failures.of(f"{what} of {name}"):
                    assert_near(ours, exact, abs(exact) + terms, a.dtype)


@few_without_lax
@everywhere
@pytest.mark.parametrize("dtype", quick(FLOATS, "float32"))
def test_derivatives_of_operations(implementation, dtype):
    functions = ROUNDED | OF_NUMBERS | binary("max min") | unary(lax, "abs floor")
    functions["acosh"] = lambda a, b: lax.acosh(a + 1)
    if implementation == "lax":  # a GPU's XLA divides approximately, so no quotient may be whole
        functions["rem"] = lambda a, b: lax.rem(a + 2**-8, b)
    if jnp.dtype(dtype).itemsize == 2:  # JAX's own rules for these round a constant to the type
        for name in {"cbrt", "erf", "erfc", *NEWER} & set(ROUNDED):
            functions[name] = lambda a, b, f=ROUNDED[name]: f(widened(a), widened(b)).astype(
                a.dtype
            )
    a, b = np.random.default_rng(0).integers(16, 112, (2, 200)) / 128  # with ties
    check_derivatives(implementation, functions, a.astype(dtype), b.astype(dtype))


@few_without_lax
@everywhere
@pytest.mark.parametrize("dtype", quick(["float32", "float64"], "float32"))
def test_activations(implementation, dtype):
    """At their kinks too, where each has a derivative of its own choice."""
    a = np.concatenate([np.arange(-8, 8, 1 / 16), [-1e4, -60, -20, 20, 60, 1e4]]).astype(dtype)
    functions = dict(ACTIVATIONS)
    # It cancels far below 0, as JAX writes it.
    functions["squareplus"] = lambda a, b: nn.squareplus(jnp.maximum(a, -8))
    check_derivatives(implementation, functions, a, np.cos(a))


@few_without_lax
@everywhere
@pytest.mark.parametrize("dtype", quick(["bfloat16", "float16"], "bfloat16"))
def test_activations_of_half_types(implementation, dtype):
    """Intermediates may be rounded or not, and JAX rounds constants, so this allows more."""
    a = np.arange(-4, 4, 1 / 16).astype(dtype)
    actual, eps = run(implementation, fused(ACTIVATIONS), a, a), float(jnp.finfo(dtype).eps)
    with Failures() as failures:
        for name, y in in_float64(plain(ACTIVATIONS), a, a).items():
            with failures.of(name):
                assert actual[name].dtype == dtype
                assert (abs(actual[name].astype(np.float64) - y) <= 2 * eps * (1 + abs(y))).all()


@few_without_lax
@everywhere
def test_functions_of_jax_nn_that_split_or_reduce(implementation):
    functions = unary(nn, "softmax log_softmax standardize") | {
        "glu": lambda a, b: nn.glu(jnp.broadcast_to(a, (2, *a.shape)) * b[0], 0)[0],
        "logsumexp": lambda a, b: a - nn.logsumexp(b, -1, keepdims=True),
        "one_hot": lambda a, b: b * nn.one_hot(jnp.argmax(a, -1), a.shape[-1], dtype=a.dtype),
        "masked_softmax": lambda a, b: nn.softmax(a, where=b > 0),
    }
    a, b = np.random.default_rng(0).normal(size=(2, 5, 24)).astype(np.float32)
    check_derivatives(implementation, functions, a, b)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_functions(implementation, dtype):
    functions = unary(lax, "digamma erf_inv")
    a = np.random.default_rng(0).uniform(-1, 1, 200).astype(dtype)
    with types_of(dtype):
        actual = run(implementation, fused(functions), a, a)
    for name, y in in_float64(plain(functions), a, a).items():
        assert_near(actual[name], y, y * y + 1, dtype)  # near a pole, the slope is about y * y


def test_operations_on_cuda():
    check_exact("on_cuda", dict(itertools.islice(OF_INTEGERS.items(), TOGETHER)), *pairs_of("int8"))
