"""`any`, `all` and `count_nonzero`."""

from __future__ import annotations  # keeps the signatures in help() short

import jax
from jax.typing import ArrayLike

from baracuda_jax._reduction.dtypes import BOOL, default_integer
from baracuda_jax._reduction.request import Axes, Request


def any(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Tests whether some element along the axes is not zero, like `jax.numpy.any`.

    Args:
      x: floats, integers or bools. NaN is not zero.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
    """
    return Request("any", x, axis, keepdims).run("any", BOOL)[0]


def all(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Tests whether no element along the axes is zero, like `jax.numpy.all`.

    Args:
      x: floats, integers or bools. NaN is not zero.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
    """
    return Request("all", x, axis, keepdims).run("all", BOOL)[0]


def count_nonzero(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Counts the elements along the axes that are not zero, like `jax.numpy.count_nonzero`.

    Counts are int32, or int64 under `jax_enable_x64`.

    Args:
      x: floats, integers or bools. NaN is not zero.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
    """
    request = Request("count_nonzero", x, axis, keepdims)
    request.require_fits(request.count, default_integer())
    return request.run("count_nonzero", default_integer())[0]
