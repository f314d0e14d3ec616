"""`max_unpool{1,2,3}d` and `max_pool_backward`, which send values to given indices."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
import math
from collections.abc import Sequence
from typing import Any, SupportsIndex, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core import options
from baracuda_jax._core.arguments import FLOAT_TYPES, MAX_SIZE, Argument, Sizes, as_sequence
from baracuda_jax._core.autodiff import apply_differentiably
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._core.sharding import align_operands
from baracuda_jax._pooling.arguments import Planes, PoolFunction
from baracuda_jax._pooling.dispatch import sharded_channels
from baracuda_jax._pooling.positions import largest_index
from baracuda_jax._pooling.primitives import bind_tangent, pool_backward_p
from baracuda_jax._pooling.ranks import of_rank
from baracuda_jax._pooling.specs import PoolSpec, Reducer, UnpoolSpec
from baracuda_jax._pooling.strided import Padding, strided_windows
from baracuda_jax._pooling.unpool_primitives import unpool_backward_p, unpool_p

_INDEX_TYPES = [np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _scatter(
    scatter: Function,
    gather: Function,
    spec: PoolSpec | UnpoolSpec,
    values: jax.Array,
    indices: jax.Array,
) -> jax.Array:
    if indices.dtype not in (jnp.int32, jnp.int64):
        indices = indices.astype(int)  # an index that wraps turns negative, and is skipped
    params = {"spec": spec, "native": options.uses_native_kernels()}
    core = sharded_channels(values, spec.core_rank, spec.channels_last)
    [planes] = apply_differentiably(
        align_operands([values, indices], spec.core_rank, [core, core]),
        functools.partial(scatter, **params),
        functools.partial(gather, **params),
    )
    return planes if isinstance(spec, UnpoolSpec) else checked_for_nan(planes)


def _indices(planes: Planes, value: Any, values_name: str) -> jax.Array:
    if isinstance(value, np.ndarray) and value.dtype in (np.int64, np.uint64):
        # Without jax_enable_x64, a huge index would wrap into range on its way to 32 bits.
        value = np.where((value < 0) | (value > largest_index()), -1, value.astype(np.int64))
    argument = planes.function.argument("indices", value)
    indices = argument.array(_INDEX_TYPES)
    argument.require_shape(indices, planes.shape, f"that of {values_name}")
    return indices


def _plane_sizes(planes: Planes, argument: Argument) -> tuple[int, ...]:
    sizes = argument.positive_sizes(planes.function.rank)
    planes.require_fits(argument, sizes)
    if math.prod(sizes) > largest_index():
        raise ValueError(
            argument.must_be(f"at most {largest_index()} elements in all, without jax_enable_x64")
        )
    return sizes


def _max_unpool(
    function: PoolFunction,
    y: ArrayLike,
    indices: ArrayLike,
    output_size: Sizes,
    *,
    channels_last: bool = False,
) -> jax.Array:
    """Undoes `max_pool{rank}d`: writes `y` at `indices` into an array of zeros.

    Among duplicate indices the last in row-major order wins, and it alone gets the gradient.
    Indices out of range are skipped.

    Args:
      y: {shape} It holds floats.
      indices: integers with the shape of `y`, as `max_pool{rank}d` returns them. They count in
        row-major order through the pooled axes of the result.
      output_size: the sizes of the result's pooled axes, usually those of the pool's input. An int
        stands for every axis. One that is smaller than an axis of `y` is refused, because it is
        probably the window's size.
      {channels_last}

    Returns:
      An array in the dtype of `y`, whose pooled axes have `output_size`.
    """
    y = function.argument("y", y).array(FLOAT_TYPES)
    planes = function.planes("y", y, channels_last)
    if math.prod(planes.sizes) > MAX_SIZE:
        raise ValueError(
            f"{function.name}: y must have at most 2**31 - 1 elements in a plane; "
            f"got shape {y.shape}"
        )
    argument = function.argument("output_size", output_size)
    sizes = _plane_sizes(planes, argument)
    if as_sequence(output_size) is None and sizes[0] < max(planes.sizes):
        raise ValueError(
            argument.must_be(
                f"the size of the pool's input and not its window, so an int must be at least "
                f"{max(planes.sizes)} for y of shape {y.shape} (a sequence may be smaller)"
            )
        )
    spec = UnpoolSpec(sizes, planes.sizes, planes.channels_last)
    indices = _indices(planes, indices, "y")
    return cast(jax.Array, _scatter(unpool_p.bind, unpool_backward_p.bind, spec, y, indices))


@naming_our_keywords
def max_pool_backward(
    dy: ArrayLike,
    indices: ArrayLike,
    input_size: Sizes,
    window: Sequence[SupportsIndex],
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Computes the gradient of a max pool from its indices, by adding each `dy` at its index.

    Sums have a fixed order, and are rounded once. An index that is not one of the elements of its
    own window is skipped.

    Args:
      dy: floats, with the shape of the pool's result.
      indices: integers with the shape of `dy`, as the pool returns them with `return_indices`.
      input_size: the sizes of the pooled axes in the pool's input.
      window: the window's size on each of 1, 2 or 3 axes.
      stride, padding, dilation, ceil_mode, channels_last: the values that the pool was given.
      dtype: the result's float type. By default it is that of `dy`.

    Returns:
      An array with the shape of the pool's input.
    """
    function = PoolFunction.with_rank_of("max_pool_backward", window)
    argument = function.argument("dy", dy)
    dy = argument.array(FLOAT_TYPES)
    planes = function.planes("dy", dy, channels_last)
    inputs = planes.resized(_plane_sizes(planes, function.argument("input_size", input_size)))
    windows = strided_windows(inputs, window, stride, padding, dilation, ceil_mode)
    argument.require_shape(
        dy, planes.resized(windows.outputs).shape, f"that of the pool of shape {inputs.shape}"
    )
    dx_dtype = dy.dtype if dtype is None else function.argument("dtype", dtype).dtype(FLOAT_TYPES)
    spec = PoolSpec(windows, Reducer("max"), dx_dtype, dy.dtype, "indices")
    indices = _indices(planes, indices, "dy")
    return cast(jax.Array, _scatter(pool_backward_p.bind, bind_tangent, spec, dy, indices))


max_unpool1d = of_rank(_max_unpool, 1)
max_unpool2d = of_rank(_max_unpool, 2)
max_unpool3d = of_rank(_max_unpool, 3)
