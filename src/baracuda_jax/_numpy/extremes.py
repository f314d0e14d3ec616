"""`max`, `min`, `argmax` and `argmin`, and their forms that skip NaN."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import MAX_SIZE, Argument, DType
from baracuda_jax._numpy.arguments import initial_value, like
from baracuda_jax._numpy.request import SkippingRequest
from baracuda_jax._reduction.dtypes import default_integer
from baracuda_jax._reduction.request import Axes


@functools.partial(jax.jit, static_argnums=1)
def _converted(start: jax.Array, dtype: DType) -> jax.Array:
    """XLA turns an infinity into the nearest integer. While tracing, NumPy would fold it."""
    return start.astype(dtype)


def extreme(request: SkippingRequest, op: str, initial: Any = None) -> jax.Array:
    start = initial_value(request.name, initial)
    if start is None:
        if request.mask is not None:
            raise ValueError(
                f"{request.name}: initial must be given with where, because the reduction does not "
                "have an identity; got None"
            )
        request.require_elements()
        return request.run(op, request.x.dtype)[0]
    [y] = request.run(op, request.x.dtype)
    start = _converted(start, y.dtype)
    y = jnp.where(jnp.isnan(y), start, y) if request.skips_nan else y
    return jnp.maximum(start, y) if op == "max" else jnp.minimum(start, y)


def position(
    name: str, x: ArrayLike, axis: SupportsIndex | None, keepdims: bool | None, dtype: DType
) -> jax.Array:
    """Runs the function of that name, with indices of any integer `dtype`."""
    if axis is not None:
        axis = Argument(name, "axis", axis).integer(axis, "None or one int")
    request = SkippingRequest(name, x, axis, keepdims)
    request.require_elements()
    request.require_fits(request.count - 1, default_integer())
    request.require_fits(request.count - 1, dtype, "which is index_dtype")
    is_short = request.skips_nan and isinstance(request.count, int) and request.count <= MAX_SIZE
    found_in = np.dtype(np.int32) if is_short else default_integer()  # 32 bits are faster there
    [index] = request.run(name.removeprefix("nan"), found_in)
    return index if index.dtype == dtype else index.astype(dtype)


@like(jnp.max)
def max(
    x: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Takes the largest element along some axes, like `jax.numpy.max`.

    NaN propagates, and gives a NaN gradient. Ties share the gradient equally.

    Args:
      {x}
      {axis}
      {out}
      {keepdims}
      initial: a scalar that joins each reduction. It is needed with `where`, and for an empty axis.
      {where}
    """
    return extreme(SkippingRequest("max", x, axis, keepdims, where), "max", initial)


@like(jnp.min)
def min(
    x: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Takes the smallest element along some axes, like `jax.numpy.min`. See `max`."""
    return extreme(SkippingRequest("min", x, axis, keepdims, where), "min", initial)


@like(jnp.nanmax)
def nanmax(
    x: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """As `max`, but it skips NaN, like `jax.numpy.nanmax`. Nothing but NaN gives NaN."""
    return extreme(SkippingRequest("nanmax", x, axis, keepdims, where), "max", initial)


@like(jnp.nanmin)
def nanmin(
    x: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """As `min`, but it skips NaN, like `jax.numpy.nanmin`. Nothing but NaN gives NaN."""
    return extreme(SkippingRequest("nanmin", x, axis, keepdims, where), "min", initial)


@like(jnp.argmax)
def argmax(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    out: None = None,
    keepdims: bool | None = None,
) -> jax.Array:
    """Finds the first NaN, or else the first largest element, like `jax.numpy.argmax`.

    Indices are int32, or int64 under `jax_enable_x64`.

    Args:
      {x}
      axis: one axis, which may not be empty, or None for an index into the flattened array.
      {out}
      {keepdims}
    """
    return position("argmax", x, axis, keepdims, default_integer())


@like(jnp.argmin)
def argmin(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    out: None = None,
    keepdims: bool | None = None,
) -> jax.Array:
    """Finds the first NaN, or else the first smallest element. See `argmax`."""
    return position("argmin", x, axis, keepdims, default_integer())


@like(jnp.nanargmax)
def nanargmax(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    out: None = None,
    keepdims: bool | None = None,
) -> jax.Array:
    """As `argmax`, but it skips NaN, like `jax.numpy.nanargmax`. Nothing but NaN gives -1."""
    return position("nanargmax", x, axis, keepdims, default_integer())


@like(jnp.nanargmin)
def nanargmin(
    x: ArrayLike,
    axis: SupportsIndex | None = None,
    out: None = None,
    keepdims: bool | None = None,
) -> jax.Array:
    """As `argmin`, but it skips NaN, like `jax.numpy.nanargmin`. Nothing but NaN gives -1."""
    return position("nanargmin", x, axis, keepdims, default_integer())
