"""`var`, `std` and `moments`, and their forms that skip NaN. Each reads its input once."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import FLOAT_TYPES, Argument, DType
from baracuda_jax._numpy import definitions
from baracuda_jax._numpy.arguments import like
from baracuda_jax._numpy.request import SkippingRequest
from baracuda_jax._numpy.skipping import fused, taken_of
from baracuda_jax._reduction import integers
from baracuda_jax._reduction.dtypes import ALL_INTEGER_TYPES, float_accumulator, inexact
from baracuda_jax._reduction.request import Axes, Request


def _correction(name: str, ddof: Any, correction: Any) -> float | jax.Array:
    if correction is not None and ddof is not None and not (isinstance(ddof, int) and ddof == 0):
        raise ValueError(
            f"{name}: ddof and correction can't be provided simultaneously; "
            f"got {ddof!r} and {correction!r}"
        )
    argument = Argument(
        name, *(("ddof", ddof) if correction is None else ("correction", correction))
    )
    if isinstance(argument.value, jax.core.Tracer):
        argument.require_shape(argument.value, (), "because it is a scalar")
        return argument.value
    return 0 if argument.value is None else argument.finite()


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _about(
    op: str, axes: tuple[int, ...], dtype: DType, skips_nan: bool, *arrays: jax.Array | None
) -> jax.Array:
    def function(x: jax.Array, mask: jax.Array | None, mean: jax.Array, ddof: jax.Array) -> Any:
        is_wide = integers.would_cancel(op, x.dtype) or np.float64 in (x.dtype, dtype)
        with jax.enable_x64(is_wide or jax.enable_x64.value):
            x, mean, ddof = (
                a.astype(np.float64 if is_wide else np.float32) for a in (x, mean, ddof)
            )
            taken = taken_of(x, mask, skips_nan)
            return definitions.about_a_given_mean(op, axes, ddof, x, mean, taken).astype(dtype)

    y: jax.Array = fused(function, *arrays)
    return y


def _spread(
    request: SkippingRequest, dtype: Any, ddof: Any, mean: Any, correction: Any
) -> jax.Array:
    name, op = request.name, request.name.removeprefix("nan")
    ddof, wanted = _correction(name, ddof, correction), inexact(request.x.dtype)
    if dtype is not None:
        argument = Argument(name, "dtype", dtype)
        wanted = argument.dtype(FLOAT_TYPES + ALL_INTEGER_TYPES)
    if wanted not in FLOAT_TYPES:
        if op == "std":
            raise ValueError(argument.must_be("inexact"))
        keywords = {"keepdims": request.keepdims, "where": request.mask, "mean": mean}
        y: jax.Array = getattr(jnp, name)(request.x, request.axes, wanted, ddof=ddof, **keywords)
        return y
    if mean is not None:
        centre = request.beside_x("mean", mean)
        arrays = request.x, request.mask, centre, jnp.asarray(ddof)
        y = _about(op, request.axes, wanted, request.skips_nan, *arrays)
        return y.squeeze(() if request.keepdims else request.axes)
    if not isinstance(ddof, jax.Array):
        return request.run(op, wanted, ddof)[0]
    [biased] = request.run(op, float_accumulator(wanted))
    counts = request.counts(biased.dtype)
    freedom = counts - ddof.astype(biased.dtype)
    factor = counts / jnp.where(freedom > 0, freedom, 1)
    y = biased * (jnp.sqrt(factor) if op == "std" else factor)
    return jnp.where(freedom > 0, y, jnp.nan).astype(wanted)


@like(jnp.var)
def var(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> jax.Array:
    """Takes the variance along some axes, like `jax.numpy.var`.

    It stays accurate when the mean is far larger than the deviations.

    Args:
      {x}
      {axis}
      dtype: the result's type. By default it is that of `mean`.
      {out}
      ddof: the variance divides by the number of elements minus this. If that divisor is not above
        0, the variance is NaN.
      {keepdims}
      {where}
      mean: an array that broadcasts to `x`, from which to take the deviations.
      correction: another name for `ddof`.
    """
    request = SkippingRequest("var", x, axis, keepdims, where)
    return _spread(request, dtype, ddof, mean, correction)


@like(jnp.std)
def std(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> jax.Array:
    """Takes the standard deviation along some axes, like `jax.numpy.std`.

    For a constant, the gradient is 0. The arguments are those of `var`.
    """
    request = SkippingRequest("std", x, axis, keepdims, where)
    return _spread(request, dtype, ddof, mean, correction)


@like(jnp.nanvar)
def nanvar(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float | None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    *,
    correction: float | None = None,
) -> jax.Array:
    """As `var`, but it skips NaN, like `jax.numpy.nanvar`."""
    request = SkippingRequest("nanvar", x, axis, keepdims, where)
    return _spread(request, dtype, ddof, mean, correction)


@like(jnp.nanstd)
def nanstd(
    x: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float | None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    *,
    correction: float | None = None,
) -> jax.Array:
    """As `std`, but it skips NaN, like `jax.numpy.nanstd`."""
    request = SkippingRequest("nanstd", x, axis, keepdims, where)
    return _spread(request, dtype, ddof, mean, correction)


def _moments_in_numpy(x: jax.Array, axis: Any = None, keepdims: bool = False, ddof: Any = 0) -> Any:
    return jnp.mean(x, axis, keepdims=keepdims), jnp.var(x, axis, ddof=ddof, keepdims=keepdims)


@like(_moments_in_numpy)
def moments(
    x: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    ddof: float = 0,
) -> tuple[jax.Array, jax.Array]:
    """Returns the pair `(mean, variance)` along some axes, reading `x` only once.

    Args:
      {x}
      {axis}
      {keepdims}
      ddof: as in `var`.
    """
    request, correction = Request("moments", x, axis, keepdims), Argument("moments", "ddof", ddof)
    mean, variance = request.run("moments", inexact(request.x.dtype), correction.finite())
    return mean, variance
