"""Scalers as the arrays that kernels read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from baracuda_jax.quant._scaler import Scaler, as_fraction
from baracuda_jax.quant._specs import TIES

Table = np.ndarray[Any, Any]

_SATURATES_ALL = 2**32 - 1  # a multiplier that takes even 1 to the end of int32, at any zero point
_LONG_SHIFT = 34  # a CPU scales faster by one shift of this or more


def words(numbers: Sequence[int]) -> Table:
    """The low 32 bits of each. Equal ones become a scalar."""
    low = np.array([number % 2**32 for number in numbers], np.uint32).view(np.int32)
    return low[:1].reshape(()) if len(set(numbers)) == 1 else low


def _reduced(scaler: Scaler) -> tuple[int, int]:
    """A multiplier and a shift from 0 to 62 that round every int32 as the scaler does.

    The multiplier is an int32 unless the shift is 0.
    """
    numerator, bits = as_fraction(scaler)
    if numerator == 0:
        return 0, 0
    if bits < 0:
        return numerator << -bits, 0
    spare = min((numerator & -numerator).bit_length() - 1, bits)
    return (numerator >> spare, bits - spare) if bits - spare <= 62 else (0, 0)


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
    headroom: int  # the largest zero point with which no int32 overflows; may be negative


def tables_of(scalers: Scaler | Sequence[Scaler]) -> Tables:
    each = (scalers,) if isinstance(scalers, Scaler) else scalers
    forms = _with_one_long_shift(list(map(_reduced, each)))
    shifts = words([shift for _, shift in forms])
    clamped = [max(-_SATURATES_ALL, min(mult, _SATURATES_ALL)) for mult, _ in forms]
    scales = np.array([scaler.scale for scaler in each], np.float32)
    return Tables(
        length=len(each),
        scales=scales.reshape(()) if len(each) == 1 else scales,
        wrapping=[words([mult for mult, _ in forms]), shifts],
        saturating=[words(clamped), shifts, words([mult >> 32 for mult in clamped])],
        ties=words([TIES[scaler.rounding] for scaler in each]),
        headroom=2**31 - 1 + min((-abs(mult) << 31 >> shift for mult, shift in forms), default=0),
    )
