"""Each block as a JAX function: ours, and as Flax and Optax write it, without importing them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.workloads import EPSILON, GROUPS


class Formula(NamedTuple):
    operands: tuple[str, ...]  # "x", "scale", "bias", and last any "mask" or "labels"
    ours: Callable[..., Any]
    stock: Callable[..., Any]
    before_relu: Callable[..., jax.Array] | None = None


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
}
