"""`segment_mean`, `segment_var`, `segment_std` and `segment_logsumexp`."""

from __future__ import annotations  # keeps the signatures in help() short

import dataclasses
from typing import Any, SupportsIndex

import jax
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._reduction.dtypes import inexact
from baracuda_jax._reduction.integers import would_cancel
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.request import Request


def _of_large_integers(own: Segments, op: str, x: jax.Array) -> Any:
    """float64 holds a 32-bit integer exactly. One of 64 bits is split into two such parts."""
    if x.dtype.itemsize == 4:
        return own.reduce(op, x.astype(np.float64))
    low = x.astype(np.int32)
    high = ((x >> 32).astype(np.float64) + (low < 0).astype(np.float64)) * 2.0**32
    if op == "mean":
        return own.reduce(op, high) + own.reduce(op, low.astype(np.float64))
    return own.reduce(op, high - own.spread(own.reduce("max", high)) + low.astype(np.float64))


@dataclasses.dataclass(frozen=True)
class _Statistic:
    op: str

    def __call__(self, own: Segments, x: jax.Array) -> Any:
        dtype = inexact(x.dtype)
        if not would_cancel(self.op, x.dtype):
            return checked_for_nan(own.reduce(self.op, x.astype(dtype)))
        with jax.enable_x64(True):
            return _of_large_integers(own, self.op, x).astype(dtype)


@naming_our_keywords
def segment_mean(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
) -> jax.Array:
    """Averages the rows of each segment.

    An empty segment gives 0. Integers give floats. `segment_sum` describes the arguments.
    """
    request = Request("segment_mean", data, segment_ids, num_segments, indices_are_sorted)
    return request.run(_Statistic("mean"))


@naming_our_keywords
def segment_var(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
) -> jax.Array:
    """Returns the biased variance of the rows of each segment.

    An empty segment gives 0. Integers give floats. `segment_sum` describes the arguments.
    """
    request = Request("segment_var", data, segment_ids, num_segments, indices_are_sorted)
    return request.run(_Statistic("var"))


@naming_our_keywords
def segment_std(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
) -> jax.Array:
    """Returns the root of the biased variance of the rows of each segment.

    An empty segment gives 0. Integers give floats. `segment_sum` describes the arguments.
    """
    request = Request("segment_std", data, segment_ids, num_segments, indices_are_sorted)
    return request.run(_Statistic("std"))


@naming_our_keywords
def segment_logsumexp(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
) -> jax.Array:
    """Returns the logarithm of the sum of `exp(data)` over the rows of each segment.

    An empty segment gives `-inf`. Integers give floats. `segment_sum` describes the arguments.
    """
    request = Request("segment_logsumexp", data, segment_ids, num_segments, indices_are_sorted)
    return request.run(_Statistic("logsumexp"))
