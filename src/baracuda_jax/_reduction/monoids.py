"""Recognises which op is meant by the `computation` and `init_value` of a `jax.lax` reduction."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import FLOAT_TYPES, DType
from baracuda_jax._reduction.dtypes import BOOL

_COMPUTATIONS: dict[str, Sequence[Callable[..., Any]]] = {
    "sum": (jax.lax.add, jnp.add, operator.add),
    "prod": (jax.lax.mul, jnp.multiply, operator.mul),
    "max": (jax.lax.max, jnp.maximum),
    "min": (jax.lax.min, jnp.minimum),
    "and": (jax.lax.bitwise_and, jnp.bitwise_and, operator.and_),
    "or": (jax.lax.bitwise_or, jnp.bitwise_or, operator.or_),
}


def op_of(computation: Any) -> str | None:
    known = _COMPUTATIONS.items()
    return next((op for op, functions in known if any(computation is f for f in functions)), None)


def identity(op: str, dtype: DType) -> Any:
    if op in ("sum", "or", "prod"):
        return int(op == "prod")
    if op == "and":
        return ~dtype.type(0)
    if dtype in FLOAT_TYPES:
        return -np.inf if op == "max" else np.inf
    low, high = (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if op == "max" else high


def is_identity(op: str, value: Any, dtype: DType) -> bool:
    """Whether `value` is known to be the identity of `op`. As in `jax.lax`, any scalar will do."""
    is_scalar = isinstance(value, (int, float, np.generic, np.ndarray, jax.Array))
    if not is_scalar or isinstance(value, jax.core.Tracer) or np.ndim(value) > 0:
        return False
    return bool(np.asarray(value).item() == np.asarray(identity(op, dtype)).item())
