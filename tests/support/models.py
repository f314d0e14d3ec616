"""What the tests of whole models share."""

import jax
import numpy as np
from numpy.testing import assert_allclose

X = np.random.default_rng(0).normal(size=(4, 8, 8, 3)).astype(np.float32)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5), actual, expected)
