"""`max_pool{1,2,3}d` and `min_pool{1,2,3}d`."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import Literal, Protocol, cast, overload

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Sizes
from baracuda_jax._pooling.arguments import PoolFunction
from baracuda_jax._pooling.edges import Mode
from baracuda_jax._pooling.ranks import of_rank
from baracuda_jax._pooling.request import run_pool
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.strided import Padding, strided_windows
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES


class ExtremePool(Protocol):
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
        mode: Mode | None = None,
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
        mode: Mode | None = None,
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
        mode: Mode | None = None,
    ) -> jax.Array | tuple[jax.Array, jax.Array]: ...


def _extreme_pool(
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
    mode: Mode | None = None,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Takes the {op}imum of each {rank}-D window of floats, integers or bools.

    NaN propagates. One element of each window gets the whole gradient: its first NaN, or else the
    first of its {op}imal values in row-major order. A window that holds only padding gives the
    identity of a {op}imum, index -1 and no gradient.

    Args:
      x: {shape}
      {window_arguments}
      {channels_last}
      {return_indices}
      {mode}

    Returns:
      The {op}ima, in the dtype of `x`; with `return_indices`, the pair `({op}ima, indices)`.
    """
    x = function.argument("x", x).array(REDUCIBLE_TYPES)
    planes = function.planes("x", x, channels_last)
    windows = strided_windows(planes, window, stride, padding, dilation, ceil_mode)
    reducer = Reducer(function.name.partition("_")[0])
    result = run_pool(function, x, windows, reducer, return_indices=return_indices, mode=mode)
    return cast("jax.Array | tuple[jax.Array, jax.Array]", result)


max_pool1d = cast(ExtremePool, of_rank(_extreme_pool, 1, "max_pool"))
max_pool2d = cast(ExtremePool, of_rank(_extreme_pool, 2, "max_pool"))
max_pool3d = cast(ExtremePool, of_rank(_extreme_pool, 3, "max_pool"))
min_pool1d = cast(ExtremePool, of_rank(_extreme_pool, 1, "min_pool"))
min_pool2d = cast(ExtremePool, of_rank(_extreme_pool, 2, "min_pool"))
min_pool3d = cast(ExtremePool, of_rank(_extreme_pool, 3, "min_pool"))
