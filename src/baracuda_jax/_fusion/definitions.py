"""Primitives that `fuse` takes by way of a definition in simpler ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal

from baracuda_jax._fusion import picking, reductions, special
from baracuda_jax._fusion.layouts import UnfusableError
from baracuda_jax._fusion.nodes import is_float
from baracuda_jax._fusion.segments import by_rows
from baracuda_jax._fusion.totals import of_elements

Definition = Callable[..., Any]

_CALLS = "jit", "closed_call", "remat2", "checkpoint", "eval_jaxpr"
_CUSTOM_CALLS = "custom_jvp_call", "custom_vjp_call"


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """Returns a jaxpr's equations and variables, and the values of its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def called(eqn: JaxprEqn, *, with_rules: bool) -> Any:
    """Returns the jaxpr that an equation calls, if any. One with rules has its own derivative."""
    if eqn.primitive.name in _CALLS + _CUSTOM_CALLS * with_rules:
        return eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]
    return None


def call_of(function: Definition, operands: Sequence[Any], like: JaxprEqn) -> JaxprEqn:
    """Returns an equation that calls a function, with the source and the context of another."""
    with like.ctx.manager:
        [call] = jax.make_jaxpr(jax.jit(function))(*(each.aval for each in operands)).eqns
    eqn: JaxprEqn = like.replace(
        primitive=call.primitive, params=call.params, invars=list(operands), outvars=call.outvars
    )
    return eqn


def _bitcast(x: jax.Array, new_dtype: Any) -> jax.Array:
    bits = special.bits_of_half(x) if is_float(x.dtype) else x
    return special.half_of_bits(bits, new_dtype) if is_float(new_dtype) else bits.astype(new_dtype)


def _position(op: str, x: jax.Array, axes: Sequence[int], index_dtype: Any) -> jax.Array:
    return lax.squeeze(reductions.position(op, x, axes, np.dtype(index_dtype)), axes)


def _reduce(x: jax.Array, spec: Any, native: bool) -> list[jax.Array]:
    if spec.saves_stats:
        raise UnfusableError("fn may not differentiate a reduction itself")
    return reductions.reduce(x, spec)


def holds_segments(closed: Any) -> bool:
    eqns = opened(closed)[0].eqns
    inner = filter(None, (called(eqn, with_rules=True) for eqn in eqns))
    return any(map(by_rows.is_segment_reduction, eqns)) or any(map(holds_segments, inner))


def before_gradients(eqn: JaxprEqn, has_segments: bool) -> Definition | None:
    """Returns the definition of a primitive whose own gradient could not be fused."""
    name, params = eqn.primitive.name, eqn.params
    result: Any = eqn.outvars[0].aval if eqn.outvars else None
    if has_segments and (of_rows := by_rows.definition(eqn)):
        return of_rows
    if name in ("baracuda_fuse", "baracuda_window", "baracuda_skipping_reduce"):
        function: Definition = params["spec"].function
        return function
    if name == "baracuda_reduce":
        return functools.partial(_reduce, **params)
    if name == "reduce_prod" and is_float(result.dtype):
        return functools.partial(reductions.product, axes=params["axes"])
    if name == "gather":
        return functools.partial(picking.gather, shape=result.shape, **params)
    if name == "scatter-add" and picking.is_one_of_each_row(eqn):
        return functools.partial(picking.scatter_add, **params)
    if name == "dynamic_slice":
        return functools.partial(picking.dynamic_slice, **params)
    return None


def definition(eqn: JaxprEqn, has_segments: bool) -> Definition | None:
    name, params = eqn.primitive.name, eqn.params
    first: Any = eqn.invars[0].aval if eqn.invars else None
    if name in special.SPECIAL:
        own = {key: value for key, value in params.items() if key != "accuracy"}
        return functools.partial(special.SPECIAL[name], **own)
    if name in ("argmax", "argmin"):
        return functools.partial(_position, name, **params)
    if name == "bitcast_convert_type" and first.dtype.itemsize == params["new_dtype"].itemsize < 4:
        return functools.partial(_bitcast, **params)
    if name == "baracuda_totals" and all(first.shape[axis] == 1 for axis in params["axes"]):
        return functools.partial(of_elements, params["op"])
    return before_gradients(eqn, has_segments)


def defined_as(function: Definition) -> Definition:
    """Lets a definition mix types and ranks, whatever the caller has configured."""

    def run(*arrays: Any) -> list[Any]:
        is_wide = jax.enable_x64.value or any(jax.typeof(x).dtype.itemsize == 8 for x in arrays)
        with (
            jax.enable_x64(is_wide),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
        ):
            return jax.tree.leaves(function(*map(jnp.asarray, arrays)))

    return run


def needs_64_bits(eqn: JaxprEqn) -> Any:
    """A context for an equation that works in 64 bits, even in a program that does not."""
    results: list[Any] = [each.aval for each in eqn.outvars]
    return jax.enable_x64(jax.enable_x64.value or any(y.dtype.itemsize == 8 for y in results))


def with_fusable_gradients(function: Definition, has_segments: bool) -> Definition:
    """Returns the same function, with `before_gradients` in the place of those primitives."""

    def of(eqn: JaxprEqn) -> Definition | None:
        own = before_gradients(eqn, has_segments)
        return own and with_fusable_gradients(defined_as(own), has_segments)

    return _redefined(function, of)


def with_safe_extremes(function: Definition) -> Definition:
    """Returns the same function, with derivatives of its maxima and minima that XLA can run."""

    def of(eqn: JaxprEqn) -> Definition | None:
        is_extreme = eqn.primitive in (lax.reduce_max_p, lax.reduce_min_p)
        own = functools.partial(eqn.primitive.bind, **eqn.params)
        return reductions.with_stored_input(own) if is_extreme else None

    return _redefined(function, of)


def _redefined(function: Definition, of: Callable[[JaxprEqn], Definition | None]) -> Definition:
    """Returns the same function, with `of(eqn)` in the place of each equation that has one."""
    return lambda *arrays: _evaluate(
        jax.make_jaxpr(lambda *own: function(*own))(*arrays), arrays, of
    )


def _evaluate(closed: Any, arguments: Sequence[Any], of: Callable[[JaxprEqn], Any]) -> list[Any]:
    jaxpr, constants = opened(closed)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [each.val if isinstance(each, Literal) else known[each] for each in variables]

    for eqn in jaxpr.eqns:
        operands = read(eqn.invars)
        with source_info_util.user_context(eqn.source_info.traceback), eqn.ctx.manager:
            if inner := called(eqn, with_rules=False):
                results = _evaluate(inner, operands, of)
            elif function := of(eqn):
                with needs_64_bits(eqn):
                    results = function(*operands)
            else:
                results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
        known.update(zip(eqn.outvars, jax.tree.leaves(results), strict=True))
    return read(jaxpr.outvars)
