"""Moves the mask of a ReLU from the gradient of a max pool into its winners.

A window whose winner is masked has no winner. The gradient then needs no array of the input's size.
"""

import collections
import functools
from collections.abc import Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from baracuda_jax._fusion.definitions import call_of
from baracuda_jax._fusion.pools.by_taps import is_tiled
from baracuda_jax._pooling.primitives import pool_tangent_p
from baracuda_jax._pooling.specs import PoolSpec


def _masked_winners(spec: PoolSpec, winners: jax.Array, mask: jax.Array) -> jax.Array:
    ones = mask.astype(spec.input_dtype)
    [is_kept] = pool_tangent_p.bind(ones, winners, spec=spec, native=True)
    return jnp.where(is_kept != 0, winners, spec.no_offset)


def _is_zero(atom: Any, makers: dict[Any, JaxprEqn]) -> bool:
    if isinstance(atom, Literal):
        return not np.any(atom.val)
    eqn = makers.get(atom)
    is_view = eqn and eqn.primitive.name in ("broadcast_in_dim", "pvary")
    return bool(eqn and is_view and _is_zero(eqn.invars[0], makers))


def _is_check(eqn: Any, uses: collections.Counter[int]) -> bool:
    """Whether it is from `checked_for_nan`, and is all that reads its operand."""
    one = eqn.invars[-1] if eqn.primitive.name == "mul" else None
    return isinstance(one, Literal) and bool(np.all(one.val == 1)) and uses[id(eqn.invars[0])] == 1


def with_masks_in_winners(
    eqns: Sequence[JaxprEqn], results: Sequence[Any], fused: Container[JaxprEqn]
) -> list[JaxprEqn]:
    """For the pools among `fused` whose windows tile their input. Where windows overlap, a mask
    would be computed for each tap, which costs too much.
    """
    makers: dict[Any, JaxprEqn] = {each: eqn for eqn in eqns for each in eqn.outvars}
    places: dict[Any, int] = {each: i for i, eqn in enumerate(eqns) for each in eqn.outvars}
    uses = collections.Counter(map(id, [*results, *(x for eqn in eqns for x in eqn.invars)]))
    changed: dict[JaxprEqn, list[JaxprEqn]] = {}
    select: Any
    for select in eqns:
        if select.primitive.name != "select_n" or len(select.invars) != 3:
            continue
        mask, zeros, dx = operands = select.invars
        if not all(isinstance(each, Var) for each in operands) or uses[id(dx)] > 1:
            continue
        gradient = makers.get(dx)
        if check := gradient if gradient and _is_check(gradient, uses) else None:
            gradient = makers.get(check.invars[0])
        if not gradient or gradient.primitive.name != "baracuda_pool_backward":
            continue
        spec, winners = gradient.params["spec"], gradient.invars[-1]
        if spec.saved != "winners" or spec.reducer.needs_input or not is_tiled(spec.windows):
            continue
        is_known = places.get(mask, -1) < places.get(winners, -1)  # in the forward pass
        is_mask = mask.aval.dtype == bool and mask.aval.shape == dx.aval.shape
        if not (is_known and is_mask and _is_zero(zeros, makers)):
            continue
        if gradient not in fused or (forward := makers[winners]) not in fused:
            continue
        call = call_of(functools.partial(_masked_winners, spec), [winners, mask], forward)
        changed.setdefault(forward, [forward]).append(call)
        changed |= {each: [] for each in (gradient, check) if each}
        invars = [gradient.invars[0], *call.outvars]
        changed[select] = [gradient.replace(invars=invars, outvars=select.outvars)]
    return [new for eqn in eqns for new in changed.get(eqn, [eqn])]
