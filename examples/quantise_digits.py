"""Trains the classifier of train_digits.py, fine-tunes it for int8, converts it and runs it.

The data is scikit-learn's copy of the UCI optical digits set (E. Alpaydin and C. Kaynak).
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from train_digits import BATCH, Layers, convolve, logits, split_digits, train

import baracuda_jax as bj
from baracuda_jax import quant

# Of the images and of each layer's result. With 0, saturating to uint8 is also the ReLU.
ZERO_POINTS = 128, 0, 0, 128
max_pool = partial(bj.max_pool2d, window=3, stride=2, padding=1, channels_last=True)
avg_pool = partial(bj.avg_pool2d, window=2, channels_last=True)


def calibrate(layers: Layers, images: jax.Array) -> list[jax.Array]:
    """Scales at which the images and the results of the layers just fit in uint8."""
    first = convolve(images, *layers[0])
    values = images, first, convolve(max_pool(first), *layers[1]), logits(layers, images)
    return [abs(x).max() / (255 - zero) for x, zero in zip(values, ZERO_POINTS, strict=True)]


def column_scales(weights: jax.Array) -> jax.Array:
    return abs(jax.lax.stop_gradient(weights)).reshape(-1, weights.shape[-1]).max(0) / 127


def fake_logits(layers: Layers, scales: list[jax.Array], x: jax.Array) -> jax.Array:
    """The float model, with the rounding errors of the integer one."""

    def rounded(x: jax.Array, i: int) -> jax.Array:
        return quant.fake_quantize(x, scales[i], ZERO_POINTS[i], dtype=jnp.uint8)

    first, second, head = ((quant.fake_quantize(w, column_scales(w)), b) for w, b in layers)
    x = max_pool(rounded(convolve(rounded(x, 0), *first), 1))
    x = rounded(avg_pool(rounded(convolve(x, *second), 2)), 2)
    return rounded(x.reshape(len(x), -1) @ head[0] + head[1], 3)


@jax.jit
def fine_tune(layers: Layers, scales: list[jax.Array], x: jax.Array, labels: jax.Array) -> Layers:
    gradients = jax.grad(lambda p: bj.cross_entropy(fake_logits(p, scales, x), labels).mean())
    return jax.tree.map(lambda p, g: p - 0.02 * g, layers, gradients(layers))


def convert(layers: Layers, scales: list[jax.Array]) -> list[tuple]:
    """Each layer's packed int8 weights, and the steps that follow its product."""
    converted = []
    for i, (weights, bias) in enumerate(layers):
        own = column_scales(weights)
        packed = quant.pack(quant.quantize(weights, own), channels_last=weights.ndim == 4)
        add_bias = quant.Add(quant.quantize(bias, scales[i] * own, dtype=jnp.int32))
        scale = quant.FloatScale(scales[i] * own / scales[i + 1])
        converted.append((packed, add_bias, scale, quant.Add(ZERO_POINTS[i + 1])))
    return converted


def int8_logits(converted: list[tuple], scales: list[jax.Array], x: jax.Array) -> jax.Array:
    conv = partial(quant.conv, padding="SAME", channels_last=True, dtype=jnp.uint8)
    x = quant.quantize(x, scales[0], ZERO_POINTS[0], dtype=jnp.uint8)
    x = max_pool(conv(x, *converted[0], x_zero_point=ZERO_POINTS[0]))
    x = avg_pool(conv(x, *converted[1]))
    x = quant.matmul(x.reshape(len(x), -1), *converted[2], dtype=jnp.uint8)
    return quant.dequantize(x, scales[3], ZERO_POINTS[3])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    images, test_images, labels, test_labels = split_digits()
    layers = train(parser.parse_args().epochs)
    scales = calibrate(layers, images)
    for batch in np.random.default_rng(0).integers(len(images), size=(100, BATCH)):
        layers = fine_tune(layers, scales, images[batch], labels[batch])
    fake = jax.jit(fake_logits)(layers, scales, test_images)
    real = jax.jit(int8_logits)(convert(layers, scales), scales, test_images)
    for name, y in ("fake-quantised", fake), ("int8", real):
        print(f"Accuracy of the {name} model: {(y.argmax(1) == test_labels).mean():.1%}")
    print(f"Their 8-bit logits differ by at most {abs(real - fake).max() / scales[3]:.0f}")
