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

from baracuda_jax._fusion.definitions import call_of, called, opened
from baracuda_jax._fusion.pools.by_taps import is_tiled
from baracuda_jax._pooling.primitives import pool_tangent_p
from baracuda_jax._pooling.specs import PoolSpec, Reducer


def _masked_winners(spec: PoolSpec, winners: jax.Array, mask: jax.Array) -> jax.Array:
    ones = mask.astype(spec.input_dtype)
    [is_kept] = pool_tangent_p.bind(ones, winners, spec=spec, native=True)
    return jnp.where(is_kept != 0, winners, spec.no_offset)


def _after_relu(spec: PoolSpec, y: jax.Array, winners: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.nn.relu(y), jnp.where(y > 0, winners, spec.no_offset)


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


def _is_relu(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name != "custom_jvp_call" or len(eqn.invars) != 1:
        return False
    while inner := called(eqn, with_rules=True):
        jaxpr = opened(inner)[0]
        if len(jaxpr.eqns) != 1 or jaxpr.outvars != jaxpr.eqns[0].outvars:
            return False
        [eqn] = jaxpr.eqns
        if eqn.invars[:1] != jaxpr.invars:
            return False
    return eqn.primitive.name == "max" and _is_zero(eqn.invars[1], {})


def _commutes_with_relu(spec: PoolSpec) -> bool:
    """A window that holds nothing would give 0, and not the identity of a max."""
    is_max = spec.reducer == Reducer("max") and spec.input_dtype == spec.output_dtype
    return is_max and all(
        a.dilation == 1 and a.pad_low < a.window and (a.outputs - 1) * a.stride < a.pad_low + a.size
        for a in spec.windows.axes
    )


def _with_relu_last(
    forward: Any, mask: Any, makers: dict[Any, JaxprEqn], uses: collections.Counter[int]
) -> dict[JaxprEqn, list[JaxprEqn]]:
    """Returns the changes that move a ReLU behind its pool, if `mask` is that ReLU's.

    The ReLU and its mask are then computed once for each window, and not for each tap.
    """
    spec, [x], (_, winners) = forward.params["spec"], forward.invars, forward.outvars
    relu, test = makers.get(x), makers.get(mask)
    if not (relu and test and _is_relu(relu) and _commutes_with_relu(spec)):
        return {}
    if test.primitive.name != "gt" or test.invars[0] is not relu.invars[0]:
        return {}
    if not _is_zero(test.invars[1], makers) or any(uses[id(v)] > 1 for v in (x, mask, winners)):
        return {}
    pool = forward.replace(
        params=forward.params | {"spec": spec._replace(precedes_relu=True)},
        invars=relu.invars,
        outvars=[Var(y.aval) for y in forward.outvars],
    )
    call = call_of(functools.partial(_after_relu, spec), pool.outvars, forward)
    return {relu: [], test: [], forward: [pool, call.replace(outvars=forward.outvars)]}


def with_masks_in_winners(
    eqns: Sequence[JaxprEqn], results: Sequence[Any], fused: Container[JaxprEqn]
) -> list[JaxprEqn]:
    """For the pools among `fused`. Unless their windows tile their input, only the mask of
    `jax.nn.relu` moves, because any other would be computed for each tap.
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
        if spec.saved != "winners" or spec.reducer.needs_input:
            continue
        is_known = places.get(mask, -1) < places.get(winners, -1)  # in the forward pass
        is_mask = mask.aval.dtype == bool and mask.aval.shape == dx.aval.shape
        if not (is_known and is_mask and _is_zero(zeros, makers)):
            continue
        if gradient not in fused or (forward := makers[winners]) not in fused:
            continue
        if moved := _with_relu_last(forward, mask, makers, uses):
            changed |= moved
        elif is_tiled(spec.windows):
            call = call_of(functools.partial(_masked_winners, spec), [winners, mask], forward)
            changed.setdefault(forward, [forward]).append(call)
            [winners] = call.outvars
        else:
            continue
        changed |= {each: [] for each in (gradient, check) if each}
        invars = [gradient.invars[0], winners]
        changed[select] = [gradient.replace(invars=invars, outvars=select.outvars)]
    return [new for eqn in eqns for new in changed.get(eqn, [eqn])]
