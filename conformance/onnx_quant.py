"""ONNX's integer matrix products in terms of ours."""

import numpy as np

from baracuda_jax import quant


def _integer_matmul(a, b, a_zero_point=0, b_zero_point=0):
    return quant.matmul(a, b, a_zero_point=a_zero_point, b_zero_point=b_zero_point)


def _linear_matmul(a, a_zero_point, b, b_zero_point, y_zero_point, *, scales):
    a_scale, b_scale, y_scale = (np.float32(scale).squeeze() for scale in scales)
    return quant.matmul(
        a,
        b,
        quant.Scale(a_scale * b_scale / y_scale),
        quant.Add(y_zero_point),
        dtype=y_zero_point.dtype,
        a_zero_point=a_zero_point,
        b_zero_point=b_zero_point,
    )


OPERATORS = {"MatMulInteger": _integer_matmul, "QLinearMatMul": _linear_matmul}
