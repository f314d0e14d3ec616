"""A scale as an integer multiplier and a shift."""

from __future__ import annotations  # keeps the signatures in help() short

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self, SupportsFloat, SupportsIndex

import jax
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from baracuda_jax._core.arguments import Argument, Rounding, as_sequence, checked_rounding
from baracuda_jax.quant._chain import elementwise_chain
from baracuda_jax.quant._dispatch import run_apply
from baracuda_jax.quant._tables import FixedPoint, as_fraction, tables_of


def _nearest_float32(value: float) -> float:
    with np.errstate(over="ignore", under="ignore"):
        return float(np.float32(value))


def _finite(argument: Argument, part: Any, allowed: str = "a real number") -> float:
    value = _nearest_float32(argument.real(part, allowed))
    if not math.isfinite(value):
        raise ValueError(argument.must_be("finite as a float32"))
    return value


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Scaler(FixedPoint):
    """An exact factor for integers, held as an integer multiplier and a shift, as in tract.

    Its value is `mult * 2**-(31 + shift)`, or `2**-shift` where `mult` is None. `x * scaler` is
    `rescale(x, scaler)`. A scaler is frozen and hashable, and is static under `jit`.

    Args:
      scale: any finite number. It is rounded to float32.
      rounding: where a product halfway between two integers goes: towards `"zero"`, `"away"` from
        it, towards `"minus_inf"` or `"plus_inf"`, or to the `"even"` or the `"odd"` one.
    """

    __array_ufunc__ = None  # so that NumPy leaves `array * scaler` to us

    def __init__(self, scale: SupportsFloat, rounding: Rounding = "even") -> None:
        value = _finite(Argument("Scaler", "scale", scale), scale)
        fraction, exponent = math.frexp(value)
        mult, shift = (
            (None, 1 - exponent) if fraction == 0.5 else (int(fraction * 2**31), -exponent)
        )
        rounding_name = checked_rounding("Scaler", rounding)
        vars(self).update(scale=value, mult=mult, shift=shift, rounding=rounding_name)

    @classmethod
    def from_params(
        cls, mult: SupportsIndex | None, shift: SupportsIndex, rounding: Rounding = "even"
    ) -> Self:
        """Returns the scaler whose value is exactly `mult * 2**-(31 + shift)`.

        `mult` is any int32, or None for the value `2**-shift`. `rounding` breaks ties, as in
        `Scaler(...)`.
        """
        function = "Scaler.from_params"
        if mult is not None:
            mult = Argument(function, "mult", mult).bounded(-(2**31), 2**31 - 1)
        given = Argument(function, "shift", shift)
        self = object.__new__(cls)
        vars(self).update(
            mult=mult, shift=given.integer(shift), rounding=checked_rounding(function, rounding)
        )
        numerator, bits = as_fraction(self)
        scale = _nearest_float32(math.ldexp(numerator, min(max(-bits, -300), 300)))
        if not math.isfinite(scale):
            raise ValueError(given.must_be("large enough for a scale that is finite as a float32"))
        vars(self).update(scale=scale)
        return self

    def __mul__(self, x: ArrayLike) -> jax.Array:
        """Returns `rescale(x, self)`."""
        array, chain = elementwise_chain("rescale", x)
        chain.scale(tables_of(self))
        return run_apply(chain.spec(), array, chain.values)

    __rmul__ = __mul__


Scalers = Scaler | SupportsFloat | Sequence[Scaler | SupportsFloat] | NDArray[Any]


def checked_scalers(function: str, scaler: Any) -> Scaler | tuple[Scaler, ...]:
    """Returns one `Scaler`, or a tuple of them. A plain number stands for its `Scaler`."""
    argument = Argument(function, "scaler", scaler)

    def one(part: Any) -> Scaler:
        if isinstance(part, Scaler):
            return part
        return Scaler(_finite(argument, part, "a Scaler, or a sequence of them"))

    parts = as_sequence(scaler)
    return one(scaler) if parts is None else tuple(map(one, parts))
