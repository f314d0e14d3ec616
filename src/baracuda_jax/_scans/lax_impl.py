"""The scan primitives in `jax.lax` operations, for platforms without native kernels.

The derivatives take the residuals that `primitives.py` describes, and can be differentiated again.
They do not read the stats, which are zeros here.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.arguments import FLOAT_TYPES
from baracuda_jax._reduction.dtypes import BOOL
from baracuda_jax._scans.prefixes import cumulative, prefixes
from baracuda_jax._scans.specs import ScanSpec


def scan(spec: ScanSpec, x: jax.Array) -> list[jax.Array]:
    dtype = spec.output_dtype
    wide = spec.float_accumulator if dtype in FLOAT_TYPES else np.uint8 if dtype == BOOL else dtype
    y = cumulative(spec.op, x.astype(wide), spec.axis, spec.reverse).astype(dtype)
    return [y, jnp.zeros_like(y), jnp.zeros_like(y, wide)] if spec.saves_stats else [y]


def _decayed(keys: jax.Array, terms: jax.Array, axis: int, reverse: bool) -> Any:
    """Sums the terms so far, each times `exp(its key - this key)`. The keys must not fall."""

    def combine(a: Any, b: Any) -> Any:
        return b[0], b[1] + a[1] * jnp.exp(a[0] - b[0])

    return prefixes(combine, (keys, terms), axis, reverse)[1]


def _exponentials(spec: ScanSpec, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the peaks so far, `exp(x - peak)`, and one over the sums so far, or 0 for none."""
    x, limits = x.astype(spec.float_accumulator), np.finfo(spec.float_accumulator)
    peaks = cumulative("max", lax.stop_gradient(x), spec.axis, spec.reverse).clip(
        limits.min, limits.max
    )
    powers = jnp.exp(x - peaks)
    sums = _decayed(peaks, powers, spec.axis, spec.reverse)
    return peaks, powers, jnp.where(sums == 0, 0, 1 / jnp.where(sums == 0, 1, sums))


def _plain_products(spec: ScanSpec, x: jax.Array) -> Any:
    return prefixes(lax.mul, x.astype(spec.float_accumulator), spec.axis, spec.reverse)


def tangent(spec: ScanSpec, t: jax.Array, *residuals: jax.Array) -> list[jax.Array]:
    wide = t.astype(spec.float_accumulator)
    if spec.op == "prod":
        wide = jax.jvp(functools.partial(_plain_products, spec), residuals, (t,))[1]
    elif spec.op == "logsumexp":
        peaks, powers, weights = _exponentials(spec, residuals[0])
        wide = _decayed(peaks, wide * powers, spec.axis, spec.reverse) * weights
    else:
        [is_new] = residuals
        wide = cumulative("sum", jnp.where(is_new, wide, 0), spec.axis, spec.reverse, is_new)
    return [wide.astype(spec.output_dtype)]


def backward(spec: ScanSpec, dy: jax.Array, *residuals: jax.Array) -> list[jax.Array]:
    wide = dy.astype(spec.float_accumulator)
    if spec.op == "prod":
        [wide] = jax.vjp(functools.partial(_plain_products, spec), *residuals)[1](wide)
    elif spec.op == "logsumexp":
        peaks, powers, weights = _exponentials(spec, residuals[0])
        wide = _decayed(-peaks, wide * weights, spec.axis, not spec.reverse) * powers
    else:
        [is_new] = residuals
        is_last = jnp.roll(is_new, 1 if spec.reverse else -1, spec.axis)
        wide = jnp.where(is_new, cumulative("sum", wide, spec.axis, not spec.reverse, is_last), 0)
    return [wide.astype(spec.input_dtype)]
