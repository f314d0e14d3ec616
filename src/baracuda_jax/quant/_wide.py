"""64-bit integers as pairs of int32, for platforms and programs that have no others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1


def _high_product(a: jax.Array, b: jax.Array) -> jax.Array:
    """The high word of the signed product. JAX 0.10.2 cannot shard `lax.mulhi`."""
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    first = a_high * b_low + ((a_low * b_low) >> 16 & 0xFFFF)
    second = a_low * b_high + (first & 0xFFFF)
    return a_high * b_high + (first >> 16) + (second >> 16)


class Wide(NamedTuple):
    """A signed 64-bit integer, in two int32."""

    high: jax.Array
    low: jax.Array

    @staticmethod
    def of(word: jax.Array) -> "Wide":
        return Wide(word >> 31, word)

    def plus(self, other: "Wide") -> "Wide":
        low = self.low + other.low
        carry = low.astype(np.uint32) < self.low.astype(np.uint32)
        return Wide(self.high + other.high + carry.astype(np.int32), low)

    def negated(self) -> "Wide":
        return Wide(~self.high + (self.low == 0).astype(np.int32), -self.low)

    def saturating_plus(self, other: "Wide") -> "Wide":
        """To 2**63 - 1 on either side."""
        total = self.plus(other)
        overflows = (total.high ^ self.high) & (total.high ^ other.high) < 0
        overflows |= (total.high == _LOWEST) & (total.low == 0)
        is_negative = self.high < 0
        end = Wide((self.high >> 31) ^ _HIGHEST, jnp.where(is_negative, 1, -1).astype(np.int32))
        return total.where(overflows, end)

    def where(self, condition: jax.Array, other: "Wide") -> "Wide":
        """`other` where the condition holds."""
        return Wide(*(jnp.where(condition, new, old) for new, old in zip(other, self, strict=True)))

    def nearest_word(self) -> jax.Array:
        return jnp.where(self.high == self.low >> 31, self.low, (self.high >> 31) ^ _HIGHEST)

    def times(self, word: jax.Array) -> "Wide":
        # Taken as signed, a low word with its top bit set is 2**32 too small.
        high = _high_product(word, self.low) + word * (self.high - (self.low >> 31))
        return Wide(high, word * self.low)

    def shifted_right(self, bits: jax.Array) -> "Wide":
        """XLA takes a negative count as a huge one, which shifts every bit out."""
        near = lax.shift_right_logical(self.low, bits) | self.high << (32 - bits)
        return Wide(self.high >> bits, jnp.where(bits < 32, near, self.high >> (bits - 32)))


def rounded_shift(product: Wide, shift: jax.Array, ties: jax.Array | int) -> Wide:
    half = Wide(1 << (shift - 33), 1 << (shift - 1))
    nudged = product.plus(half)
    above = nudged.shifted_right(shift)
    lost = jnp.where(
        shift <= 32, nudged.low << (32 - shift), nudged.low | nudged.high << (64 - shift)
    )
    is_positive = (above.high >= 0) & ((above.high | above.low) != 0)
    goes_down = (ties ^ (is_positive.astype(np.int32) & ties >> 1) ^ (above.low & ties >> 2)) & 1
    return above.plus(Wide.of(jnp.where((lost == 0) & (shift > 0), -goes_down, 0)))


def scaled(acc: Wide, multiplier: Wide, shift: jax.Array, ties: jax.Array | int) -> Wide:
    """`wide_scaled` of ffi/common/exact_steps.h, for a multiplier of up to 33 bits."""
    low = multiplier.times(acc.low)
    high = multiplier.times(acc.high).plus(Wide.of(low.high))
    high = high.plus(Wide(*(word & acc.low >> 31 for word in multiplier)))  # the low word's top bit
    # Of the bits well below the half, only whether any is set can matter.
    dropped = (shift - 2).clip(0, 32)
    is_inexact = (low.low << (32 - dropped) != 0).astype(np.int32)
    upper = high.shifted_right(dropped)
    is_outside = (dropped < 32) & (
        (upper.high != upper.low >> 31) | (upper.high != upper.low >> 30)
    )
    top = Wide(
        jnp.where(is_outside, (high.high >> 31) ^ 2**29, upper.low),
        Wide(high.low, low.low).shifted_right(dropped).low | is_inexact,
    )
    return rounded_shift(top, shift - dropped, ties)
