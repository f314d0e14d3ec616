"""Where the windows of a pool lie, and the checks that turn public arguments into that."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

import jax
import numpy as np

from baracuda_jax._core.arguments import Argument, Sizes, as_sequence

Padding = str | SupportsIndex | Sequence[Sizes]

MAX_TAPS = 2**30
MAX_ELEMENTS = 2**48  # far beyond any memory, and far below where XLA's byte counts overflow


class Axis(NamedTuple):
    size: int
    outputs: int
    window: int
    stride: int
    dilation: int
    pad_low: int
    pad_high: int

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1


class Windows(NamedTuple):
    axes: tuple[Axis, ...]
    ceil_mode: bool
    channels_last: bool

    @property
    def core_rank(self) -> int:
        return len(self.axes) + self.channels_last

    @property
    def taps(self) -> int:
        return math.prod(axis.window for axis in self.axes)

    def spread(self, pooled: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
        """`others`, which has an entry for every axis, with those of the pooled axes replaced."""
        first = len(others) - self.core_rank
        return (*others[:first], *pooled, *others[first + len(self.axes) :])

    def input_shape(self, output_shape: Sequence[int]) -> tuple[int, ...]:
        return self.spread([axis.size for axis in self.axes], output_shape)

    def output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        return self.spread([axis.outputs for axis in self.axes], input_shape)

    def attributes(self) -> dict[str, Any]:
        per_axis = {
            name: np.array([getattr(axis, name) for axis in self.axes], np.int64)
            for name in ("window", "stride", "dilation", "pad_low", "pad_high")
        }
        return {**per_axis, "ceil_mode": self.ceil_mode, "channels_last": self.channels_last}


def is_too_large(shape: Sequence[Any]) -> bool:
    return math.prod(max(size, 1) for size in shape if isinstance(size, int)) > MAX_ELEMENTS


def _pooled_sizes(function: str, x: jax.Array, rank: int, channels_last: bool) -> tuple[int, ...]:
    first = x.ndim - rank - channels_last
    if first < 0:
        raise ValueError(
            f"{function}: x must have at least {rank + channels_last} axes with "
            f"channels_last={channels_last}; got shape {x.shape}"
        )
    sizes = x.shape[first : first + rank]
    if not all(isinstance(size, int) for size in sizes):
        raise ValueError(f"{function}: x must have constant pooled sizes; got shape {x.shape}")
    return sizes


def _padding_pairs(padding: Argument, axes: Sequence[Axis]) -> list[tuple[int, int]]:
    rank, value = len(axes), padding.value
    allowed = (
        f'an int, a sequence of {rank} (each an int or a (low, high) pair), "SAME", "SAME_LOWER" '
        'or "VALID"'
    )

    def pair(entry: Any) -> tuple[int, int]:
        sides = as_sequence(entry)
        if sides is None:
            sides = entry, entry
        if len(sides) != 2:
            raise ValueError(padding.must_be(allowed))
        return padding.size(sides[0], 0, allowed), padding.size(sides[1], 0, allowed)

    def same(axis: Axis, lower: bool) -> tuple[int, int]:
        outputs = -(-axis.size // axis.stride)
        total = max((outputs - 1) * axis.stride + axis.extent - axis.size, 0)
        low = (total + lower) // 2
        return pair((low, total - low))

    if isinstance(value, str):
        if value.upper() == "VALID":
            return [(0, 0)] * rank
        if value.upper() not in ("SAME", "SAME_LOWER"):
            raise ValueError(padding.must_be(allowed))
        return [same(axis, value.upper() == "SAME_LOWER") for axis in axes]
    entries = as_sequence(value)
    if entries is None:
        return [pair(value)] * rank
    if len(entries) != rank:
        hint = ", so one pair is written [(low, high)]" if rank == 1 else ""
        raise ValueError(padding.must_be(allowed + hint))
    return [pair(entry) for entry in entries]


def _place_windows(axis: Axis, low: int, high: int, ceil_mode: bool) -> Axis:
    slack = axis.size + low + high - axis.extent
    outputs = (slack + (axis.stride - 1) * ceil_mode) // axis.stride + 1
    if ceil_mode and (outputs - 1) * axis.stride >= axis.size + low:
        outputs -= 1
    return axis._replace(outputs=outputs, pad_low=low, pad_high=high)


def check_windows(
    function: str,
    rank: int,
    x: jax.Array,
    window: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    ceil_mode: bool,
    channels_last: bool,
) -> Windows:
    ceil_mode = Argument(function, "ceil_mode", ceil_mode).flag()
    channels_last = Argument(function, "channels_last", channels_last).flag()
    sizes = _pooled_sizes(function, x, rank, channels_last)
    widths = Argument(function, "window", window).positive_sizes(rank)
    steps = widths if stride is None else Argument(function, "stride", stride).positive_sizes(rank)
    gaps = Argument(function, "dilation", dilation).positive_sizes(rank)
    if math.prod(widths) > MAX_TAPS:
        raise ValueError(f"{function}: window must have at most 2**30 taps; got {window!r}")

    unplaced = [Axis(sizes[i], 0, widths[i], steps[i], gaps[i], 0, 0) for i in range(rank)]
    pairs = _padding_pairs(Argument(function, "padding", padding), unplaced)
    axes = [_place_windows(a, *pair, ceil_mode) for a, pair in zip(unplaced, pairs, strict=True)]
    for number, axis in enumerate(axes):
        if axis.outputs < 1:
            raise ValueError(
                f"{function}: window must fit in the padded input; got {window!r}, which leaves no "
                f"output on pooled axis {number} of shape {x.shape} (size {axis.size}, padding "
                f"{pairs[number]}, window extent {axis.extent}, channels_last={channels_last})"
            )
    windows = Windows(tuple(axes), ceil_mode, channels_last)
    if is_too_large(windows.output_shape(x.shape)):
        raise ValueError(
            f"{function}: padding must leave a result of at most 2**48 elements; got {padding!r}, "
            f"which gives shape {windows.output_shape(x.shape)}"
        )
    return windows
