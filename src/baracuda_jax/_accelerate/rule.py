"""Where the kernels are faster than XLA."""

from collections.abc import Sequence
from typing import Any

from baracuda_jax._pooling.folding import Geometry


def pays(
    platform: str, op: str, geometry: Geometry, trains: bool, shape: Sequence[Any], dtype: Any
) -> bool:
    return trains and op != "sum"
