"""Lays weights out for the kernels, once. The layout is the same on every platform.

Each group's weights are a matrix whose rows go by tap and then by input channel. It is cut into
*panels* of 16 columns, in which four neighbouring rows share a word. Depthwise weights stay one
matrix of taps by channels. The sum of each column and the largest magnitude follow as int32, in
the same array, because each further argument slows a call. `ffi/ops/matmul/layout.h` is the native
counterpart.
"""

from __future__ import annotations  # keeps the signatures in help() short

import dataclasses
import functools
import json
import math
from typing import NamedTuple, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import MAX_SIZE, Argument
from baracuda_jax._core.explicit import replicated
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax.quant._operands import BYTE_TYPES, Shape, minus_128

_PANEL_COLUMNS, _WORD_ROWS, _DEPTH_UNIT = 16, 4, 64
_LINE_BYTES = _PANEL_COLUMNS * _WORD_ROWS
_MOST_REPEATS = 4  # of a channel, for the depthwise kernels; with more outputs, it is a group


class Layout(NamedTuple):
    """Describes the plain weights: a matrix, or those of a convolution."""

    shape: Shape
    dtype: str
    groups: int
    channels_last: bool

    @property
    def has_outputs_last(self) -> bool:
        return self.channels_last or len(self.shape) == 2

    @property
    def window(self) -> Shape:
        return self.shape[:-2] if self.has_outputs_last else self.shape[2:]

    @property
    def inputs(self) -> int:
        """The input channels of one group."""
        return self.shape[-2 if self.has_outputs_last else 1]

    @property
    def outputs(self) -> int:
        return self.shape[-1 if self.has_outputs_last else 0]

    @property
    def depth(self) -> int:
        return math.prod(self.window) * self.inputs

    @property
    def is_depthwise(self) -> bool:
        return self.inputs == 1 and self.groups > 1 and self.outputs <= _MOST_REPEATS * self.groups

    @property
    def packed_shape(self) -> Shape:
        if self.is_depthwise:
            return self.depth, self.outputs
        panels = -(-self.outputs // self.groups // _PANEL_COLUMNS)
        words = -(-self.depth // _DEPTH_UNIT) * _DEPTH_UNIT // _WORD_ROWS
        return self.groups, panels, words, _PANEL_COLUMNS, _WORD_ROWS

    @property
    def packed_bytes(self) -> int:
        """Both the weights and what follows them fill whole lines."""
        sizes = math.prod(self.packed_shape), 4 * (self.outputs + 1)
        return sum(size + -size % _LINE_BYTES for size in sizes)

    @property
    def offset(self) -> int:
        """What packing subtracts from each weight, to make it an int8."""
        return 128 * (self.dtype == "uint8")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Packed:
    """Weights that `pack` has laid out for `matmul` or `conv`. It is a pytree of one array."""

    data: jax.Array
    layout: Layout = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        return f"Packed({self.layout.dtype}{list(self.shape)}, for b of matmul or w of conv)"

    @property
    def shape(self) -> Shape:
        """The shape of the plain weights."""
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The type of the plain weights."""
        return np.dtype(self.layout.dtype)


def _layout_from_json(text: bytes) -> tuple[Layout]:
    [[shape, *others]] = json.loads(text)
    return (Layout(tuple(shape), *others),)


jax.export.register_pytree_node_serialization(
    Packed,
    serialized_name="baracuda_jax.quant.Packed.v1",
    serialize_auxdata=lambda fields: json.dumps(fields).encode(),
    deserialize_auxdata=_layout_from_json,
)


def checked_layout(weights: Argument, array: jax.Array, groups: object, last: object) -> Layout:
    """Checks plain weights against the function's `groups` and `channels_last`."""
    if not all(isinstance(size, int) for size in array.shape):
        raise ValueError(
            f"{weights.function}: {weights.name} must have constant sizes; got shape {array.shape}"
        )
    of_groups = Argument(weights.function, "groups", groups)
    channels_last = Argument(weights.function, "channels_last", last).flag()
    layout = Layout(array.shape, array.dtype.name, of_groups.bounded(1, MAX_SIZE), channels_last)
    if layout.outputs % layout.groups:
        raise ValueError(
            of_groups.must_be(
                f"a divisor of the {layout.outputs} output channels of weights of shape "
                f"{array.shape} with channels_last={channels_last}"
            )
        )
    return layout


def checked_packed(argument: Argument) -> Packed:
    """Refuses packed weights whose array is not the one that `pack` made for their layout."""
    data, layout = jnp.asarray(argument.value.data), argument.value.layout
    if data.dtype != np.int8 or data.shape != (layout.packed_bytes,):
        raise ValueError(
            f"{argument.function}: {argument.name} must hold the array that pack makes from "
            f"weights of shape {layout.shape}, which is int8[{layout.packed_bytes}]; "
            f"got {data.dtype}{list(data.shape)}"
        )
    return Packed(data, layout)


def _in_panels(layout: Layout, matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the sums too. On a CPU, XLA moves and adds words far faster than bytes."""
    groups, count, words, *_ = layout.packed_shape
    columns = layout.outputs // groups
    widths = (0, words * _WORD_ROWS - layout.depth), (0, 0), (0, -columns % _PANEL_COLUMNS)
    padded = jnp.pad(matrix.reshape(layout.depth, groups, columns), widths)
    fours = padded.reshape(words, _WORD_ROWS, groups, count * _PANEL_COLUMNS)
    rows = [fours[:, i].astype(np.int32) for i in range(_WORD_ROWS)]
    joined = functools.reduce(jnp.add, ((row & 255) << 8 * i for i, row in enumerate(rows)))
    lines = joined.reshape(words, groups, count, _PANEL_COLUMNS).transpose(1, 2, 0, 3)
    sums = functools.reduce(jnp.add, rows).sum(0, np.int32)[:, :columns]
    return jax.lax.bitcast_convert_type(lines, np.int8), sums.ravel()


@functools.partial(jax.jit, static_argnums=0)
def packed_as(layout: Layout, weights: jax.Array) -> Packed:
    sharding = jax.typeof(weights).sharding
    if any(sharding.spec):
        weights = jax.sharding.reshard(weights, sharding.update(spec=jax.P()))
    weights = _signed(layout, weights)
    # Without the barriers, XLA transposes for each reader, and an element at a time.
    matrix = jax.lax.optimization_barrier(weights.reshape(layout.depth, layout.outputs))
    lowest, highest = (end(initial=0).astype(np.int32) for end in (matrix.min, matrix.max))
    panels, sums = (
        (matrix, matrix.sum(0, np.int32)) if layout.is_depthwise else _in_panels(layout, matrix)
    )
    totals = jax.lax.bitcast_convert_type(jnp.append(sums, jnp.maximum(-lowest, highest)), np.int8)
    parts = jax.lax.optimization_barrier([_in_lines(panels), _in_lines(totals)])
    return Packed(jnp.concatenate([each.ravel() for each in parts]), layout)


def _in_lines(part: jax.Array) -> jax.Array:
    spare = -part.size % _LINE_BYTES
    return jnp.pad(part.ravel(), (0, spare)) if spare else part


def signed_matrix(layout: Layout, data: jax.Array, x: jax.Array) -> jax.Array:
    """Undoes packing, as far as an int8 matrix of taps and input channels by output channels."""
    # Otherwise XLA shards the packed bytes like the channels, and the devices must exchange them.
    panels = replicated(data[: math.prod(layout.packed_shape)], x).reshape(layout.packed_shape)
    if layout.is_depthwise:
        return panels
    groups, count, words, *_ = layout.packed_shape
    rows = panels.transpose(2, 4, 0, 1, 3).reshape(
        words * _WORD_ROWS, groups, count * _PANEL_COLUMNS
    )
    return rows[: layout.depth, :, : layout.outputs // groups].reshape(layout.depth, layout.outputs)


def signed_weights(layout: Layout, weights: Packed | jax.Array, x: jax.Array) -> jax.Array:
    """Returns int8 weights for `x`, whose axes are the taps, the inputs and the outputs."""
    if isinstance(weights, Packed):
        shape = *layout.window, layout.inputs, layout.outputs
        return signed_matrix(layout, weights.data, x).reshape(shape)
    return _signed(layout, weights)


def _signed(layout: Layout, weights: jax.Array) -> jax.Array:
    if layout.offset:
        weights = minus_128(weights)
    return weights if layout.has_outputs_last else jnp.moveaxis(weights, (0, 1), (-1, -2))


@naming_our_keywords
def pack(weights: ArrayLike, *, groups: SupportsIndex = 1, channels_last: bool = False) -> Packed:
    """Lays out int8 or uint8 weights once, so that `matmul` or `conv` need not do so in each call.

    The result is a pytree that those functions take in the place of the weights. It gives the same
    bits as they do, and is the same on every processor.

    Args:
      weights: a matrix `(k, n)` for `matmul`, or the three or four axes that `conv` takes.
      groups: that of `conv`.
      channels_last: that of `conv`.
    """
    argument = Argument("pack", "weights", weights)
    if isinstance(weights, Packed):
        raise TypeError(f"pack: weights must be an array; got packed ones of shape {weights.shape}")
    array = argument.array(BYTE_TYPES)
    if not 2 <= array.ndim <= 4:
        raise ValueError(
            "pack: weights must be a matrix, or those of a 1-D or 2-D convolution; "
            f"got shape {array.shape}"
        )
    layout = checked_layout(argument, array, groups, channels_last)
    if array.ndim == 2 and (layout.groups > 1 or layout.channels_last):
        raise ValueError(
            "pack: groups and channels_last must be left out for a matrix, which is (k, n); "
            f"got groups={groups!r} and channels_last={channels_last!r}"
        )
    packed: Packed = packed_as(layout, array)
    return packed
