"""`checkify.float_checks` sees the NaN that a kernel makes."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.experimental import checkify

import baracuda_jax as bj
from tests.support.compare import assert_close
from tests.support.ops import each_family
from tests.support.programs import compiled_text, with_gradient

OPPOSITES = np.float32([np.inf, -np.inf])


def error_of(function, x):
    return jax.jit(checkify.checkify(function, checkify.float_checks))(x)[0].get()


@pytest.mark.cover("pairs", lax=1)
@pytest.mark.parametrize(
    "function",
    [
        bj.sum,
        bj.mean,
        bj.var,
        partial(bj.avg_pool1d, window=2),
        partial(bj.pool, op="sum", window=[2]),
        partial(bj.adaptive_avg_pool1d, output_size=1),
        lambda x: bj.flax.avg_pool(x[:, None], (2,)),
        lambda x: bj.lax.reduce_sum(x, [0]),
        lambda x: bj.lax.reduce_window(x, 0.0, jax.lax.add, (2,)),
        lambda x: bj.max_pool_backward(x, np.int32([1, 1]), 3, [2], 1),
        lambda x: bj.quant.apply(x, bj.quant.Sub(x)),
        lambda x: bj.quant.matmul(x[None], np.ones((2, 1), np.float32)),
    ],
)
def test_infinities_that_cancel(function, implementation):
    assert "nan" in error_of(function, OPPOSITES)
    assert error_of(function, np.float32([1, 2])) is None


@pytest.mark.cover("pairs", lax=1)
def test_a_nan_that_only_the_gradient_has(implementation, autodiff):
    def gradient(dy):
        return jax.vjp(lambda x: bj.avg_pool1d(x, 2, 1), np.zeros(3, np.float32))[1](dy)

    assert "nan" in error_of(gradient, OPPOSITES)


@each_family
def test_good_values_pass(op):
    function, x = with_gradient(op.function), op.input(2)
    error, results = jax.jit(checkify.checkify(function, checkify.float_checks))(x)
    assert error.get() is None
    assert_close(results, jax.jit(function)(x))


def test_the_check_costs_nothing_without_checkify():
    def both(x, dy):
        y, pull_back = jax.vjp(partial(bj.avg_pool1d, window=2), x)
        return y, pull_back(dy)

    x = np.zeros(8, jax.numpy.bfloat16)
    assert " multiply(" not in compiled_text(both, x, x[:4])
