"""The ops that *lift* each element, by a function of it alone, before they reduce a window."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from baracuda_jax._pooling.lax_impl.norms import if_used


class Lift(NamedTuple):
    """`value(x)` is the function, and `times_slope(x, t)` is `t` times its derivative at `x`."""

    value: Callable[[jax.Array], jax.Array]
    times_slope: Callable[[jax.Array, jax.Array], jax.Array]


_MAGNITUDE = Lift(abs, lambda x, t: jnp.where(x == 0, 0, jnp.where(x < 0, -t, t)))

LIFTS = {
    "abs_max": _MAGNITUDE,
    "lp": _MAGNITUDE,  # for p = 1; other norms have code of their own
    "sum_squares": Lift(lambda x: x * x, lambda x, t: if_used(t, 2 * x * t)),
}
