"""Scalers as the arrays that kernels read."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from baracuda_jax.quant._scaler import Scaler, as_fraction
from baracuda_jax.quant._specs import TIES

Table = np.ndarray[Any, Any]

_SATURATES_ALL = 2**32 - 1  # a multiplier that takes even 1 to the end of int32, at any zero point
LONGEST_SHIFT = 62  # that a kernel takes in 32 bits
_LONG_SHIFT = 34  # a CPU scales faster by one shift of this or more


def words(numbers: Sequence[int]) -> Table:
    """The low 32 bits of each. Equal ones become a scalar."""
    low = np.array([number % 2**32 for number in numbers], np.uint32).view(np.int32)
    return low[:1].reshape(()) if len(set(numbers)) == 1 else low


def _reduced(scaler: Scaler, largest: int) -> tuple[int, int]:
    """A multiplier and a shift that round every integer up to `largest` in size as the scaler does.

    The multiplier is an int32 unless the shift is 0. The shift is at most 62 for an int32.
    """
    numerator, bits = as_fraction(scaler)
    if bits < 0:
        return numerator << -bits, 0
    if (abs(numerator) * largest).bit_length() < bits or numerator == 0:  # all are under a half
        return 0, 0
    spare = min((numerator & -numerator).bit_length() - 1, bits)
    return numerator >> spare, bits - spare


def _with_one_long_shift(forms: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The same values, over one shift if the multipliers then fit in int32."""
    common = max([_LONG_SHIFT, *(shift for _, shift in forms)])
    raised = [(mult << common - shift, common) for mult, shift in forms]
    return raised if all(-(2**31) <= mult < 2**31 for mult, _ in raised) else forms


class Tables(NamedTuple):
    """Each table is a scalar, or has `length` entries."""

    length: int
    scales: Table
    wrapping: list[Table]  # the values of each kind of step, up to the zero point
    saturating: list[Table]
    ties: Table
    largest: Fraction  # of the scalers, in size
    has_zeros: bool  # so that the tables may not serve larger integers


def tables_of(scalers: Scaler | Sequence[Scaler], largest: int = 2**31) -> Tables:
    """For integers up to `largest` in size."""
    each = (scalers,) if isinstance(scalers, Scaler) else scalers
    forms = _with_one_long_shift([_reduced(scaler, largest) for scaler in each])
    shifts = words([shift for _, shift in forms])
    clamped = [max(-_SATURATES_ALL, min(mult, _SATURATES_ALL)) for mult, _ in forms]
    scales = np.array([scaler.scale for scaler in each], np.float32)
    return Tables(
        length=len(each),
        scales=scales.reshape(()) if len(each) == 1 else scales,
        wrapping=[words([mult for mult, _ in forms]), shifts],
        saturating=[words(clamped), shifts, words([mult >> 32 for mult in clamped])],
        ties=words([TIES[scaler.rounding] for scaler in each]),
        largest=max((Fraction(abs(mult), 2**shift) for mult, shift in forms), default=Fraction()),
        has_zeros=any(mult == 0 for mult, _ in forms),
    )
