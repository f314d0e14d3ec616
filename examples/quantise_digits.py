"""Quantises the classifier of train_digits.py, runs it in int8, and checks it against ONNX.

The data is scikit-learn's copy of the UCI optical digits set (E. Alpaydin and C. Kaynak).
"""

import argparse
import itertools
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from train_digits import Layers, convolve, logits, split_digits, train

import baracuda_jax as bj
from baracuda_jax import quant


class Coding(NamedTuple):
    """An int8 `q` stands for `(q - zero_point) * scale`."""

    scale: np.float32
    zero_point: np.int8

    @staticmethod
    def covering(values: jax.Array) -> "Coding":
        low, high = min(float(values.min()), 0), float(values.max())
        scale = (high - low) / 255
        return Coding(np.float32(scale), np.int8(round(-128 - low / scale)))

    def encode(self, values: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(values / self.scale) + self.zero_point, -128, 127).astype(np.int8)


class Layer(NamedTuple):
    weights: np.ndarray  # int8, (height, width, inputs, outputs)
    weight_scales: np.ndarray  # one for each output
    bias: np.ndarray  # int32
    input: Coding
    output: Coding  # after a ReLU its zero point is -128, so that saturating is the ReLU


def quantise(layers: Layers, images: np.ndarray) -> list[Layer]:
    """Chooses each layer's range from what it gives on `images`."""
    first = convolve(images, *layers[0])
    second = convolve(bj.max_pool2d(first, 3, 2, 1, channels_last=True), *layers[1])
    codings = list(map(Coding.covering, (images, first, second, logits(layers, images))))
    quantised = []
    for (weights, bias), (before, after) in zip(layers, itertools.pairwise(codings), strict=True):
        kernel = np.asarray(weights if weights.ndim == 4 else weights.reshape(2, 2, -1, len(bias)))
        scales = np.abs(kernel).max(axis=(0, 1, 2)) / np.float32(127)
        whole_bias = np.int32(np.rint(bias / (before.scale * scales)))
        quantised.append(
            Layer(np.int8(np.rint(kernel / scales)), scales, whole_bias, before, after)
        )
    return quantised


def patches(x: jax.Array, zero_point: np.int8) -> jax.Array:
    """The 3x3 neighbourhood of each pixel, so that a convolution is a matrix product."""
    padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=zero_point)
    size = x.shape[1]
    taps = [padded[:, i : i + size, j : j + size] for i in range(3) for j in range(3)]
    return jnp.concatenate(taps, axis=-1)


def dense(x: jax.Array, layer: Layer) -> jax.Array:
    scales = layer.input.scale * layer.weight_scales / layer.output.scale
    return quant.matmul(
        x,
        layer.weights.reshape(-1, len(scales)),
        quant.Add(layer.bias),
        quant.Scale([quant.Scaler(scale, "even") for scale in scales]),
        quant.Add(layer.output.zero_point),
        a_zero_point=layer.input.zero_point,
        dtype=jnp.int8,
    )


def integer_logits(layers: list[Layer], x: jax.Array) -> jax.Array:
    first, second, head = layers
    x = dense(patches(x, first.input.zero_point), first)
    x = bj.max_pool2d(x, 3, stride=2, padding=1, channels_last=True)
    x = dense(patches(x, second.input.zero_point), second)
    x = bj.avg_pool2d(x, 2, channels_last=True)
    return dense(x.reshape(len(x), -1), head)


def onnx_logits(layers: list[Layer], x: np.ndarray) -> np.ndarray:
    """The same network in ONNX's operators, which have channels first and average only floats."""
    nodes, constants = [], []

    def node(operator: str, source: str, *values: np.ndarray, **attributes: object) -> str:
        names = [f"constant{len(constants) + i}" for i in range(len(values))]
        constants.extend(map(numpy_helper.from_array, map(np.asarray, values), names))
        nodes.append(helper.make_node(operator, [source, *names], [f"{source}+"], **attributes))
        return f"{source}+"

    def convolution(source: str, layer: Layer, pad: int) -> str:
        weights = layer.weights.transpose(3, 2, 0, 1), layer.weight_scales, np.int8(0)
        values = *layer.input, *weights, *layer.output, layer.bias
        return node("QLinearConv", source, *values, pads=[pad] * 4)

    def pool(operator: str, source: str, size: int, pad: int) -> str:
        floats = node("Cast", source, to=TensorProto.FLOAT)
        pooled = node(operator, floats, kernel_shape=[size] * 2, strides=[2, 2], pads=[pad] * 4)
        return node("QuantizeLinear", pooled, np.float32(1), np.int8(0))

    y = pool("MaxPool", convolution("x", layers[0], 1), 3, 1)
    y = pool("AveragePool", convolution(y, layers[1], 1), 2, 0)
    y = convolution(y, layers[2], 0)
    ends = ([helper.make_tensor_value_info(name, TensorProto.INT8, None)] for name in ("x", y))
    model = helper.make_model(helper.make_graph(nodes, "digits", *ends, constants))
    [result] = ReferenceEvaluator(model).run(None, {"x": x.transpose(0, 3, 1, 2)})
    return result.reshape(len(x), -1)


def main(epochs: int) -> None:
    images, test_images, _, test_labels = split_digits()
    layers = quantise(train(epochs), images)
    x = layers[0].input.encode(test_images)
    ours = np.asarray(jax.jit(lambda x: integer_logits(layers, x))(x))
    print(f"Accuracy of the int8 model:      {(ours.argmax(axis=1) == test_labels).mean():.1%}")
    equal = (ours == onnx_logits(layers, x)).sum()
    print(f"{equal} of {ours.size} outputs equal those of ONNX's reference evaluator")
    sys.exit(int(equal < ours.size))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    main(parser.parse_args().epochs)
