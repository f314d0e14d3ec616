"""`avg_pool1d`, `avg_pool2d` and `avg_pool3d`."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import cast

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Rounding, Sizes
from baracuda_jax._pooling.arguments import PoolFunction
from baracuda_jax._pooling.edges import Mode
from baracuda_jax._pooling.integers import SUMMED_TYPES
from baracuda_jax._pooling.ranks import of_rank
from baracuda_jax._pooling.request import run_pool
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.strided import Padding, strided_windows


def _avg_pool(
    function: PoolFunction,
    x: ArrayLike,
    window: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    divisor: float | None = None,
    mode: Mode | None = None,
    rounding: Rounding = "even",
) -> jax.Array:
    """Averages each {rank}-D window of floats, int8, uint8, int16, uint16 or int32.

    Padding is not counted by default, as in TensorFlow and ONNX. PyTorch and Flax do count it:
    pass `count_include_pad=True` to match them. Half types are summed in float32 and rounded
    once. Integers are summed exactly and then rounded. A window that counts nothing gives NaN, or
    0 for integers.

    Args:
      x: {shape}
      {window_arguments}
      {channels_last}
      count_include_pad: count declared padding, but not the overhang that `ceil_mode` adds.
      divisor: divide every sum by this number instead of a count.
      {mode}
      {rounding}

    Returns:
      The averages, in the dtype of `x`.
    """
    x = function.argument("x", x).array(SUMMED_TYPES)
    planes = function.planes("x", x, channels_last)
    windows = strided_windows(planes, window, stride, padding, dilation, ceil_mode)
    reducer = Reducer(
        "average",
        count_include_pad=function.argument("count_include_pad", count_include_pad).flag(),
        divisor=None if divisor is None else function.argument("divisor", divisor).divisor(),
    )
    return cast(jax.Array, run_pool(function, x, windows, reducer, mode=mode, rounding=rounding))


avg_pool1d = of_rank(_avg_pool, 1)
avg_pool2d = of_rank(_avg_pool, 2)
avg_pool3d = of_rank(_avg_pool, 3)
