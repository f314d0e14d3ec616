"""Pooling in float64 NumPy, from the definitions. It shares no code with the package."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SELECTING = ("max", "min", "abs_max")
# The pools that sum a function of each element: that function, and its derivative.
LIFTS = {
    "sum_squares": (lambda x: x**2, lambda x: 2 * x),
}


class Planes:
    """Views arrays as (planes, positions)."""

    def __init__(self, shape, rank, channels_last):
        self.rank, self.channels_last = rank, channels_last
        shape = self._channels_first(np.broadcast_to(0, shape)).shape
        self.leading, self.sizes = shape[:-rank], shape[-rank:]

    def _channels_first(self, a):
        return np.moveaxis(a, -1, -1 - self.rank) if self.channels_last else a

    def flatten(self, a):
        a = self._channels_first(np.asarray(a).astype(np.float64))
        return a.reshape(math.prod(self.leading), math.prod(a.shape[-self.rank :]))

    def restore(self, a, sizes):
        a = a.reshape(*self.leading, *sizes)
        return np.moveaxis(a, -1 - self.rank, -1) if self.channels_last else a


class Windows(Planes):
    """`taps` is (planes, windows, taps): flat positions, or -1 outside the input."""

    def __init__(self, shape, geometry):
        super().__init__(shape, geometry.rank, geometry.channels_last)
        flat, real, declared, self.outputs = 0, True, True, []
        for i, size in enumerate(self.sizes):
            positions = geometry.positions(self.sizes, i)
            others = [axis for axis in range(1, 2 * self.rank + 1) if (axis - 1) % self.rank != i]
            self.outputs.append(positions.shape[-2])
            positions = np.expand_dims(
                positions if positions.ndim == 3 else positions[None], others
            )
            flat = flat * size + positions
            real = real & (positions >= 0) & (positions < size)
            if hasattr(geometry, "padding"):
                declared = declared & (positions < size + geometry.padding[i][1])
        matrix = math.prod(self.outputs), math.prod(real.shape[self.rank + 1 :])
        self.taps, self.declared = (
            np.broadcast_to(a.reshape(len(a), *matrix), (math.prod(self.leading), *matrix))
            for a in (np.where(real, flat, -1), real | (declared is not True and declared))
        )
        self._plane = np.arange(len(self.taps))[:, None, None]

    def gather(self, x):
        """0 outside the input."""
        return np.pad(self.flatten(x), [(0, 0), (0, 1)])[self._plane, self.taps]

    def scatter(self, terms):
        sums = np.zeros((len(self.taps), math.prod(self.sizes) + 1))
        np.add.at(sums, (self._plane, self.taps), terms)
        return self.restore(sums[:, :-1], self.sizes)


class Pooled(NamedTuple):
    y: np.ndarray
    indices: np.ndarray | None
    backward: Callable  # dy to dx
    tangent: Callable  # that of x to that of y


def _identity(op, dtype):
    limits = np.iinfo(dtype) if np.issubdtype(dtype, np.integer) else None
    low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    return {"max": low, "min": high, "abs_max": 0}[op]


def _winners(keys, competes):
    """A mask of the first NaN, else the first of the largest keys."""
    nans = competes & np.isnan(keys)
    largest = np.max(keys, -1, keepdims=True, where=competes & ~nans, initial=-np.inf)
    best = np.where(nans.any(-1, keepdims=True), nans, competes & (keys == largest))
    return best & (best.cumsum(-1) == 1)


@np.errstate(all="ignore")
def pool(x, geometry, op, propagate_nan=True, count_include_pad=False, divisor=None, p=2):
    """`op` is one of `bj.pool`'s, "avg" or "lp". Integer results are left unrounded."""
    windows = Windows(x.shape, geometry)
    values, real, indices = windows.gather(x), windows.taps >= 0, None
    signs = np.where(values == 0, 0, np.where(values < 0, -1, 1))
    if op in SELECTING:
        keys = {"max": values, "min": -values, "abs_max": abs(values)}[op]
        counts = _winners(keys, real & (propagate_nan | ~np.isnan(values)))
        chosen = np.sum(keys if op == "abs_max" else values, -1, where=counts)
        y = np.where(counts.any(-1), chosen, _identity(op, x.dtype))
        indices = np.max(windows.taps, -1, where=counts, initial=-1)
        indices = windows.restore(indices, windows.outputs)
        slopes = counts * (signs if op == "abs_max" else 1)
    elif op in LIFTS:
        y, slopes = LIFTS[op][0](values).sum(-1), 1
    elif op == "lp":
        y = (abs(values) ** p).sum(-1) ** (1 / p)
        slopes = np.where(values == 0, 0, signs * (abs(values) / y[..., None]) ** (p - 1))
    else:
        counted = (windows.declared if count_include_pad else real).sum(-1)
        divisors = 1 if op == "sum" else divisor or counted
        y, slopes = values.sum(-1) / divisors, np.expand_dims(np.divide(1, divisors), -1)

    @np.errstate(all="ignore")
    def backward(dy, magnitudes=False):
        terms = np.where(real, slopes * windows.flatten(dy)[..., None], 0)
        dx = windows.scatter(abs(terms) if magnitudes else terms)
        return np.where(dx == 0, 0, LIFTS[op][1](x.astype(np.float64)) * dx) if op in LIFTS else dx

    @np.errstate(all="ignore")
    def tangent(t, magnitudes=False):
        weights = LIFTS[op][1](values) if op in LIFTS else slopes
        terms = np.where(counts if op in SELECTING else real, weights * windows.gather(t), 0)
        return windows.restore((abs(terms) if magnitudes else terms).sum(-1), windows.outputs)

    return Pooled(windows.restore(y, windows.outputs), indices, backward, tangent)


def max_pool_backward(dy, indices, input_shape, geometry):
    windows = Windows(input_shape, geometry)
    hits = (windows.taps == windows.flatten(indices)[..., None]) & (windows.taps >= 0)
    return windows.scatter(np.where(hits, windows.flatten(dy)[..., None], 0))


def max_unpool(y, indices, sizes, channels_last):
    """Returns the planes, and the function from their cotangent to that of y."""
    planes = Planes(y.shape, len(sizes), channels_last)
    values, targets = planes.flatten(y), planes.flatten(indices)
    owners = {}
    for (plane, number), target in np.ndenumerate(targets):
        if 0 <= target < math.prod(sizes):
            owners[plane, int(target)] = plane, number
    result = np.zeros((len(values), math.prod(sizes)))
    there, here = (tuple(np.int64([*keys]).reshape(-1, 2).T) for keys in (owners, owners.values()))
    result[there] = values[here]

    def backward(cotangent):
        dy = np.zeros_like(values)
        dy[here] = planes.flatten(cotangent)[there]
        return planes.restore(dy, planes.sizes)

    return planes.restore(result, sizes), backward
