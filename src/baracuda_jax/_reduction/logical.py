"""`any`, `all` and `count_nonzero`."""

import jax
from jax.typing import ArrayLike

from baracuda_jax._reduction.dtypes import BOOL, default_integer
from baracuda_jax._reduction.request import Axes, Request


def any(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Whether some element along the axes is not zero, like `jax.numpy.any`. NaN is not zero."""
    return Request("any", x, axis, keepdims).run("any", BOOL)[0]


def all(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Whether no element along the axes is zero, like `jax.numpy.all`."""
    return Request("all", x, axis, keepdims).run("all", BOOL)[0]


def count_nonzero(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Counts the elements along the axes that are not zero, like `jax.numpy.count_nonzero`.

    Counts are int32, or int64 under `jax_enable_x64`.
    """
    request = Request("count_nonzero", x, axis, keepdims)
    request.require_room(request.count, default_integer())
    return request.run("count_nonzero", default_integer())[0]
