"""Traces a call, runs a changed jaxpr, and puts each value where the call left its tracer."""

import functools
import gc
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.extend.core import Jaxpr, Primitive

from baracuda_jax._accelerate.nesting import nested, opened, rules
from baracuda_jax._accelerate.references import first_holding, reachable, referents, replace


class _Pending:
    """Holds a tracer's place from the end of the trace until its value is known."""


def is_unfinished(value: Any) -> bool:
    return issubclass(type(value), (jax.core.Tracer, _Pending))


class _Callback(Primitive):
    """Hands Python a value of a jaxpr that is being evaluated. No trace sees it."""

    multiple_results = True

    def bind(self, *values: Any, **params: Any) -> list[Any]:
        params["function"](*values)
        return []


_callback_p = _Callback("callback")


def _is_equation(value: Any) -> bool:
    return hasattr(type(value), "primitive") and hasattr(type(value), "params")


def _rules_so_far(trace: Any) -> list[Any]:
    """A value that only a custom derivative closes over is lost once the jaxpr is made."""
    eqns = list(filter(_is_equation, reachable(referents(trace), _is_equation)))
    seen = set()
    for eqn in eqns:  # which grows
        for jaxpr in nested(eqn):
            if id(jaxpr) not in seen:
                seen.add(id(jaxpr))
                eqns += jaxpr.eqns
    return [rule for eqn in eqns for rule in rules(eqn)]


def _with_callbacks(jaxpr: Jaxpr, callbacks: Iterable[tuple[Any, Callable[[Any], None]]]) -> Jaxpr:
    """Each function is called with its variable's value as soon as there is one."""
    made_at = {id(var): i for i, eqn in enumerate(jaxpr.eqns, 1) for var in eqn.outvars}
    steps: list[list[Any]] = [[], *([eqn] for eqn in jaxpr.eqns)]
    for var, function in callbacks:
        eqn = core.new_jaxpr_eqn([var], [], _callback_p, {"function": function}, core.no_effects)
        steps[made_at.get(id(var), 0)].append(eqn)
    changed: Jaxpr = jaxpr.replace(eqns=[eqn for step in steps for eqn in step])
    return changed


def _fill(holders: Sequence[Any], places: Sequence[_Pending], *values: Any) -> None:
    def as_array(value: Any) -> Any:
        """A jaxpr gives its literals and constants back as they are."""
        is_literal = not isinstance(value, jax.Array) and isinstance(
            aval := jax.typeof(value), jax.core.ShapedArray
        )
        return jnp.asarray(value) if is_literal and aval.dtype != jax.float0 else value

    replace(holders, {id(p): as_array(v) for p, v in zip(places, values, strict=True)})


def run_traced(
    thunk: Callable[[], Any], change: Callable[[Jaxpr], Jaxpr], roots: Sequence[Any] = ()
) -> Any:
    """Returns `thunk()`, computed by `change` of its jaxpr. It may leave values in `roots` too."""
    result: list[Any] = []
    places: list[_Pending] = []  # one for each result of the jaxpr
    holders: list[Any] = []
    in_rules: set[int] = set()

    def tracers_left() -> list[Any]:
        result.append(thunk())
        with core.take_current_trace() as trace:
            of_rules = reachable(_rules_so_far(trace))
        objects = reachable([result, *roots, *of_rules])
        tracers = [each for each in objects if issubclass(type(each), jax.core.Tracer)]
        tracers = [each for each in tracers if any(r is trace for r in gc.get_referents(each))]
        places.extend(_Pending() for _ in tracers)
        by_id = dict(zip(map(id, tracers), places, strict=True))
        holders.extend(replace(objects, by_id))
        if (holder := first_holding(objects, by_id)) is not None:
            raise TypeError(
                f"accelerate: fn left an array in a {type(holder).__name__}, where it cannot be "
                "given its value. Put it in a list or a dict instead."
            )
        ids = set(map(id, of_rules))
        in_rules.update(i for i, tracer in enumerate(tracers) if id(tracer) in ids)
        return tracers

    closed = jax.make_jaxpr(tracers_left)()
    jaxpr = change(opened(closed))
    if in_rules:  # under `grad`, a rule runs when its equation does
        early = [
            (jaxpr.outvars[i], functools.partial(_fill, holders, [places[i]])) for i in in_rules
        ]
        jaxpr = _with_callbacks(jaxpr, early)
    _fill(holders, places, *jax.core.eval_jaxpr(jaxpr, closed.consts))
    return result.pop()
