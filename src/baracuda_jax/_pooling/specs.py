"""The static parameters of the pooling primitives."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from baracuda_jax._core.arguments import DType
from baracuda_jax._pooling.windows import Windows

SELECTING_OPS = ("max", "min", "abs_max")


class Reducer(NamedTuple):
    """`op` is a selecting op, "sum", "sum_squares", "average" or "lp"."""

    op: str
    propagate_nan: bool = True
    count_include_pad: bool = False
    divisor: float | None = None
    p: float = 0

    @property
    def selects(self) -> bool:
        return self.op in SELECTING_OPS

    @property
    def is_linear(self) -> bool:
        return self.op in ("sum", "average")

    @property
    def needs_norms(self) -> bool:
        return self.op == "lp" and self.p != 1

    @property
    def needs_input(self) -> bool:
        return self.op in ("abs_max", "sum_squares", "lp")

    def attributes(self) -> dict[str, Any]:
        own: dict[str, Any] = {}
        if self.selects:
            own = {"propagate_nan": self.propagate_nan}
        elif self.op == "average":
            divisor = np.float64(self.divisor or 0)
            own = {"count_include_pad": self.count_include_pad, "divisor": divisor}
        elif self.op == "lp":
            own = {"p": np.float64(self.p)}
        return {"op": self.op, **own}


class Kept(NamedTuple):
    """What a derivative reads beside the tangent or cotangent. Those not None are its operands."""

    saved: Any  # offsets, indices or norms
    x: Any
    samples: Any


class PoolSpec(NamedTuple):
    """`saved` is the array that the forward pass writes beside `y`, or that a derivative reads.

    An offset is the tap of a window that won, or all ones where none did. Norms are `y` before it
    is rounded to a half type. Only `max_pool_backward` reads indices.
    """

    windows: Windows
    reducer: Reducer
    input_dtype: DType
    output_dtype: DType
    saved: Literal["offsets", "indices", "norms"] | None = None

    @property
    def core_rank(self) -> int:
        return self.windows.core_rank

    @property
    def channels_last(self) -> bool:
        return self.windows.channels_last

    @property
    def offset_dtype(self) -> DType:
        return np.min_scalar_type(self.windows.taps)

    @property
    def no_offset(self) -> Any:
        return ~self.offset_dtype.type(0)

    @property
    def float_accumulator(self) -> DType:
        is_wide = np.dtype(np.float64) in (self.input_dtype, self.output_dtype)
        return np.dtype(np.float64 if is_wide else np.float32)

    def kept(self, operands: tuple[Any, ...]) -> Kept:
        present = self.saved, self.reducer.needs_input, self.windows.placement == "fractional"
        remaining = iter(operands)
        return Kept(*(next(remaining) if is_there else None for is_there in present))

    def attributes(self) -> dict[str, Any]:
        return {
            **self.windows.attributes(),
            **self.reducer.attributes(),
            # Our offsets always come from a forward pass, which lets a GPU route them by axes.
            "saved": "winners" if self.saved == "offsets" else self.saved or "nothing",
        }


class UnpoolSpec(NamedTuple):
    """`sizes` are the extents of the plane that the indices point into, and `outputs` their own."""

    sizes: tuple[int, ...]
    outputs: tuple[int, ...]
    channels_last: bool

    @property
    def core_rank(self) -> int:
        return len(self.sizes) + self.channels_last

    @property
    def positions(self) -> int:
        return math.prod(self.sizes)

    def attributes(self) -> dict[str, Any]:
        return {"rank": np.int64(len(self.sizes)), "channels_last": self.channels_last}
