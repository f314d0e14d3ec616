"""Operations that expressions lack, in terms of those that they have."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._fusion.nodes import word_type


def _integers(dtype: Any) -> Any:
    return np.dtype(f"int{8 * dtype.itemsize}")


def _in_words(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    def widened(*arrays: jax.Array, **params: Any) -> jax.Array:
        dtype = arrays[0].dtype
        return function(*(x.astype(word_type(dtype)) for x in arrays), **params).astype(dtype)

    return widened


def bits_of_half(x: jax.Array) -> jax.Array:
    """Returns the bits of a float16 or a bfloat16, in the low half of an int32."""
    wide = x.astype(np.float32)
    if x.dtype == jnp.bfloat16:
        return lax.bitcast_convert_type(_reduce_precision(wide, 8, 7), np.int32) >> 16
    bits = lax.bitcast_convert_type(_reduce_precision(abs(wide), 8, 10), np.int32)
    normal = jnp.minimum((bits >> 13) - (112 << 10), jnp.where(jnp.isnan(wide), 0x7E00, 0x7C00))
    size = jnp.where(abs(wide) < 2.0**-14, jnp.round(abs(wide) * 2.0**24).astype(np.int32), normal)
    return size | lax.bitcast_convert_type(wide, np.int32) >> 16 & 0x8000


def half_of_bits(bits: jax.Array, dtype: Any) -> jax.Array:
    bits = bits.astype(np.int32)
    if dtype == jnp.bfloat16:
        return lax.bitcast_convert_type(bits << 16, np.float32).astype(dtype)
    size = bits & 0x7FFF
    normal = jnp.where(size >= 0x7C00, size << 13 | 0x7F800000, (size << 13) + (112 << 23))
    subnormal = size.astype(np.float32) * 2.0**-24
    value = jnp.where(size < 0x400, subnormal, lax.bitcast_convert_type(normal, np.float32))
    return jnp.where(bits & 0x8000 != 0, -value, value).astype(dtype)


def _reduce_precision(x: jax.Array, exponent_bits: int, mantissa_bits: int) -> jax.Array:
    info, y = np.finfo(x.dtype), x
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = lax.bitcast_convert_type(x, _integers(x.dtype))
        bits += (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
        y = lax.bitcast_convert_type(bits >> dropped << dropped, x.dtype)
    if exponent_bits < info.nexp:
        top = 2 ** (exponent_bits - 1)
        y = jnp.where(
            abs(y) >= 2.0**top, y * jnp.inf, jnp.where(abs(y) < 2.0 ** (2 - top), y * 0, y)
        )
    return jnp.where(jnp.isnan(x), x, y)


def _next_after(x: jax.Array, towards: jax.Array) -> jax.Array:
    integers = _integers(x.dtype)
    bits, of_target = (lax.bitcast_convert_type(each, integers) for each in (x, towards))
    stepped = jnp.where((x < towards) == (x > 0), bits + 1, bits - 1)
    least = of_target & integers.type(np.iinfo(integers).min) | 1
    y = lax.bitcast_convert_type(jnp.where(x == 0, least, stepped), x.dtype)
    return jnp.where(
        jnp.isnan(x) | jnp.isnan(towards), jnp.nan, jnp.where(x == towards, towards, y)
    )


# The coefficients of 1 / z**2, 1 / z**4 and so on in log(z) - 1 / (2 z) - digamma(z).
_DIGAMMA = 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12


def _digamma(x: jax.Array) -> jax.Array:
    """Reflects what is below 1/2, steps up by the recurrence, and sums the asymptotic series."""
    steps, terms = (4, 3) if x.dtype == np.float32 else (10, 7)
    z = jnp.where(x < 0.5, 1 - x, x)
    far = z + steps
    y = jnp.log(far) - 0.5 / far - sum(1 / (z + step) for step in range(steps))
    y -= sum(each * far ** (-2 * k) for k, each in enumerate(_DIGAMMA[: terms + 1], 1))
    fraction = x - jnp.round(x)
    reflected = jnp.where(fraction == 0, jnp.nan, y - math.pi / jnp.tan(math.pi * fraction))
    return jnp.where(x < 0.5, reflected, y)


def _inverse_erf(y: jax.Array) -> jax.Array:
    """Starts from Winitzki's approximation, and takes Halley's steps."""
    size, shape = abs(y), 0.147
    logarithm = jnp.log1p(-size) + jnp.log1p(size)
    middle = 2 / (math.pi * shape) + logarithm / 2
    x = jnp.sqrt(jnp.maximum(jnp.sqrt(middle * middle - logarithm / shape) - middle, 0))
    x = jnp.where(size < 0.125, size * (math.sqrt(math.pi) / 2), x)
    for _ in range(2 if y.dtype == np.float32 else 3):
        error = jnp.where(size < 0.5, lax.erf(x) - size, (1 - size) - lax.erfc(x))
        step = error * (math.sqrt(math.pi) / 2) * jnp.exp(x * x)
        x -= step / (1 + x * step)
    return jnp.sign(y) * jnp.where(size == 1, jnp.inf, x)


def _tiled(x: jax.Array, reps: Sequence[int]) -> jax.Array:
    spread = lax.expand_dims(x, range(0, 2 * x.ndim, 2))
    copies = jnp.broadcast_to(spread, [n for pair in zip(reps, x.shape, strict=True) for n in pair])
    return copies.reshape([count * size for count, size in zip(reps, x.shape, strict=True)])


def _polynomial(x: jax.Array, *coefficients: jax.Array, unroll: Any = None) -> jax.Array:
    return functools.reduce(lambda total, each: total * x + each, reversed(coefficients))


def _half_turns(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the sine and the cosine of `pi * x`. Whole turns are taken off exactly."""
    whole = jnp.rint(x)
    sign, rest = 1 - 2 * abs(lax.rem(whole, jnp.full_like(whole, 2))), x - whole
    return sign * jnp.sin(math.pi * rest), sign * jnp.sin(math.pi * (0.5 - abs(rest)))


SPECIAL: dict[str, Callable[..., jax.Array]] = {
    "reduce_precision": _in_words(_reduce_precision),
    "nextafter": _next_after,
    "digamma": _in_words(_digamma),
    "erf_inv": _in_words(_inverse_erf),
    "tile": _tiled,
    # JAX 0.10.2 has none of the rest.
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "polynomial": _polynomial,
    "log2": _in_words(lambda x: jnp.log(x) / math.log(2)),
    "log2p1": _in_words(lambda x: jnp.log1p(x) / math.log(2)),
    "exp2m1": _in_words(lambda x: jnp.where(x < 1, jnp.expm1(x * math.log(2)), jnp.exp2(x) - 1)),
    "sinpi": _in_words(lambda x: _half_turns(x)[0]),
    "cospi": _in_words(lambda x: _half_turns(x)[1]),
    "tanpi": _in_words(lambda x: jnp.divide(*_half_turns(x))),
    "asinpi": _in_words(lambda x: lax.asin(x) / math.pi),
    "acospi": _in_words(lambda x: lax.acos(x) / math.pi),
    "atanpi": _in_words(lambda x: lax.atan(x) / math.pi),
    "atan2pi": _in_words(lambda a, b: lax.atan2(a, b) / math.pi),
}
