"""Trains a CNN and a transformer on handwritten digits, with and without `accelerate`.

The data is the UCI set of 8x8 digits that comes with scikit-learn.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

import baracuda_jax as bj

EPOCHS, BATCH = 6, 64


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x[..., None]
        for width in 16, 32:
            x = nn.BatchNorm(use_running_average=False)(nn.Conv(width, (3, 3), use_bias=False)(x))
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2))
        return nn.Dense(10)(x.reshape(len(x), -1))


class Transformer(nn.Module):
    """Each row of pixels is a token."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dense(32)(x) + self.param("positions", nn.initializers.normal(1), (8, 32))
        x += nn.MultiHeadAttention(2)(nn.LayerNorm()(x))
        x += nn.Dense(32)(nn.gelu(nn.Dense(64)(nn.LayerNorm()(x))))
        return nn.Dense(10)(nn.LayerNorm()(x).mean(1))


def train(model: nn.Module, wrap: Callable[[Any], Any]) -> list[float]:
    """Returns the mean loss of each epoch."""
    optimiser = optax.sgd(0.02, momentum=0.9)

    def loss(weights: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
        logits, _ = model.apply({"params": weights}, images, mutable="batch_stats")
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    @wrap
    def step(weights: Any, state: Any, *batch: jax.Array) -> Any:
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        updates, state = optimiser.update(gradients, state)
        return optax.apply_updates(weights, updates), state, value

    digits, random = load_digits(), np.random.default_rng(0)
    images, labels = np.float32(digits.images / 16), np.int32(digits.target)
    weights = jax.jit(model.init)(jax.random.key(0), images[:BATCH])["params"]
    state, curve = optimiser.init(weights), []
    for _ in range(EPOCHS):
        losses = []
        for rows in random.permutation(len(images))[len(images) % BATCH :].reshape(-1, BATCH):
            weights, state, value = step(weights, state, images[rows], labels[rows])
            losses.append(value)
        curve.append(float(np.mean(losses)))
    return curve


for model in CNN(), Transformer():
    report = bj.Report()
    # These layers are so small that accelerate would leave their regions to XLA.
    curves = {
        "stock JAX": train(model, lambda step: step),
        "accelerated": train(model, bj.accelerate(force=True, report=report)),
    }
    print(type(model).__name__, "-", str(report).splitlines()[0])
    for name, curve in curves.items():
        print(f"  {name:12}", *(f"{each:.5f}" for each in curve))
