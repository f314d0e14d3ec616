"""Checks of public arguments. Every error names the function, the argument and its value."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, get_args

import jax
import jax.numpy as jnp
import numpy as np

DType = np.dtype[Any]
Sizes = SupportsIndex | Sequence[SupportsIndex]
Rounding = Literal["zero", "away", "minus_inf", "plus_inf", "even", "odd"]

FLOAT_TYPES = tuple(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))
INTEGER_TYPES = tuple(map(np.dtype, (jnp.int8, jnp.uint8, jnp.int32)))
NUMBER_TYPES = FLOAT_TYPES + INTEGER_TYPES
MAX_SIZE = 2**31 - 1


def as_sequence(value: Any) -> Sequence[Any] | None:
    """The entries of a sequence or an array, or None for anything else."""
    if isinstance(value, (tuple, list, range)):
        return value
    if getattr(value, "ndim", 0) == 0:
        return None
    # Under jit, iterating over even a concrete JAX array would give tracers.
    return list(value if isinstance(value, jax.core.Tracer) else np.asarray(value))


def _one_of(names: Sequence[Any]) -> str:
    *others, last = map(str, names)
    return f"{', '.join(others)} or {last}" if others else last


class Argument:
    """One argument of a public function. Its methods check the value, and return it converted.

    A method that takes `part` checks that instead: the value itself, or one of its entries.
    """

    def __init__(self, function: str, name: str, value: Any) -> None:
        self.function, self.name, self.value = function, name, value

    def must_be(self, allowed: str) -> str:
        return f"{self.function}: {self.name} must be {allowed}; got {self.value!r}"

    def _require_static(self, part: Any) -> None:
        if isinstance(part, jax.core.Tracer):
            raise TypeError(
                self.must_be("known while tracing, so close over it or list it in static_argnames")
            )

    def integer(self, part: Any, allowed: str = "an int") -> int:
        """Checks for an int. `allowed` is what the error message asks for."""
        self._require_static(part)
        try:
            if isinstance(part, (bool, np.bool_)):
                raise TypeError
            return operator.index(part)
        except TypeError:
            raise TypeError(self.must_be(allowed)) from None

    def bounded(self, least: int, most: int) -> int:
        allowed = f"an int from {least} to {most}"
        value = self.integer(self.value, allowed)
        if not least <= value <= most:
            raise ValueError(self.must_be(allowed))
        return value

    def size(self, part: Any, least: int, allowed: str) -> int:
        size = self.integer(part, allowed)
        if not least <= size <= MAX_SIZE:
            raise ValueError(self.must_be(f"from {least} to 2**31 - 1 on every axis"))
        return size

    def per_axis(self, rank: int, allowed: str) -> Sequence[Any]:
        """The value's entries, or the value once for each axis."""
        parts = as_sequence(self.value)
        if parts is None:
            return (self.value,) * rank
        if len(parts) != rank:
            raise ValueError(self.must_be(allowed))
        return parts

    def positive_sizes(self, rank: int) -> tuple[int, ...]:
        allowed = f"an int or a sequence of {rank}"
        return tuple(self.size(part, 1, allowed) for part in self.per_axis(rank, allowed))

    def _scalar(self, part: Any) -> Any:
        self._require_static(part)
        is_array = isinstance(part, (np.generic, np.ndarray, jax.Array))
        return part.item() if is_array and part.ndim == 0 else part

    def flag(self) -> bool:
        value = self._scalar(self.value)
        if not isinstance(value, int) or value not in (0, 1):
            raise TypeError(self.must_be("True or False"))
        return bool(value)

    def choice(self, choices: Sequence[str]) -> str:
        if not isinstance(self.value, str) or self.value not in choices:
            raise ValueError(self.must_be(_one_of([f'"{choice}"' for choice in choices])))
        return str(self.value)

    def real(self, part: Any, allowed: str = "a real number") -> float:
        """Checks for a real number. One too large for a float becomes an infinity."""
        value = self._scalar(part)
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(self.must_be(allowed))
        try:
            return float(value)
        except OverflowError:
            return -math.inf if value < 0 else math.inf

    def finite(self) -> float:
        real = self.real(self.value)
        if not math.isfinite(real):
            raise ValueError(self.must_be("finite"))
        return real

    def divisor(self) -> float:
        """Checks for a number such that it and its reciprocal are normal in float32."""
        real = self.real(self.value)
        if not 1e-37 <= abs(real) <= 1e37:
            raise ValueError(self.must_be("from 1e-37 to 1e37 in magnitude"))
        return real

    def dtype(self, allowed: Sequence[DType], context: str = "") -> DType:
        """As everywhere in JAX, a 64-bit type means its 32-bit one without `jax_enable_x64`."""
        try:
            dtype = jax.dtypes.canonicalize_dtype(self.value)
        except (TypeError, ValueError):
            raise TypeError(self.must_be(_one_of(allowed) + context)) from None
        if dtype not in allowed:
            raise TypeError(self.must_be(_one_of(allowed) + context))
        return np.dtype(dtype)

    def array(self, dtypes: Sequence[DType], context: str = "") -> jax.Array:
        try:
            x = self.value if isinstance(self.value, jax.Array) else jnp.asarray(self.value)
        except (TypeError, ValueError, OverflowError) as error:
            cause = str(error).partition("\n")[0]
            raise TypeError(f"{self.must_be('an array')} ({cause})") from error
        if x.dtype not in dtypes:
            raise TypeError(
                f"{self.function}: {self.name} must have dtype {_one_of(dtypes)}{context}; "
                f"got {x.dtype}"
            )
        return x

    def require_shape(self, array: jax.Array, shape: tuple[int, ...], meaning: str) -> None:
        if array.shape != shape:
            raise ValueError(
                f"{self.function}: {self.name} must have shape {shape}, {meaning}; "
                f"got shape {array.shape}"
            )


def checked_rounding(function: str, rounding: Any) -> str:
    return Argument(function, "rounding", rounding).choice(get_args(Rounding))


def exactly_one(first: Argument, second: Argument) -> Argument:
    """The one of two alternative arguments that is not None."""
    if (first.value is None) == (second.value is None):
        raise ValueError(
            f"{first.function}: exactly one of {first.name} and {second.name} must be given; "
            f"got {'neither' if first.value is None else 'both'}"
        )
    return second if first.value is None else first
