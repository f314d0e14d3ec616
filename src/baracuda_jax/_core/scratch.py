"""Asks the GPU's planners how much scratch a call needs. XLA allocates it as a further result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baracuda_jax import _native
from baracuda_jax._core.lowering import ResultType, Spec


def planned_scratch(
    target: str,
    spec: Spec,
    operands: Sequence[Any],
    results: Sequence[ResultType],
    first_axes: Sequence[Any],
) -> list[ResultType]:
    """Returns the scratch buffer, if any. Its shape is `first_axes` and then the planner's axes.

    The planner sees 1 in the place of each symbolic size.
    """

    def described(shape: Sequence[Any], dtype: Any) -> tuple[str, list[int]]:
        return np.dtype(dtype).name, [size if isinstance(size, int) else 1 for size in shape]

    last_axes = _native.cuda_scratch(
        target,
        [described(each.shape, each.dtype) for each in operands],
        [described(*each) for each in results],
        {name: np.asarray(value).tolist() for name, value in spec.attributes().items()},
    )
    return [((*first_axes, *last_axes), np.uint32)] if last_axes else []
