"""`adaptive_avg_pool{1,2,3}d` and `adaptive_max_pool{1,2,3}d`."""

from __future__ import annotations  # keeps the signatures in help() short

import math
from collections.abc import Sequence
from typing import Any, SupportsIndex, cast

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Rounding
from baracuda_jax._pooling.arguments import Planes, PoolFunction
from baracuda_jax._pooling.integers import SUMMED_TYPES
from baracuda_jax._pooling.ranks import of_rank
from baracuda_jax._pooling.request import run_pool
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.windows import MAX_TAPS, Axis, Windows
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES

OutputSize = SupportsIndex | Sequence[SupportsIndex | None] | None

_MAX_AVERAGED_TAPS = 2**32 - 1  # so that a sum of int32 fits in 64 bits
_MAX_PRODUCT = 2**62  # of an axis's input size and output size


def _axis(size: int, outputs: int) -> Axis:
    longest = -(-(size + outputs - math.gcd(size, outputs)) // outputs)
    return Axis(size, outputs, longest, longest)


def _adaptive_windows(planes: Planes, output_size: OutputSize, most_taps: int) -> Windows:
    function = planes.function
    if 0 in planes.sizes:
        raise ValueError(
            f"{function.name}: x must have an element on every pooled axis; "
            f"got shape {planes.shape}"
        )
    argument = function.argument("output_size", output_size)
    allowed = f"an int, None or a sequence of {function.rank} of them"
    outputs = [
        size if part is None else argument.size(part, 1, allowed)
        for size, part in zip(planes.sizes, argument.per_axis(function.rank, allowed), strict=True)
    ]
    planes.require_fits(argument, outputs)
    windows = Windows(tuple(map(_axis, planes.sizes, outputs)), planes.channels_last, "adaptive")
    if windows.taps > most_taps or any(a.size * a.outputs > _MAX_PRODUCT for a in windows.axes):
        raise ValueError(
            argument.must_be(
                f"such that, for shape {planes.shape}, a window has at most {most_taps} elements "
                "and an axis's input size times its output size is at most 2**62"
            )
        )
    return windows


def _adaptive_avg_pool(
    function: PoolFunction,
    x: ArrayLike,
    output_size: OutputSize,
    *,
    channels_last: bool = False,
    rounding: Rounding = "even",
) -> jax.Array:
    """Averages over {rank}-D windows that are placed so that the result has `output_size`.

    As in PyTorch, along an axis of `I` inputs and `O` outputs, output `o` covers the inputs from
    `floor(o*I/O)` up to but not including `ceil((o+1)*I/O)`. `output_size=1` is global pooling.

    `x` holds floats, int8, uint8, int16, uint16 or int32. Half types are summed in float32 and
    rounded once. Integers are summed exactly and then rounded.

    Args:
      x: {shape}
      output_size: one int for all pooled axes, or one entry for each. `None` keeps an axis's size.
      {channels_last}
      {rounding}

    Returns:
      The averages, in the dtype of `x`.
    """
    x = function.argument("x", x).array(SUMMED_TYPES)
    planes = function.planes("x", x, channels_last)
    windows = _adaptive_windows(planes, output_size, _MAX_AVERAGED_TAPS)
    return cast(jax.Array, run_pool(function, x, windows, Reducer("average"), rounding=rounding))


def _adaptive_max_pool(
    function: PoolFunction,
    x: ArrayLike,
    output_size: OutputSize,
    *,
    channels_last: bool = False,
    return_indices: bool = False,
) -> Any:
    """Takes the maxima of {rank}-D windows that are placed so that the result has `output_size`.

    As in PyTorch, along an axis of `I` inputs and `O` outputs, output `o` covers the inputs from
    `floor(o*I/O)` up to but not including `ceil((o+1)*I/O)`. `output_size=1` is global pooling.

    `x` holds floats, integers or bools. NaN propagates. Among equal maxima, the first in
    row-major order gets the whole gradient.

    Args:
      x: {shape}
      output_size: one int for all pooled axes, or one entry for each. `None` keeps an axis's size.
      {channels_last}
      {return_indices}

    Returns:
      The maxima, in the dtype of `x`; with `return_indices`, the pair `(maxima, indices)`.
    """
    x = function.argument("x", x).array(REDUCIBLE_TYPES)
    windows = _adaptive_windows(function.planes("x", x, channels_last), output_size, MAX_TAPS)
    return run_pool(function, x, windows, Reducer("max"), return_indices=return_indices)


adaptive_avg_pool1d = of_rank(_adaptive_avg_pool, 1)
adaptive_avg_pool2d = of_rank(_adaptive_avg_pool, 2)
adaptive_avg_pool3d = of_rank(_adaptive_avg_pool, 3)
adaptive_max_pool1d = of_rank(_adaptive_max_pool, 1)
adaptive_max_pool2d = of_rank(_adaptive_max_pool, 2)
adaptive_max_pool3d = of_rank(_adaptive_max_pool, 3)
