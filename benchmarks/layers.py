"""A workload as a JAX function: ours, and what stock JAX offers."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import baracuda_jax as bj
from benchmarks.workloads import Pool

Layer = Callable[[jax.Array], Any]  # gives y, or y and indices


def our_layer(pool: Pool, channels_last: bool) -> Layer:
    function = getattr(bj, f"{pool.op}_pool{len(pool.window)}d")
    if pool.is_adaptive:
        return lambda x: function(x, pool.window, channels_last=channels_last)
    keywords = {"dilation": pool.dilation, "ceil_mode": pool.ceil_mode}
    if pool.return_indices:
        keywords["return_indices"] = True
    steps = pool.window, pool.stride, pool.padding
    return lambda x: function(x, *steps, channels_last=channels_last, **keywords)


def _window_axes(pool: Pool) -> list[tuple[int, int, tuple[int, int], int]]:
    """`lax`'s window, stride, padding and dilation, for each pooled axis."""
    axes = []
    for size, window, stride, padding in zip(
        pool.spatial, pool.window, *map(pool.each_axis, (pool.stride, pool.padding)), strict=True
    ):
        overhang = -(size + 2 * padding - pool.dilation * (window - 1) - 1) % stride
        axes.append((window, stride, (padding, padding + overhang * pool.ceil_mode), pool.dilation))
    return axes


def _first_winner(a: Any, b: Any) -> Any:
    wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return jnp.where(wins, a[0], b[0]), jnp.where(wins, a[1], b[1])


def _reduce_window(pool: Pool, channels_last: bool, by_axes: bool = False) -> Layer:
    """`lax.reduce_window`, as Flax calls it, or once for each axis."""
    axes, unpooled = _window_axes(pool), (1, 1, (0, 0), 1)
    passes = [axes]
    if by_axes:
        passes = [
            [unpooled] * i + [a] + [unpooled] * (len(axes) - i - 1) for i, a in enumerate(axes)
        ]

    def full(pooled: Any, other: Any) -> tuple[Any, ...]:
        return (other, *pooled, other) if channels_last else (other, other, *pooled)

    def reduce(x: Any, identity: Any, combine: Any) -> Any:
        for one_pass in reversed(passes):
            window, stride, padding, dilation = zip(*full(one_pass, unpooled), strict=True)
            x = lax.reduce_window(x, identity, combine, window, stride, padding, None, dilation)
        return x

    def with_indices(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        positions = jnp.arange(np.prod(pool.spatial), dtype=np.int32).reshape(full(pool.spatial, 1))
        operands = lax.stop_gradient(x), jnp.broadcast_to(positions, x.shape)
        return reduce(operands, (x.dtype.type(-np.inf), np.int32(-1)), _first_winner)

    def layer(x: jax.Array) -> Any:
        if pool.op == "max":
            y = reduce(x, -np.inf, lax.max)
            return (y, with_indices(x)[1]) if pool.return_indices else y
        if pool.op == "lp":
            return jnp.sqrt(reduce(x * x, 0.0, lax.add))
        # Without the barrier, XLA spends minutes folding the ones of a wide window.
        ones = lax.optimization_barrier(jnp.ones(full(pool.spatial, 1), x.dtype))
        return reduce(x, 0.0, lax.add) / reduce(ones, 0.0, lax.add)

    return layer


def _dilated_maximum(pool: Pool, channels_last: bool) -> Layer:
    """From one slice for each tap, because `lax` cannot differentiate a dilated maximum."""
    first, axes = 1 if channels_last else 2, _window_axes(pool)

    def layer(x: jax.Array) -> jax.Array:
        padding = [(0, 0)] * first + [axis[2] for axis in axes] + [(0, 0)] * channels_last
        x = jnp.pad(x, padding, constant_values=-np.inf)
        taps = [
            [slice(k * gap, size - (window - 1 - k) * gap, stride) for k in range(window)]
            for size, (window, stride, _, gap) in zip(x.shape[first:], axes, strict=False)
        ]
        slices = (x[(slice(None),) * first + tap] for tap in itertools.product(*taps))
        return functools.reduce(lambda best, tap: jnp.where(tap > best, tap, best), slices)

    return layer


def _adaptive_slices(pool: Pool) -> list[list[slice]]:
    return [
        [slice(o * size // outputs, -(-(o + 1) * size // outputs)) for o in range(outputs)]
        for size, outputs in zip(pool.spatial, pool.window, strict=True)
    ]


def _first_maximum(x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    flat = lax.collapse(x, axes[0], axes[-1] + 1)
    return jnp.take_along_axis(flat, flat.argmax(axes[0], keepdims=True), axes[0]).squeeze(axes[0])


def _reduce_slices(pool: Pool, channels_last: bool, maximum: Any = jnp.max) -> Layer:
    first = 1 if channels_last else 2
    axes = tuple(range(first, first + len(pool.window)))
    reduce = maximum if pool.op == "adaptive_max" else jnp.mean

    def layer(x: jax.Array) -> jax.Array:
        windows = itertools.product(*_adaptive_slices(pool))
        y = jnp.stack([reduce(x[(slice(None),) * first + w], axes) for w in windows], first)
        return y.reshape(pool._replace(batch=len(x), spatial=pool.window).shape(channels_last))

    return layer


def stock_layer(pool: Pool, channels_last: bool) -> Layer:
    if pool.op == "max" and pool.dilation > 1:
        return _dilated_maximum(pool, channels_last)
    return (_reduce_slices if pool.is_adaptive else _reduce_window)(pool, channels_last)


def by_axes_layer(pool: Pool, channels_last: bool) -> Layer:
    """Stock JAX, one axis at a time."""
    if pool.is_adaptive:
        return _matrix_layer(pool, channels_last)
    return _reduce_window(pool, channels_last, by_axes=True)


def reference_layer(pool: Pool, channels_last: bool) -> Layer:
    """The stock layer, except that `jnp.max` would share a gradient among ties."""
    if pool.op == "adaptive_max":
        return _reduce_slices(pool, channels_last, _first_maximum)
    return stock_layer(pool, channels_last)


def _matrix_layer(pool: Pool, channels_last: bool) -> Layer:
    """A 2-D adaptive average as a product with an averaging matrix on each axis."""

    def matrix(size: int, windows: list[slice]) -> np.ndarray[Any, Any]:
        return np.stack([np.eye(size)[window].mean(0) for window in windows])

    matrices = list(map(matrix, pool.spatial, _adaptive_slices(pool)))
    formula = "nhwc,ih,jw->nijc" if channels_last else "nchw,ih,jw->ncij"
    return lambda x: jnp.einsum(formula, x, *(m.astype(x.dtype) for m in matrices))
