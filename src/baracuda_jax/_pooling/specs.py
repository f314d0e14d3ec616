"""The static parameters of the pooling primitives."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from baracuda_jax._core.arguments import DType
from baracuda_jax._pooling.windows import Windows

SELECTING_OPS = ("max", "min", "abs_max")


class Reducer(NamedTuple):
    """How a window is reduced. `op` is "average", "lp" or an op of `baracuda_jax.pool`.

    A selecting op returns one element of the window, which is called its *winner*.
    """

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
        """Whether the derivative reads the forward result."""
        return self.op == "lp" and self.p != 1

    @property
    def needs_input(self) -> bool:
        """Whether the derivative reads `x`."""
        return not self.is_linear and self.op not in ("max", "min")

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


class Residuals(NamedTuple):
    """What a derivative reads besides the tangent or cotangent. A field that it lacks is None."""

    saved: Any  # see `PoolSpec.saved`
    x: Any
    samples: Any


class PoolSpec(NamedTuple):
    """Describes a pool, or one of its derivatives.

    `saved` names an array of the shape of `y`, which the forward pass writes and a derivative
    reads:

    - "winners" holds each window's *offset*: the tap that won, or all ones if none did.
    - "norms" holds `y` before it is rounded to a half type.
    - "indices" holds flat positions in a plane. Only `max_pool_backward` reads these.

    With `precedes_relu`, a window may save any winner unless its result is positive.
    """

    windows: Windows
    reducer: Reducer
    input_dtype: DType
    output_dtype: DType
    saved: Literal["winners", "indices", "norms"] | None = None
    precedes_relu: bool = False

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
        is_64_bit = np.dtype(np.float64) in (self.input_dtype, self.output_dtype)
        return np.dtype(np.float64 if is_64_bit else np.float32)

    def residuals(self, operands: tuple[Any, ...]) -> Residuals:
        """Names the operands of a derivative that follow its tangent or cotangent."""
        present = self.saved, self.reducer.needs_input, self.windows.placement == "fractional"
        remaining = iter(operands)
        return Residuals(*(next(remaining) if is_there else None for is_there in present))

    def attributes(self) -> dict[str, Any]:
        return {
            **self.windows.attributes(),
            **self.reducer.attributes(),
            "saved": self.saved or "nothing",
        }


class UnpoolSpec(NamedTuple):
    """`sizes` is the shape of a plane that is indexed, and `outputs` that of a plane of indices."""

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
