"""The public reductions that always give floats. Each reads its input once."""

from __future__ import annotations  # keeps the signatures in help() short

import math

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Argument
from baracuda_jax._reduction.dtypes import inexact, widened
from baracuda_jax._reduction.request import Axes, Request


def norm2(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Takes the Euclidean norm along some axes, like `jax.numpy.linalg.vector_norm`.

    Nothing overflows or underflows where the answer fits. The gradient at 0 is 0.

    Args:
      x: floats, integers or bools.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
    """
    request = Request("norm2", x, axis, keepdims)
    return request.run("norm2", inexact(widened(request.x.dtype)))[0]


def logsumexp(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """Takes `log(sum(exp(x)))` along some axes without overflow, like `jax.nn.logsumexp`.

    Where every element is `-inf`, so is the result, and the gradient is 0.

    Args:
      x: floats, integers or bools.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
    """
    request = Request("logsumexp", x, axis, keepdims)
    return request.run("logsumexp", inexact(request.x.dtype))[0]


def _run_with_ddof(
    op: str, x: ArrayLike, axis: Axes, keepdims: bool, ddof: float
) -> list[jax.Array]:
    request, argument = Request(op, x, axis, keepdims), Argument(op, "ddof", ddof)
    correction = argument.real(ddof)
    if not math.isfinite(correction):
        raise ValueError(argument.must_be("finite"))
    return request.run(op, inexact(request.x.dtype), correction)


def var(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> jax.Array:
    """Takes the variance along some axes, like `jax.numpy.var`.

    It stays accurate when the mean is far larger than the deviations.

    Args:
      x: floats, integers or bools.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
      ddof: the variance divides by the number of elements minus this. If that divisor is not above
        0, the variance is NaN.
    """
    return _run_with_ddof("var", x, axis, keepdims, ddof)[0]


def std(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> jax.Array:
    """Takes the standard deviation along some axes, like `jax.numpy.std`.

    It stays accurate when the mean is far larger than the deviations. For a constant, the gradient
    is 0.

    Args:
      x: floats, integers or bools.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
      ddof: the variance divides by the number of elements minus this. If that divisor is not above
        0, the variance is NaN.
    """
    return _run_with_ddof("std", x, axis, keepdims, ddof)[0]


def moments(
    x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0
) -> tuple[jax.Array, jax.Array]:
    """Returns the pair `(mean, variance)` along some axes, reading `x` only once.

    Args:
      x: floats, integers or bools.
      axis: an axis, a sequence of axes, or None for all.
      keepdims: whether reduced axes stay, with size 1.
      ddof: the variance divides by the number of elements minus this. If that divisor is not above
        0, the variance is NaN.
    """
    mean, variance = _run_with_ddof("moments", x, axis, keepdims, ddof)
    return mean, variance
