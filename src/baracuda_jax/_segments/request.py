"""Checks the arguments that all segment functions take, and brings them into one form."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core import options
from baracuda_jax._core.arguments import MAX_SIZE, Argument
from baracuda_jax._core.autodiff import differentiable_in_all
from baracuda_jax._core.sharding import align_operands
from baracuda_jax._reduction.dtypes import ALL_INTEGER_TYPES, REDUCIBLE_TYPES
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.primitives import segments_of
from baracuda_jax._segments.specs import SegmentSpec

# Takes the segments and an array of shape (rows, features). It must be hashable.
Body = Callable[[Segments, jax.Array], jax.Array]


def narrowed_ids(ids: Any) -> Any:
    """Converts to int32. Ids out of range stay so, and sorted ones stay sorted."""
    if np.can_cast(ids.dtype, np.int32):
        return ids.astype(np.int32)
    return ids.clip(ids.dtype.type(-(ids.dtype.kind == "i")), ids.dtype.type(MAX_SIZE)).astype(
        np.int32
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def run(body: Body, segments: Any, is_sorted: bool, data: jax.Array, ids: jax.Array) -> jax.Array:
    entries = list(jax.typeof(data).sharding.spec)
    if inner := next((axis for axis in range(2, data.ndim) if entries[axis]), 0):
        # Flattening the features would lose the explicit sharding of any axis but the first.
        y: jax.Array = jax.vmap(lambda x: run(body, segments, is_sorted, x, ids), inner, inner)(
            data
        )
        return y
    x = data.reshape(data.shape[0], math.prod(data.shape[1:]))
    rows, features = jax.typeof(x).sharding.spec
    if not (rows or features):
        rows = jax.typeof(ids).sharding.spec[0]
    x, ids = align_operands([x, narrowed_ids(ids)[:, None]], 2, [[rows, features], [rows]])
    spec, native = (
        SegmentSpec("sum", segments, is_sorted, x.dtype, x.dtype),
        options.uses_native_kernels(),
    )
    [y] = differentiable_in_all([x, ids], lambda x, ids: [body(segments_of(spec, ids, native), x)])
    return y.reshape(y.shape[0], *data.shape[1:])


class Request:
    """The checked arguments of one call of the public function `name`."""

    def __init__(
        self, name: str, data: ArrayLike, ids: ArrayLike, segments: Any, is_sorted: bool
    ) -> None:
        self.data = Argument(name, "data", data).array(REDUCIBLE_TYPES)
        if self.data.ndim == 0:
            raise ValueError(f"{name}: data must have an axis of rows; got a scalar")
        argument = Argument(name, "segment_ids", ids)
        if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and ids.dtype.itemsize == 8:
            argument.value = narrowed_ids(ids)  # or JAX might wrap them
        self.ids = argument.array(ALL_INTEGER_TYPES)
        argument.require_shape(
            self.ids, self.data.shape[:1], "which is one id for each row of data"
        )
        self.is_sorted = Argument(name, "indices_are_sorted", is_sorted).flag()
        if segments is None:
            if any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(ids)):
                raise TypeError(
                    f"{name}: num_segments must be given if segment_ids is traced, because it sets "
                    "the shape of the result; got None"
                )
            segments = max(int(np.max(np.asarray(ids))) + 1, 0) if self.ids.size else 0
        is_symbolic = jax.export.is_symbolic_dim(segments)
        count = Argument(name, "num_segments", segments)
        self.segments = segments if is_symbolic else count.bounded(0, MAX_SIZE - 1)

    def run(self, body: Body) -> jax.Array:
        y: jax.Array = run(body, self.segments, self.is_sorted, self.data, self.ids)
        return y
