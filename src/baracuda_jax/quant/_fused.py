"""Chains of steps, on an accumulator or on a product of matrices."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import Argument
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant._chain import Chain, largest_product
from baracuda_jax.quant._dispatch import run_apply, run_matmul
from baracuda_jax.quant._steps import Step, add_steps


def _chain(
    function: str,
    shape: operands.Shape,
    sources: list[jax.Array],
    dtype: DTypeLike | None,
    overflow: str,
) -> Chain:
    source = sources[0].dtype
    if operands.is_float(source):
        with jax.numpy_dtype_promotion("standard"):
            source = jnp.promote_types(source, sources[-1].dtype)
    default = source if operands.is_float(source) else operands.INT32
    result = operands.result_type(function, dtype, source, default)
    return Chain(function, shape, source, result, overflow)


def apply(
    acc: ArrayLike,
    *steps: Step,
    dtype: DTypeLike | None = None,
    overflow: Literal["saturate", "wrap"] = "saturate",
) -> jax.Array:
    """Runs a chain of steps, such as `Add(bias)` and `Scale(scaler)`, in one pass over `acc`.

    Args:
      acc: an array of any shape. Integers are taken as int32, and half types as float32.
      *steps: up to 32 steps, which run in order. Their rows and columns are the last two axes.
      dtype: the result's type. By default it is int32, or the float type of `acc`.
      overflow: what happens to integers. With `"saturate"`, the additions and subtractions at the
        start of the chain are exact. Each later step saturates to int32, and the result to `dtype`.
        With `"wrap"`, all of these keep their low bits.
    """
    array = operands.initial_accumulator(Argument("apply", "acc", acc))
    chain = _chain("apply", array.shape, [array], dtype, overflow)
    add_steps(chain, steps)
    return run_apply(chain.spec(), array, chain.values)


def _zero_point(name: str, given: ArrayLike, factor: jax.Array) -> tuple[Argument, operands.Value]:
    argument = Argument("matmul", name, given)
    if not operands.is_float(factor.dtype):
        return argument, operands.integers(argument, factor.dtype)
    return argument, operands.require_zero(argument, "float operands")


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *steps: Step,
    dtype: DTypeLike | None = None,
    a_zero_point: ArrayLike = 0,
    b_zero_point: ArrayLike = 0,
    overflow: Literal["saturate", "wrap"] = "saturate",
) -> jax.Array:
    """Computes `(a - a_zero_point) @ (b - b_zero_point)`, and runs a chain of steps on it.

    Args:
      a: `(..., m, k)`. int8 and uint8, in any mix, accumulate as integers, and floats in
        float32 or float64.
      b: `(k, n)` or `(..., k, n)`. Leading axes broadcast.
      *steps: up to 32 steps, such as `Add(bias)` and `Scale(scaler)`, which run in order.
      dtype: the result's type; by default int32, or the operands' float type.
      a_zero_point: for integers: a scalar, or one for each row of `a`, as `(m,)` or `(..., m, 1)`.
      b_zero_point: a scalar, or one for each column of `b`, as `(n,)` or `(..., 1, n)`.
      overflow: for integers. With `"saturate"`, the product and the additions and subtractions
        that directly follow it are exact. Each later step saturates to int32, and the result to
        `dtype`. With `"wrap"`, all of these keep their low bits, as in tract.
    """
    left, right, shape = operands.factors(Argument("matmul", "a", a), Argument("matmul", "b", b))
    chain = _chain("matmul", shape, [left, right], dtype, overflow)
    chain.require_depth(Argument("matmul", "a", a), left)
    zero_points = (
        chain.per_row(*_zero_point("a_zero_point", a_zero_point, left)),
        chain.per_column(*_zero_point("b_zero_point", b_zero_point, right)),
    )
    add_steps(chain, steps, largest_product(left))
    spec = chain.spec(zero_points=tuple(not operands.is_zero(each) for each in zero_points))
    given = [each for each in zero_points if not operands.is_zero(each)]
    return run_matmul(spec, left, right, given, chain.values)
