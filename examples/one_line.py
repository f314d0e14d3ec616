"""Speeds up the training step of a Flax model with one line, and times it.

`examples/compare_training.py` shows that such a model learns the same with and without that line.
"""

import time
from typing import Any

import flax.linen as nn
import jax
import optax

import baracuda_jax as bj

ON_CPU = jax.default_backend() == "cpu"
BATCH, STEPS, DTYPE = (16, 3, "float32") if ON_CPU else (256, 30, "bfloat16")


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in 32, 32, 64:
            x = nn.Conv(width, (3, 3), use_bias=False, dtype=DTYPE)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=False, dtype=DTYPE)(x))
            x = nn.max_pool(x, (2, 2), (2, 2))
        return nn.Dense(10)(x.mean((1, 2)))


def loss(weights: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
    logits, _ = CNN().apply({"params": weights}, images, mutable="batch_stats")
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def step(weights: Any, images: jax.Array, labels: jax.Array) -> tuple[Any, jax.Array]:
    value, gradients = jax.value_and_grad(loss)(weights, images, labels)
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients), value


def train(name: str, step: Any) -> float:
    images = jax.random.normal(jax.random.key(0), (BATCH, 128, 128, 3)).astype(DTYPE)
    labels = jax.random.randint(jax.random.key(1), (BATCH,), 0, 10)
    weights = jax.jit(CNN().init)(jax.random.key(2), images)["params"]
    program = jax.jit(step).lower(weights, images, labels).compile()
    jax.block_until_ready(program(weights, images, labels))
    start = time.perf_counter()
    for _ in range(STEPS):
        weights, value = program(weights, images, labels)
    value.block_until_ready()
    seconds = (time.perf_counter() - start) / STEPS
    megabytes = program.memory_analysis().temp_size_in_bytes / 1e6
    print(f"{name:12} {seconds * 1e3:7.1f} ms a step, {megabytes:5.0f} MB, loss {value:.3f}")
    return seconds


report = bj.Report()
fast_step = bj.accelerate(step, report=report)  # the one line

print(f"Training on {BATCH} images of 128x128, on {jax.devices()[0].device_kind}")
speed_up = train("stock JAX", step) / train("accelerated", fast_step)
print(f"The accelerated step is {speed_up:.2f} times as fast.")
print(str(report).splitlines()[0])
