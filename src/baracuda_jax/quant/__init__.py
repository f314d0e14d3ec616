"""The arithmetic of int8 networks, bit for bit as their runtimes compute it.

`quantize` and `dequantize` lead into int8 and out of it. `conv`, `matmul` and `apply` run a chain
of steps, such as `Add(bias)` and `FloatScale(scale)`, on a product or on an array. `rescale`
multiplies integers by a `Scaler`, and rounds once.
"""

from baracuda_jax.quant._coding import dequantize, fake_quantize, quantize
from baracuda_jax.quant._convolution import conv
from baracuda_jax.quant._fused import apply, matmul
from baracuda_jax.quant._operators import add, mean
from baracuda_jax.quant._packing import Packed, pack
from baracuda_jax.quant._rescaling import rescale, rounding_shift_right, shift_left
from baracuda_jax.quant._scaler import Scaler
from baracuda_jax.quant._steps import (
    Add,
    AddMatMul,
    AddOuter,
    FloatScale,
    Max,
    Min,
    Mul,
    RoundingShiftRight,
    Scale,
    ShiftLeft,
    Step,
    Sub,
    SubFrom,
)

__all__ = [
    "Add",
    "AddMatMul",
    "AddOuter",
    "FloatScale",
    "Max",
    "Min",
    "Mul",
    "Packed",
    "RoundingShiftRight",
    "Scale",
    "Scaler",
    "ShiftLeft",
    "Step",
    "Sub",
    "SubFrom",
    "add",
    "apply",
    "conv",
    "dequantize",
    "fake_quantize",
    "matmul",
    "mean",
    "pack",
    "quantize",
    "rescale",
    "rounding_shift_right",
    "shift_left",
]
