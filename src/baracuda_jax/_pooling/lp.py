"""`lp_pool1d`, `lp_pool2d` and `lp_pool3d`."""

from __future__ import annotations  # keeps the signatures in help() short

import math
from typing import cast

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import FLOAT_TYPES, Sizes
from baracuda_jax._pooling.arguments import PoolFunction
from baracuda_jax._pooling.edges import Mode
from baracuda_jax._pooling.ranks import of_rank
from baracuda_jax._pooling.request import run_pool
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.strided import Padding, strided_windows

# p is clamped to this range, so that p and 1/p are normal in float32. No result changes beyond it.
_SMALLEST_P, _LARGEST_P = 1e-30, 1e30


def _lp_pool(
    function: PoolFunction,
    x: ArrayLike,
    window: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    p: float = 2.0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    mode: Mode | None = None,
) -> jax.Array:
    """Takes the norm `(sum |x|**p) ** (1/p)` of each {rank}-D window of floats.

    Nothing overflows or underflows where the answer fits. Unlike PyTorch, it takes magnitudes and
    does not rescale a clipped window. The gradient is 0 where `x` or the norm is 0.

    Args:
      x: {shape}
      {window_arguments}
      p: any number above 0. 1, 2 and `math.inf` (the largest magnitude) are the fast ones.
      {channels_last}
      {mode}

    Returns:
      The norms, in the dtype of `x`.
    """
    x = function.argument("x", x).array(FLOAT_TYPES)
    planes = function.planes("x", x, channels_last)
    windows = strided_windows(planes, window, stride, padding, dilation, ceil_mode)
    argument = function.argument("p", p)
    order = argument.real(p)
    if not order > 0:
        raise ValueError(argument.must_be("above 0"))
    finite = Reducer("lp", p=min(max(order, _SMALLEST_P), _LARGEST_P))
    reducer = Reducer("abs_max") if order == math.inf else finite
    return cast(jax.Array, run_pool(function, x, windows, reducer, mode=mode))


lp_pool1d = of_rank(_lp_pool, 1)
lp_pool2d = of_rank(_lp_pool, 2)
lp_pool3d = of_rank(_lp_pool, 3)
