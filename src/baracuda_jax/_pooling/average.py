"""`avg_pool1d`, `avg_pool2d` and `avg_pool3d`."""

import functools
from typing import Any, Protocol

import jax
from jax.typing import ArrayLike

from baracuda_jax._core import options
from baracuda_jax._core.arguments import Argument, Sizes
from baracuda_jax._core.autodiff import apply_differentiably
from baracuda_jax._core.sharding import replicate_core_axes
from baracuda_jax._pooling.fronts import as_public
from baracuda_jax._pooling.primitives import avg_pool_backward_p, avg_pool_p
from baracuda_jax._pooling.specs import AverageSpec
from baracuda_jax._pooling.windows import Padding, check_windows


class AveragePool(Protocol):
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
        count_include_pad: bool = False,
        divisor: float | None = None,
    ) -> jax.Array: ...


@functools.partial(jax.jit, static_argnums=1)
def _avg_pool(x: jax.Array, spec: AverageSpec) -> jax.Array:
    native = options.uses_native_kernels()
    forward = functools.partial(avg_pool_p.bind, spec=spec, native=native)
    backward = functools.partial(avg_pool_backward_p.bind, spec=spec, native=native)
    [y] = apply_differentiably(replicate_core_axes(x, spec.core_rank), forward, forward, backward)
    return y


def _avg_pool_of_rank(rank: int) -> AveragePool:
    name = f"avg_pool{rank}d"

    def avg_pool(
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
    ) -> Any:
        """Averages each {rank}-D window.

        Padding is not counted by default, as in TensorFlow and ONNX. PyTorch and Flax do count it:
        pass `count_include_pad=True` to match them. Half types are summed in float32 and rounded
        once. A window that counts nothing gives NaN.

        Args:
          {window_arguments}
          count_include_pad: count declared padding, but not the overhang that `ceil_mode` adds.
          divisor: divide every sum by this number instead of a count.

        Returns:
          The averages, in the dtype of `x`.
        """
        x = Argument(name, "x", x).float_array()
        windows = check_windows(
            name, rank, x, window, stride, padding, dilation, ceil_mode, channels_last
        )
        counts_padding = Argument(name, "count_include_pad", count_include_pad).flag()
        if divisor is not None:
            divisor = Argument(name, "divisor", divisor).divisor()
        return _avg_pool(x, AverageSpec(windows, counts_padding, divisor))

    return as_public(avg_pool, name, rank)


avg_pool1d = _avg_pool_of_rank(1)
avg_pool2d = _avg_pool_of_rank(2)
avg_pool3d = _avg_pool_of_rank(3)
