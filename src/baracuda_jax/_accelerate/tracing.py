"""Traces a call, evaluates a rewritten jaxpr, and replaces each leaked tracer with its value."""

import functools
import gc
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.extend.core import Jaxpr, Primitive

from baracuda_jax._accelerate.nesting import nested, open_jaxpr, rules
from baracuda_jax._accelerate.references import (
    first_read_only_container,
    reachable,
    referents,
    replace,
)


class _Pending:
    """Marks where a tracer was, from the end of the trace until its value is known."""


def is_unfinished(value: Any) -> bool:
    return issubclass(type(value), (jax.core.Tracer, _Pending))


class _Callback(Primitive):
    """Passes a value to a Python function while a jaxpr is evaluated. No trace records it."""

    multiple_results = True

    def bind(self, *values: Any, **params: Any) -> list[Any]:
        params["function"](*values)
        return []


_callback_p = _Callback("callback")


def _is_equation(value: Any) -> bool:
    return hasattr(type(value), "primitive") and hasattr(type(value), "params")


def _rules_so_far(trace: Any) -> list[Any]:
    """Returns the custom derivative rules in an unfinished trace.

    They must be found now. A value that only such a rule closes over is lost once the jaxpr is
    made.
    """
    eqns = list(filter(_is_equation, reachable(referents(trace), _is_equation)))
    seen = set()
    for eqn in eqns:  # the list grows meanwhile
        for jaxpr in nested(eqn):
            if id(jaxpr) not in seen:
                seen.add(id(jaxpr))
                eqns += jaxpr.eqns
    return [rule for eqn in eqns for rule in rules(eqn)]


def _with_callbacks(jaxpr: Jaxpr, callbacks: Iterable[tuple[Any, Callable[[Any], None]]]) -> Jaxpr:
    """Inserts equations that call each function as soon as its variable has a value."""
    made_at = {id(var): i for i, eqn in enumerate(jaxpr.eqns, 1) for var in eqn.outvars}
    groups: list[list[Any]] = [[], *([eqn] for eqn in jaxpr.eqns)]
    for var, function in callbacks:
        eqn = core.new_jaxpr_eqn([var], [], _callback_p, {"function": function}, core.no_effects)
        groups[made_at.get(id(var), 0)].append(eqn)
    changed: Jaxpr = jaxpr.replace(eqns=[eqn for group in groups for eqn in group])
    return changed


def _fill(containers: Sequence[Any], places: Sequence[_Pending], *values: Any) -> None:
    """Replaces each of `places` with its value, in all the containers."""

    def as_array(value: Any) -> Any:
        """Converts the literals and constants that `eval_jaxpr` returns unconverted."""
        is_literal = not isinstance(value, jax.Array) and isinstance(
            aval := jax.typeof(value), jax.core.ShapedArray
        )
        return jnp.asarray(value) if is_literal and aval.dtype != jax.float0 else value

    replace(containers, {id(p): as_array(v) for p, v in zip(places, values, strict=True)})


def run_traced(
    thunk: Callable[[], Any], change: Callable[[Jaxpr, bool], Jaxpr], roots: Sequence[Any] = ()
) -> Any:
    """Traces `thunk`, and returns its result as computed by `change(jaxpr, must_keep_order)`.

    The order of the equations matters if a custom derivative closes over one of their results.
    Tracers that `thunk` leaves in objects reachable from `roots` are replaced with values too.
    """
    result: list[Any] = []
    places: list[_Pending] = []  # one for each result of the jaxpr
    containers: list[Any] = []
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
        containers.extend(replace(objects, by_id))
        if (container := first_read_only_container(objects, by_id)) is not None:
            raise TypeError(
                f"accelerate: fn left an array in a {type(container).__name__}, where it cannot be "
                "given its value. Put it in a list or a dict instead."
            )
        ids = set(map(id, of_rules))
        in_rules.update(i for i, tracer in enumerate(tracers) if id(tracer) in ids)
        return tracers

    closed = jax.make_jaxpr(tracers_left)()
    jaxpr = change(open_jaxpr(closed), bool(in_rules))
    if in_rules:  # under `grad`, a rule runs when its equation does
        early = [
            (jaxpr.outvars[i], functools.partial(_fill, containers, [places[i]])) for i in in_rules
        ]
        jaxpr = _with_callbacks(jaxpr, early)
    _fill(containers, places, *jax.core.eval_jaxpr(jaxpr, closed.consts))
    return result.pop()
