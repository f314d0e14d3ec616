"""Arguments for `reduce_window`."""

import numpy as np
from jax import lax

POOL, POOL_BACKWARD = "baracuda_pool_v1", "baracuda_pool_backward_v1"
MONOIDS = {"sum": (0, lax.add), "max": (-np.inf, lax.max), "min": (np.inf, lax.min)}


def small_numbers(shape, dtype, seed=0, largest=2):
    """Whole, with many ties."""
    return np.random.default_rng(seed).integers(-largest, largest + 1, shape).astype(dtype)


def random_windows(rng, most_axes=6, dilates=False):
    """A shape, then the window, strides, padding and base dilation, and if asked the dilation."""
    rank = rng.integers(1, most_axes + 1)
    is_pooled = rng.random(rank) < 0.55
    is_pooled[certain := rng.integers(rank)] = True

    def draw(least, most):
        return np.where(is_pooled, rng.integers(least, most + 1, rank), least)

    window, strides, dilation = draw(1, 3 if rank < 5 else 2), draw(1, 3), draw(1, 1 + dilates)
    window[certain] = max(window[certain], 2)
    shape = (window - 1) * dilation + rng.integers(1, 5, rank)
    pairs = list(zip(*(np.minimum(draw(0, 2), window - 1).tolist() for _ in "lh"), strict=True))
    padding = ["VALID", "SAME", "SAME_LOWER", pairs, pairs][rng.integers(5)]
    shape, window, strides, dilation = (
        tuple(a.tolist()) for a in (shape, window, strides, dilation)
    )
    return shape, window, strides, padding, None, *[dilation] * bool(dilates)
