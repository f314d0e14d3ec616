"""Edge modes, which fill a pool's padding from the array itself. They pool a padded copy."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core import options
from baracuda_jax._core.autodiff import differentiable_in_all
from baracuda_jax._pooling.any_axes import Geometry, with_whole_axes
from baracuda_jax._pooling.windows import Axis

Mode = Literal["reflect", "symmetric", "edge", "wrap"]
Widths = tuple[tuple[int, int], ...]
Run = Callable[[jax.Array, Geometry], Any]


def padded_axis(axis: Axis) -> Axis:
    """The same windows, once the padding that they reach is a part of the array."""
    end = (axis.outputs - 1) * axis.stride + axis.extent
    size = axis.pad_low + axis.size
    size += min(axis.pad_high, max(end - size, 0))
    return axis._replace(size=size, pad_low=0, pad_high=max(end - size, 0))


def _border(x: jax.Array, dimension: int, mode: Mode, width: int, is_low: bool) -> jax.Array:
    """Returns the `width` elements before or after `x`."""
    size = x.shape[dimension]

    def part(array: jax.Array, count: int, at_start: bool, skipped: int = 0) -> jax.Array:
        first = skipped if at_start else array.shape[dimension] - skipped - count
        return lax.slice_in_dim(array, first, first + count, axis=dimension)

    if mode == "edge" or size == 1:
        return jnp.repeat(part(x, 1, is_low), width, dimension)
    skipped = int(mode == "reflect")
    if width <= size - skipped:
        own = part(x, width, is_low != (mode == "wrap"), skipped)
        return own if mode == "wrap" else jnp.flip(own, dimension)
    if mode != "wrap":
        back = jnp.flip(lax.slice_in_dim(x, skipped, size - skipped, axis=dimension), dimension)
        x = jnp.concatenate([x, back] if is_low else [back, x], dimension)
    periods = [-(-width // n) if i == dimension else 1 for i, n in enumerate(x.shape)]
    return part(jnp.tile(x, periods), width, not is_low)


def _source(mode: Mode, size: int, position: jax.Array) -> jax.Array:
    """The element that fills a position, which may lie outside the axis."""
    if mode == "edge" or size == 1:
        return position.clip(0, size - 1)
    if mode == "wrap":
        return position % size
    repeated = int(mode == "symmetric")
    position %= 2 * (size - 1 + repeated)
    return jnp.minimum(position, 2 * (size - 1) + repeated - position)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _padded(mode: Mode, widths: Widths, x: jax.Array) -> jax.Array:
    """XLA fuses these gathers into one copy. Concatenations take several times as long."""
    x, sharding = jnp.asarray(x), jax.typeof(x).sharding
    for dimension, (low, high) in enumerate(widths):
        if low + high > 0:
            sources = _source(mode, x.shape[dimension], jnp.arange(-low, x.shape[dimension] + high))
            x = x.at[*[slice(None)] * dimension, sources].get(
                mode="promise_in_bounds", out_sharding=sharding if any(sharding.spec) else None
            )
    return x


@_padded.defjvp
def _padded_jvp(mode: Mode, widths: Widths, primals: Any, tangents: Any) -> Any:
    """The transpose of a gather would add in no fixed order."""
    [t] = tangents
    for dimension, (low, high) in enumerate(widths):
        if low + high > 0:
            before, after = (
                _border(t, dimension, mode, *side) for side in ((low, True), (high, False))
            )
            t = jnp.concatenate([before, t, after], dimension)
    return _padded(mode, widths, *primals), t


def _source_indices(mode: Mode, axes: Sequence[Axis], indices: jax.Array) -> jax.Array:
    rest, sources = indices, jnp.zeros_like(indices)
    for number, axis in reversed(list(enumerate(axes))):
        rest, position = jnp.divmod(rest, padded_axis(axis).size)
        pitch = math.prod(later.size for later in axes[number + 1 :])
        sources += _source(mode, axis.size, position - axis.pad_low) * pitch
    return jnp.where(indices < 0, -1, sources)


def _with_wide_gradient(pool: Callable[[jax.Array], list[jax.Array]], x: jax.Array) -> Any:
    """An element and its copies add their gradients, which must come to them unrounded."""
    pool = options.as_now(pool)
    narrow = jax.custom_jvp(pool)

    @narrow.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        types = jax.eval_shape(pool, *primals)

        def widely(x: jax.Array) -> list[jax.Array]:
            return [
                y.astype(t.dtype) for y, t in zip(pool(x.astype(np.float32)), types, strict=True)
            ]

        return jax.jvp(widely, primals, tangents)

    return differentiable_in_all([x], narrow)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def pool_with_edges(run: Run, geometry: Geometry, mode: Mode | None, x: jax.Array) -> Any:
    """`run` pools an array without a mode, and returns `y` or `(y, indices)`."""
    if mode is None:
        return run(x, geometry)
    padded = tuple(axis and padded_axis(axis) for axis in geometry)
    widths = tuple(
        (old.pad_low, new.size - old.size - old.pad_low) if old and new else (0, 0)
        for old, new in zip(geometry, padded, strict=True)
    )

    def pool(x: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(run(_padded(mode, widths, x), padded))

    x = with_whole_axes(x, geometry)
    is_half = x.dtype in (jnp.float16, jnp.bfloat16)
    y, *indices = _with_wide_gradient(pool, x) if is_half else pool(x)
    return (y, _source_indices(mode, list(filter(None, geometry)), *indices)) if indices else y
