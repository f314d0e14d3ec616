"""Turns the public window, stride, padding and dilation into `Windows`."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from baracuda_jax._core.arguments import Argument, Sizes, as_sequence
from baracuda_jax._pooling.arguments import Planes
from baracuda_jax._pooling.windows import Axis, Windows

Padding = str | SupportsIndex | Sequence[Sizes]


def padding_pairs(
    padding: Argument, axes: Sequence[Axis], on_modes: str = "and mode says what fills it"
) -> list[tuple[int, int]]:
    """`on_modes` is the advice for a caller who names an edge mode."""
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
        if value.upper() in ("REFLECT", "SYMMETRIC", "EDGE", "WRAP", "CIRCULAR", "REPLICATE"):
            raise ValueError(padding.must_be(f"{allowed}, {on_modes}"))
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


def place_windows(axis: Axis, low: int, high: int, ceil_mode: bool) -> Axis:
    slack = axis.size + low + high - axis.extent
    outputs = (slack + (axis.stride - 1) * ceil_mode) // axis.stride + 1
    if ceil_mode and (outputs - 1) * axis.stride >= axis.size + low:
        outputs -= 1
    return axis._replace(outputs=outputs, pad_low=low, pad_high=high)


def strided_windows(
    planes: Planes,
    window: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    ceil_mode: bool,
) -> Windows:
    function, sizes, rank = planes.function, planes.sizes, planes.function.rank
    ceil_mode = function.argument("ceil_mode", ceil_mode).flag()
    widths = function.window(window)
    strides = widths if stride is None else function.argument("stride", stride).positive_sizes(rank)
    dilations = function.argument("dilation", dilation).positive_sizes(rank)

    unplaced = [Axis(sizes[i], 0, widths[i], strides[i], dilations[i]) for i in range(rank)]
    pairs = padding_pairs(function.argument("padding", padding), unplaced)
    axes = [place_windows(a, *pair, ceil_mode) for a, pair in zip(unplaced, pairs, strict=True)]
    for number, axis in enumerate(axes):
        if axis.outputs < 1:
            raise ValueError(
                f"{function.name}: window must fit in the padded input; got {window!r}, which "
                f"leaves no output on pooled axis {number} of shape {planes.shape} "
                f"(size {axis.size}, padding {pairs[number]}, window extent {axis.extent}, "
                f"channels_last={planes.channels_last})"
            )
    planes.require_fits(function.argument("padding", padding), [axis.outputs for axis in axes])
    return Windows(tuple(axes), planes.channels_last, "strided", ceil_mode)
