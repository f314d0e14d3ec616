"""Where the windows of a pool lie. `ffi/ops/pool/window.h` is the native counterpart.

A *tap* is one position within a window. Taps are numbered in row-major order.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

MAX_TAPS = 2**30
MAX_ELEMENTS = 2**48  # far beyond any memory, and far below where XLA's byte counts overflow


def is_too_large(shape: Sequence[Any]) -> bool:
    return math.prod(max(size, 1) for size in shape if isinstance(size, int)) > MAX_ELEMENTS


def with_pooled(pooled: Sequence[Any], others: Sequence[Any], last: bool) -> tuple[Any, ...]:
    """Replaces the entries of the pooled axes in `others`, which has an entry for every axis.

    `last` says whether a channel axis follows the pooled ones.
    """
    end = len(others) - last
    return (*others[: end - len(pooled)], *pooled, *others[end:])


class Axis(NamedTuple):
    """The windows along one pooled axis. For adaptive ones, `window` is the longest length."""

    size: int
    outputs: int
    window: int = 1
    stride: int = 1
    dilation: int = 1
    pad_low: int = 0
    pad_high: int = 0

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def overlap(self) -> float:
        """About how many taps fall on each element."""
        real_taps = min(self.window, -(-self.size // self.dilation))
        return real_taps * self.outputs / max(self.size, (self.outputs - 1) * self.stride + 1, 1)


class Windows(NamedTuple):
    axes: tuple[Axis, ...]
    channels_last: bool
    placement: Literal["strided", "adaptive", "fractional"]
    ceil_mode: bool = False

    @property
    def core_rank(self) -> int:
        return len(self.axes) + self.channels_last

    @property
    def taps(self) -> int:
        return math.prod(axis.window for axis in self.axes)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(axis.outputs for axis in self.axes)

    @property
    def is_evenly_spaced(self) -> bool:
        if self.placement == "adaptive":
            return all(axis.size % axis.outputs == 0 for axis in self.axes)
        return self.placement == "strided"

    def with_pooled(self, pooled: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
        return with_pooled(pooled, others, self.channels_last)

    @property
    def kept_axes(self) -> list[int]:
        """The axes that the pool leaves alone: with a window and a stride of 1, and no padding."""
        if self.placement != "strided":
            return []
        settings = [(a.window, a.stride, a.pad_low, a.pad_high) for a in self.axes]
        return [i for i, each in enumerate(settings) if each == (1, 1, 0, 0)]

    def attributes(self) -> dict[str, Any]:
        per_axis = {
            "strided": ("window", "stride", "dilation", "pad_low", "pad_high"),
            "adaptive": ("outputs",),
            "fractional": ("outputs", "window"),
        }[self.placement]
        return {
            **{key: np.array([getattr(a, key) for a in self.axes], np.int64) for key in per_axis},
            **({"ceil_mode": self.ceil_mode} if self.placement == "strided" else {}),
            "placement": self.placement,
            "channels_last": self.channels_last,
        }
