"""Each elementwise operation of an expression on the CPU, against NumPy or Python's integers."""

import operator

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.fuse.by_hand import COMPARISONS, NUMPY, TYPES, Expression, is_float
from tests.support.covering import slow
from tests.support.cpu_plans import needs_the_requested_instruction_set

pytestmark = needs_the_requested_instruction_set

TINY, LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
SPECIAL = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 1.5, -2.5, 3, 1e30, -1e30]
INTEGERS = ["int32", "uint32", "int64", "uint64"]
# The functions of ffi/cpu/simd/functions.h, and the most that each is off, in ULPs.
MOST_ULPS = {
    "exp": 3,
    "exp2": 3,
    "expm1": 3,
    "log": 1,
    "log1p": 2,
    "logistic": 4,
    "tanh": 3,
    "erf": 3,
    "erfc": 7,
    "sin": 2,
    "cos": 2,
}


def results_of(op, *arrays, **details):
    e = Expression(np.broadcast_shapes(*(array.shape for array in arrays)))
    e.store(e.node(op, *map(e.load, arrays), **details))
    return e.run()[0]


def assert_same(got, wanted):
    """Tells zeros apart, but not NaNs."""
    assert_array_equal(got, wanted)
    assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


def arguments_for(count):
    rng = np.random.default_rng(0)
    edges = np.float32([np.log(LARGEST), np.log(TINY), 88, 128, 127, -126, 1, -1, 4, 9.19, 2**15])
    edges = np.concatenate([edges, np.float32(np.pi / 2 * rng.integers(1, 20_000, 200))])
    near = (edges.view(np.int32)[:, None] + np.arange(-8, 9, dtype=np.int32)).view(np.float32)
    x = [rng.integers(0, 2**32, count, np.uint32).view(np.float32), near.ravel(), SPECIAL]
    x += [rng.uniform(-limit, limit, count) for limit in (1.2, 10, 130)]
    x = np.concatenate([np.float32(each) for each in x])
    return x[~(abs(x) < TINY) | (x == 0)]


@pytest.mark.parametrize("count", [10_000, slow(2_000_000)])
@pytest.mark.parametrize("op", MOST_ULPS)
def test_error_of_a_function(op, count):
    x = arguments_for(count)
    got = results_of(op, x)
    with np.errstate(all="ignore"):
        exact = NUMPY[op](np.float64(x))
        wanted = np.float32(exact)
    is_exact = ~np.isfinite(wanted) | ~np.isfinite(x) | (x == 0)
    assert_same(got[is_exact], wanted[is_exact])
    got, exact = got[~is_exact], exact[~is_exact]
    ulps = abs(got - exact) / 2.0 ** (np.frexp(np.maximum(abs(exact), TINY))[1] - 24)
    ulps[(got == 0) & (abs(exact) < TINY * (1 + 1e-6))] = 0  # XLA's threads flush subnormals
    assert ulps.max() <= MOST_ULPS[op], x[~is_exact][ulps.argmax()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_the_c_library(dtype):
    e = Expression((300,))
    x, y = (e.load(e.rng.uniform(0.1, 0.9, 300).astype(dtype)) for _ in range(2))
    others = "rsqrt", "tan", "asin", "acos", "sinh", "cosh", "asinh", "atanh", "cbrt", "lgamma"
    for op in *MOST_ULPS, *others:
        e.store(x.then(op))
    for result in (x + 1).then("acosh"), x.then("atan2", y), x.then("pow", y):
        e.store(result)
    e.check(words=4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_operations_on_floats(dtype):
    whole = 2.0 ** np.finfo(dtype).nmant
    values = np.array([*SPECIAL, whole - 0.5, 0.5 - whole, whole + 1, 0.3, -0.3], dtype)
    a, b = np.meshgrid(values, np.tile(values, 2), indexing="ij")
    with np.errstate(all="ignore"):
        for op in "negate", "absolute", "floor", "ceil", "round_even", "sqrt":
            assert_same(results_of(op, b), NUMPY[op](b))
        for op in "add", "subtract", "multiply", "divide", "remainder", *COMPARISONS:
            for given in (a, b), (a[:, :1], b), (b, a[:, :1]):
                assert_same(results_of(op, *given), NUMPY[op](*given))
        for op in "maximum", "minimum":
            assert_array_equal(results_of(op, a, b), NUMPY[op](a, b))
        assert_same(results_of("multiply_add", a, b, b), a * b + b)
    assert_same(results_of("select", a < b, a, b[:1]), np.where(a < b, a, b))


def integers(dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 2, 7, 31, 32, 33, 63, 64, -1, -2, -7, 2**24 + 1, 2**31, info.min, info.max]
    return wrapped(values, dtype)


def wrapped(values, dtype):
    return np.uint64([value % 2**64 for value in values]).astype(dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_operations_on_integers(dtype):
    width = 8 * np.dtype(dtype).itemsize

    def quotient(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1

    unary = {
        "negate": operator.neg,
        "absolute": abs,
        "not": operator.invert,
        "count_ones": lambda a: (a % 2**width).bit_count(),
        "leading_zeros": lambda a: width - (a % 2**width).bit_length(),
    }
    binary = {
        "divide": quotient,
        "remainder": lambda a, b: a - quotient(a, b) * b,
        "shift_left": lambda a, b: a << min(b % 2**width, width),
        "shift_right": lambda a, b: a >> min(b % 2**width, width),
    }
    a, b = (each.ravel() for each in np.meshgrid(integers(dtype), integers(dtype)))
    for functions, given in (unary, [a]), (binary, [a, b]):
        for op, function in functions.items():
            wanted = wrapped(map(function, *(each.tolist() for each in given)), dtype)
            assert_array_equal(results_of(op, *given), wanted, op)
    for op in "add", "subtract", "multiply", "maximum", "minimum", "and", "or", "xor", *COMPARISONS:
        assert_array_equal(results_of(op, a, b), NUMPY[op](a, b), op)


def test_operations_on_bools():
    a, b = np.random.default_rng(0).random((2, 50)) < 0.5
    for op, given in ("not", [a]), ("and", [a, b]), ("or", [a, b]), ("xor", [a, b]):
        assert_array_equal(results_of(op, *given), NUMPY[op](*given))
    assert_array_equal(results_of("select", a, b, ~a), np.where(a, b, ~a))


@pytest.mark.parametrize("source", ["bool", "float32", "float64", *INTEGERS])
def test_conversions(source):
    limits = [sign * 2.0**bits for bits in (31, 32, 63, 64) for sign in (1, -1)]
    x = integers(source) if source in INTEGERS else np.array([*SPECIAL, *limits, 2e9], source)
    for target in "bool", "float32", "float64", *INTEGERS:
        if is_float(source) and target in INTEGERS:
            info = np.iinfo(target)
            wanted = [int(min(max(v, info.min), info.max)) if v == v else 0 for v in x.tolist()]
        else:
            wanted = x.astype(target)
        assert_array_equal(results_of("convert", x, dtype=target), np.array(wanted, target))
        if x.itemsize == np.dtype(target).itemsize > 1:
            assert results_of("bitcast", x, dtype=target).tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("word", "narrow"),
    [
        *((word, half) for word in ("float32", "float64") for half in ("float16", "bfloat16")),
        *(("int32", narrow) for narrow in ("int8", "uint8", "int16", "uint16")),
    ],
)
def test_narrowing(word, narrow):
    ties = [1 + odd * 2.0**-bits for odd in (1, 3) for bits in (8, 11)]
    x = np.float32([*SPECIAL, *ties, 0.1, 65520]).astype(word) if is_float(word) else integers(word)
    with np.errstate(over="ignore"):
        wanted = x.astype(jnp.dtype(narrow)).astype(word)
    assert_same(results_of("narrow", x, immediate=TYPES.index(narrow)), wanted)
