"""64-bit integers as pairs of int32, which work on every platform and without `jax_enable_x64`."""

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


class Int64(NamedTuple):
    """A signed 64-bit integer, in two int32."""

    high: jax.Array
    low: jax.Array

    @staticmethod
    def of(word: jax.Array) -> "Int64":
        return Int64(word >> 31, word)

    def plus(self, other: "Int64") -> "Int64":
        low = self.low + other.low
        carry = low.astype(np.uint32) < self.low.astype(np.uint32)
        return Int64(self.high + other.high + carry.astype(np.int32), low)

    def negated(self) -> "Int64":
        return Int64(~self.high + (self.low == 0).astype(np.int32), -self.low)

    def saturating_plus(self, other: "Int64") -> "Int64":
        """Adds, and clamps the sum to a magnitude of at most 2**63 - 1."""
        total = self.plus(other)
        overflows = (total.high ^ self.high) & (total.high ^ other.high) < 0
        overflows |= (total.high == _LOWEST) & (total.low == 0)
        is_negative = self.high < 0
        end = Int64((self.high >> 31) ^ _HIGHEST, jnp.where(is_negative, 1, -1).astype(np.int32))
        return total.where(overflows, end)

    def where(self, condition: jax.Array, other: "Int64") -> "Int64":
        """`other` where the condition holds."""
        return Int64(
            *(jnp.where(condition, new, old) for new, old in zip(other, self, strict=True))
        )

    def saturated_int32(self) -> jax.Array:
        return jnp.where(self.high == self.low >> 31, self.low, (self.high >> 31) ^ _HIGHEST)

    def times(self, word: jax.Array) -> "Int64":
        # Taken as signed, a low word with its top bit set is 2**32 too small.
        high = _high_product(word, self.low) + word * (self.high - (self.low >> 31))
        return Int64(high, word * self.low)

    def shifted_right(self, bits: jax.Array) -> "Int64":
        """Shifts arithmetically. It relies on XLA shifting every bit out for a negative count."""
        near = lax.shift_right_logical(self.low, bits) | self.high << (32 - bits)
        return Int64(self.high >> bits, jnp.where(bits < 32, near, self.high >> (bits - 32)))


def rounded_shift(product: Int64, shift: jax.Array, ties: jax.Array | int) -> Int64:
    """Divides by `2**shift` and rounds to the nearest. `ties` is a rule from `_specs.TIES`."""
    half = Int64(1 << (shift - 33), 1 << (shift - 1))
    nudged = product.plus(half)
    above = nudged.shifted_right(shift)
    lost = jnp.where(
        shift <= 32, nudged.low << (32 - shift), nudged.low | nudged.high << (64 - shift)
    )
    is_positive = (above.high >= 0) & ((above.high | above.low) != 0)
    goes_down = (ties ^ (is_positive.astype(np.int32) & ties >> 1) ^ (above.low & ties >> 2)) & 1
    return above.plus(Int64.of(jnp.where((lost == 0) & (shift > 0), -goes_down, 0)))


def scaled(acc: Int64, multiplier: Int64, shift: jax.Array, ties: jax.Array | int) -> Int64:
    """Returns `acc * multiplier / 2**shift`, rounded, for a multiplier of up to 33 bits.

    It mirrors `wide_scaled` of ffi/expression/fixed_point.h.
    """
    low = multiplier.times(acc.low)
    high = multiplier.times(acc.high).plus(Int64.of(low.high))
    high = high.plus(
        Int64(*(word & acc.low >> 31 for word in multiplier))
    )  # the low word's top bit
    # Bits far below the rounding point collapse into one sticky bit.
    dropped = (shift - 2).clip(0, 32)
    is_inexact = (low.low << (32 - dropped) != 0).astype(np.int32)
    upper = high.shifted_right(dropped)
    is_outside = (dropped < 32) & (
        (upper.high != upper.low >> 31) | (upper.high != upper.low >> 30)
    )
    top = Int64(
        jnp.where(is_outside, (high.high >> 31) ^ 2**29, upper.low),
        Int64(high.low, low.low).shifted_right(dropped).low | is_inexact,
    )
    return rounded_shift(top, shift - dropped, ties)
