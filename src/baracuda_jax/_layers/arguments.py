"""What the layers do alike to their arguments."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.arguments import Argument, DType
from baracuda_jax._fusion.nodes import is_float, word_type
from baracuda_jax._fusion.totals import Along
from baracuda_jax._fusion.transform import fuse
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES, inexact


def layer(*static: str) -> Callable[[Callable[..., Any]], Any]:
    """Fuses and jits a function. The named arguments are static, and the others arrays or None."""

    def decorate(function: Callable[..., Any]) -> Any:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def fused(*args: Any) -> Any:
            given = signature.bind(*args).arguments
            own = functools.partial(function, **{name: given.pop(name) for name in static})
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                return fuse(own)(**given)

        return jax.jit(fused, static_argnames=static)

    return decorate


def input_array(layer: str, name: str, value: Any) -> jax.Array:
    x = Argument(layer, name, value).array(REDUCIBLE_TYPES)
    if x.ndim == 0:
        raise ValueError(f"{layer}: {name} must have at least one axis; got shape ()")
    return x


def number_between(argument: Argument, most: float) -> float:
    value = argument.real(argument.value)
    if not (0 <= value <= most and math.isfinite(value)):
        raise ValueError(argument.must_be("from 0 to 1" if most == 1 else "finite and at least 0"))
    return value


def bound_axis_name(layer: str, name: Any) -> Any:
    try:
        if name is not None:
            lax.axis_size(name)
    except (NameError, TypeError):
        allowed = "None, or an axis of a shard_map or a vmap around this call"
        raise ValueError(Argument(layer, "axis_name", name).must_be(allowed)) from None
    return tuple(name) if isinstance(name, list) else name


def working_type(dtype: DType) -> DType:
    return word_type(inexact(dtype))


def has_more_digits(dtype: DType) -> bool:
    """Whether it is an integer type that its working type cannot hold."""
    return not is_float(dtype) and dtype.itemsize >= 4


def centred(x: jax.Array, along: Along) -> tuple[jax.Array, Any]:
    """Returns `x` in its working type, less an offset that keeps the digits of integers."""
    dtype = working_type(x.dtype)
    if not has_more_digits(x.dtype) or x.size == 0:
        return x.astype(dtype), 0
    offset = jnp.zeros((), x.dtype).clip(along.min(x), along.max(x))
    return (x - offset).astype(dtype), offset.astype(dtype)


def as_logits(x: jax.Array, along: Along, where: jax.Array | None = None) -> jax.Array:
    """Returns `x` in its working type, with `-inf` where it is masked. It may shift integers."""
    dtype = working_type(x.dtype)
    if has_more_digits(x.dtype) and x.size != 0:
        top = along.max(
            x if where is None else jnp.where(where, x, x.dtype.type(np.iinfo(x.dtype).min))
        )
        x = -lax.bitcast_convert_type(top - x, np.dtype(f"u{x.dtype.itemsize}")).astype(dtype)
    return x.astype(dtype) if where is None else jnp.where(where, x.astype(dtype), -jnp.inf)
