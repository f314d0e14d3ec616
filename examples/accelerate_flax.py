"""Speeds up the training step of a Flax model, without touching the model."""

import timeit
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import baracuda_jax as bj


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in 16, 32:
            x = nn.max_pool(nn.relu(nn.Conv(width, (3, 3))(x)), (3, 3), (2, 2), "SAME")
        return nn.Dense(10)(x.mean((1, 2)))


def step(weights: Any, images: jax.Array, labels: jax.Array) -> Any:
    def loss(weights: Any) -> jax.Array:
        log_odds = jax.nn.log_softmax(CNN().apply(weights, images))
        return -jnp.take_along_axis(log_odds, labels[:, None], axis=1).mean()

    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights))


batch = 16 if jax.default_backend() == "cpu" else 512
images = jax.random.normal(jax.random.key(0), (batch, 96, 96, 3))
arguments = jax.jit(CNN().init)(jax.random.key(1), images), images, jnp.arange(batch) % 10

stock = jax.jit(step)
faster = jax.jit(bj.accelerate(step, report=print))  # the one line

gaps = jax.tree.map(lambda a, b: abs(a - b).max(), stock(*arguments), faster(*arguments))
print(f"The new weights differ by at most {max(jax.tree.leaves(gaps)):.1e}")
for name, function in ("stock JAX", stock), ("accelerated", faster):
    times = timeit.repeat(lambda f=function: jax.block_until_ready(f(*arguments)), number=1)
    print(f"{name:12}{min(times) * 1e3:8.2f} ms")
