"""Checks of public arguments. Every error names the function, the argument and its value."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np

Sizes = SupportsIndex | Sequence[SupportsIndex]

FLOAT_TYPES = tuple(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))
MAX_SIZE = 2**31 - 1


def as_sequence(value: Any) -> Sequence[Any] | None:
    """The entries of a sequence or an array, or None for anything else."""
    if isinstance(value, (tuple, list, range)):
        return value
    if getattr(value, "ndim", 0) == 0:
        return None
    # Under jit, iterating over even a concrete JAX array would give tracers.
    return list(value if isinstance(value, jax.core.Tracer) else np.asarray(value))


class Argument:
    """One argument of one public function."""

    def __init__(self, function: str, name: str, value: Any) -> None:
        self.function, self.name, self.value = function, name, value

    def must_be(self, allowed: str) -> str:
        return f"{self.function}: {self.name} must be {allowed}; got {self.value!r}"

    def _require_static(self, part: Any) -> None:
        if isinstance(part, jax.core.Tracer):
            raise TypeError(
                self.must_be("known while tracing, so close over it or list it in static_argnames")
            )

    def size(self, part: Any, least: int, allowed: str) -> int:
        """`part` is the value or an entry of it."""
        self._require_static(part)
        try:
            if isinstance(part, (bool, np.bool_)):
                raise TypeError
            size = operator.index(part)
        except TypeError:
            raise TypeError(self.must_be(allowed)) from None
        if not least <= size <= MAX_SIZE:
            raise ValueError(self.must_be(f"from {least} to 2**31 - 1 on every axis"))
        return size

    def positive_sizes(self, rank: int) -> tuple[int, ...]:
        allowed = f"an int or a sequence of {rank}"
        parts = as_sequence(self.value)
        if parts is None:
            return (self.size(self.value, 1, allowed),) * rank
        if len(parts) != rank:
            raise ValueError(self.must_be(allowed))
        return tuple(self.size(part, 1, allowed) for part in parts)

    def _scalar(self) -> Any:
        self._require_static(self.value)
        is_array = isinstance(self.value, (np.generic, np.ndarray, jax.Array))
        return self.value.item() if is_array and self.value.ndim == 0 else self.value

    def flag(self) -> bool:
        value = self._scalar()
        if not isinstance(value, int) or value not in (0, 1):
            raise TypeError(self.must_be("True or False"))
        return bool(value)

    def divisor(self) -> float:
        """A real number that is a normal float32, as is its reciprocal."""
        value = self._scalar()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(self.must_be("a real number"))
        try:
            real = float(value)
        except OverflowError:
            real = math.inf
        if not 1e-37 <= abs(real) <= 1e37:
            raise ValueError(self.must_be("from 1e-37 to 1e37 in magnitude"))
        return real

    def float_array(self) -> jax.Array:
        try:
            x = self.value if isinstance(self.value, jax.Array) else jnp.asarray(self.value)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(self.must_be("an array")) from error
        if x.dtype not in FLOAT_TYPES:
            raise TypeError(
                f"{self.function}: {self.name} must have dtype float16, bfloat16, float32 or "
                f"float64; got {x.dtype}"
            )
        return x
