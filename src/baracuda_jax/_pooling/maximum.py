"""`max_pool1d`, `max_pool2d` and `max_pool3d`."""

import functools
import math
from typing import Any, Literal, Protocol, cast, overload

import jax
from jax.typing import ArrayLike

from baracuda_jax._core import options
from baracuda_jax._core.arguments import Argument, Sizes
from baracuda_jax._core.autodiff import apply_differentiably
from baracuda_jax._core.sharding import replicate_core_axes
from baracuda_jax._pooling.fronts import as_public
from baracuda_jax._pooling.positions import indices_from_offsets, largest_index
from baracuda_jax._pooling.primitives import max_pool_backward_p, max_pool_p
from baracuda_jax._pooling.specs import MaxSpec
from baracuda_jax._pooling.windows import Padding, check_windows


class MaxPool(Protocol):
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


@functools.partial(jax.jit, static_argnums=1)
def _max_pool(x: jax.Array, spec: MaxSpec) -> Any:
    native, saving = options.uses_native_kernels(), spec._replace(with_offsets=True)
    outputs = apply_differentiably(
        replicate_core_axes(x, spec.core_rank),
        functools.partial(max_pool_p.bind, spec=spec, native=native),
        functools.partial(max_pool_p.bind, spec=saving, native=native),
        functools.partial(max_pool_backward_p.bind, spec=saving, native=native),
    )
    return (outputs[0], indices_from_offsets(spec, outputs[1])) if spec.with_offsets else outputs[0]


def _max_pool_of_rank(rank: int) -> MaxPool:
    name = f"max_pool{rank}d"

    def max_pool(
        x: ArrayLike,
        window: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        channels_last: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """Takes the maximum of each {rank}-D window.

        NaN propagates. The winner of a window is its first NaN, else the first of its largest
        values in row-major order, and it alone gets the gradient. A window that holds only padding
        gives `-inf`, index -1 and no gradient.

        Args:
          {window_arguments}
          return_indices: also return each winner's flat position within its unpadded plane.

        Returns:
          The maxima, in the dtype of `x`; with `return_indices`, the pair `(maxima, indices)`.
        """
        x = Argument(name, "x", x).float_array()
        windows = check_windows(
            name, rank, x, window, stride, padding, dilation, ceil_mode, channels_last
        )
        with_indices = Argument(name, "return_indices", return_indices).flag()
        if with_indices and math.prod(axis.size for axis in windows.axes) > largest_index():
            raise ValueError(
                f"{name}: return_indices needs a plane of at most {largest_index()} elements, or "
                f"jax_enable_x64; got shape {x.shape}"
            )
        return _max_pool(x, MaxSpec(windows, with_indices))

    return cast(MaxPool, as_public(max_pool, name, rank))


max_pool1d = _max_pool_of_rank(1)
max_pool2d = _max_pool_of_rank(2)
max_pool3d = _max_pool_of_rank(3)
