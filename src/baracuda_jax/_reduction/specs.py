"""The static parameters of the reduction primitives."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import DType
from baracuda_jax._reduction.dtypes import float_accumulator

Shape = tuple[int, ...]

# The differentiable ops, and how many *stats* each has: the numbers that the forward pass saves for
# each output, for the backward pass to read. ffi/base/axis_reducers.h defines them.
NUM_STATS = {
    "sum": 0,
    "mean": 0,
    "prod": 5,
    "max": 2,
    "min": 2,
    "norm2": 1,
    "logsumexp": 2,
    "var": 2,
    "std": 3,
    "moments": 2,
}

VARIANCE_OPS = "var", "std", "moments"


class ReduceSpec(NamedTuple):
    """Describes a reduction, or one of its derivatives.

    Results keep the reduced axes with size 1, because XLA gathers an operand that has only leading
    axes.

    Attributes:
      core_shape: the input's shape from its first reduced axis on.
      axes: the reduced axes, as negative numbers that count from the end.
      partition: the explicit axes of `mesh` that shard each core axis. It is None for a piece that
        must not be split again.
    """

    op: str
    core_shape: Shape
    axes: tuple[int, ...]
    input_dtype: DType
    output_dtype: DType
    ddof: float = 0
    saves_stats: bool = False
    partition: tuple[Any, ...] | None = None
    mesh: Any = None

    @property
    def core_rank(self) -> int:
        return len(self.core_shape)

    @property
    def is_sharded(self) -> bool:
        return any(self.partition or ())

    @property
    def kept_axes(self) -> tuple[int, ...]:
        """The core axes that are not reduced, counted from the end."""
        return tuple(axis for axis in range(-self.core_rank, 0) if axis not in self.axes)

    @property
    def num_reduced(self) -> int:
        return math.prod(self.core_shape[axis] for axis in self.axes)

    @property
    def num_results(self) -> int:
        return 2 if self.op == "moments" else 1

    @property
    def num_stats(self) -> int:
        return NUM_STATS[self.op]

    @property
    def is_differentiable(self) -> bool:
        return self.op in NUM_STATS and jnp.issubdtype(self.input_dtype, jnp.floating)

    @property
    def float_accumulator(self) -> DType:
        return float_accumulator(self.output_dtype)

    def output_shape(self, input_shape: Shape) -> Shape:
        sizes = enumerate(input_shape, -len(input_shape))
        return tuple(1 if axis in self.axes else size for axis, size in sizes)

    def input_shape(self, output_shape: Shape) -> Shape:
        return (*output_shape[: -self.core_rank], *self.core_shape)

    def attributes(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "axes": np.array(self.axes, np.int64),
            "ddof": np.float64(self.ddof),
            "stats": self.saves_stats,
        }
