"""Converts scalers to the tables of multipliers and shifts that the kernels read."""

import dataclasses
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from baracuda_jax.quant._specs import TIES

Table = np.ndarray[Any, Any]

_SATURATES_ALL = 2**32 - 1  # a multiplier that takes even 1 to the end of int32, at any zero point
LONGEST_SHIFT = 62  # a longer one needs the kernel's 64-bit path
_LONG_SHIFT = 34  # a CPU is faster if all scalers have one shift, of at least this


@dataclasses.dataclass(frozen=True)
class FixedPoint:
    """The fields of a `Scaler`, without its checks and its operators."""

    scale: float
    mult: int | None
    shift: int
    rounding: str


def power_of_two(exponent: int, rounding: str = "even") -> FixedPoint:
    return FixedPoint(2.0**exponent, None, -exponent, rounding)


def as_fraction(scaler: FixedPoint) -> tuple[int, int]:
    """Returns `(numerator, bits)` such that the scaler's value is `numerator / 2**bits`."""
    return (1, scaler.shift) if scaler.mult is None else (scaler.mult, 31 + scaler.shift)


def int32_table(numbers: Sequence[int]) -> Table:
    """Returns the low 32 bits of each number, or one scalar if the numbers are all equal."""
    low = np.array([number % 2**32 for number in numbers], np.uint32).view(np.int32)
    return low[:1].reshape(()) if len(set(numbers)) == 1 else low


def _reduced(scaler: FixedPoint, largest: int) -> tuple[int, int]:
    """Returns a small multiplier and shift that give the scaler's results up to `largest`.

    `largest` bounds the magnitude of the integers that are scaled. The multiplier fits in int32
    unless the shift is 0. For int32 inputs, the shift is at most 62.
    """
    numerator, bits = as_fraction(scaler)
    if bits < 0:
        return numerator << -bits, 0
    if (abs(numerator) * largest).bit_length() < bits or numerator == 0:  # all round to 0
        return 0, 0
    spare = min((numerator & -numerator).bit_length() - 1, bits)
    return numerator >> spare, bits - spare


def _with_one_long_shift(forms: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Rewrites `(multiplier, shift)` pairs with one common shift, if the multipliers then fit."""
    common = max([_LONG_SHIFT, *(shift for _, shift in forms)])
    raised = [(mult << common - shift, common) for mult, shift in forms]
    return raised if all(-(2**31) <= mult < 2**31 for mult, _ in raised) else forms


class Tables(NamedTuple):
    """Each table is a scalar, or has `length` entries."""

    length: int
    scales: Table
    wrapping: list[Table]  # multiplier and shift: the values of SCALE_WRAPPING
    saturating: list[Table]  # the multiplier's low word, the shift, and its high word
    ties: Table
    largest: Fraction  # the largest magnitude of a scaler
    has_zeros: bool  # if so, the tables may be wrong for larger integers than they were made for


def tables_of(scalers: FixedPoint | Sequence[FixedPoint], largest: int = 2**31) -> Tables:
    """Returns tables that are exact for integers whose magnitude is at most `largest`."""
    each = (scalers,) if isinstance(scalers, FixedPoint) else scalers
    forms = _with_one_long_shift([_reduced(scaler, largest) for scaler in each])
    shifts = int32_table([shift for _, shift in forms])
    clamped = [max(-_SATURATES_ALL, min(mult, _SATURATES_ALL)) for mult, _ in forms]
    scales = np.array([scaler.scale for scaler in each], np.float32)
    return Tables(
        length=len(each),
        scales=scales.reshape(()) if len(each) == 1 else scales,
        wrapping=[int32_table([mult for mult, _ in forms]), shifts],
        saturating=[int32_table(clamped), shifts, int32_table([mult >> 32 for mult in clamped])],
        ties=int32_table([TIES[scaler.rounding] for scaler in each]),
        largest=max((Fraction(abs(mult), 2**shift) for mult, shift in forms), default=Fraction()),
        has_zeros=any(mult == 0 for mult, _ in forms),
    )
