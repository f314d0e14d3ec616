"""Reads the taps of a pool's windows, in a way that converts to layouts."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from baracuda_jax._fusion.layouts import Taps

UNROLLED_TAPS = 9  # more are reduced along axes of their own

# It exists only in definitions, where `values.windowed` converts it. Padding has any value.
windows_p = Primitive("baracuda_windows")


def _windows_type(x: Any, *, first: int, taps: tuple[Taps, ...]) -> Any:
    sizes = *(each.outputs for each in taps), *(each.length for each in taps)
    shape = *x.shape[:first], *sizes, *x.shape[first + len(taps) :]
    return x.update(shape=shape, sharding=x.sharding.update(spec=jax.P()))


windows_p.def_abstract_eval(_windows_type)


class Along(NamedTuple):
    """Some taps along one pooled axis, which has `size` elements.

    Tap `t` adds `number + t * step` to its number in the window.
    """

    size: int
    taps: Taps
    number: int
    step: int

    def each_alone(self) -> list["Along"]:
        taps = self.taps
        return [
            self._replace(
                taps=taps._replace(start=taps.start + t * taps.dilation, length=1),
                number=self.number + t * self.step,
            )
            for t in range(taps.length)
        ]


class TapGroup(NamedTuple):
    """Taps that are read as one array. It has an axis for the taps after the pooled axes, which
    begin at `first`.
    """

    first: int
    ndim: int  # of the array that is pooled
    axes: tuple[Along, ...]

    @property
    def tap_axes(self) -> tuple[int, ...]:
        return tuple(range(self.first + len(self.axes), self.first + 2 * len(self.axes)))

    def _iota(self, axis: int, size: int, step: int) -> Any:
        shape = [size if own == axis else 1 for own in range(self.ndim + len(self.axes))]
        return lax.broadcasted_iota(np.int32, shape, axis) * step if size > 1 else np.int32(0)

    def read(self, x: jax.Array) -> jax.Array:
        taps = tuple(each.taps for each in self.axes)
        result: jax.Array = windows_p.bind(x, first=self.first, taps=taps)
        return result

    def spread(self, y: jax.Array) -> jax.Array:
        """Gives an array with one number for each window the axes of the taps."""
        return jnp.expand_dims(y, self.tap_axes)

    def numbers(self) -> Any:
        pairs = zip(self.axes, self.tap_axes, strict=True)
        return sum(a.number + self._iota(axis, a.taps.length, a.step) for a, axis in pairs)

    def bounds_checks(self) -> list[jax.Array]:
        """Where all of these hold, a tap is not padding."""
        tests = []
        for i, (size, (outputs, stride, start, length, dilation), *_) in enumerate(self.axes):
            offset = self._iota(self.first + i, outputs, stride)
            offset += self._iota(self.tap_axes[i], length, dilation)
            if start < 0:
                tests.append(offset >= -start)
            if start + (outputs - 1) * stride + (length - 1) * dilation >= size:
                tests.append(offset < size - start)
        return tests

    def inside(self, values: Any, otherwise: Any) -> Any:
        """Puts `otherwise` in the place of the padding."""
        if not (tests := self.bounds_checks()):
            return values
        return jnp.where(functools.reduce(jnp.logical_and, tests), values, otherwise)


def tap_groups(first: int, ndim: int, axes: Sequence[Along]) -> list[TapGroup]:
    """In the order of the taps. A few taps are a group each, and are so unrolled."""
    if math.prod(each.taps.length for each in axes) > UNROLLED_TAPS:
        return [TapGroup(first, ndim, tuple(axes))]
    return [TapGroup(first, ndim, own) for own in itertools.product(*map(Along.each_alone, axes))]


_FOLDS: dict[str, Any] = {
    "sum": (lax.add, lax.reduce_sum),
    "max": (lax.max, lax.reduce_max),
    "min": (lax.min, lax.reduce_min),
}


def folded(
    op: str, groups: Sequence[TapGroup], term: Callable[[TapGroup], jax.Array], identity: Any
) -> jax.Array:
    """Reduces the terms of the taps that are not padding."""
    combine, reduce = _FOLDS[op]
    if op == "max":  # with a tap that is never padding first, the taps can share one ReLU
        groups = sorted(groups, key=lambda own: bool(own.bounds_checks()))
    parts = [reduce(own.inside(term(own), identity), own.tap_axes) for own in groups]
    total: jax.Array = functools.reduce(combine, parts)
    return total
