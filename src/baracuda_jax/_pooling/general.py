"""`pool`, the general window reduction."""

from __future__ import annotations  # keeps the signatures in help() short

from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, get_args

import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import FLOAT_TYPES, NUMBER_TYPES, Sizes
from baracuda_jax._pooling.arguments import PoolFunction
from baracuda_jax._pooling.dispatch import run_pool
from baracuda_jax._pooling.specs import SELECTING_OPS, Reducer
from baracuda_jax._pooling.strided import Padding, strided_windows

Op = Literal["sum", "sum_squares", "max", "min", "abs_max"]


def pool(
    x: ArrayLike,
    op: Op,
    window: Sequence[SupportsIndex],
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    dtype: DTypeLike | None = None,
    return_indices: bool = False,
    propagate_nan: bool = True,
) -> Any:
    """Reduces each window over the last `len(window)` axes, or the last before the channels.

    `"max"`, `"min"` and `"abs_max"` (the largest magnitude) select one element of each window.
    Among equal ones, the first in row-major order gets the whole gradient. A window that holds only
    padding gives the op's identity, index -1 and no gradient.

    Args:
      x: an array of floats. `"sum"`, `"max"` and `"min"` also take int8, uint8 and int32.
      op: `"sum"`, `"sum_squares"`, `"max"`, `"min"` or `"abs_max"`.
      window: the window's size on each of 1, 2 or 3 axes.
      stride: the distance between windows, as an int or a sequence. By default it is `window`.
      padding: `"SAME"`, `"SAME_LOWER"`, `"VALID"`, an int for every side, or a sequence that has
        an int or a `(low, high)` pair for each axis.
      dilation: the distance between the elements of a window, as an int or a sequence.
      ceil_mode: keep a last, partial window, unless it would start past the input.
      channels_last: whether the last axis holds channels, and is not pooled.
      dtype: the result's type, cast once from the accumulator. By default it is that of `x`, or
        int32 for a sum of integers. Integer results saturate, and need an integer `x`.
      return_indices: also return the index of each selected element. Indices count in row-major
        order through the pooled axes of `x`, without padding.
      propagate_nan: if False, NaN is treated as padding.

    Returns:
      The results; with `return_indices`, the pair `(results, indices)`.
    """
    function = PoolFunction.with_rank_of("pool", window)
    name = function.argument("op", op).choice(get_args(Op))
    takes_integers = name in ("sum", "max", "min")
    x = function.argument("x", x).array(
        NUMBER_TYPES if takes_integers else FLOAT_TYPES, f' for op "{name}"'
    )
    planes = function.planes("x", x, channels_last)
    windows = strided_windows(planes, window, stride, padding, dilation, ceil_mode)
    is_float = x.dtype in FLOAT_TYPES
    if dtype is None:
        dtype = jnp.int32 if name == "sum" and not is_float else x.dtype
    result_dtype = function.argument("dtype", dtype).dtype(
        FLOAT_TYPES if is_float else NUMBER_TYPES, f" for x of {x.dtype}"
    )
    propagates = function.argument("propagate_nan", propagate_nan).flag()
    if is_float and not propagates and name not in SELECTING_OPS:
        x = jnp.where(jnp.isnan(x), 0, x)
    reducer = Reducer(name, propagates or not (is_float and name in SELECTING_OPS))
    return run_pool(
        function, x, windows, reducer, dtype=result_dtype, return_indices=return_indices
    )
