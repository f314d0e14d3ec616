"""How far a rounded result may lie from PyTorch's in float64."""

import numpy as np
from numpy.testing import assert_allclose


def assert_within_rounding(actual, exact, terms, *, equal_nan=False):
    """A sum that cancels has an error relative to its terms, not to itself."""
    tolerance = 4 * np.finfo(actual.dtype).eps
    scale = np.abs(terms).max(initial=0)
    assert_allclose(actual, exact, rtol=tolerance, atol=tolerance * scale, equal_nan=equal_nan)


def assert_product_within_rounding(actual, exact, factors):
    """Nothing cancels, but each factor rounds once on each side, and XLA flushes subnormals."""
    limits = np.finfo(actual.dtype)
    assert_allclose(actual, exact, rtol=factors * limits.eps, atol=limits.tiny, equal_nan=False)
