"""The static parameters of the reduction primitives."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import DType

Shape = tuple[int, ...]

# The accumulators that a forward pass saves for each output; see ffi/common/axis_reducers.h.
_STATS = {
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


class ReduceSpec(NamedTuple):
    """`sample` is the input's shape from its first reduced axis on. `axes` count from the end.

    Results keep the reduced axes, because XLA gathers an operand that has only leading ones.
    `partition` has the explicit axes of `mesh` that shard the sample's. None is divided no further.
    """

    op: str
    sample: Shape
    axes: tuple[int, ...]
    input_dtype: DType
    output_dtype: DType
    ddof: float = 0
    saves_stats: bool = False
    partition: tuple[Any, ...] | None = None
    mesh: Any = None

    @property
    def core_rank(self) -> int:
        return len(self.sample)

    @property
    def is_sharded(self) -> bool:
        return any(self.partition or ())

    @property
    def kept_axes(self) -> tuple[int, ...]:
        """Of the sample, counted from the end."""
        return tuple(axis for axis in range(-self.core_rank, 0) if axis not in self.axes)

    @property
    def reduced(self) -> int:
        return math.prod(self.sample[axis] for axis in self.axes)

    @property
    def results(self) -> int:
        return 2 if self.op == "moments" else 1

    @property
    def stats(self) -> int:
        return _STATS[self.op]

    @property
    def is_differentiable(self) -> bool:
        return self.op in _STATS and jnp.issubdtype(self.input_dtype, jnp.floating)

    @property
    def float_accumulator(self) -> DType:
        return np.dtype(np.float64 if self.output_dtype == np.float64 else np.float32)

    def output_shape(self, input_shape: Shape) -> Shape:
        sizes = enumerate(input_shape, -len(input_shape))
        return tuple(1 if axis in self.axes else size for axis, size in sizes)

    def input_shape(self, output_shape: Shape) -> Shape:
        return (*output_shape[: -self.core_rank], *self.sample)

    def attributes(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "axes": np.array(self.axes, np.int64),
            "ddof": np.float64(self.ddof),
            "stats": self.saves_stats,
        }
