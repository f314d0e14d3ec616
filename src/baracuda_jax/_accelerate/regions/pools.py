"""Chooses the pools that regions take in, and readies their equations."""

import math
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn, Var

from baracuda_jax._accelerate.regions.equations import Kind, has_plain_arrays, kind_of, size
from baracuda_jax._accelerate.report import Decision, Verdict
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._core.source_lines import users_line
from baracuda_jax._fusion.nodes import is_float
from baracuda_jax._fusion.pools.by_taps import why_unfusable
from baracuda_jax._fusion.pools.windows import UNROLLED_TAPS
from baracuda_jax._fusion.pools.winners import with_masks_in_winners
from baracuda_jax._pooling.any_axes import Geometry, tap_count
from baracuda_jax._pooling.primitives import pool_backward_p, pool_p
from baracuda_jax._pooling.specs import PoolSpec, Reducer
from baracuda_jax._pooling.windows import Windows

# What comes before a pool is computed once for each tap. Beyond so many times for each element, the
# pool's own kernel is faster.
_MOST_READS = {"cpu": 1, "cuda": 2.25}
_FEWEST_ELEMENTS = {"cpu": 2**22, "cuda": 2**20}  # a smaller input stays in a cache
_FEWEST_CHANNELS = 8  # which make a vector


class Pool(NamedTuple):
    """A placeholder or a direct call, or the gradient of either."""

    op: str  # "sum" for all that are linear
    geometry: Geometry
    x: Any  # the type of the pool's input
    is_gradient: bool
    trains: bool

    @property
    def family(self) -> tuple[Any, ...]:
        """A max and its gradient are of one family, because they share their winners."""
        return self.op, self.geometry, self.x.shape, self.is_gradient and self.op == "sum"


def pool_of(eqn: Any) -> Pool | None:
    name, spec = eqn.primitive.name, eqn.params.get("spec")
    if name == "baracuda_window" and spec.kind != "tangent" and not spec.channels:
        is_gradient = spec.kind == "gradient"
        x = (eqn.outvars if is_gradient else eqn.invars)[0].aval
        return Pool(spec.op, spec.geometry, x, is_gradient, False)
    if name not in ("baracuda_pool", "baracuda_pool_backward") or not eqn.params["native"]:
        return None
    if why_unfusable(spec) or spec.reducer.needs_input:
        return None
    is_gradient = eqn.primitive is pool_backward_p
    x = (eqn.outvars if is_gradient else eqn.invars)[0].aval
    geometry = spec.windows.with_pooled(spec.windows.axes, [None] * x.ndim)
    op = "sum" if spec.reducer.is_linear else spec.reducer.op
    return Pool(op, geometry, x, is_gradient, bool(spec.saved))


def _spec_of(pool: Pool) -> PoolSpec | None:
    """For a pool of neighbouring axes, and then of one axis of channels."""
    axes = [axis for axis in pool.geometry if axis]
    if pool.geometry[-len(axes) - 1 :] != (*axes, None) or len(axes) > 3:
        return None
    windows = Windows(tuple(axes), True, "strided")
    return PoolSpec(windows, Reducer(pool.op), pool.x.dtype, pool.x.dtype, "winners")


def families(eqns: Iterable[JaxprEqn]) -> set[Any]:
    return {pool.family for pool in map(pool_of, eqns) if pool}


def _gains(eqn: JaxprEqn, kept_out: Container[Any], platform: str, force: bool) -> bool:
    pool = pool_of(eqn)
    if not pool or pool.family in kept_out:
        return False
    if not (has_plain_arrays(eqn) and is_float(pool.x.dtype) and _spec_of(pool)):
        return False
    taps, strides = tap_count(pool.geometry), math.prod(a.stride for a in pool.geometry if a)
    return (
        max(taps, strides) <= UNROLLED_TAPS
        and taps <= (UNROLLED_TAPS if force else _MOST_READS[platform]) * strides
        and (force or pool.x.size >= _FEWEST_ELEMENTS[platform])
        and pool.x.shape[-1] >= _FEWEST_CHANNELS
        and not may_be_partitioned(pool.x)  # only a placeholder can go back to XLA
    )


def _with_winners(eqns: Sequence[Any], chosen: set[JaxprEqn]) -> dict[JaxprEqn, JaxprEqn]:
    """Has the gradient of a max read winners that its forward pass saves, and not its input."""
    forward, changed = dict[Any, Any](), dict[JaxprEqn, JaxprEqn]()
    for eqn in eqns:
        pool = pool_of(eqn) if eqn in chosen and eqn.primitive.name == "baracuda_window" else None
        if not pool or pool.op == "sum" or not (spec := _spec_of(pool)):
            continue
        key, params = (id(eqn.invars[-1]), spec), {"spec": spec, "native": True}
        if not pool.is_gradient:
            forward[key] = eqn
        elif first := forward.get(key):
            [y] = first.outvars
            outvars = [y, Var(y.aval.update(dtype=spec.offset_dtype))]
            new = first.replace(primitive=pool_p, params=params, outvars=outvars)
            operands = [eqn.invars[0], changed.setdefault(first, new).outvars[1]]
            changed[eqn] = eqn.replace(primitive=pool_backward_p, params=params, invars=operands)
    return changed


def opened(
    eqns: Sequence[Any],
    results: Sequence[Any],
    kept_out: Container[Any],
    platform: str,
    force: bool,
) -> tuple[list[JaxprEqn], set[JaxprEqn]]:
    """Returns the equations, and those among them that regions may take in. No pool of a family
    in `kept_out` is among those.
    """
    if not (gaining := [eqn for eqn in eqns if _gains(eqn, kept_out, platform, force)]):
        return list(eqns), set()
    computed = {y for eqn in eqns if kind_of(eqn) == Kind.MAP for y in eqn.outvars}
    alike = {size(each) for each in computed}

    def has_neighbour(eqn: Any) -> bool:
        if (pool := pool_of(eqn)) and pool.is_gradient:
            return size(eqn.outvars[0]) in alike
        return isinstance(eqn.invars[0], Var) and eqn.invars[0] in computed

    chosen = set(filter(has_neighbour, gaining))
    changed = _with_winners(eqns, chosen)
    eqns = [changed.get(eqn, eqn) for eqn in eqns]
    # A gradient that found no forward pass would have to pool its input again.
    alone = {x for x in chosen if x.primitive.name == "baracuda_window" and len(x.invars) > 1}
    chosen = {*changed.values(), *(chosen - alone - changed.keys())}
    before = set(eqns)
    eqns = with_masks_in_winners(eqns, results, chosen)
    return eqns, chosen | (set(eqns) - before)


def decisions(eqns: Sequence[JaxprEqn], verdict: Verdict) -> list[Decision]:
    """For the pools among the equations of a region."""
    return [
        Decision(
            verdict,
            "",
            pool.op,
            pool.is_gradient,
            pool.x.shape,
            str(pool.x.dtype),
            tuple(axis.window if axis else 1 for axis in pool.geometry),
            users_line(eqn.source_info),
        )
        for eqn in eqns
        if (pool := pool_of(eqn))
    ]
