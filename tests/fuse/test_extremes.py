"""Derivatives that XLA runs must find a maximum's winners, however XLA rounds its input."""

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


@pytest.mark.cover("all")
@pytest.mark.parametrize("derivative", [forward_mode, second_order])
@pytest.mark.parametrize("extreme", [jnp.max, jnp.min], ids=["max", "min"])
def test_the_compared_values_are_computed_once(extreme, derivative):
    def function(a, b):
        return a * extreme(jnp.tanh(a - 0.75 * b) + 1.25 * a, 0)

    lowered = jax.jit(lambda *x: derivative(bj.fuse(function), *x)).lower(A, B, T)
    assert "optimization_barrier" in lowered.as_text()
    with jax.enable_x64(True), jax.disable_jit():
        expected = np.asarray(derivative(function, *map(np.float64, (A, B, T))))
    np.testing.assert_allclose(lowered.compile()(A, B, T), expected, rtol=1e-4, atol=1e-4)
