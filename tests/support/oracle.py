"""Pooling in float64 NumPy, from the definitions. It shares no code with the package."""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np


@dataclass(frozen=True)
class Geometry:
    window: tuple
    stride: tuple
    padding: tuple  # (low, high) pairs
    dilation: tuple
    ceil_mode: bool = False
    channels_last: bool = False

    @classmethod
    def cubic(cls, rank, window, stride, padding=0, dilation=1, **flags):
        values = (window, stride, (padding, padding), dilation)
        return cls(*[(value,) * rank for value in values], **flags)

    @property
    def rank(self):
        return len(self.window)

    def output_sizes(self, sizes):
        outputs = []
        for size, k, s, (low, high), d in zip(
            sizes, self.window, self.stride, self.padding, self.dilation, strict=True
        ):
            steps = Fraction(size + low + high - d * (k - 1) - 1, s)
            count = (math.ceil if self.ceil_mode else math.floor)(steps) + 1
            outputs.append(count - (self.ceil_mode and (count - 1) * s >= size + low))
        return tuple(outputs)

    def taps(self, sizes):
        """For each tap, over all windows: its flat position, if it is real, if it is declared."""
        grid = np.indices(self.output_sizes(sizes))
        for tap in itertools.product(*map(range, self.window)):
            flat, real, declared = 0, True, True
            for i, size in enumerate(sizes):
                low, high = self.padding[i]
                position = grid[i] * self.stride[i] + tap[i] * self.dilation[i] - low
                flat = flat * size + position
                real = real & (position >= 0) & (position < size)
                declared = declared & (position < size + high)
            yield np.where(real, flat, -1).ravel(), real.ravel(), declared.ravel()


class _Planes:
    """Views arrays as (planes, positions). Position -1 of the input is a spare zero."""

    def __init__(self, x, geometry):
        self.geometry = geometry
        first = self._channels_first(x)
        self.leading, self.sizes = first.shape[: -geometry.rank], first.shape[-geometry.rank :]
        self.outputs = geometry.output_sizes(self.sizes)
        self.x = np.pad(self.flatten(x), [(0, 0), (0, 1)])

    def _channels_first(self, a):
        a = np.asarray(a).astype(np.float64)
        return np.moveaxis(a, -1, 0) if self.geometry.channels_last else a

    def flatten(self, a):
        a = self._channels_first(a)
        return a.reshape(math.prod(self.leading), math.prod(a.shape[len(self.leading) :]))

    def restore(self, a, sizes):
        a = a.reshape(*self.leading, *sizes)
        return np.moveaxis(a, 0, -1) if self.geometry.channels_last else a


def max_pool(x, geometry):
    """Returns the maxima, their indices, and the function from dy to dx."""
    planes = _Planes(x, geometry)
    y = np.full((len(planes.x), math.prod(planes.outputs)), -np.inf)
    indices = np.full(y.shape, -1)
    for flat, real, _ in geometry.taps(planes.sizes):
        values = planes.x[:, flat]
        wins = real & ((indices < 0) | (values > y) | (np.isnan(values) & ~np.isnan(y)))
        y, indices = np.where(wins, values, y), np.where(wins, flat, indices)

    def backward(dy):
        dx = np.zeros_like(planes.x)
        np.add.at(dx, (np.arange(len(dx))[:, None], indices), planes.flatten(dy))
        return planes.restore(dx[:, :-1], planes.sizes)

    return planes.restore(y, planes.outputs), planes.restore(indices, planes.outputs), backward


def avg_pool(x, geometry, count_include_pad=False, divisor=None):
    """Returns the averages, and the function from dy to dx."""
    planes = _Planes(x, geometry)
    sums, counts = 0, 0
    for flat, real, declared in geometry.taps(planes.sizes):
        sums = sums + planes.x[:, flat]
        counts = counts + (declared if count_include_pad else real)

    def divided(a):
        with np.errstate(divide="ignore", invalid="ignore"):
            return a / (divisor or counts)

    def backward(dy):
        dx, shares = np.zeros_like(planes.x), divided(planes.flatten(dy))
        for flat, real, _ in geometry.taps(planes.sizes):
            dx[:, flat[real]] += shares[:, real]
        return planes.restore(dx[:, :-1], planes.sizes)

    return planes.restore(divided(sums), planes.outputs), backward
