"""The types that reductions take, and the result types of `jax.numpy`."""

import jax
import numpy as np

from baracuda_jax._core.arguments import FLOAT_TYPES, DType

BOOL = np.dtype(bool)
ALL_INTEGER_TYPES = tuple(
    np.dtype(f"{kind}int{bits}") for kind in ("", "u") for bits in (8, 16, 32, 64)
)
REDUCIBLE_TYPES = (*FLOAT_TYPES, *ALL_INTEGER_TYPES, BOOL)


def default_integer() -> DType:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.int64))


def widened(dtype: DType) -> DType:
    """Returns the type of a sum or a product of `dtype`."""
    if dtype in FLOAT_TYPES:
        return dtype
    return np.dtype(jax.dtypes.canonicalize_dtype(np.uint64 if dtype.kind == "u" else np.int64))


def float_accumulator(dtype: DType) -> DType:
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def inexact(dtype: DType) -> DType:
    """Returns the type of a mean of `dtype`."""
    if dtype in FLOAT_TYPES:
        return dtype
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
