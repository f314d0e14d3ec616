"""Pools of integers that are more than one kernel's call: rarer types, and other roundings."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import FLOAT_TYPES, DType, Rounding
from baracuda_jax._pooling.dispatch import pool_by_spec
from baracuda_jax._pooling.lax_impl.arrays import narrowed
from baracuda_jax._pooling.lax_impl.taps import taps_of
from baracuda_jax._pooling.specs import PoolSpec, Reducer

SUMMED_TYPES = (*FLOAT_TYPES, *map(np.dtype, ("int8", "uint8", "int16", "uint16", "int32")))


def _flipped_bits(op: str, dtype: DType) -> Any:
    """Flipping the top bit orders unsigned integers as signed ones, and all bits reverses that."""
    bits = dtype.type(1 << 8 * dtype.itemsize - 1 if dtype.kind == "u" else 0)
    return ~bits if op == "min" else bits


@functools.partial(jax.jit, static_argnums=0)
def extremes_of_other_types(spec: PoolSpec, x: jax.Array, *samples: jax.Array) -> Any:
    """Maps bools and wide integers to a type that has a kernel, in a way that keeps their order."""
    if x.dtype == bool:
        ranks = x.astype(np.uint8)
    else:
        flipped = _flipped_bits(spec.reducer.op, x.dtype)
        ranks = jax.lax.bitcast_convert_type(x ^ flipped, np.dtype(f"i{x.dtype.itemsize}"))
        spec = spec._replace(reducer=Reducer("max"))
    own = spec._replace(input_dtype=ranks.dtype, output_dtype=ranks.dtype)
    y, *indices = jax.tree.leaves(pool_by_spec(own, ranks, *samples))
    y = y != 0 if x.dtype == bool else jax.lax.bitcast_convert_type(y, x.dtype) ^ flipped
    y = y.astype(spec.output_dtype)
    return (y, *indices) if indices else y


def _exact_sums(spec: PoolSpec, x: jax.Array) -> jax.Array:
    def sums(part: jax.Array, dtype: Any) -> jax.Array:
        own = PoolSpec(spec.windows, Reducer("average", divisor=1.0), part.dtype, np.dtype(dtype))
        y: jax.Array = pool_by_spec(own, part)
        return y

    if spec.windows.taps << 8 * x.dtype.itemsize < 2**30:
        return sums(x, np.int32)
    x = x.astype(np.int32)
    high, low = (sums(part, np.float64).astype(np.int64) for part in (x >> 16, x & 0xFFFF))
    return (high << 16) + low


def _tie_goes_up(rounding: Rounding, below: jax.Array) -> Any:
    return {
        "zero": below < 0,
        "away": below >= 0,
        "minus_inf": False,
        "plus_inf": True,
        "odd": below % 2 == 0,
    }[rounding]


@functools.partial(jax.jit, static_argnums=(0, 1))
def rounded_average(spec: PoolSpec, rounding: Rounding, x: jax.Array) -> jax.Array:
    """Divides exact sums. The kernels themselves round ties only to even."""
    given = spec.reducer.divisor
    with jax.enable_x64(True):
        sums = _exact_sums(spec, x)
        if given is None or (given.is_integer() and abs(given) <= 2**62):
            counts = taps_of(spec.windows, x, None).counts(spec.reducer) if given is None else given
            is_wide = given is not None and abs(given) >= 2**30
            divisor = jnp.asarray(counts).astype(np.int64 if is_wide else sums.dtype)
            sums, divisor = sums * jnp.sign(divisor), jnp.maximum(abs(divisor), 1)
            below, remainder = jnp.divmod(sums, divisor)
            excess = remainder - (divisor - remainder)
        else:
            quotient = sums.astype(np.float64) / given
            below = jnp.floor(quotient)
            excess = (quotient - below) - 0.5
        goes_up = (excess > 0) | ((excess == 0) & _tie_goes_up(rounding, below))
        return narrowed(below + goes_up.astype(below.dtype), spec.output_dtype)
