from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import baracuda_jax as bj
from conformance.porting.support import FIVE, LAST, X, gradient, same


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(1, 0), (2, 1)]], ids=str)
@pytest.mark.parametrize("strides", [None, (2, 3)], ids=str)
def test_the_calls_of_flax(strides, padding):
    theirs, ours = ((3, 3), strides, padding), ((3, 3), strides or 1, padding)
    for module in linen, nnx:
        same(module.max_pool(X, *theirs), bj.max_pool2d(X, *ours, **LAST))
        same(module.avg_pool(X, *theirs), bj.avg_pool2d(X, *ours, count_include_pad=True, **LAST))
        same(module.pool(X, 0.0, jax.lax.add, *theirs), bj.pool(X, "sum", *ours, **LAST))
    for module in linen.pooling, nnx:
        same(module.min_pool(X, *theirs), bj.min_pool2d(X, *ours, **LAST))
    assert not hasattr(linen, "min_pool")


def test_the_windows_of_flax():
    x = FIVE.T
    assert linen.max_pool(X[..., None], (2, 2, 2, 2)).shape == (1, 6, 7, 2, 1)
    assert linen.max_pool(x, (6,)).size == 0
    same(linen.max_pool(x, (2,), padding=[(0, -1)]), [[2], [3], [4]])
    for window, padding in ((2, 2, 2, 2), 0), ((6,), 0), ((2,), [(0, -1)]):
        with pytest.raises(ValueError, match=r"pool: (window|padding) must"):
            bj.pool(x, "max", window, padding=padding, **LAST)


def test_the_numbers_of_flax():
    x = [[np.nan], [1]]
    same(gradient(partial(linen.max_pool, window_shape=(2,)), x), [[0], [1]])
    same(gradient(partial(bj.max_pool1d, window=2, **LAST), x), [[1], [0]])
    halves = jnp.full((4, 1), 30000, jnp.float16)
    assert linen.avg_pool(halves, (4,)) == np.inf
    assert linen.avg_pool(halves, (4,), count_include_pad=False).dtype == np.float32
    ours = bj.avg_pool1d(halves, 4, **LAST)
    assert ours == 30000 and ours.dtype == np.float16
    whole = np.int8([[100], [120]])
    assert linen.avg_pool(whole, (2,)) == -18
    ours = bj.avg_pool1d(whole, 2, **LAST)
    assert ours == 110 and ours.dtype == np.int8


@pytest.mark.parametrize("use_ceil", [False, True])
def test_the_calls_of_equinox(use_ceil):
    x, rounding = X.transpose(0, 3, 1, 2)[0], {"ceil_mode": use_ceil}
    same(eqx.nn.MaxPool2d(3)(x), bj.max_pool2d(x, 3, 1))
    same(eqx.nn.MaxPool2d(3, 2, 1, use_ceil)(x), bj.max_pool2d(x, 3, 2, 1, **rounding))
    same(eqx.nn.AvgPool2d(3, 2, 1, use_ceil)(x), bj.avg_pool2d(x, 3, 2, 1, divisor=9, **rounding))
    same(eqx.nn.AdaptiveAvgPool2d((7, 2))(x), bj.adaptive_avg_pool2d(x, (7, 2)))
    same(eqx.nn.AdaptiveMaxPool2d((1, 4))(x), bj.adaptive_max_pool2d(x, (1, 4)))


def test_the_windows_of_equinox():
    x = jnp.asarray(FIVE)
    same(eqx.nn.AvgPool1d(2, 2, use_ceil=True)(x)[0, -1], 2.5)
    same(bj.avg_pool1d(x, 2, ceil_mode=True, count_include_pad=True)[0, -1], 5)
    with pytest.raises(RuntimeError, match="Paddings"):
        eqx.nn.MaxPool1d(2, 2, 1, use_ceil=True)(x)
    same(bj.max_pool1d(x, 2, 2, 1, ceil_mode=True), [[1, 3, 5]])
    same(eqx.nn.AdaptiveAvgPool1d(3)(x), [[1.5, 3.5, 5]])
    same(bj.adaptive_avg_pool1d(x, 3), [[1.5, 3, 4.5]])
    with pytest.raises((ValueError, ZeroDivisionError)):
        eqx.nn.AdaptiveAvgPool1d(6)(x)
    assert bj.adaptive_avg_pool1d(x, 6).shape == (1, 6)
    same(gradient(eqx.nn.AdaptiveMaxPool1d(1), [[2, 2]]), [[0.5, 0.5]])
    same(gradient(partial(bj.adaptive_max_pool1d, output_size=1), [[2, 2]]), [[1, 0]])
