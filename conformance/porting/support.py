"""What the checks of docs/porting.md share. Each test runs the rows of one table, in order."""

import jax
import numpy as np
from numpy.testing import assert_allclose

X = np.random.default_rng(0).normal(size=(2, 7, 8, 3)).astype(np.float32)
FIVE = np.float32([[1, 2, 3, 4, 5]])
LAST = {"channels_last": True}


def same(theirs, ours):
    assert np.shape(theirs) == np.shape(ours)
    assert_allclose(np.float64(theirs), np.float64(ours), rtol=1e-4, atol=1e-6)


def gradient(function, x):
    return jax.grad(lambda x: function(x).sum())(np.float32(x))
