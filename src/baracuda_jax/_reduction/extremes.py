"""`max`, `min`, `argmax` and `argmin`."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import SupportsIndex

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Argument, DType
from baracuda_jax._reduction.dtypes import default_integer
from baracuda_jax._reduction.request import Axes, Request


def extreme(request: Request, op: str) -> jax.Array:
    request.require_elements()
    return request.run(op, request.x.dtype)[0]


def position(
    op: str, x: ArrayLike, axis: SupportsIndex | None, keepdims: bool | None, dtype: DType
) -> jax.Array:
    """Runs "argmax" or "argmin", with indices of any integer `dtype`."""
    if axis is not None:
        axis = Argument(op, "axis", axis).integer(axis, "None or one int")
    request = Request(op, x, axis, keepdims)
    request.require_elements()
    request.require_fits(request.count - 1, default_integer())
    request.require_fits(request.count - 1, dtype, "which is index_dtype")
    [index] = request.run(op, default_integer())
    return index if index.dtype == dtype else index.astype(dtype)


def max(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Takes the largest element along some axes, like `jax.numpy.max`.

    NaN propagates, and gives a NaN gradient. Ties share the gradient equally.

    Args:
      x: floats, integers or bools. No reduced axis may be empty.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
    """
    return extreme(Request("max", x, axis, keepdims), "max")


def min(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Takes the smallest element along some axes, like `jax.numpy.min`.

    NaN propagates, and gives a NaN gradient. Ties share the gradient equally.

    Args:
      x: floats, integers or bools. No reduced axis may be empty.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
    """
    return extreme(Request("min", x, axis, keepdims), "min")


def argmax(x: ArrayLike, axis: SupportsIndex | None = None, *, keepdims: bool = False) -> jax.Array:
    """Finds the first NaN, or else the first largest element, like `jax.numpy.argmax`.

    Args:
      x: floats, integers or bools. The axis may not be empty.
      axis: one axis, or None for an index into the flattened array.
      keepdims: whether reduced axes stay, with size 1.

    Returns:
      Indices in int32, or int64 under `jax_enable_x64`.
    """
    return position("argmax", x, axis, keepdims, default_integer())


def argmin(x: ArrayLike, axis: SupportsIndex | None = None, *, keepdims: bool = False) -> jax.Array:
    """Finds the first NaN, or else the first smallest element, like `jax.numpy.argmin`.

    Args:
      x: floats, integers or bools. The axis may not be empty.
      axis: one axis, or None for an index into the flattened array.
      keepdims: whether reduced axes stay, with size 1.

    Returns:
      Indices in int32, or int64 under `jax_enable_x64`.
    """
    return position("argmin", x, axis, keepdims, default_integer())
