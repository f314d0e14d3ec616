"""`baracuda_jax.lax` against `jax.lax`."""

import inspect
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.programs import native_calls

X = np.random.default_rng(0).choice([-2, -1, 1, 1, 2], (3, 4, 5))
REDUCE = ["baracuda_reduce_v1"]


def assert_same(name, operand, *arguments, calls):
    def through(module):
        return lambda x: getattr(module, name)(x, *arguments)

    assert native_calls(through(bj.lax), operand) == calls
    actual, expected = through(bj.lax)(operand), through(lax)(operand)
    assert jax.tree.map(jax.typeof, actual) == jax.tree.map(jax.typeof, expected)
    jax.tree.map(assert_array_equal, actual, expected)


@pytest.mark.parametrize("name", bj.lax.__all__)
def test_the_signature_is_the_original(name):
    def parameters(module):
        given = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.default) for each in given if each.kind < each.KEYWORD_ONLY]

    assert parameters(bj.lax) == parameters(lax)


@pytest.mark.parametrize(
    "name", [name for name in bj.lax.__all__ if name.startswith("reduce_") and "window" not in name]
)
def test_keywords_go_to_the_original(name, monkeypatch):
    x, ours = X.astype(np.int32), getattr(bj.lax, name)
    assert native_calls(lambda x: ours(x, [0], out_sharding=None), x) == REDUCE
    with pytest.raises(TypeError, match="unexpected keyword argument 'unknown'"):
        ours(x, [0], unknown=None)
    monkeypatch.setattr(lax, name, lambda operand, axes, **keywords: keywords)
    assert ours(x, [0], out_sharding=jax.P()) == {"out_sharding": jax.P()}


@pytest.mark.cover("values")
@pytest.mark.parametrize("axes", [[2, 0], (np.int64(1),), ()], ids=str)
@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("reduce_sum", ["bfloat16", "int8", "uint16"]),
        ("reduce_prod", ["float32", "int8"]),
        ("reduce_max", ["float16", "uint32", "bool"]),
        ("reduce_min", ["float32", "int16", "bool"]),
        ("reduce_and", ["bool", "int8", "uint64"]),
        ("reduce_or", ["bool", "uint8", "int32"]),
    ],
)
def test_a_reduction_keeps_its_type(name, dtypes, axes, x64):
    for dtype in dtypes:
        x = (
            X > -2
            if dtype == "bool"
            else (X * (60 if "int" in dtype else 1)).astype(jnp.dtype(dtype))
        )
        assert_same(name, x, axes, calls=REDUCE)
        assert_same(name, x[:, :0], (1,), calls=[])


@pytest.mark.cover("values")
@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("index_dtype", [np.int32, np.uint8, int])
def test_an_index_has_the_type_asked_for(name, index_dtype):
    assert_same(name, X.astype(np.float32), 1, index_dtype, calls=REDUCE)


def test_an_index_that_would_wrap_is_refused():
    with pytest.raises(
        ValueError, match="argmax: the result must fit in int8, which is index_dtype"
    ):
        bj.lax.argmax(np.zeros(129), 0, np.int8)


@pytest.mark.parametrize(
    ("dtype", "init", "computation", "calls"),
    [
        ("float32", 0.0, lax.add, REDUCE),
        ("float32", np.float32(0), operator.add, REDUCE),
        ("float32", jnp.ones(()), jnp.multiply, REDUCE),
        ("bfloat16", -np.inf, lax.max, REDUCE),
        ("int8", np.int8(127), lax.min, REDUCE),
        ("uint8", np.uint8(255), lax.bitwise_and, REDUCE),
        ("bool", False, lax.bitwise_or, REDUCE),
        ("float32", 1.5, lax.max, []),
        ("int32", 0, lax.bitwise_xor, []),
        ("float32", 0.0, lambda a, b: lax.max(abs(a), abs(b)), []),
        ("complex64", np.complex64(0), lax.add, []),
    ],
)
def test_reduce(dtype, init, computation, calls):
    assert_same("reduce", X.astype(jnp.dtype(dtype)), init, computation, (0, 2), calls=calls)


def test_what_has_no_kernel_goes_to_jax():
    pair = X.astype(np.int32), X.astype(np.float32)
    assert_same("reduce", pair, (0, 1.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), [1], calls=[])
    assert_same("reduce_sum", X.astype(np.complex64), [1], calls=[])
    assert_same("reduce_max", jnp.full((2, 3), 1.0), [1], calls=[])  # weakly typed
    traced = jax.jit(lambda x, init: bj.lax.reduce(x, init, lax.max, [0, 1, 2]))
    assert traced(pair[0], 7) == 7


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("reduce_sum", (X, (-1,))),
        ("reduce_sum", (X, (1, 1))),
        ("reduce_sum", (X, 1)),
        ("reduce_prod", (X > 0, (1,))),
        ("reduce_max", (X, (3,))),
        ("reduce_and", (X * 1.0, (0,))),
        ("argmax", (X, -1, np.int32)),
        ("argmax", (X, 0, np.float32)),
        ("argmin", (X[:0], 0, np.int32)),
        ("argmax", (X[:, :0], np.int8(1), np.uint8)),
        ("cumsum", (X, -1)),
        ("reduce", (X * 1.0, (0, 0), lax.add, (0,))),
        ("reduce_window", (X * 1.0, 0.0, lax.add, (2, 2))),
    ],
)
def test_errors_are_the_originals(name, arguments):
    with pytest.raises((TypeError, ValueError)) as expected:
        getattr(lax, name)(*arguments)
    with pytest.raises(expected.type) as actual:
        getattr(bj.lax, name)(*arguments)
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("name", ["reduce_sum", "reduce_prod", "reduce_max", "reduce_min"])
def test_gradients(name):
    def gradient(module):
        weights = np.arange(4.0)
        return jax.jit(jax.grad(lambda x: (getattr(module, name)(x, (0, 2)) * weights).sum()))

    x = X.astype(np.float32)
    assert native_calls(gradient(bj.lax), x)[-1] == "baracuda_reduce_backward_v1"
    np.testing.assert_allclose(gradient(bj.lax)(x), gradient(lax)(x), rtol=1e-6)
