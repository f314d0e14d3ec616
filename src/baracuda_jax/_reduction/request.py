"""Checks of the arguments that all public reductions take."""

import math
from collections.abc import Sequence, Set
from typing import Any, SupportsIndex

import jax
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Argument, DType, as_sequence
from baracuda_jax._reduction.dispatch import run_reduction
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES

Axes = SupportsIndex | Sequence[SupportsIndex] | Set[SupportsIndex] | None


def one_axis(argument: Argument, part: Any, shape: tuple[int, ...], allowed: str = "an int") -> int:
    """Checks an axis, which is the argument or one of its entries, and makes it non-negative."""
    axis, rank = argument.integer(part, allowed), len(shape)
    if not -rank <= axis < rank:
        limits = f"from {-rank} to {rank - 1}" if rank else "None"
        raise ValueError(argument.must_be(f"{limits}, for x of shape {shape}"))
    return axis % rank


def checked_axes(argument: Argument, shape: tuple[int, ...]) -> tuple[int, ...]:
    if argument.value is None:
        return tuple(range(len(shape)))
    parts = argument.value if isinstance(argument.value, Set) else as_sequence(argument.value)
    axes = [
        one_axis(argument, part, shape, "None, an int or a sequence of ints")
        for part in ([argument.value] if parts is None else parts)
    ]
    if len(set(axes)) < len(axes):
        raise ValueError(argument.must_be(f"free of duplicate axes, for x of shape {shape}"))
    return tuple(sorted(axes))


class Request:
    """The checked arguments of one call of the public function `name`."""

    def __init__(self, name: str, x: ArrayLike, axis: Axes, keepdims: bool | None) -> None:
        self.name = name
        self.x = Argument(name, "x", x).array(REDUCIBLE_TYPES)
        self.axes = checked_axes(Argument(name, "axis", axis), self.x.shape)
        self.keepdims = keepdims is not None and Argument(name, "keepdims", keepdims).flag()

    @property
    def count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)

    def require_elements(self) -> None:
        if self.count == 0:
            raise ValueError(
                f"{self.name}: x must not be empty along a reduced axis, because a zero-size "
                f"reduction has no identity; got shape {self.x.shape} and axes {self.axes}"
            )

    def require_fits(
        self, largest: Any, dtype: DType, why: str = "and int64 needs jax_enable_x64"
    ) -> None:
        """Refuses an index or a count of `largest` that overflows `dtype`.

        A symbolic size is checked later, by the FFI handler.
        """
        if isinstance(largest, int) and largest > np.iinfo(dtype).max:
            raise ValueError(
                f"{self.name}: the result must fit in {dtype}, {why}; "
                f"got {self.count} elements along the axes {self.axes} of x"
            )

    def run(self, op: str, dtype: DType, ddof: float = 0) -> list[jax.Array]:
        results: list[jax.Array] = run_reduction(self.x, op, self.axes, dtype, self.keepdims, ddof)
        return results
