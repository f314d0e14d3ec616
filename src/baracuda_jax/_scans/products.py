"""The first derivatives of `cumprod`, from other scans.

The product rule would multiply partial products, and one of those may overflow although a zero
makes every result 0. So these divide by `x`, and treat the first zero apart.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._scans.specs import ScanSpec

Bind = Callable[..., Any]


class _Factors:
    def __init__(self, bind: Bind, spec: ScanSpec, x: jax.Array) -> None:
        self._bind, self._spec = bind, spec
        x = x.astype(spec.float_accumulator)
        is_zero = abs(x) < np.finfo(x.dtype).tiny
        zeros = self.scan("sum", is_zero.astype(x.dtype))
        self.is_early, self.is_first_zero = zeros == 0, is_zero & (zeros == 1)
        self.divisors = jnp.where(self.is_early, x, 1)
        self.products = self.scan("prod", jnp.where(self.is_first_zero, 1, x))

    def scan(self, op: str, x: jax.Array, *, turns: bool = False) -> Any:
        spec = self._spec.of(op, x.dtype)
        return self._bind(x, spec=spec._replace(reverse=spec.reverse != turns))[0]


def tangent(bind: Bind, spec: ScanSpec, t: jax.Array, x: jax.Array) -> list[jax.Array]:
    own, t = _Factors(bind, spec, x), t.astype(spec.float_accumulator)
    early = own.scan("sum", t / own.divisors)
    late = own.scan("sum", jnp.where(own.is_first_zero, t, 0))
    sums = jnp.where(own.is_early, early, late)
    return [jnp.where(sums == 0, 0, sums * own.products).astype(spec.output_dtype)]


def backward(bind: Bind, spec: ScanSpec, dy: jax.Array, x: jax.Array) -> list[jax.Array]:
    own = _Factors(bind, spec, x)
    terms = jnp.where(dy == 0, 0, dy.astype(spec.float_accumulator) * own.products)
    early = own.scan("sum", jnp.where(own.is_early, terms, 0), turns=True) / own.divisors
    late = jnp.where(own.is_first_zero, own.scan("sum", terms, turns=True), 0)
    return [jnp.where(own.is_early, early, late).astype(spec.input_dtype)]
