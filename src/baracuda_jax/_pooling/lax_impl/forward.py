"""The lax implementation of the forward primitive."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._pooling.lax_impl.arrays import narrowed
from baracuda_jax._pooling.lax_impl.lifts import LIFTS
from baracuda_jax._pooling.lax_impl.norms import norms
from baracuda_jax._pooling.lax_impl.taps import Taps, taps_of
from baracuda_jax._pooling.specs import PoolSpec, Reducer


def identity(op: str, dtype: Any) -> Any:
    if op == "abs_max":
        return 0
    if jnp.issubdtype(dtype, jnp.integer):
        return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min
    return np.inf if op == "min" else -np.inf


def _select(spec: PoolSpec, taps: Taps, x: jax.Array) -> list[jax.Array]:
    """Returns each window's winner, and its offset too if `spec` saves that."""
    op, read = spec.reducer.op, taps.reader(x)

    def body(tap: jax.Array, best: list[jax.Array]) -> list[jax.Array]:
        values = abs(read(tap)) if op == "abs_max" else read(tap)
        wins = values <= best[0] if op == "min" else values >= best[0]
        # NaN needs its own test, because XLA takes `abs(x) >= 0` to be always true.
        wins = jnp.where(jnp.isnan(values), spec.reducer.propagate_nan, wins)
        wins &= taps.is_inside(tap)
        candidates = values, tap.astype(spec.offset_dtype)
        return [jnp.where(wins, new, old) for new, old in zip(candidates, best, strict=False)]

    initial = [taps.full(identity(op, x.dtype), x.dtype)]
    if spec.saved:
        initial.append(taps.full(spec.no_offset, spec.offset_dtype))
    return taps.loop(body, initial)


def _norms(spec: PoolSpec, taps: Taps, x: jax.Array) -> jax.Array:
    p, read = spec.reducer.p, taps.reader(abs(x))
    [largest] = _select(spec._replace(reducer=Reducer("abs_max"), saved=None), taps, x)
    return norms(p, largest, lambda scale: taps.add(lambda tap: (read(tap) / scale) ** p, x.dtype))


def divide_if_average(reducer: Reducer, taps: Taps, sums: jax.Array) -> jax.Array:
    if reducer.op != "average":
        return sums
    return sums / (reducer.divisor or taps.counts(reducer).astype(sums.dtype))


def _rounded_quotient(sums: jax.Array, divisor: Any) -> jax.Array:
    """Rounds half to even, and gives 0 where `divisor`, which is not negative, is 0."""
    quotient, remainder = jnp.divmod(sums, jnp.maximum(divisor, 1))
    rounds_up = 2 * remainder + quotient % 2 > divisor
    return jnp.where(divisor == 0, 0, quotient + rounds_up.astype(sums.dtype))


def _integer_sums(spec: PoolSpec, x: jax.Array) -> jax.Array:
    reducer = spec.reducer
    with jax.enable_x64(True):
        taps = taps_of(spec.windows, x, None)
        sums = taps.sum(x.astype(np.int64))
        if reducer.op == "sum":
            results = sums
        elif reducer.divisor is None:
            results = _rounded_quotient(sums, taps.counts(reducer))
        elif reducer.divisor.is_integer() and abs(reducer.divisor) <= 2**62:
            divisor = int(reducer.divisor)
            results = _rounded_quotient(sums if divisor > 0 else -sums, abs(divisor))
        else:
            results = jnp.round(sums.astype(np.float64) / reducer.divisor)
        return narrowed(results, spec.output_dtype)


def pool(spec: PoolSpec, x: jax.Array, samples: jax.Array | None = None) -> list[jax.Array]:
    reducer = spec.reducer
    if reducer.is_linear and jnp.issubdtype(x.dtype, jnp.integer):
        return [_integer_sums(spec, x)]
    taps = taps_of(spec.windows, x, samples)
    if reducer.selects:
        y, *offsets = _select(spec, taps, x)
        return [narrowed(y, spec.output_dtype), *offsets]
    x = x.astype(spec.float_accumulator)
    if reducer.needs_norms:
        y = _norms(spec, taps, x)
    else:
        lifted = x if reducer.is_linear else LIFTS[reducer.op].value(x)
        y = divide_if_average(reducer, taps, taps.sum(lifted))
    return [narrowed(y, spec.output_dtype), *[y] * bool(spec.saved)]
