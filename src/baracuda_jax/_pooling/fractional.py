"""`fractional_max_pool1d`, `fractional_max_pool2d` and `fractional_max_pool3d`."""

from __future__ import annotations  # keeps the signatures in help() short

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import MAX_SIZE, Argument, Sizes, exactly_one
from baracuda_jax._pooling.arguments import Planes, PoolFunction
from baracuda_jax._pooling.ranks import of_rank
from baracuda_jax._pooling.request import run_pool
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.windows import Axis, Windows
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES


def _scaled_sizes(planes: Planes, ratio: Argument) -> tuple[int, ...]:
    allowed = f"a number above 0 and at most 1, or a sequence of {planes.function.rank}"
    ratios = [ratio.real(part, allowed) for part in ratio.per_axis(planes.function.rank, allowed)]
    if not all(0 < each <= 1 for each in ratios):
        raise ValueError(ratio.must_be(allowed))
    return tuple(math.floor(size * each) for size, each in zip(planes.sizes, ratios, strict=True))


def _fractional_windows(planes: Planes, window: Sizes, given: Argument) -> Windows:
    function = planes.function
    if max(planes.sizes) > MAX_SIZE:
        raise ValueError(
            f"{function.name}: x must have at most 2**31 - 1 elements on a pooled axis; "
            f"got shape {planes.shape}"
        )
    widths = function.window(window)
    is_ratio = given.name == "output_ratio"
    outputs = _scaled_sizes(planes, given) if is_ratio else given.positive_sizes(function.rank)
    axes = tuple(map(Axis, planes.sizes, outputs, widths))
    if not all(1 <= axis.outputs <= axis.size - axis.window + 1 for axis in axes):
        raise ValueError(
            f"{function.name}: {given.name} must give from 1 to size - window + 1 outputs on every "
            f"axis; got {given.value!r}, which gives {outputs} for sizes {planes.sizes} and window "
            f"{widths}"
        )
    return Windows(axes, planes.channels_last, "fractional")


def _samples(planes: Planes, given: Argument) -> jax.Array:
    shape = (*planes.unpooled, planes.function.rank)
    if given.name == "key":
        try:
            return jax.random.uniform(given.value, shape, np.float32)
        except (TypeError, ValueError) as error:
            raise TypeError(given.must_be("one key from jax.random.key")) from error
    if isinstance(given.value, (list, tuple)):  # Python floats may be rounded to float32
        samples = given.array([jax.dtypes.canonicalize_dtype(float)]).astype(np.float32)
    else:
        samples = given.array([np.dtype(np.float32)])
    given.require_shape(
        samples, shape, "the axes that are not pooled and then one for each that is"
    )
    return samples


def _fractional_max_pool(
    function: PoolFunction,
    x: ArrayLike,
    window: Sizes,
    output_size: Sizes | None = None,
    *,
    output_ratio: float | Sequence[float] | None = None,
    key: jax.Array | None = None,
    samples: ArrayLike | None = None,
    channels_last: bool = False,
    return_indices: bool = False,
) -> Any:
    """Takes the maxima of {rank}-D windows at pseudo-random strides (Graham, 2014).

    Give one of `output_size` and `output_ratio`, and one of `key` and `samples`. Each batch element
    and channel has one random sample `u` for each pooled axis. Along an axis of `I` inputs and `O`
    outputs, let `r = (I - window) / (O - 1)`. Window `o` starts at `trunc((o + u)*r) - trunc(u*r)`,
    computed in float32, and the last one at `I - window`.

    `x` holds floats, integers or bools. NaN propagates. Among equal maxima, the first in
    row-major order gets the whole gradient.

    Args:
      x: {shape}
      window: the window's size, as one int for all pooled axes or a sequence with one for each.
      output_size: the number of windows `O`, given in the same way. It needs `O + window - 1 <= I`.
      output_ratio: a number or a sequence, which gives `O = floor(I * output_ratio)`.
      key: a key from `jax.random.key`, with which the samples are drawn.
      samples: float32 in `[0, 1)`, of shape `(..., {rank})`, or `(..., C, {rank})` with
        `channels_last`. The last axis follows the order of the pooled axes. Other values are
        clamped to `[0, 1]`, and NaN counts as 0.
      {channels_last}
      {return_indices}

    Returns:
      The maxima, in the dtype of `x`; with `return_indices`, the pair `(maxima, indices)`.
    """
    x = function.argument("x", x).array(REDUCIBLE_TYPES)
    planes = function.planes("x", x, channels_last)
    size = exactly_one(
        function.argument("output_size", output_size),
        function.argument("output_ratio", output_ratio),
    )
    windows = _fractional_windows(planes, window, size)
    source = exactly_one(function.argument("key", key), function.argument("samples", samples))
    return run_pool(
        function,
        x,
        windows,
        Reducer("max"),
        _samples(planes, source),
        return_indices=return_indices,
    )


fractional_max_pool1d = of_rank(_fractional_max_pool, 1)
fractional_max_pool2d = of_rank(_fractional_max_pool, 2)
fractional_max_pool3d = of_rank(_fractional_max_pool, 3)
