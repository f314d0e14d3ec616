"""Scans with any associative operation, in `jax.lax`, and in a fixed order."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from baracuda_jax._reduction.lax_impl import factor_parts, ldexp, times

Combine = Callable[[Any, Any], Any]  # of an earlier and a later total
_COMBINE: dict[str, Combine] = {
    "sum": lax.add,
    "prod": lax.mul,
    "max": lax.max,
    "min": lax.min,
    "logsumexp": jnp.logaddexp,
}


def prefixes(combine: Combine, elements: Any, axis: int, reverse: bool) -> Any:
    """Like `lax.associative_scan`, but the length may be symbolic."""
    first = jax.tree.leaves(elements)[0]
    axis, length = axis % first.ndim, first.shape[axis]
    if not jax.export.is_symbolic_dim(length):
        return lax.associative_scan(combine, elements, reverse, axis)
    places = lax.broadcasted_iota(int, first.shape, axis)
    places = length - 1 - places if reverse else places

    def doubled(state: Any) -> Any:
        reach, totals = state
        earlier = jax.tree.map(lambda x: jnp.roll(x, -reach if reverse else reach, axis), totals)
        both = combine(earlier, totals)
        return 2 * reach, jax.tree.map(lambda a, b: jnp.where(places < reach, a, b), totals, both)

    return lax.while_loop(lambda state: state[0] < length, doubled, (1, elements))[1]


def cumulative(
    op: str, x: jax.Array, axis: int, reverse: bool, is_first: jax.Array | None = None
) -> jax.Array:
    """It starts anew wherever `is_first`, which broadcasts to `x` along the other axes."""
    has_parts = op == "prod" and jnp.issubdtype(x.dtype, jnp.floating)
    combine, totals = (times, factor_parts(x)) if has_parts else (_COMBINE[op], x)

    def unless_first(a: Any, b: Any) -> Any:
        both = jax.tree.map(lambda own, both: jnp.where(b[0], own, both), b[1], combine(a[1], b[1]))
        return a[0] | b[0], both

    if is_first is None:
        result = prefixes(combine, totals, axis, reverse)
    else:
        result = prefixes(unless_first, (is_first, totals), axis, reverse)[1]
    y: jax.Array = ldexp(*result) if has_parts else result
    return y
