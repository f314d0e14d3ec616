"""A chain of steps in `jax.lax` operations, with no 64-bit integers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax.quant import _float32
from baracuda_jax.quant._int64 import Int64, rounded_shift, scaled
from baracuda_jax.quant._specs import TIES_IN_LAST_VALUE, ChainSpec, Op, Overflow, Steps, StepSpec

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


def _as_float(acc: Int64, fits_int32: bool) -> jax.Array:
    return acc.low.astype(np.float32) if fits_int32 else _float32.nearest(acc)


def _rounded(y: jax.Array, overflow: Overflow) -> jax.Array:
    """XLA's conversion saturates, and gives 0 for NaN."""
    y = jnp.rint(y)
    if overflow == Overflow.WRAP:
        y = jnp.fmod(y, 2.0**32)
        y = jnp.where(y >= 2.0**31, y - 2.0**32, jnp.where(y < -(2.0**31), y + 2.0**32, y))
    return y.astype(np.int32)


def _added_scaled(a: jax.Array, b: jax.Array, *words: jax.Array) -> jax.Array:
    """Mirrors `added_scaled` of ffi/expression/fixed_point.h."""
    of_a, of_b, offset = (jax.lax.bitcast_convert_type(each, np.float32) for each in words)
    y = _float32.multiply_add(a, of_a, _float32.multiply_add(b, of_b, offset))
    return jnp.rint(jnp.where(y > -(2.0**22), jnp.minimum(y, 2.0**22), -(2.0**22))).astype(np.int32)


def _of_integers(first: jax.Array, steps: Steps) -> tuple[Int64, bool]:
    """Returns the accumulator, and whether it is known to fit in int32."""
    acc, fits_int32 = Int64.of(first.astype(np.int32)), True
    for step, given in steps:
        high, low, *values = jnp.broadcast_arrays(*acc, *given)
        if step.op == Op.FLOAT_SCALE:
            word = _rounded(_as_float(Int64(high, low), fits_int32) * values[0], step.overflow)
            acc, fits_int32 = Int64.of(word), True
            continue
        values = [each.astype(np.int32) for each in values]
        if step.overflow == Overflow.WRAP and step.op in _WRAPPING:
            acc, fits_int32 = Int64.of(_WRAPPING[step.op](low, *values)), True
            continue
        acc = _exact(step, Int64(high, low), fits_int32, values)
        fits_int32 = step.overflow != Overflow.KEEP
        if fits_int32:
            wraps = step.overflow == Overflow.WRAP and step.op == Op.SCALE_WRAPPING
            acc = Int64.of(acc.low if wraps else acc.saturated_int32())
    return acc, fits_int32


_WRAPPING = _ARITHMETIC | {Op.ADD_SCALED: _added_scaled}
# Floats that come from integers have the same bits on every platform.
_UNFUSED: dict[Op, Callable[..., jax.Array]] = _ARITHMETIC | {
    Op.SCALE_TO_FLOAT: _float32.product,
    Op.MUL: _float32.product,
    Op.ADD_OUTER: lambda acc, rows, columns: acc + _float32.product(rows, columns),
}


def _of_floats(
    acc: jax.Array, steps: Steps, functions: dict[Op, Callable[..., jax.Array]]
) -> jax.Array:
    for step, values in steps:
        acc = functions[step.op](acc, *(each.astype(acc.dtype) for each in values))
    return acc


def apply(spec: ChainSpec, first: jax.Array, *values: jax.Array) -> list[jax.Array]:
    steps = list(spec.with_values(values))
    if spec.is_float:
        return [_of_floats(first.astype(spec.accumulator), steps, _ARITHMETIC).astype(spec.dtype)]
    if spec.ends_in_float:
        end = [step.op for step in spec.steps].index(Op.SCALE_TO_FLOAT)
        converted = _as_float(*_of_integers(first, steps[:end]))
        return [_of_floats(converted, steps[end:], _UNFUSED).astype(spec.dtype)]
    acc, fits_int32 = _of_integers(first, steps)
    word, limits = acc.low if fits_int32 else acc.saturated_int32(), np.iinfo(spec.dtype)
    return [(word if spec.wrap else jnp.clip(word, limits.min, limits.max)).astype(spec.dtype)]
