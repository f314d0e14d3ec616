"""Exact fixed-point rescaling, and a matrix product with a chain of steps fused into it."""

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
