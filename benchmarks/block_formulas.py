"""Each block as a JAX function: ours, and as Flax and Optax write it, without importing them."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.workloads import EPSILON, GROUPS, STEM_POOL, VGG_POOL


class Formula(NamedTuple):
    operands: tuple[str, ...]  # "x", "scale", "bias", and last any "mask" or "labels"
    ours: Callable[..., Any]
    stock: Callable[..., Any]
    to_kink: Callable[..., jax.Array] | None = None  # how far each result is from one


def _widened(x: jax.Array) -> jax.Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _flax_moments(x: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    mean, squares = (jnp.mean(each, axes, keepdims=True) for each in (x, jnp.square(x)))
    return mean, jnp.maximum(0, squares - jnp.square(mean))


def _flax_normalise(x: jax.Array, moments: Any, scale: jax.Array, bias: jax.Array) -> jax.Array:
    mean, variance = moments
    return ((x - mean) * (jax.lax.rsqrt(variance + EPSILON) * scale) + bias).astype(x.dtype)


def _stock_layer_norm(x: jax.Array, *weights: jax.Array) -> jax.Array:
    return _flax_normalise(x, _flax_moments(_widened(x), (-1,)), *weights)


def _stock_rms_norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    squares = jnp.mean(jnp.square(_widened(x)), -1, keepdims=True)
    return (x * (jax.lax.rsqrt(squares + EPSILON) * scale)).astype(x.dtype)


def _stock_group_norm(x: jax.Array, *weights: jax.Array) -> jax.Array:
    groups = _widened(x).reshape(*x.shape[:-1], GROUPS, -1)
    moments = _flax_moments(groups, (*range(1, x.ndim - 1), -1))
    moments = [jnp.repeat(each[..., 0], groups.shape[-1], -1) for each in moments]
    return _flax_normalise(x, moments, *weights)


def _squared_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum((a - b) ** 2, -1)


def _masked_mean(x: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.mean(x, 1, where=mask)


def _stock_cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Optax's `softmax_cross_entropy_with_integer_labels`, on logits of at least float32."""
    logits = _widened(logits)
    return jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[:, None], -1)[:, 0]


def _stock_batch_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    return _flax_normalise(x, _flax_moments(_widened(x), tuple(range(x.ndim - 1))), scale, bias)


def _stock_batch_norm_add(x: jax.Array, r: jax.Array, *weights: jax.Array) -> jax.Array:
    return _stock_batch_norm(x, *weights) + r


def _batch_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    return bj.batch_norm(x, scale, bias, channels_last=True, epsilon=EPSILON)[0]


def _group_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    return bj.group_norm(x, GROUPS, scale, bias, channels_last=True, epsilon=EPSILON)


def _with_bias(x: jax.Array, bias: jax.Array) -> jax.Array:
    return x + bias.astype(x.dtype)


def _with_relu_and_pool(
    operands: tuple[str, ...], ours: Any, stock: Any, pool: tuple[int, int, int]
) -> Formula:
    window, stride, padding = pool
    pads = (0, 0), (padding, padding), (padding, padding), (0, 0)

    def stock_pool(x: jax.Array) -> jax.Array:
        geometry = (1, window, window, 1), (1, stride, stride, 1), pads
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *geometry)

    def to_kink(*arrays: jax.Array) -> jax.Array:
        x = jax.lax.optimization_barrier(stock(*map(_widened, arrays)))
        y, padded = stock_pool(x), jnp.pad(x, pads, constant_values=-jnp.inf)
        corners = itertools.product(range(window), repeat=2)
        taps = [padded[:, i::stride, j::stride][:, : y.shape[1], : y.shape[2]] for i, j in corners]
        gaps = [jnp.where(each == y, jnp.inf, y - each) for each in taps]
        return functools.reduce(jnp.minimum, gaps, abs(y))

    return Formula(
        operands,
        bj.fuse(lambda *x: bj.max_pool2d(jax.nn.relu(ours(*x)), *pool, channels_last=True)),
        lambda *x: stock_pool(jax.nn.relu(stock(*x))),
        to_kink,
    )


FORMULAS = {
    "squared_distance": Formula(("x", "x"), bj.fuse(_squared_distance), _squared_distance),
    "masked_mean": Formula(("x", "mask"), bj.fuse(_masked_mean), _masked_mean),
    "layer_norm": Formula(
        ("x", "scale", "bias"),
        lambda *operands: bj.layer_norm(*operands, epsilon=EPSILON),
        _stock_layer_norm,
    ),
    "add_rms_norm": Formula(
        ("x", "x", "scale"),
        bj.fuse(lambda x, r, scale: (x + r, bj.rms_norm(x + r, scale, epsilon=EPSILON))),
        lambda x, r, scale: (x + r, _stock_rms_norm(x + r, scale)),
    ),
    "softmax": Formula(("x",), bj.softmax, jax.nn.softmax),
    "cross_entropy": Formula(("x", "labels"), bj.cross_entropy, _stock_cross_entropy),
    "batch_norm_relu": Formula(
        ("x", "scale", "bias"),
        bj.fuse(lambda *operands: jax.nn.relu(_batch_norm(*operands))),
        lambda *operands: jax.nn.relu(_stock_batch_norm(*operands)),
        _stock_batch_norm,
    ),
    "batch_norm_add_relu": Formula(
        ("x", "x", "scale", "bias"),
        bj.fuse(lambda x, r, *weights: jax.nn.relu(_batch_norm(x, *weights) + r)),
        lambda *operands: jax.nn.relu(_stock_batch_norm_add(*operands)),
        _stock_batch_norm_add,
    ),
    "group_norm_silu": Formula(
        ("x", "scale", "bias"),
        bj.fuse(lambda *operands: jax.nn.silu(_group_norm(*operands))),
        lambda *operands: jax.nn.silu(_stock_group_norm(*operands)),
    ),
    "bias_relu_max_pool": _with_relu_and_pool(("x", "bias"), _with_bias, _with_bias, VGG_POOL),
    "batch_norm_relu_max_pool": _with_relu_and_pool(
        ("x", "scale", "bias"), _batch_norm, _stock_batch_norm, STEM_POOL
    ),
}
