"""Exact fixed-point rescaling, and a matrix product with elementwise steps fused into it.

`rescale` multiplies integers by a `Scaler`, and rounds once. `matmul` and `apply` run a chain of
steps, such as `Add(bias)` and `Scale(scaler)`, on a product or on an array.
"""

from baracuda_jax.quant._fused import apply, matmul
from baracuda_jax.quant._rescaling import rescale, rounding_shift_right, shift_left
from baracuda_jax.quant._scaler import Scaler
from baracuda_jax.quant._steps import (
    Add,
    AddMatMul,
    AddOuter,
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
    "Max",
    "Min",
    "Mul",
    "RoundingShiftRight",
    "Scale",
    "Scaler",
    "ShiftLeft",
    "Step",
    "Sub",
    "SubFrom",
    "apply",
    "matmul",
    "rescale",
    "rounding_shift_right",
    "shift_left",
]
