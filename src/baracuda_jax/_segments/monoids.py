"""`segment_sum`, `segment_prod`, `segment_max` and `segment_min`."""

from __future__ import annotations  # keeps the signatures in help() short

import dataclasses
from typing import Any, SupportsIndex

import jax
import numpy as np
from jax import lax
from jax.lax import GatherScatterMode
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import FLOAT_TYPES, MAX_SIZE, Argument
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.request import Request, narrowed_ids

SCATTERS = {"scatter-add": "sum", "scatter-mul": "prod", "scatter-max": "max", "scatter-min": "min"}
COMBINE: dict[str, Any] = {"sum": lax.add, "prod": lax.mul, "max": lax.max, "min": lax.min}


@dataclasses.dataclass(frozen=True)
class Monoid:
    """The kernels take no integer of less than 32 bits."""

    op: str

    def __call__(self, own: Segments, x: jax.Array) -> Any:
        if x.dtype == bool:
            return own.reduce("max" if self.op in ("sum", "max") else "min", x.astype(np.int32)) > 0
        selects = self.op in ("max", "min")
        if x.dtype in FLOAT_TYPES or x.dtype.itemsize >= 4:
            y = own.reduce(self.op, x)
            return y if selects else checked_for_nan(y)
        y, limits = own.reduce(self.op, x.astype(np.int32)), np.iinfo(x.dtype)
        return (y.clip(limits.min, limits.max) if selects else y).astype(x.dtype)


def _clips(argument: Argument) -> bool:
    try:
        mode = GatherScatterMode.from_any(argument.value)
    except ValueError:
        mode = GatherScatterMode.ONE_HOT
    if mode == GatherScatterMode.ONE_HOT:
        raise ValueError(argument.must_be('None, "drop", "fill", "clip" or "promise_in_bounds"'))
    return mode == GatherScatterMode.CLIP


def _run(
    op: str, request: Request, unique: bool, bucket: Any, mode: Any, sharding: Any
) -> jax.Array:
    name = f"segment_{op}"
    Argument(name, "unique_indices", unique).flag()
    if bucket is not None:
        Argument(name, "bucket_size", bucket).bounded(1, MAX_SIZE)
    if _clips(Argument(name, "mode", mode)):
        request.ids = narrowed_ids(request.ids).clip(0, request.segments - 1)
    y = request.run(Monoid(op))
    return y if sharding is None else jax.sharding.reshard(y, sharding)


@naming_our_keywords
def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
) -> jax.Array:
    """Adds the rows of each segment, like `jax.ops.segment_sum`.

    The result has the type of `data`, and is 0 for an empty segment. Its bits depend only on the
    segment's own rows and their order. Half types accumulate in float32 and round once.

    Args:
      data: floats, integers or bools, with a row for each id.
      segment_ids: the segment of each row. A row whose id is negative or too large is dropped.
      num_segments: by default, one more than the largest id. Under `jit` it must be given.
      indices_are_sorted: a promise that the ids never fall, which saves sorting them.
      unique_indices: a promise that JAX takes. No result depends on it.
      bucket_size: JAX's way to make a sum more accurate. No result depends on it.
      mode: "clip" moves an id out of range to the nearest segment. JAX's other modes drop it.
      out_sharding: the sharding of the result, under explicit mesh axes.
    """
    request = Request("segment_sum", data, segment_ids, num_segments, indices_are_sorted)
    return _run("sum", request, unique_indices, bucket_size, mode, out_sharding)


@naming_our_keywords
def segment_prod(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
) -> jax.Array:
    """Multiplies the rows of each segment, like `jax.ops.segment_prod`.

    An empty segment gives 1. `segment_sum` describes the arguments.
    """
    request = Request("segment_prod", data, segment_ids, num_segments, indices_are_sorted)
    return _run("prod", request, unique_indices, bucket_size, mode, out_sharding)


@naming_our_keywords
def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
) -> jax.Array:
    """Takes the maximum of the rows of each segment, like `jax.ops.segment_max`.

    An empty segment gives the lowest value of the type. Ties share the gradient.
    `segment_sum` describes the arguments.
    """
    request = Request("segment_max", data, segment_ids, num_segments, indices_are_sorted)
    return _run("max", request, unique_indices, bucket_size, mode, out_sharding)


@naming_our_keywords
def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: SupportsIndex | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
) -> jax.Array:
    """Takes the minimum of the rows of each segment, like `jax.ops.segment_min`.

    An empty segment gives the highest value of the type. Ties share the gradient.
    `segment_sum` describes the arguments.
    """
    request = Request("segment_min", data, segment_ids, num_segments, indices_are_sorted)
    return _run("min", request, unique_indices, bucket_size, mode, out_sharding)
