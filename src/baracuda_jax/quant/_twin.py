"""A chain of steps in `jax.lax` operations, with no 64-bit integers."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax.quant._specs import TIES_IN_LAST_VALUE, ChainSpec, Op, StepSpec


def _high_product(a: jax.Array, b: jax.Array) -> jax.Array:
    """The high word of the signed product. JAX 0.10.2 cannot shard `lax.mulhi`."""
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    first = a_high * b_low + ((a_low * b_low) >> 16 & 0xFFFF)
    second = a_low * b_high + (first & 0xFFFF)
    return a_high * b_high + (first >> 16) + (second >> 16)


class _Wide(NamedTuple):
    """A signed 64-bit integer, in two int32."""

    high: jax.Array
    low: jax.Array

    @staticmethod
    def of(word: jax.Array) -> "_Wide":
        return _Wide(word >> 31, word)

    def plus(self, other: "_Wide") -> "_Wide":
        low = self.low + other.low
        carry = low.astype(np.uint32) < self.low.astype(np.uint32)
        return _Wide(self.high + other.high + carry.astype(np.int32), low)

    def times(self, word: jax.Array) -> "_Wide":
        # Taken as signed, a low word with its top bit set is 2**32 too small.
        high = _high_product(word, self.low) + word * (self.high - (self.low >> 31))
        return _Wide(high, word * self.low)

    def shifted_right(self, bits: jax.Array) -> "_Wide":
        """XLA takes a negative count as a huge one, which shifts every bit out."""
        near = lax.shift_right_logical(self.low, bits) | self.high << (32 - bits)
        return _Wide(self.high >> bits, jnp.where(bits < 32, near, self.high >> (bits - 32)))


def _rounded_shift(product: _Wide, shift: jax.Array, ties: jax.Array | int) -> _Wide:
    half = _Wide(1 << (shift - 33), 1 << (shift - 1))
    nudged = product.plus(half)
    above = nudged.shifted_right(shift)
    lost = jnp.where(
        shift <= 32, nudged.low << (32 - shift), nudged.low | nudged.high << (64 - shift)
    )
    is_positive = (above.high >= 0) & ((above.high | above.low) != 0)
    goes_down = (ties ^ (is_positive.astype(np.int32) & ties >> 1) ^ (above.low & ties >> 2)) & 1
    return above.plus(_Wide.of(jnp.where((lost == 0) & (shift > 0), -goes_down, 0)))


def _scaled(step: StepSpec, acc: jax.Array, values: list[jax.Array]) -> jax.Array:
    acc, low, shift, *others = jnp.broadcast_arrays(acc, *values)
    ties = others[-1] if step.ties == TIES_IN_LAST_VALUE else step.ties
    if step.op == Op.SCALE_WRAPPING:
        return _rounded_shift(_Wide.of(low).times(acc), shift, ties).low
    high, zero_point = others[:2]
    total = _rounded_shift(_Wide(high, low).times(acc), shift, ties).plus(_Wide.of(zero_point))
    return jnp.where(total.high == total.low >> 31, total.low, (total.high >> 31) ^ 0x7FFFFFFF)


_ARITHMETIC: dict[Op, Callable[..., jax.Array]] = {
    Op.ADD: jnp.add,
    Op.SUB: jnp.subtract,
    Op.SUB_FROM: lambda acc, v: v - acc,
    Op.MUL: jnp.multiply,
    Op.MIN: jnp.minimum,
    Op.MAX: jnp.maximum,
    Op.ADD_OUTER: lambda acc, rows, columns: acc + rows * columns,
}


def apply(spec: ChainSpec, *operands: jax.Array) -> list[jax.Array]:
    acc, *rest = (operand.astype(spec.accumulator) for operand in operands)
    for step, values in spec.with_values(rest):
        arithmetic = _ARITHMETIC.get(step.op)
        acc = arithmetic(acc, *values) if arithmetic else _scaled(step, acc, values)
    if not (spec.is_float or spec.wrap):
        acc = jnp.clip(acc, np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    return [acc.astype(spec.dtype)]
