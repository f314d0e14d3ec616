"""Takes one element of each row, as a sum of the elements whose position matches.

The gradient of that is elementwise too, where that of a gather would be a scatter.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._fusion.layouts import UnfusableError, estimate
from baracuda_jax._fusion.nodes import is_float

ADVICE = "fn may take only one element of each row, with jnp.take_along_axis"
_MOST_ENTRIES = 1024  # of a table that every row searches, such as the weights of classes


def _picked(x: jax.Array, index: jax.Array, axis: int) -> jax.Array:
    """`index` broadcasts against `x`, and has size 1 along `axis`."""
    shape = [size if own == axis else 1 for own, size in enumerate(x.shape)]
    is_hit = lax.broadcasted_iota(index.dtype, tuple(shape), axis) == index
    hits = jnp.where(is_hit, x, x.dtype.type(0))
    return (
        hits.any(axis, keepdims=True) if x.dtype == bool else hits.sum(axis, x.dtype, keepdims=True)
    )


def _widened(index: jax.Array) -> jax.Array:
    return index.astype(np.int32) if index.dtype.itemsize < 4 else index


def dynamic_slice(x: jax.Array, *starts: jax.Array, slice_sizes: Sequence[int]) -> jax.Array:
    axes = [axis for axis, size in enumerate(slice_sizes) if size != x.shape[axis]]
    if not axes:
        return x
    if len(axes) > 1 or slice_sizes[axes[0]] != 1:
        raise UnfusableError(ADVICE)
    index = _widened(starts[axes[0]]).clip(0, x.shape[axes[0]] - 1)
    return _picked(x, index, axes[0])


def _as_gather(shape: Sequence[int], params: dict[str, Any]) -> dict[str, Any]:
    """Returns the parameters of the gather whose transpose is a scatter into that shape."""
    own = params["dimension_numbers"]
    dropped = *own.inserted_window_dims, *own.operand_batching_dims
    numbers = lax.GatherDimensionNumbers(
        own.update_window_dims,
        own.inserted_window_dims,
        own.scatter_dims_to_operand_dims,
        own.operand_batching_dims,
        own.scatter_indices_batching_dims,
    )
    sizes = [1 if axis in dropped else size for axis, size in enumerate(shape)]
    return {"dimension_numbers": numbers, "slice_sizes": sizes, "mode": params["mode"]}


def is_one_of_each_row(eqn: Any) -> bool:
    """Whether a gather takes one element of each row, or a scatter adds to one."""
    (x, indices, *updates), params = (each.aval for each in eqn.invars), eqn.params
    params = _as_gather(x.shape, params) if updates else params
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    if len(numbers.start_index_map) != 1 or not is_float(x.dtype):
        return False
    [axis], few = numbers.start_index_map, (updates or [eqn.outvars[0].aval])[0]
    rows = math.prod(x.shape[own] for own in numbers.operand_batching_dims)
    return bool(sizes[axis] == 1 and indices.size == rows and few.size * x.shape[axis] == x.size)


def scatter_add(x: jax.Array, indices: jax.Array, updates: jax.Array, **params: Any) -> jax.Array:
    own: Any = _as_gather(x.shape, params) | {"shape": updates.shape, "fill_value": 0}
    [spread] = jax.vjp(lambda x: gather(x, indices, **own), x)[1](updates)
    total: jax.Array = x + spread
    return total


def gather(x: jax.Array, indices: jax.Array, *, shape: Sequence[int], **params: Any) -> jax.Array:
    """`shape` is that of the result."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    paired = dict(
        zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    )
    if len(numbers.start_index_map) != 1:
        raise UnfusableError(ADVICE)
    axis, index = int(numbers.start_index_map[0]), _widened(indices[..., 0])
    whole = [own for own in range(x.ndim) if own != axis and own not in paired.values()]
    free = [own for own in range(index.ndim) if own not in paired and index.shape[own] != 1]
    if sizes[axis] != 1 or any(sizes[own] != x.shape[own] for own in whole):
        raise UnfusableError(ADVICE)
    if free and not (x.size == x.shape[axis] and estimate(x.size) <= _MOST_ENTRIES):
        raise UnfusableError(
            f"{ADVICE}, or one of a 1-D table of up to {_MOST_ENTRIES} entries. "
            "It may gather whole rows only beside a segment reduction"
        )

    # The axes of the indices that have no partner go before those of x.
    place = {own: i for i, own in enumerate(free)} | {
        i: len(free) + own for i, own in paired.items()
    }
    in_order = sorted(place, key=place.__getitem__)
    index = index.transpose(in_order + [own for own in range(index.ndim) if own not in place])
    spread = {place[own]: indices.shape[own] for own in place}
    index = index.reshape([spread.get(own, 1) for own in range(len(free) + x.ndim)])
    last = jnp.asarray(x.shape[axis] - 1, index.dtype)
    fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    y = _picked(
        lax.expand_dims(x, range(len(free))),
        index if fills else index.clip(0, last),
        len(free) + axis,
    )
    is_inside = (index >= 0) & (index <= last)
    if params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS and is_float(x.dtype):
        y = jnp.where(is_inside, y, lax.stop_gradient(y))  # JAX clamps, and drops the gradient
    if fills:
        y = jnp.where(is_inside, y, np.asarray(params["fill_value"], x.dtype))

    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    of_x = iter(len(free) + own for own in range(x.ndim) if own not in dropped)
    of_indices = iter(place.get(own) for own in range(indices.ndim - 1))
    order = [next(of_x if own in numbers.offset_dims else of_indices) for own in range(len(shape))]
    moved = [own for own in order if own is not None]
    return y.transpose(moved + [own for own in range(y.ndim) if own not in moved]).reshape(shape)
