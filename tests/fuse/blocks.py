"""Layers with their neighbours, each beside the same function in plain JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import baracuda_jax as bj


class Block(NamedTuple):
    ours: Callable
    plain: Callable
    operands: str  # a letter for each: x is like the input, w has its last axis, l is labels

    def arguments(self, shape, dtype=np.float32, seed=0):
        rng = np.random.default_rng(seed)
        draws = {
            "x": lambda: rng.normal(size=shape).astype(dtype),
            "w": lambda: rng.normal(1, 0.25, shape[-1:]).astype(np.float32),
            "l": lambda: rng.integers(0, shape[-1], shape[:-1], np.int32),
        }
        return [draws[kind]() for kind in self.operands]

    def types(self, shape, dtype):
        kinds = {"x": (shape, dtype), "w": (shape[-1:], np.float32), "l": (shape[:-1], np.int32)}
        return [jax.ShapeDtypeStruct(*kinds[kind]) for kind in self.operands]


def training(function):
    """Gives the results, and the gradients of all floats. The cotangents follow the results."""

    def both(*arguments):
        count = sum(jnp.issubdtype(each.dtype, jnp.floating) for each in arguments)
        y, vjp = jax.vjp(lambda *floats: function(*floats, *arguments[count:]), *arguments[:count])
        return jax.tree.leaves((y, vjp(jax.tree.map(jnp.cos, y))))

    return both


def standardized(x, axes):
    mean, variance = (each(x, axes, keepdims=True) for each in (jnp.mean, jnp.var))
    return (x - mean) / jnp.sqrt(variance + 1e-5)


def _add_rms_norm(x, r, scale):
    return x + r, (x + r) * scale / jnp.sqrt(jnp.mean((x + r) ** 2, -1, keepdims=True) + 1e-5)


def _loss(x, labels):
    return jax.nn.logsumexp(x, -1) - jnp.sum(x * jax.nn.one_hot(labels, x.shape[-1]), -1)


def _group_norm(x, scale, bias):
    grouped = x.reshape(len(x), -1, 4, x.shape[-1] // 4)
    return jax.nn.silu(standardized(grouped, (1, 3)).reshape(x.shape) * scale + bias)


def _gated(x, bias):
    gate, value = jnp.split(x + bias, 2, -1)
    return jax.nn.gelu(gate) * value


def of(function, operands="x"):
    return Block(bj.fuse(function), function, operands)


def along(axis):
    return Block(lambda x: bj.softmax(x, axis), lambda x: jax.nn.softmax(x, axis), "x")


BLOCKS = {
    "distance": of(lambda a, b: jnp.sum((a - b) ** 2, -1), "xx"),
    "layer_norm": Block(bj.layer_norm, lambda x, w, b: standardized(x, -1) * w + b, "xww"),
    "add_rms_norm": Block(
        bj.fuse(lambda x, r, scale: (x + r, bj.rms_norm(x + r, scale))), _add_rms_norm, "xxw"
    ),
    "softmax": along(-1),
    "log_softmax": Block(bj.log_softmax, jax.nn.log_softmax, "x"),
    "cross_entropy": Block(bj.cross_entropy, _loss, "xl"),
    "batch_norm": Block(
        bj.fuse(lambda x, r, w, b: jnp.tanh(bj.batch_norm(x, w, b, channels_last=True)[0] + r)),
        lambda x, r, w, b: jnp.tanh(standardized(x, tuple(range(x.ndim - 1))) * w + b + r),
        "xxww",
    ),
    "group_norm": Block(
        bj.fuse(lambda x, w, b: jax.nn.silu(bj.group_norm(x, 4, w, b, channels_last=True))),
        _group_norm,
        "xww",
    ),
    "sliced": of(lambda x: bj.logsumexp(x[..., 1:-2], -1))._replace(
        plain=lambda x: jax.nn.logsumexp(x[..., 1:-2], -1)
    ),
    "gated": of(_gated, "xw"),
}
