"""The static parameters of the scan primitives."""

from typing import Any, NamedTuple

import numpy as np

from baracuda_jax._core.arguments import DType
from baracuda_jax._reduction.dtypes import float_accumulator


class ScanSpec(NamedTuple):
    """Describes a scan, or one of its derivatives. `axis` is negative, and counts from the end."""

    op: str
    axis: int
    reverse: bool
    input_dtype: DType
    output_dtype: DType
    saves_stats: bool = False

    @property
    def core_rank(self) -> int:
        return -self.axis

    @property
    def float_accumulator(self) -> DType:
        return float_accumulator(self.output_dtype)

    def of(self, op: str, dtype: DType) -> "ScanSpec":
        """Another scan in the same direction."""
        return self._replace(op=op, input_dtype=dtype, output_dtype=dtype)

    def attributes(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "axis": np.int64(self.axis),
            "reverse": self.reverse,
            "stats": self.saves_stats,
        }
