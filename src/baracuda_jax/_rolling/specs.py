"""The static parameters of the rolling primitives."""

from typing import Any, NamedTuple

import numpy as np

from baracuda_jax._core.arguments import DType


class Reach(NamedTuple):
    """Windows at stride 1 along one axis, which is negative and counts from the end.

    Output `o` covers the inputs from `o - before` to `o + after`. There are `growth` more outputs
    than inputs.
    """

    axis: int
    before: int
    after: int
    growth: int = 0

    @property
    def transposed(self) -> "Reach":
        """For each input, the windows that hold it."""
        return Reach(self.axis, self.after, self.before, -self.growth)

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        sizes = list(shape)
        sizes[self.axis] += self.growth
        return tuple(sizes)

    def within(self, length: Any) -> "Reach":
        """The same windows, less what all of them have outside an axis of that length."""
        if not isinstance(length, int):
            return self
        before, after = min(self.before, length + self.growth - 1), min(self.after, length - 1)
        if before + after < 0:
            before, after = -length, length
        return self._replace(before=before, after=after)


class RollingSpec(NamedTuple):
    """Describes one call. ffi/ops/rolling/rollers.h lists the inputs and the results of each op.

    Attributes:
      dtype: that of the results.
      results: how many of the op's results are wanted.
      min_count: a window with fewer values gives NaN.
      root: whether a spread is a standard deviation, and not a variance.
    """

    op: str
    reach: Reach
    dtype: DType
    results: int = 1
    min_count: int = 0
    ddof: float = 0
    root: bool = False

    @property
    def core_rank(self) -> int:
        return -self.reach.axis

    def attributes(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "axis": np.int64(self.reach.axis),
            "before": np.int64(self.reach.before),
            "after": np.int64(self.reach.after),
            "results": np.int64(self.results),
            "min_count": np.float64(self.min_count),
            "ddof": np.float64(self.ddof),
            "root": self.root,
        }


class DeviationsSpec(NamedTuple):
    """Windows over several axes, whose kernels run only if `native`."""

    reaches: tuple[Reach, ...]
    native: bool

    @property
    def core_rank(self) -> int:
        return max(-reach.axis for reach in self.reaches)

    def attributes(self) -> dict[str, Any]:
        raise NotImplementedError("it has no FFI call of its own")
