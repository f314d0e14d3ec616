"""ResNet-18 and MobileNetV2 as float ONNX graphs, with seeded weights and batch norm folded in."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

INPUT, CLASSES = "images", 1000


class Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def weights_and_bias(self, *shape: int) -> tuple[str, str]:
        """He's initialisation, times a gain for each channel, as a folded batch norm leaves."""
        gains = self.random.uniform(0.6, 1.3, shape[0]) * np.sqrt(2 / np.prod(shape[1:]))
        weights = (self.random.standard_normal(shape, np.float32).T * gains).T
        return self.constant(weights), self.constant(self.random.normal(0, 0.1, shape[0]))

    def conv(
        self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
    ) -> str:
        constants = self.weights_and_bias(outputs, inputs // groups, size, size)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.node("Conv", x, *constants, group=groups, **window)

    def relu6(self, x: str) -> str:
        return self.node("Clip", x, self.constant(0), self.constant(6))

    def classifier(self, x: str, channels: int) -> str:
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.node("Gemm", x, *self.weights_and_bias(CLASSES, channels), transB=1)

    def model(self, logits: str, size: int) -> onnx.ModelProto:
        """For any batch of `size` by `size` images."""
        x = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ["n", 3, size, size])
        y = helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, ["n", CLASSES])
        graph = helper.make_graph(self.nodes, "network", [x], [y], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def _resnet18(graph: Graph) -> str:
    x, channels = graph.node("Relu", graph.conv(INPUT, 3, 64, 7, 2)), 64
    x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = width // channels
        y = graph.node("Relu", graph.conv(x, channels, width, 3, stride))
        y = graph.conv(y, width, width, 3)
        shortcut = x if stride == 1 else graph.conv(x, channels, width, 1, stride)
        x, channels = graph.node("Relu", graph.node("Add", y, shortcut)), width
    return graph.classifier(x, channels)


# Expansion, channels, blocks, and the stride of the first block.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def _mobilenet_v2(graph: Graph) -> str:
    x, channels = graph.relu6(graph.conv(INPUT, 3, 32, 3, 2)), 32
    for expansion, width, blocks, first_stride in _MOBILENET_STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            hidden = expansion * channels
            y = x if expansion == 1 else graph.relu6(graph.conv(x, channels, hidden, 1))
            y = graph.relu6(graph.conv(y, hidden, hidden, 3, stride, groups=hidden))
            y = graph.conv(y, hidden, width, 1)
            x, channels = graph.node("Add", x, y) if channels == width else y, width
    return graph.classifier(graph.relu6(graph.conv(x, channels, 1280, 1)), 1280)


NETWORKS: dict[str, Callable[[Graph], str]] = {
    "resnet18": _resnet18,
    "mobilenet_v2": _mobilenet_v2,
}


def float_model(network: str, size: int) -> onnx.ModelProto:
    graph = Graph()
    return graph.model(NETWORKS[network](graph), size)


def draw_images(batch: int, size: int, seed: int = 0) -> np.ndarray:
    """Noise, with a colour and a contrast for each image, so that their logits differ."""
    random = np.random.default_rng(seed)
    colour, contrast = random.normal(0, 0.5, (batch, 3, 1, 1)), random.uniform(0.5, 1.2, batch)
    noise = random.standard_normal((batch, 3, size, size), np.float32)
    return np.float32(colour + contrast[:, None, None, None] * noise)
