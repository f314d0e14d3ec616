"""Trains a small CNN on handwritten digits through baracuda_jax's max and average pooling.

The data is scikit-learn's copy of the UCI optical digits set (E. Alpaydin and C. Kaynak).
"""

import argparse
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import baracuda_jax as bj

Layers = list[tuple[jax.Array, jax.Array]]

BATCH, LEARNING_RATE, MOMENTUM = 32, 0.02, 0.9


def initial_layers(key: jax.Array) -> Layers:
    shapes = [(3, 3, 1, 16), (3, 3, 16, 32), (2 * 2 * 32, 10)]
    draw = jax.nn.initializers.he_normal()
    keys = jax.random.split(key, len(shapes))
    return [(draw(k, s), jnp.zeros(s[-1])) for k, s in zip(keys, shapes, strict=True)]


def convolve(x: jax.Array, weights: jax.Array, bias: jax.Array) -> jax.Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, weights, (1, 1), "SAME", dimension_numbers=layouts)
    return jax.nn.relu(y + bias)


def logits(layers: Layers, images: jax.Array) -> jax.Array:
    x = bj.max_pool2d(convolve(images, *layers[0]), 3, stride=2, padding=1, channels_last=True)
    x = bj.avg_pool2d(convolve(x, *layers[1]), 2, channels_last=True)
    weights, bias = layers[2]
    return x.reshape(len(x), -1) @ weights + bias


def loss(layers: Layers, images: jax.Array, labels: jax.Array) -> jax.Array:
    log_odds = jax.nn.log_softmax(logits(layers, images))
    return -jnp.take_along_axis(log_odds, labels[:, None], axis=1).mean()


@jax.jit
def step(
    layers: Layers, velocity: Layers, images: jax.Array, labels: jax.Array
) -> tuple[Layers, Layers, jax.Array]:
    value, gradients = jax.value_and_grad(loss)(layers, images, labels)
    velocity = jax.tree.map(lambda v, g: MOMENTUM * v - LEARNING_RATE * g, velocity, gradients)
    return jax.tree.map(jnp.add, layers, velocity), velocity, value


def split_digits() -> list[np.ndarray]:
    """Training images, test images, and the labels of each."""
    digits = load_digits()
    all_images = (digits.images[..., None] / 8 - 1).astype(np.float32)
    return train_test_split(all_images, digits.target, test_size=0.2, random_state=0)


def train(epochs: int) -> Layers:
    images, test_images, labels, test_labels = split_digits()
    print(f"Training on {len(images)} digits, on {jax.devices()[0].device_kind}")
    layers = initial_layers(jax.random.key(0))
    velocity = jax.tree.map(jnp.zeros_like, layers)
    rng = np.random.default_rng(0)
    for epoch in range(1, epochs + 1):
        order = rng.permutation(len(images))[: len(images) // BATCH * BATCH]
        losses = []
        for batch in order.reshape(-1, BATCH):
            layers, velocity, value = step(layers, velocity, images[batch], labels[batch])
            losses.append(value)
        print(f"  epoch {epoch:2}/{epochs}  loss {np.mean(losses):.4f}", flush=True)
    correct = jax.jit(logits)(layers, test_images).argmax(axis=1) == test_labels
    print(f"Accuracy on {len(test_images)} held-out digits: {correct.mean():.1%}")
    return layers


def milliseconds(pool: Callable[[jax.Array], jax.Array], x: jax.Array, calls: int) -> float:
    @jax.jit
    def forward_and_backward(x: jax.Array) -> tuple[jax.Array, ...]:
        y, vjp = jax.vjp(pool, x)
        return y, *vjp(y)

    def queue() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = forward_and_backward(x)
        jax.block_until_ready(result)
        return (time.perf_counter() - start) / calls * 1e3

    return min(queue() for _ in range(4))  # the first also compiles


def compare_with_stock_jax() -> None:
    batch, calls = (16, 1) if jax.default_backend() == "cpu" else (256, 20)
    x = jax.random.normal(jax.random.key(0), (batch, 112, 112, 64))
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    print(f"\nResNet's first max pool on {x.shape} float32, forward + backward:", flush=True)
    ours = milliseconds(lambda x: bj.max_pool2d(x, 3, 2, 1, channels_last=True), x, calls)
    stock = milliseconds(
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding),
        x,
        calls,
    )
    print(f"  stock JAX     {stock:8.2f} ms")
    print(f"  baracuda_jax  {ours:8.2f} ms  ({stock / ours:.1f}x as fast)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    train(parser.parse_args().epochs)
    compare_with_stock_jax()
