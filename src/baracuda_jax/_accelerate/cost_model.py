"""Estimates where the kernels are faster than XLA, which fuses a pool with its neighbours.

The thresholds come from `python -m benchmarks.fusion`, whose pages mark the cases that are
replaced.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from baracuda_jax._pooling.any_axes import Geometry, tap_count


class _Pool(NamedTuple):
    """A forward pass, or the gradient of a sum."""

    is_sum: bool
    is_gradient: bool
    is_half: bool  # XLA converts these floats on every read
    elements: int
    taps: int
    stride: int  # the product of the strides
    lengths: list[int]  # of the axes with more than one tap

    @property
    def reads(self) -> float:
        """How often XLA reads each element. It computes a gradient at stride 1, over zeros."""
        return self.taps if self.is_gradient else self.taps / self.stride


def _is_faster_on_gpu(pool: _Pool) -> bool:
    if pool.elements * pool.reads < 2**25:  # one more launch costs as much as it saves
        return False
    if pool.is_half:
        return pool.reads >= 9
    if pool.is_gradient:
        return pool.reads >= (16 if pool.stride > 1 else 81)
    return pool.reads > 25


def _is_faster_on_cpu(pool: _Pool) -> bool:
    if pool.taps == 1 or (pool.elements < 2**16 and pool.elements * pool.reads < 2**17):
        return False
    if pool.is_half:
        return pool.is_sum or pool.reads > 1
    if len(pool.lengths) > 1:
        return pool.reads > 1 and pool.taps >= 9
    if pool.taps >= 32:
        return pool.reads >= 4
    return pool.reads >= 9 and pool.lengths[0] >= 128  # the kernels have a cost for each line


def is_faster(
    platform: str, op: str, geometry: Geometry, trains: bool, shape: Sequence[Any], dtype: Any
) -> bool:
    """Whether the kernels beat XLA, for an input of `shape` and `dtype`.

    `trains` is true for a sum's gradient, and for a max or a min together with its gradient. A
    symbolic size counts as 1.
    """
    if trains and op != "sum":
        return True
    axes = [axis for axis in geometry if axis]
    pool = _Pool(
        is_sum=op == "sum",
        is_gradient=trains,
        is_half=dtype in (jnp.float16, jnp.bfloat16),
        elements=math.prod(size for size in shape if isinstance(size, int)),
        taps=tap_count(geometry),
        stride=math.prod(min(axis.stride, axis.size) for axis in axes),
        lengths=[axis.size for axis in axes if axis.window > 1],
    )
    return _is_faster_on_cpu(pool) if platform == "cpu" else _is_faster_on_gpu(pool)
