"""Quantises a network with ONNX Runtime's own tool, and runs it there."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from benchmarks.int8.networks import INPUT, draw_images, float_model

CALIBRATION_IMAGES = 4


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, size: int) -> None:
        self.images = iter(draw_images(CALIBRATION_IMAGES, size, seed=1))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({INPUT: image[None]} for image in self.images), None)


def quantised(model: onnx.ModelProto, size: int, **options: Any) -> onnx.ModelProto:
    """`options` are those of `quantize_static`."""
    defaults = {
        "quant_format": quantization.QuantFormat.QOperator,
        "activation_type": quantization.QuantType.QUInt8,
        "weight_type": quantization.QuantType.QInt8,
        "per_channel": True,
    }
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(source, target, _Calibration(size), **defaults | options)
        return onnx.load(target)


def quantised_model(network: str, size: int, weight_bits: int = 7) -> onnx.ModelProto:
    """Without VNNI, ONNX Runtime's products saturate unless the weights have 7 bits."""
    return quantised(float_model(network, size), size, reduce_range=weight_bits == 7)


def in_onnx_runtime(
    model: onnx.ModelProto, options: onnxruntime.SessionOptions | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """From images to logits, on the CPU."""
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda images: session.run(None, {INPUT: images})[0]
