"""Checks of the arguments that all public pooling functions take."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from baracuda_jax._core.arguments import Argument, Sizes, as_sequence
from baracuda_jax._pooling.windows import MAX_TAPS, is_too_large, with_pooled


class PoolFunction(NamedTuple):
    """A public pooling function: its name, for error messages, and how many axes it pools."""

    name: str
    rank: int

    @classmethod
    def with_rank_of(cls, name: str, window: Any, hint: str = "") -> "PoolFunction":
        """For a function that pools as many axes as `window` has entries."""
        entries = as_sequence(window)
        message = Argument(name, "window", window).must_be(
            "a sequence of 1, 2 or 3 ints, one for each pooled axis" + hint
        )
        if entries is None:
            raise TypeError(message)
        if not 1 <= len(entries) <= 3:
            raise ValueError(message)
        return cls(name, len(entries))

    def argument(self, name: str, value: Any) -> Argument:
        return Argument(self.name, name, value)

    def window(self, window: Sizes) -> tuple[int, ...]:
        widths = self.argument("window", window).positive_sizes(self.rank)
        if math.prod(widths) > MAX_TAPS:
            raise ValueError(f"{self.name}: window must have at most 2**30 taps; got {window!r}")
        return widths

    def wants_indices(self, return_indices: bool, op: str, selects: bool) -> bool:
        argument = self.argument("return_indices", return_indices)
        if argument.flag() and not selects:
            raise ValueError(argument.must_be(f'False for op "{op}", which selects no element'))
        return argument.flag()

    def planes(self, name: str, array: Any, channels_last: bool) -> "Planes":
        channels_last = self.argument("channels_last", channels_last).flag()
        if array.ndim < self.rank + channels_last:
            raise ValueError(
                f"{self.name}: {name} must have at least {self.rank + channels_last} axes with "
                f"channels_last={channels_last}; got shape {array.shape}"
            )
        planes = Planes(self, array.shape, channels_last)
        if not all(isinstance(size, int) for size in planes.sizes):
            raise ValueError(
                f"{self.name}: {name} must have constant pooled sizes; got shape {array.shape}"
            )
        return planes


class Planes(NamedTuple):
    """The shape of an array argument. A *plane* is its pooled axes, for one sample and channel."""

    function: PoolFunction
    shape: tuple[int, ...]
    channels_last: bool

    @property
    def sizes(self) -> tuple[int, ...]:
        end = len(self.shape) - self.channels_last
        return self.shape[end - self.function.rank : end]

    @property
    def unpooled(self) -> tuple[int, ...]:
        end = len(self.shape) - self.channels_last
        return self.shape[: end - self.function.rank] + self.shape[end:]

    def resized(self, sizes: Sequence[int]) -> "Planes":
        return self._replace(shape=with_pooled(sizes, self.shape, self.channels_last))

    def require_fits(self, cause: Argument, sizes: Sequence[int]) -> None:
        """Refuses a result that would be too large with these pooled `sizes`, naming `cause`."""
        shape = self.resized(sizes).shape
        if is_too_large(shape):
            raise ValueError(
                f"{self.function.name}: {cause.name} must leave a result of at most 2**48 "
                f"elements; got {cause.value!r}, which gives shape {shape}"
            )
