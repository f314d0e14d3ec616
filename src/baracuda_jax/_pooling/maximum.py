"""`max_pool1d`, `max_pool2d` and `max_pool3d`."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import Literal, Protocol, cast, overload

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import NUMBER_TYPES, Sizes
from baracuda_jax._pooling.arguments import PoolFunction
from baracuda_jax._pooling.dispatch import run_pool
from baracuda_jax._pooling.ranks import of_rank
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.strided import Padding, strided_windows


class MaxPool(Protocol):
    """Tells a type checker that the result depends on `return_indices`."""

    @overload
    def __call__(
        self,
        x: ArrayLike,
        window: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        channels_last: bool = False,
        return_indices: Literal[False] = False,
    ) -> jax.Array: ...

    @overload
    def __call__(
        self,
        x: ArrayLike,
        window: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        channels_last: bool = False,
        return_indices: Literal[True],
    ) -> tuple[jax.Array, jax.Array]: ...

    @overload
    def __call__(
        self,
        x: ArrayLike,
        window: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        channels_last: bool = False,
        return_indices: bool,
    ) -> jax.Array | tuple[jax.Array, jax.Array]: ...


def _max_pool(
    function: PoolFunction,
    x: ArrayLike,
    window: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    return_indices: bool = False,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Takes the maximum of each {rank}-D window of floats, int8, uint8 or int32.

    NaN propagates. One element of each window gets the whole gradient: its first NaN, or else the
    first of its largest values in row-major order. A window that holds only padding gives the
    type's lowest value, index -1 and no gradient.

    Args:
      x: {shape}
      {window_arguments}
      {channels_last}
      {return_indices}

    Returns:
      The maxima, in the dtype of `x`; with `return_indices`, the pair `(maxima, indices)`.
    """
    x = function.argument("x", x).array(NUMBER_TYPES)
    planes = function.planes("x", x, channels_last)
    windows = strided_windows(planes, window, stride, padding, dilation, ceil_mode)
    result = run_pool(function, x, windows, Reducer("max"), return_indices=return_indices)
    return cast("jax.Array | tuple[jax.Array, jax.Array]", result)


max_pool1d = cast(MaxPool, of_rank(_max_pool, 1))
max_pool2d = cast(MaxPool, of_rank(_max_pool, 2))
max_pool3d = cast(MaxPool, of_rank(_max_pool, 3))
