"""Chains of steps, on an accumulator or on a product of matrices."""

from __future__ import annotations  # keeps the signatures in help() short

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import Argument
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant._chain import Chain, largest_product
from baracuda_jax.quant._conv_dispatch import run_packed_matmul
from baracuda_jax.quant._dispatch import run_apply, run_matmul
from baracuda_jax.quant._packing import Packed, checked_packed
from baracuda_jax.quant._steps import Step, add_steps, result_type


def _chain(
    function: str,
    shape: operands.Shape,
    sources: Sequence[jax.Array | Packed],
    steps: Sequence[Step],
    dtype: DTypeLike | None,
    overflow: str,
) -> Chain:
    source = sources[0].dtype
    if operands.is_float(source):
        with jax.numpy_dtype_promotion("standard"):
            source = jnp.promote_types(source, sources[-1].dtype)
    default = source if operands.is_float(source) else operands.INT32
    result = result_type(function, dtype, source, default, steps)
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
      dtype: the result's type. By default it is int32, or the float type of `acc`. Integers give
        floats only through a `FloatScale`.
      overflow: what happens to integers. With `"saturate"`, the additions and subtractions at the
        start of the chain are exact. Each later step saturates to int32, and the result to `dtype`.
        With `"wrap"`, all of these keep their low bits.
    """
    array = operands.initial_accumulator(Argument("apply", "acc", acc))
    chain = _chain("apply", array.shape, [array], steps, dtype, overflow)
    add_steps(chain, steps)
    return run_apply(chain.spec(), array, chain.values)


def _zero_point(
    name: str, given: ArrayLike, factor: jax.Array | Packed
) -> tuple[Argument, operands.Value]:
    argument = Argument("matmul", name, given)
    if not operands.is_float(factor.dtype):
        return argument, operands.integers(argument, factor.dtype)
    return argument, operands.require_zero(argument, "float operands")


def _packed_matrix(b: Argument) -> Packed:
    packed = checked_packed(b)
    if len(packed.shape) != 2:
        raise ValueError(
            f"matmul: b must have been packed from a matrix; got weights of shape {packed.shape}, "
            "which are for conv"
        )
    return packed


def matmul(
    a: ArrayLike,
    b: ArrayLike | Packed,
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
      b: `(k, n)` or `(..., k, n)`, or what `pack` made of a matrix. Leading axes broadcast.
      *steps: up to 32 steps, such as `Add(bias)` and `Scale(scaler)`, which run in order.
      dtype: the result's type; by default int32, or the operands' float type. Integers give floats
        only through a `FloatScale`.
      a_zero_point: for integers: a scalar, or one for each row of `a`, as `(m,)` or `(..., m, 1)`.
      b_zero_point: a scalar, or one for each column of `b`, as `(n,)` or `(..., 1, n)`.
      overflow: for integers. With `"saturate"`, the product and the additions and subtractions
        that directly follow it are exact. Each later step saturates to int32, and the result to
        `dtype`. With `"wrap"`, all of these keep their low bits, as in tract.
    """
    of_a, of_b = Argument("matmul", "a", a), Argument("matmul", "b", b)
    left = of_a.array(operands.FACTOR_TYPES)
    right = _packed_matrix(of_b) if isinstance(b, Packed) else of_b.array(operands.FACTOR_TYPES)
    shape = operands.product_shape(of_a, of_b, left, right)
    chain = _chain("matmul", shape, [left, right], steps, dtype, overflow)
    chain.require_depth(of_a, left)
    zero_points = (
        chain.per_row(*_zero_point("a_zero_point", a_zero_point, left)),
        chain.per_column(*_zero_point("b_zero_point", b_zero_point, right)),
    )
    add_steps(chain, steps, largest_product(left.shape[-1]))
    spec, given = chain.spec_of_product(zero_points)
    run = run_packed_matmul if isinstance(right, Packed) else run_matmul
    return run(spec, left, right, given, chain.values)
