"""Seeded random pooling problems."""

import jax.numpy as jnp
import numpy as np

from tests.support.compare import FLOATS
from tests.support.geometry import Adaptive, Fractional, Geometry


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
    leading, channels = _unpooled_axes(rng, geometry.channels_last)
    return geometry, (*leading, *sizes, *channels)


def random_overlapping(rng):
    """The same for wide windows that overlap, on planes of several bands and tasks."""
    while True:
        rank = int(rng.choice([1, 2, 2, 2, 3]))
        widest, longest = [(600, 9000), (40, 300), (7, 30)][rank - 1]

        def each_axis(draw, rank=rank):
            return tuple(int(draw()) for _ in range(rank))

        window = each_axis(lambda widest=widest: widest ** rng.random())
        geometry = Geometry(
            window=window,
            stride=each_axis(lambda: rng.choice([1, 1, 1, 1, 2, 3])),
            padding=tuple(
                [(0, 0), ((k - 1) // 2, k // 2), tuple(rng.integers(0, k + 2, 2).tolist())][kind]
                for k, kind in zip(window, rng.integers(3, size=rank), strict=True)
            ),
            dilation=each_axis(lambda: rng.choice([1, 1, 1, 1, 2, 3])),
            ceil_mode=bool(rng.integers(2)),
            channels_last=bool(rng.integers(2)),
        )
        sizes = each_axis(lambda longest=longest: longest ** rng.uniform(0.4, 1))
        leading, channels = _unpooled_axes(rng, geometry.channels_last)
        shape, outputs = (*leading, *sizes, *channels), geometry.output_sizes(sizes)
        steps = np.prod(window) * np.prod(outputs)
        affordable = steps * np.prod(shape) / np.prod(sizes) <= 2e6  # for the oracle
        if min(outputs) >= 1 and steps >= 8 * np.prod(sizes) and affordable:
            return geometry, shape


def random_patches(rng):
    """The same for large windows of few channels, whose widths and steps share a factor."""
    rank, unit = int(rng.choice([1, 2, 2, 3])), int(rng.choice([2, 4, 8, 8, 16, 16]))
    widths = [(65, 300), (9, 40), (5, 20)][rank - 1]
    width = -(-int(rng.integers(*widths)) // unit)
    heights = rng.integers(4, 10, rank - 1).tolist()
    window = (*heights, width * unit)
    stride = (*heights, int(width + rng.integers(2)) * unit)
    padding = [(int(rng.integers(3)), 0) for _ in heights]
    padding.append((int(rng.integers(2)) * unit, int(rng.integers(3))))
    ceil_mode, channels_last = map(bool, rng.integers(2, size=2))
    geometry = Geometry(window, stride, tuple(padding), (1,) * rank, ceil_mode, channels_last)
    sizes = [int(k * rng.integers(1, 3)) for k in heights]
    sizes.append(int(rng.integers(width, 4 * width + 1)) * unit)
    return geometry, (3, *sizes, *[int(rng.choice([1, 2, 3, 3, 5]))] * channels_last)


def random_tiny_planes(rng):
    """The same for so many small, unaligned samples that they fill several blocks of a GPU."""
    while True:
        geometry, shape = random_geometry(rng)
        sample = shape[-len(geometry.window) - geometry.channels_last :]
        is_unaligned = np.prod(sample[len(geometry.window) - 1 :]) % 4 != 0
        if is_unaligned and np.prod(sample) <= 160 and np.prod(geometry.window) <= 30:
            return geometry, (int(rng.integers(260, 400)), *sample)


def _unpooled_axes(rng, channels_last):
    leading = [(), (2,), (3,), (2, 3)][rng.integers(4)]
    return leading, (int(rng.choice([1, 2, 3, 4, 6, 8, 12, 16, 19, 40])),) * channels_last


def _random_planes(rng):
    rank, channels_last = int(rng.integers(1, 4)), bool(rng.integers(2))
    sizes = rng.integers(1, [700, 70, 15][rank - 1], rank).tolist()
    return sizes, channels_last, *_unpooled_axes(rng, channels_last)


def random_adaptive(rng):
    sizes, channels_last, leading, channels = _random_planes(rng)
    outputs = [int(rng.choice([1, 1, 2, 3, 7, size, 1 + size // 2, size + 3])) for size in sizes]
    return Adaptive(tuple(outputs), channels_last), (*leading, *sizes, *channels)


def random_fractional(rng):
    sizes, channels_last, leading, channels = _random_planes(rng)
    window = [min(int(rng.choice([1, 2, 2, 3, 9, 20])), size) for size in sizes]
    outputs = [int(rng.integers(1, size - k + 2)) for size, k in zip(sizes, window, strict=True)]
    samples = rng.random((*leading, *channels, len(sizes)), np.float32)
    geometry = Fractional(tuple(window), tuple(outputs), samples, channels_last)
    return geometry, (*leading, *sizes, *channels)


def random_dtype(rng):
    return jnp.dtype(FLOATS[rng.integers(len(FLOATS))])


def values_of_kind(rng, shape, kind):
    """Smooth, rich in ties, with infinities and NaN too, or rising so that each window differs."""
    if kind == "rising":
        return np.indices(shape).sum(0) / 4 + rng.normal(size=shape) / 8
    x = rng.normal(size=shape) if kind == "smooth" else rng.integers(-2, 3, shape).astype(float)
    if kind == "special":
        special = rng.choice([0, -np.inf, np.inf, np.nan], shape, p=[0.5, 0.46, 0.01, 0.03])
        x = np.where(special == 0, x, special)
    return x


def random_values(rng, shape, dtype):
    return values_of_kind(rng, shape, ["smooth", "ties", "special"][rng.integers(3)]).astype(dtype)


def random_averaging(rng):
    return [{}, {}, {"count_include_pad": True}, {"divisor": -2.5}][rng.integers(4)]


def random_integers(rng, shape, dtype):
    """Small ones, which tie, or any that the type holds, or its extremes."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    kinds = (
        rng.integers(0, 4, shape),
        rng.integers(low, high, shape),
        rng.choice([low, high], shape),
    )
    return kinds[rng.integers(3)].astype(dtype)
