"""The static parameters of the pooling primitives."""

from typing import Any, NamedTuple

import numpy as np

from baracuda_jax._pooling.windows import Windows


class MaxSpec(NamedTuple):
    """An offset is the tap of a window that won, or all ones where it holds only padding."""

    windows: Windows
    with_offsets: bool

    @property
    def core_rank(self) -> int:
        return self.windows.core_rank

    @property
    def offset_dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.windows.taps)

    @property
    def no_offset(self) -> Any:
        return ~self.offset_dtype.type(0)

    def attributes(self) -> dict[str, Any]:
        return self.windows.attributes()


class AverageSpec(NamedTuple):
    windows: Windows
    count_include_pad: bool
    divisor: float | None

    @property
    def core_rank(self) -> int:
        return self.windows.core_rank

    def attributes(self) -> dict[str, Any]:
        return {
            **self.windows.attributes(),
            "count_include_pad": self.count_include_pad,
            "divisor": np.float64(self.divisor or 0),
        }
