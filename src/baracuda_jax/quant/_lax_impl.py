"""A chain of steps in `jax.lax` operations, with no 64-bit integers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax.quant._int64 import Int64, rounded_shift, scaled
from baracuda_jax.quant._specs import TIES_IN_LAST_VALUE, ChainSpec, Op, Overflow, StepSpec

_ARITHMETIC: dict[Op, Callable[..., jax.Array]] = {
    Op.ADD: jnp.add,
    Op.SUB: jnp.subtract,
    Op.SUB_FROM: lambda acc, v: v - acc,
    Op.MUL: jnp.multiply,
    Op.MIN: jnp.minimum,
    Op.MAX: jnp.maximum,
    Op.ADD_OUTER: lambda acc, rows, columns: acc + rows * columns,
}


def _scaled(step: StepSpec, acc: Int64, fits_int32: bool, values: list[jax.Array]) -> Int64:
    low, shift, *others = values
    ties = others[-1] if step.ties == TIES_IN_LAST_VALUE else step.ties
    is_short = step.op == Op.SCALE_WRAPPING
    multiplier = Int64.of(low) if is_short else Int64(others[0], low)
    if fits_int32 and step.op != Op.SCALE_TINY:
        product = rounded_shift(multiplier.times(acc.low), shift, ties)
    else:
        product = scaled(acc, multiplier, shift, ties)
    return product if is_short else product.plus(Int64.of(others[1]))


def _exact(step: StepSpec, acc: Int64, fits_int32: bool, values: list[jax.Array]) -> Int64:
    """Runs one step in 64 bits. `fits_int32` says that `acc` is known to fit in int32."""
    value = Int64.of(values[0])
    match step.op:
        case Op.ADD:
            return acc.saturating_plus(value)
        case Op.SUB:
            return acc.saturating_plus(value.negated())
        case Op.SUB_FROM:
            return acc.negated().saturating_plus(value)
        case Op.ADD_OUTER:
            return acc.saturating_plus(value.times(values[1]))
        case Op.MIN | Op.MAX:
            return Int64.of(_ARITHMETIC[step.op](acc.saturated_int32(), values[0]))
        case Op.MUL:
            return value.times(acc.low) if fits_int32 else scaled(acc, value, 0 * acc.low, 0)
    return _scaled(step, acc, fits_int32, values)


def _of_integers(spec: ChainSpec, first: jax.Array, rest: list[jax.Array]) -> jax.Array:
    acc, fits_int32 = Int64.of(first), True
    for step, given in spec.with_values(rest):
        high, low, *values = jnp.broadcast_arrays(*acc, *given)
        if step.overflow == Overflow.WRAP and step.op in _ARITHMETIC:
            acc, fits_int32 = Int64.of(_ARITHMETIC[step.op](low, *values)), True
            continue
        acc = _exact(step, Int64(high, low), fits_int32, values)
        fits_int32 = step.overflow != Overflow.KEEP
        if fits_int32:
            wraps = step.overflow == Overflow.WRAP and step.op == Op.SCALE_WRAPPING
            acc = Int64.of(acc.low if wraps else acc.saturated_int32())
    word, limits = acc.low if fits_int32 else acc.saturated_int32(), np.iinfo(spec.dtype)
    return word if spec.wrap else jnp.clip(word, limits.min, limits.max)


def apply(spec: ChainSpec, *operands: jax.Array) -> list[jax.Array]:
    acc, *rest = (operand.astype(spec.accumulator) for operand in operands)
    if not spec.is_float:
        return [_of_integers(spec, acc, rest).astype(spec.dtype)]
    for step, values in spec.with_values(rest):
        acc = _ARITHMETIC[step.op](acc, *values)
    return [acc.astype(spec.dtype)]
