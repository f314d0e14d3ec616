"""Checks of the arrays that a chain takes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import FLOAT_TYPES, Argument, DType

INT32 = np.dtype(np.int32)
BYTE_TYPES = (np.dtype(np.int8), np.dtype(np.uint8))
FACTOR_TYPES = BYTE_TYPES + FLOAT_TYPES
NARROW_INT_TYPES = (*BYTE_TYPES, np.dtype(np.int16), np.dtype(np.uint16), INT32)

Shape = tuple[int, ...]
# Values from the host stay NumPy arrays, so that a trace can still read them.
Value = jax.Array | np.ndarray[Any, Any]


def is_float(dtype: DType) -> bool:
    return dtype in FLOAT_TYPES


def _is_integer(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer))


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_zero(value: Value) -> bool:
    """Whether the value is known to be all zeros, without reading it from a device."""
    return isinstance(value, np.ndarray) and not value.any()


def numbers(argument: Argument) -> Value:
    value = argument.value
    try:
        if not isinstance(value, jax.Array):
            has_tracers = any(map(is_traced, jax.tree.leaves(value)))
            value = jnp.asarray(value) if has_tracers else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(argument.must_be("a number or an array")) from error
    if value.dtype == bool:
        value = value.astype(np.uint8)
    if not (_is_integer(value.dtype) or jnp.issubdtype(value.dtype, jnp.floating)):
        raise TypeError(argument.must_be("real numbers of at most 64 bits"))
    return value  # type: ignore[no-any-return]


def require_zero(argument: Argument, what: str) -> Value:
    value = numbers(argument)
    if is_traced(value) or np.asarray(value).any():
        raise ValueError(argument.must_be(f"0 for {what}"))
    return np.asarray(value)


def integers(
    argument: Argument, within: DType = INT32, context: str = "", saturate: bool = False
) -> Value:
    """Checks for integers that fit in `within`, and returns them in one of `NARROW_INT_TYPES`.

    Traced values cannot be checked. If their type is wider than int32, they wrap to it, or are
    clamped with `saturate`.
    """
    value = numbers(argument)
    if not _is_integer(value.dtype):
        raise TypeError(argument.must_be(f"of an integer type{context}"))
    if not is_traced(value) and not np.can_cast(value.dtype, within):
        value, limits = np.asarray(value), np.iinfo(within)
        if ((value < limits.min) | (value > limits.max)).any():
            raise ValueError(argument.must_be(f"from {limits.min} to {limits.max}, as {within} is"))
    if value.dtype in NARROW_INT_TYPES:
        return value
    if saturate and value.dtype.itemsize >= INT32.itemsize:
        value = value.clip(max(np.iinfo(value.dtype).min, -(2**31)), 2**31 - 1)
    return value.astype(INT32)


def scales(argument: Argument) -> Value:
    """Checks for finite numbers, unless they are traced, and returns them as float32."""
    value = numbers(argument)
    with np.errstate(over="ignore"):
        value = value.astype(np.float32) if is_traced(value) else np.asarray(value, np.float32)
    if not is_traced(value) and not np.isfinite(np.asarray(value)).all():
        raise ValueError(argument.must_be("finite as a float32"))
    return value


def positive_scales(argument: Argument) -> Value:
    value = scales(argument)
    if not is_traced(value) and (value < np.finfo(np.float32).smallest_normal).any():
        raise ValueError(argument.must_be("positive, and at least 2**-126"))
    return value


def initial_accumulator(
    argument: Argument, types: tuple[DType, ...] = NARROW_INT_TYPES + FLOAT_TYPES
) -> jax.Array:
    """Checks the array that a chain starts from. Concrete integers that fit become int32."""
    value = numbers(argument)
    if _is_integer(value.dtype) and not is_traced(value):
        value = integers(argument)
    checked = Argument(argument.function, argument.name, value)
    return checked.array(types, ", so convert it with astype")


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(own == 1 or own == size for own, size in pairs)


def factors(a: Argument, b: Argument) -> tuple[jax.Array, jax.Array, Shape]:
    """The factors of a matrix product, and its shape."""
    left, right = (each.array(FACTOR_TYPES) for each in (a, b))
    return left, right, product_shape(a, b, left, right)


def product_shape(a: Argument, b: Argument, left: Any, right: Any) -> Shape:
    both = f"{a.function}: {a.name} and {b.name} must"
    if is_float(left.dtype) != is_float(right.dtype):
        raise TypeError(f"{both} be both 8-bit or both floats; got {left.dtype} and {right.dtype}")
    got = f"got shapes {left.shape} and {right.shape}"
    if min(len(left.shape), len(right.shape)) < 2 or left.shape[-1] != right.shape[-2]:
        raise ValueError(f"{both} be (..., m, k) and (..., k, n), with one inner size k; {got}")
    try:
        batch = jnp.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except (TypeError, ValueError):
        raise ValueError(f"{both} have leading axes that broadcast; {got}") from None
    return *batch, left.shape[-2], right.shape[-1]


def minus_128(x: jax.Array) -> jax.Array:
    """Moves uint8 values into the range of int8, and returns them in that type."""
    return jax.lax.bitcast_convert_type(x ^ np.uint8(128), np.int8)


def result_type(function: str, dtype: Any, source: DType, default: DType) -> DType:
    """`source` is the type of what the chain starts from."""
    if dtype is None:
        return default
    allowed = FLOAT_TYPES if is_float(source) else NARROW_INT_TYPES
    return Argument(function, "dtype", dtype).dtype(allowed, f" for {source} input")
