"""Multiplying by a scaler or a power of two."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import Literal, SupportsIndex

import jax
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import Argument, Rounding, checked_rounding
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant._chain import Chain, elementwise_chain
from baracuda_jax.quant._dispatch import run_apply
from baracuda_jax.quant._scaler import Scalers, checked_scalers
from baracuda_jax.quant._steps import checked_bits
from baracuda_jax.quant._tables import tables_of


def _zero_point(chain: Chain, given: ArrayLike, axis: int) -> operands.Value | None:
    argument = Argument(chain.function, "zero_point", given)
    if chain.is_float:
        operands.require_zero(argument, "a float x, which is simply multiplied")
        return None
    value = operands.integers(argument, chain.dtype)
    if value.ndim > 1:
        raise ValueError(argument.must_be("a scalar, or one for each index of axis"))
    if value.ndim == 1:
        value = value.reshape(chain.along("zero_point", value.shape[0], axis))
    return None if operands.is_zero(value) else value


def rescale(
    x: ArrayLike,
    scaler: Scalers,
    *,
    axis: SupportsIndex = -1,
    zero_point: ArrayLike = 0,
    dtype: DTypeLike | None = None,
    overflow: Literal["saturate", "wrap"] = "saturate",
) -> jax.Array:
    """Rounds the exact product of `x` and `scaler` once, adds `zero_point`, and narrows the sum.

    Args:
      x: int8, uint8, int16, uint16 or int32. Floats are simply multiplied by `scaler.scale`.
      scaler: one, or one for each index of `axis`. A number stands for its `Scaler`.
      axis: the axis of a sequence of scalers or of zero points.
      zero_point: an integer that `dtype` holds, or one for each index of `axis`.
      dtype: the result's type; by default that of `x`. Integers give integers, and floats floats.
      overflow: `"saturate"` gives the nearest value of `dtype`, and `"wrap"` keeps the low bits.
    """
    array, chain = elementwise_chain("rescale", x, dtype, overflow)
    rank = max(array.ndim, 1)
    from_end = Argument("rescale", "axis", axis).bounded(-rank, rank - 1) % rank - rank
    tables = tables_of(checked_scalers("rescale", scaler))
    chain.scale(tables, from_end, _zero_point(chain, zero_point, from_end))
    return run_apply(chain.spec(), array, chain.values)


def shift_left(x: ArrayLike, bits: SupportsIndex) -> jax.Array:
    """Returns `x * 2**bits`, in the dtype of `x`. Integers wrap, as with `<<`.

    Args:
      x: int8, uint8, int16, uint16, int32 or floats.
      bits: from 0 to 31, known while tracing.
    """
    array, chain = elementwise_chain("shift_left", x)
    given = jax.dtypes.canonicalize_dtype(getattr(x, "dtype", array.dtype))
    if given in ("uint32", "int64", "uint64"):  # as int32, they would wrap where `<<` does not
        raise TypeError(
            f"shift_left: x must be of a type that int32 holds, or a float; got {given}"
        )
    chain.wraps = True
    chain.shift_left([checked_bits("shift_left", bits)])
    return run_apply(chain.spec(), array, chain.values)


def rounding_shift_right(
    x: ArrayLike, bits: SupportsIndex, rounding: Rounding = "even"
) -> jax.Array:
    """Returns `x / 2**bits`, in the dtype of `x`. Integers are rounded to the nearest.

    Args:
      x: int8, uint8, int16, uint16, int32 or floats.
      bits: from 0 to 31, known while tracing.
      rounding: where a result halfway between two integers goes: towards `"zero"`, `"away"` from
        it, towards `"minus_inf"` or `"plus_inf"`, or to the `"even"` or the `"odd"` one.
    """
    function = "rounding_shift_right"
    array, chain = elementwise_chain(function, x)
    checked_rounding(function, rounding)
    chain.shift_right([checked_bits(function, bits)], rounding)
    return run_apply(chain.spec(), array, chain.values)
