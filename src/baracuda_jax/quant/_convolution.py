"""A chain of steps on a convolution of bytes."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import Any, Literal, SupportsIndex

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import MAX_SIZE, Argument, Sizes
from baracuda_jax._core.channel_order import mark_transposed
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._pooling.arguments import Planes, PoolFunction
from baracuda_jax._pooling.strided import Padding, padding_pairs, place_windows
from baracuda_jax._pooling.windows import Axis
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant._chain import Chain, largest_product
from baracuda_jax.quant._conv_dispatch import run_conv
from baracuda_jax.quant._conv_primitive import ConvSpec
from baracuda_jax.quant._operands import BYTE_TYPES, Shape, Value
from baracuda_jax.quant._packing import Layout, Packed, checked_layout, checked_packed
from baracuda_jax.quant._steps import AddMatMul, AddOuter, Step, add_steps, result_type


class _ChannelsFirstChain(Chain):
    """Its own shape has the channels last, and so do the values that it has taken."""

    def __init__(self, channel_axis: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.channel_axis = channel_axis  # of the caller's result, from the end

    def along(self, name: str, count: int, axis: int) -> Shape:
        if count not in (1, self.shape[-1]):
            raise ValueError(
                f"conv: {name} must be a single one, or one for each of the {self.shape[-1]} "
                f"output channels; got {count}"
            )
        return super().along(name, count, axis)

    def fitted(self, argument: Argument, value: Value) -> Value:
        if value.ndim <= 1:
            return self.per_column(argument, value)
        rank, axis = len(self.shape), len(self.shape) + self.channel_axis
        shape = *self.shape[:axis], self.shape[-1], *self.shape[axis:-1]
        self.require_fit(argument, value.shape, shape, "the result's shape")
        value = value.reshape(*[1] * (rank - value.ndim), *value.shape)
        return value.transpose(*range(axis), *range(axis + 1, rank), axis)


def _weights(w: Any, groups: Any, channels_last: Any) -> tuple[Packed | jax.Array, Layout]:
    argument = Argument("conv", "w", w)
    weights = checked_packed(argument) if isinstance(w, Packed) else argument.array(BYTE_TYPES)
    if len(weights.shape) not in (3, 4):
        raise ValueError(
            "conv: w must have three axes for a 1-D convolution, or four for a 2-D one; "
            f"got shape {weights.shape}"
        )
    if not isinstance(weights, Packed):
        return weights, checked_layout(argument, weights, groups, channels_last)
    for name, given in ("groups", groups), ("channels_last", channels_last):
        own, each = getattr(weights.layout, name), Argument("conv", name, given)
        if own != (each.bounded(1, MAX_SIZE) if name == "groups" else each.flag()):
            raise ValueError(each.must_be(f"{own}, with which w was packed"))
    return weights, weights.layout


def _convolved_axes(
    x: jax.Array, layout: Layout, stride: Any, padding: Any, dilation: Any
) -> tuple[Axis, ...]:
    rank = len(layout.window)
    planes = Planes(PoolFunction("conv", rank), x.shape, layout.channels_last)
    if not all(isinstance(size, int) for size in planes.sizes):
        raise ValueError(
            f"conv: x must have constant sizes on its convolved axes; got shape {x.shape}"
        )
    strides = Argument("conv", "stride", stride).positive_sizes(rank)
    dilations = Argument("conv", "dilation", dilation).positive_sizes(rank)
    unplaced = [
        Axis(planes.sizes[i], 0, layout.window[i], strides[i], dilations[i]) for i in range(rank)
    ]
    of_padding = Argument("conv", "padding", padding)
    pairs = padding_pairs(of_padding, unplaced, "so fill it with jnp.pad")
    axes = tuple(place_windows(a, *pair, False) for a, pair in zip(unplaced, pairs, strict=True))
    if any(axis.outputs < 1 for axis in axes):
        raise ValueError(
            f"conv: the window of w must fit in the padded input; got window {layout.window} with "
            f"dilation {dilations}, for sizes {planes.sizes} and padding {pairs} "
            f"(channels_last={layout.channels_last})"
        )
    planes.require_fits(of_padding, [axis.outputs for axis in axes])
    return axes


def _zero_points(chain: Chain, x: jax.Array, of_x: Any, layout: Layout, of_w: Any) -> list[Value]:
    first, second = Argument("conv", "x_zero_point", of_x), Argument("conv", "w_zero_point", of_w)
    p, q = operands.integers(first, x.dtype), operands.integers(second, jnp.dtype(layout.dtype))
    if p.size != 1:
        raise ValueError(f"conv: x_zero_point must be a scalar; got shape {p.shape}")
    chain.require_fit(second, q.shape, (layout.outputs,), "one for each output channel")
    return [p.reshape(()), q]


@naming_our_keywords
def conv(
    x: ArrayLike,
    w: ArrayLike | Packed,
    *steps: Step,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: SupportsIndex = 1,
    channels_last: bool = False,
    x_zero_point: ArrayLike = 0,
    w_zero_point: ArrayLike = 0,
    dtype: DTypeLike | None = None,
    overflow: Literal["saturate", "wrap"] = "saturate",
) -> jax.Array:
    """Convolves `x - x_zero_point` with `w - w_zero_point` exactly, and runs a chain of steps.

    Args:
      x: int8 or uint8, as `(..., in, height, width)` or `(..., in, length)`.
      w: int8 or uint8, as `(out, in / groups, ...)`, or what `pack` made of them.
      *steps: up to 32 steps, as for `matmul`. A value with one axis has an entry for each output
        channel, and any other broadcasts to the result.
      stride: an int, or one for each convolved axis.
      padding: an int, an int or a `(low, high)` pair for each axis, `"SAME"`, `"SAME_LOWER"` or
        `"VALID"`. It stands for real zero, which is `x_zero_point`.
      dilation: the distance between taps: an int, or one for each axis.
      groups: the number of equal parts of the channels, which are convolved separately.
      channels_last: whether `x` is `(..., in)`, `w` is `(..., in / groups, out)`, and the result
        is `(..., out)`.
      x_zero_point: a scalar.
      w_zero_point: a scalar, or one for each output channel.
      dtype: the result's type; by default int32. A float type needs a `FloatScale` step.
      overflow: `"saturate"` or `"wrap"`, as for `matmul`.
    """
    array = Argument("conv", "x", x).array(BYTE_TYPES)
    weights, layout = _weights(w, groups, channels_last)
    rank, last = len(layout.window), layout.channels_last
    axis = -1 if last else -1 - rank
    if array.ndim <= rank or array.shape[axis] != layout.inputs * layout.groups:
        raise ValueError(
            f"conv: x must have {layout.inputs * layout.groups} channels on axis {axis}, for w of "
            f"shape {layout.shape} with groups={layout.groups} and channels_last={last}; "
            f"got shape {array.shape}"
        )
    if 0 in layout.window or layout.depth > MAX_SIZE:
        raise ValueError(
            "conv: w must have at least one tap, and at most 2**31 - 1 weights for each output "
            f"channel; got shape {layout.shape}"
        )
    axes = _convolved_axes(array, layout, stride, padding, dilation)
    for step in steps:
        if isinstance(step, (AddOuter, AddMatMul)):
            raise TypeError(
                f"conv: {type(step).__name__} must not be a step, because the result has no rows; "
                "pass its sum to Add"
            )
    shape = *array.shape[: -1 - rank], *(each.outputs for each in axes), layout.outputs
    result = result_type("conv", dtype, array.dtype, operands.INT32, steps)
    settings = "conv", shape, array.dtype, result, overflow
    chain = Chain(*settings) if last else _ChannelsFirstChain(axis, *settings)
    zero_points = _zero_points(chain, array, x_zero_point, layout, w_zero_point)
    add_steps(chain, steps, largest_product(layout.depth))
    spec, given = chain.spec_of_product(zero_points)
    y = run_conv(ConvSpec(spec, layout, axes), array, weights, given, chain.values)
    return mark_transposed(y, axis)
