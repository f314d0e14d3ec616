"""`sum`, `prod` and `mean`."""

from __future__ import annotations  # keeps the signatures in help() short

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import FLOAT_TYPES, Argument
from baracuda_jax._reduction.dtypes import (
    ALL_INTEGER_TYPES,
    BOOL,
    REDUCIBLE_TYPES,
    inexact,
    widened,
)
from baracuda_jax._reduction.request import Axes, Request


def accumulate(request: Request, op: str, dtype: DTypeLike | None = None) -> jax.Array:
    """`op` is "sum" or "prod"."""
    if dtype is None:
        return request.run(op, widened(request.x.dtype))[0]
    wanted = Argument(request.name, "dtype", dtype).dtype(REDUCIBLE_TYPES)
    if wanted == BOOL:
        return request.run("any" if op == "sum" else "all", BOOL)[0]
    if wanted in ALL_INTEGER_TYPES and request.x.dtype in FLOAT_TYPES:
        request.x = request.x.astype(wanted)
    return request.run(op, wanted)[0]


def sum(
    x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, dtype: DTypeLike | None = None
) -> jax.Array:
    """Adds the elements along some axes, like `jax.numpy.sum`.

    Half types accumulate in float32 and round once. Integers wrap.

    Args:
      x: floats, integers or bools.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
      dtype: the result's type. By default, floats keep theirs, and integers and bools widen to the
        default integer.
    """
    return accumulate(Request("sum", x, axis, keepdims), "sum", dtype)


def prod(
    x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, dtype: DTypeLike | None = None
) -> jax.Array:
    """Multiplies the elements along some axes, like `jax.numpy.prod`.

    No partial product of floats overflows or underflows, and the gradient is right at zeros.

    Args:
      x: floats, integers or bools.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
      dtype: the result's type. By default, floats keep theirs, and integers and bools widen to the
        default integer.
    """
    return accumulate(Request("prod", x, axis, keepdims), "prod", dtype)


def mean(
    x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, dtype: DTypeLike | None = None
) -> jax.Array:
    """Averages the elements along some axes, like `jax.numpy.mean`.

    Args:
      x: floats, integers or bools.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
      dtype: the result's type. By default, floats keep theirs, 64-bit integers give float64, and
        other integers and bools give float32.
    """
    request = Request("mean", x, axis, keepdims)
    if dtype is None:
        return request.run("mean", inexact(request.x.dtype))[0]
    wanted = Argument("mean", "dtype", dtype).dtype(FLOAT_TYPES + ALL_INTEGER_TYPES)
    if wanted in FLOAT_TYPES:
        return request.run("mean", wanted)[0]
    count = jnp.asarray(request.count).astype(wanted)
    return jax.lax.div(accumulate(request, "sum", wanted), count)
