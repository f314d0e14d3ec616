"""Derivatives that XLA runs must find a maximum's winners, however XLA rounds its input."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj

A, B, T = np.random.default_rng(0).normal(size=(3, 5, 130)).astype(np.float32)
A[1], B[1] = A[0], B[0]  # ties share the derivative


def forward_mode(f, a, b, t):
    return jax.jvp(f, (a, b), (t, t))[1]


def second_order(f, a, b, t):
    return jax.jvp(jax.grad(lambda a: (f(a, b) ** 2).sum()), [a], [t])[1]


def reverse_mode(f, a, b, t):
    return jax.grad(lambda a: (f(a, b) * t[0]).sum())(a)


def check(derivative, ours, stock):
    lowered = jax.jit(partial(derivative, ours)).lower(A, B, T)
    with jax.enable_x64(True), jax.disable_jit():
        expected = np.asarray(derivative(stock, *map(np.float64, (A, B, T))))
    np.testing.assert_allclose(lowered.compile()(A, B, T), expected, rtol=1e-4, atol=1e-4)
    assert "optimization_barrier" in lowered.as_text()


@pytest.mark.cover("all")
@pytest.mark.parametrize("derivative", [forward_mode, second_order])
@pytest.mark.parametrize("extreme", [jnp.max, jnp.min], ids=["max", "min"])
def test_the_compared_values_are_computed_once(extreme, derivative):
    def function(a, b):
        return a * extreme(jnp.tanh(a - 0.75 * b) + 1.25 * a, 0)

    check(derivative, bj.fuse(function), function)


def after_products(reduce):
    """XLA may contract either product with the sum."""
    return lambda a, b: reduce(a * b + 1.25 * a)


IN_ONE_SEGMENT = {"segment_ids": np.zeros(len(A), np.int32), "num_segments": 1}
LOG_SUM_EXP = partial(jax.nn.logsumexp, axis=0, keepdims=True)
REDUCTIONS = {
    "max": (partial(bj.max, axis=0), partial(jnp.max, axis=0)),
    "min": (partial(bj.min, axis=0), partial(jnp.min, axis=0)),
    "logsumexp": (partial(bj.logsumexp, axis=0, keepdims=True), LOG_SUM_EXP),
    "segment_max": (
        partial(bj.segment_max, **IN_ONE_SEGMENT),
        partial(jnp.max, axis=0, keepdims=True),
    ),
    "segment_logsumexp": (partial(bj.segment_logsumexp, **IN_ONE_SEGMENT), LOG_SUM_EXP),
}


@pytest.mark.cover("all")
@pytest.mark.parametrize("derivative", [forward_mode, reverse_mode])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_in_lax(name, derivative):
    with bj.options(implementation="lax"):
        check(derivative, *map(after_products, REDUCTIONS[name]))


@pytest.mark.cover("all")
@pytest.mark.parametrize("name", ["max", "min", "logsumexp"])
def test_a_fused_reduction_in_lax(name):
    ours, stock = map(after_products, REDUCTIONS[name])
    with bj.options(implementation="lax"):
        check(reverse_mode, bj.fuse(ours), stock)
