"""The static parameters of the segment primitives."""

from typing import Any, NamedTuple

from baracuda_jax._core.arguments import FLOAT_TYPES, DType
from baracuda_jax._reduction.dtypes import float_accumulator
from baracuda_jax._reduction.specs import NUM_STATS

MONOIDS = "sum", "prod", "max", "min"
SOFTMAX = "softmax", "softmax_gradient"  # their results have a row for each row


class SegmentSpec(NamedTuple):
    """Describes a segment reduction, or one of its derivatives.

    The core axes are the rows or the segments, and then the features. The ids have one feature,
    and they alone may have size 1 along a leading axis. Each stat has the shape of the result.

    Attributes:
      is_piece: whether the rows are a piece of others, and must not be split again.
      is_divided: whether `dy` has been divided by the number of rows in its segment. For
        `logsumexp` it is the sum of exponentials, and the only stat is then the peak.
    """

    op: str
    segments: Any
    is_sorted: bool
    input_dtype: DType
    output_dtype: DType
    saves_stats: bool = False
    is_piece: bool = False
    is_divided: bool = False

    @property
    def core_rank(self) -> int:
        return 2

    @property
    def num_stats(self) -> int:
        """A product's gradient is made of other reductions, and needs none."""
        return 0 if self.op == "prod" else NUM_STATS[self.op]

    @property
    def is_linear(self) -> bool:
        return self.op in ("sum", "mean")

    @property
    def is_monoid(self) -> bool:
        """Whether the results of some rows and of the others combine by the op itself."""
        return self.op in MONOIDS and not self.saves_stats

    @property
    def accumulator(self) -> DType:
        dtype = self.input_dtype
        return float_accumulator(dtype) if dtype in FLOAT_TYPES else dtype

    def of(self, op: str, dtype: DType) -> "SegmentSpec":
        """Another reduction over the same segments."""
        return self._replace(
            op=op, input_dtype=dtype, output_dtype=dtype, saves_stats=False, is_divided=False
        )

    def attributes(self) -> dict[str, Any]:
        if self.op in SOFTMAX:
            return {"gradient": self.op == SOFTMAX[1]}
        return {"op": self.op, "stats": self.saves_stats}
