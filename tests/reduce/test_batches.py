"""A sample's result and gradient have the same bits, whatever the batch around it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.support.programs import with_gradient
from tests.support.reductions import DISCRETE, SMOOTH, values_for

# A batch, a sample, and its reduced axes. Odd lengths put each sample at another alignment.
SAMPLES = [
    (3001, (7,), (-1,)),
    (2050, (24,), (-1,)),
    (64, (256,), (-1,)),
    (1003, (1001,), (-1,)),
    (7, (50257,), (-1,)),
    (5, (300_001,), (-1,)),
    (1001, (49, 21), (-2,)),
    (9, (20_001, 3), (-2,)),
    (6, (37, 11, 131), (-3, -1)),
]


def bits(results, part=...):
    return [np.asarray(result)[part].tobytes() for result in results]


def assert_invariant(function, x):
    expected = jax.jit(function)(x)

    @jax.jit
    def in_other_batches(x):
        # XLA may pass these slices in place.
        return function(x[-1]), function(x[1:2]), jax.vmap(function)(x[1:4])

    for results, part in zip(in_other_batches(x), (-1, slice(1, 2), slice(1, 4)), strict=True):
        assert bits(results) == bits(expected, part)
    assert bits(jax.jit(jax.vmap(function, -1))(np.moveaxis(x, 0, -1))) == bits(expected)


@pytest.mark.cover("values")
@pytest.mark.parametrize("op", SMOOTH + DISCRETE)
@pytest.mark.parametrize(("batch", "sample", "axes"), SAMPLES, ids=str)
def test_every_reduction(op, batch, sample, axes):
    # Rounding to a half type would hide most changes of order, so few cases use one.
    dtype = jnp.bfloat16 if (len(op) + batch) % 4 == 0 else np.float32
    x = values_for(op, np.random.default_rng(0), (batch, *sample), dtype)
    function = functools.partial(getattr(bj, op), axis=axes[0] if "arg" in op else axes)
    if op == "moments":
        assert_invariant(with_gradient(lambda x: jnp.stack(function(x), -1)), x)
    else:
        assert_invariant(with_gradient(function) if op in SMOOTH else lambda x: [function(x)], x)


@pytest.mark.parametrize(("batch", "sample", "axes"), SAMPLES, ids=str)
def test_sums_of_halves_before_they_are_rounded(batch, sample, axes):
    x = values_for("sum", np.random.default_rng(0), (batch, *sample), jnp.bfloat16)
    assert_invariant(lambda x: [bj.sum(x, axes, dtype=np.float32)], x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: bj.trace(x, 1, -2, -1),
        lambda x: bj.reduce_to(x, (*x.shape[:-1], 1)),
        lambda x: bj.lax.reduce_sum(x, [x.ndim - 2]),
    ],
    ids=["trace", "reduce_to", "lax"],
)
def test_the_other_functions(function):
    x = np.random.default_rng(0).normal(size=(65, 131, 133)).astype(np.float32)
    assert_invariant(with_gradient(function), x)
