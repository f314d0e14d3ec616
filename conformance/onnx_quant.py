"""ONNX's quantised operators in terms of ours."""

import jax.numpy as jnp
from onnx import TensorProto, helper

from baracuda_jax import quant
from conformance.onnx_nodes import padding_pairs


def _integer_matmul(a, b, a_zero_point=0, b_zero_point=0):
    return quant.matmul(a, b, a_zero_point=a_zero_point, b_zero_point=b_zero_point)


def _integer_conv(x, w, x_zero_point=0, w_zero_point=0, *steps, pads=None, dtype=None):
    zero_points = {"x_zero_point": x_zero_point, "w_zero_point": w_zero_point}
    padding = padding_pairs(pads, x.ndim - 2)
    return quant.conv(x, w, *steps, padding=padding, dtype=dtype, **zero_points)


def _requantisation(a_scale, b_scale, y_scale, y_zero_point):
    scale = jnp.float32(a_scale) * jnp.float32(b_scale) / jnp.float32(y_scale)
    return quant.FloatScale(scale), quant.Add(y_zero_point)


def _linear_matmul(a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point):
    steps = _requantisation(a_scale, b_scale, y_scale, y_zero_point)
    zero_points = {"a_zero_point": a_zero_point, "b_zero_point": b_zero_point}
    return quant.matmul(a, b, *steps, dtype=y_zero_point.dtype, **zero_points)


def _linear_conv(x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point):
    steps = _requantisation(x_scale, w_scale, y_scale, y_zero_point)
    return _integer_conv(x, w, x_zero_point, w_zero_point, *steps, dtype=y_zero_point.dtype)


def _convert(function, x, scale, zero_point, axis, block_size, dtype):
    if block_size:
        scale, zero_point = (jnp.repeat(each, block_size, axis) for each in (scale, zero_point))
    return function(x, scale, zero_point, axis=axis if scale.ndim else -1, dtype=dtype)


def _quantize(x, scale, zero_point=None, *, axis=1, block_size=0, output_dtype=TensorProto.UINT8):
    if zero_point is None:
        zero_point = jnp.zeros_like(scale, helper.tensor_dtype_to_np_dtype(output_dtype))
    return _convert(quant.quantize, x, scale, zero_point, axis, block_size, zero_point.dtype)


def _dequantize(q, scale, zero_point, *, axis=1, block_size=0):
    return _convert(quant.dequantize, q, scale, zero_point, axis, block_size, scale.dtype)


CONVERSIONS = {"DequantizeLinear": _dequantize, "QuantizeLinear": _quantize}
OPERATORS = CONVERSIONS | {
    "ConvInteger": _integer_conv,
    "MatMulInteger": _integer_matmul,
    "QLinearConv": _linear_conv,
    "QLinearMatMul": _linear_matmul,
}
