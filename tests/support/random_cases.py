"""Seeded random pooling problems."""

import jax.numpy as jnp
import numpy as np

from tests.support.compare import FLOATS
from tests.support.oracle import Geometry


def random_geometry(rng):
    """Returns a geometry and the shape of an input that it fits."""
    rank = int(rng.integers(1, 4))

    def each_axis(choices):
        return tuple(int(value) for value in rng.choice(choices, rank))

    while True:
        windows = [[1, 2, 3, 4, 7, 16, 70], [1, 2, 2, 3, 3, 5, 11], [1, 2, 3, 5]][rank - 1]
        padding = zip(each_axis([0, 0, 1, 1, 2, 5]), each_axis([0, 0, 1, 1, 2, 5]), strict=True)
        geometry = Geometry(
            window=each_axis(windows),
            stride=each_axis([1, 1, 2, 2, 3, 5]),
            padding=tuple(padding),
            dilation=each_axis([1, 1, 1, 2, 3]),
            ceil_mode=bool(rng.integers(2)),
            channels_last=bool(rng.integers(2)),
        )
        # Rows of many alignments, so that every vector width is met.
        width = int(rng.integers(1, [24, 8, 4][rank - 1])) * int(rng.choice([1, 2, 4, 8]))
        sizes = (*each_axis(range(1, 12))[1:], width)
        if min(geometry.output_sizes(sizes)) >= 1:
            break
    leading = [(), (2,), (3,), (2, 3)][rng.integers(4)]
    channels = (int(rng.choice([1, 2, 3, 4, 6, 8, 12, 16, 19, 40])),) * geometry.channels_last
    return geometry, (*leading, *sizes, *channels)


def random_dtype(rng):
    return jnp.dtype(FLOATS[rng.integers(len(FLOATS))])


def random_values(rng, shape, dtype):
    """Smooth, or rich in ties, or with infinities and NaN too."""
    kind = rng.integers(3)
    x = rng.normal(size=shape) if kind == 0 else rng.integers(-2, 3, shape).astype(float)
    if kind == 2:
        special = rng.choice([0, -np.inf, np.inf, np.nan], shape, p=[0.5, 0.46, 0.01, 0.03])
        x = np.where(special == 0, x, special)
    return x.astype(dtype)


def random_averaging(rng):
    return [{}, {}, {"count_include_pad": True}, {"divisor": -2.5}][rng.integers(4)]
