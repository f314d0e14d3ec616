"""`trace` and `reduce_to`, whose axes follow from shapes."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from collections.abc import Sequence
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import Argument, Sizes, as_sequence
from baracuda_jax._core.explicit import has_sharded_core
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._numpy import arithmetic, extremes
from baracuda_jax._numpy.arguments import like
from baracuda_jax._numpy.request import SkippingRequest
from baracuda_jax._reduction.dtypes import ALL_INTEGER_TYPES, REDUCIBLE_TYPES
from baracuda_jax._reduction.request import one_axis


def _diagonal(x: jax.Array, offset: int) -> jax.Array:
    """Returns a diagonal of the last two axes.

    A slice keeps any sharding, so one is used unless its bounds would be symbolic.
    """
    *others, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    length = jax.core.max_dim(jax.core.min_dim(rows - row, columns - column), 0)
    if jax.export.is_symbolic_dim(rows * columns):
        return x[..., jnp.arange(length) + row, jnp.arange(length) + column]
    start = 0 if length == 0 else row * columns + column
    end = 0 if length == 0 else start + (length - 1) * (columns + 1) + 1
    flat = x.reshape(*others, rows * columns)
    return jax.lax.slice_in_dim(flat, start, end, columns + 1, axis=-1)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _diagonal_sum(
    x: jax.Array, traced: Any, offset: int | None, axes: tuple[int, int], dtype: Any
) -> jax.Array:
    """XLA fuses the ops before the sum into one gather. The offset is `traced` if it is None."""
    x = jnp.moveaxis(x, axes, (-2, -1))
    if offset is None or has_sharded_core([jax.typeof(x)], 2):  # each shard masks its own part
        rows, columns = (jax.lax.broadcasted_iota(int, x.shape[-2:], axis) for axis in (0, 1))
        distance = offset if traced is None else traced.astype(int)
        on_diagonal = jnp.expand_dims(columns - rows == distance, range(x.ndim - 2))
        request = SkippingRequest(
            "trace", jnp.where(on_diagonal, x, x.dtype.type(0)), (-2, -1), False
        )
    else:
        request = SkippingRequest("trace", _diagonal(x, offset), -1, False)
    return arithmetic.accumulate(request, "sum", dtype)


@like(jnp.trace)
def trace(
    x: ArrayLike,
    offset: SupportsIndex | ArrayLike = 0,
    axis1: SupportsIndex = 0,
    axis2: SupportsIndex = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> jax.Array:
    """Sums a diagonal, like `jax.numpy.trace`. It reads nothing else, unless `offset` is traced.

    Args:
      x: an array with at least two axes.
      offset: how far the diagonal lies above the main one.
      axis1: the axis of the rows.
      axis2: the axis of the columns.
      dtype: the result's type, as in `sum`.
      {out}
    """
    x = Argument("trace", "x", x).array(REDUCIBLE_TYPES)
    if x.ndim < 2:
        raise ValueError(f"trace: x must have at least 2 axes; got shape {x.shape}")
    rows = one_axis(Argument("trace", "axis1", axis1), axis1, x.shape)
    second = Argument("trace", "axis2", axis2)
    columns = one_axis(second, axis2, x.shape)
    if rows == columns:
        raise ValueError(second.must_be(f"another axis than axis1, which is {axis1!r}"))
    wanted = None if dtype is None else Argument("trace", "dtype", dtype).dtype(REDUCIBLE_TYPES)
    argument = Argument("trace", "offset", offset)
    if isinstance(offset, jax.core.Tracer):
        argument.require_shape(argument.array(ALL_INTEGER_TYPES), (), "because it is a scalar")
        total: jax.Array = _diagonal_sum(x, offset, None, (rows, columns), wanted)
    else:
        total = _diagonal_sum(x, None, argument.integer(offset), (rows, columns), wanted)
    return total


@naming_our_keywords
def reduce_to(x: ArrayLike, shape: Sizes, op: str = "sum") -> jax.Array:
    """Undoes `jax.numpy.broadcast_to`, by reducing the axes that it would add or stretch.

    Args:
      x: floats, integers or bools.
      shape: the result's. It must broadcast to that of `x`.
      op: "sum", "max", "min" or "prod". Result types and gradients are those of that function.
    """
    x = Argument("reduce_to", "x", x).array(REDUCIBLE_TYPES)
    op = Argument("reduce_to", "op", op).choice(("sum", "max", "min", "prod"))
    argument, parts = Argument("reduce_to", "shape", shape), as_sequence(shape)
    given: Sequence[Any] = [shape] if parts is None else parts
    sizes = [
        part
        if jax.export.is_symbolic_dim(part)
        else argument.integer(part, "an int or a sequence of ints")
        for part in given
    ]
    added = x.ndim - len(sizes)
    if added < 0 or any(size not in (1, x.shape[i]) for i, size in enumerate(sizes, added)):
        raise ValueError(argument.must_be(f"a shape that broadcasts to that of x, {x.shape}"))
    stretched = [i for i, size in enumerate(sizes, added) if size != x.shape[i]]
    request = SkippingRequest("reduce_to", x, [*range(added), *stretched], False)
    y = (
        extremes.extreme(request, op)
        if op in ("max", "min")
        else arithmetic.accumulate(request, op)
    )
    return jax.lax.expand_dims(y, [axis - added for axis in stretched])
