"""`any`, `all` and `count_nonzero`."""

from __future__ import annotations  # keeps the signatures in help() short

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from baracuda_jax._numpy.arguments import like
from baracuda_jax._numpy.request import SkippingRequest
from baracuda_jax._reduction.dtypes import BOOL, default_integer
from baracuda_jax._reduction.request import Axes, Request


@like(jnp.any)
def any(
    x: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Tests whether some element along the axes is not zero, like `jax.numpy.any`.

    NaN is not zero.

    Args:
      {x}
      {axis}
      {out}
      {keepdims}
      {where}
    """
    return SkippingRequest("any", x, axis, keepdims, where).run("any", BOOL)[0]


@like(jnp.all)
def all(
    x: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Tests whether no element along the axes is zero, like `jax.numpy.all`. See `any`."""
    return SkippingRequest("all", x, axis, keepdims, where).run("all", BOOL)[0]


@like(jnp.count_nonzero)
def count_nonzero(
    x: ArrayLike,
    axis: Axes = None,
    keepdims: bool = False,
) -> jax.Array:
    """Counts the elements along the axes that are not zero, like `jax.numpy.count_nonzero`.

    NaN is not zero. Counts are int32, or int64 under `jax_enable_x64`.

    Args:
      {x}
      {axis}
      {keepdims}
    """
    request = Request("count_nonzero", x, axis, keepdims)
    request.require_fits(request.count, default_integer())
    return request.run("count_nonzero", default_integer())[0]
