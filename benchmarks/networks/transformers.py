"""Transformers, in Flax."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from benchmarks.networks.convolutional import CLASSES

GPT2_WORDS, LLAMA_WORDS = 50257, 128256
_HEAD = 64  # features


def _attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    has_cudnn = jax.default_backend() == "gpu" and q.dtype.itemsize == 2
    y = jax.nn.dot_product_attention(
        q, k, v, is_causal=True, implementation="cudnn" if has_cudnn else "xla"
    )
    return y.reshape(*y.shape[:2], -1)


def _heads(x: jax.Array) -> jax.Array:
    return x.reshape(*x.shape[:2], -1, _HEAD)


def gpt2(tokens: jax.Array, dtype: Any, depth: int = 12, width: int = 768) -> jax.Array:
    dense = functools.partial(nn.Dense, dtype=dtype)
    words = nn.Embed(GPT2_WORDS, width, dtype=dtype)
    x = words(tokens) + nn.Embed(1024, width, dtype=dtype)(jnp.arange(tokens.shape[1]))
    for _ in range(depth):
        projected = dense(3 * width)(nn.LayerNorm(dtype=dtype)(x))
        x += dense(width)(_attend(*map(_heads, jnp.split(projected, 3, -1))))
        x += dense(width)(nn.gelu(dense(4 * width)(nn.LayerNorm(dtype=dtype)(x))))
    return words.attend(nn.LayerNorm(dtype=dtype)(x))


def _rotated(x: jax.Array) -> jax.Array:
    angles = jnp.arange(x.shape[1])[:, None, None] / 500_000 ** jnp.arange(0, 1, 2 / _HEAD)
    (a, b), cos, sin = jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def llama(tokens: jax.Array, dtype: Any, depth: int = 6, width: int = 2048) -> jax.Array:
    """Llama 3.2 of 1B, with fewer layers."""
    dense = functools.partial(nn.Dense, use_bias=False, dtype=dtype)
    words = nn.Embed(LLAMA_WORDS, width, dtype=dtype)
    x = words(tokens)
    for _ in range(depth):
        y = nn.RMSNorm(dtype=dtype)(x)
        q, k, v = (_heads(dense(width // fewer)(y)) for fewer in (1, 4, 4))
        x += dense(width)(_attend(_rotated(q), _rotated(k), v))
        y = nn.RMSNorm(dtype=dtype)(x)
        x += dense(width)(nn.silu(dense(4 * width)(y)) * dense(4 * width)(y))
    return words.attend(nn.RMSNorm(dtype=dtype)(x))


def vit_s(x: jax.Array) -> jax.Array:
    """Its attention is plain JAX."""
    dtype, width = x.dtype, 384
    x = nn.Conv(width, (16, 16), 16, dtype=dtype)(x).reshape(len(x), -1, width)
    x += nn.Embed(x.shape[1], width, dtype=dtype)(jnp.arange(x.shape[1]))
    for _ in range(12):
        x += nn.MultiHeadAttention(width // _HEAD, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x))
        y = nn.gelu(nn.Dense(4 * width, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x)))
        x += nn.Dense(width, dtype=dtype)(y)
    return nn.Dense(CLASSES, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x).mean(1))
