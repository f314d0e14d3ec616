"""Replaces the window reductions of a jaxpr, and of those nested in it, with placeholders."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Var

from baracuda_jax._accelerate.caching import cached_by_jaxpr
from baracuda_jax._accelerate.counts import Counts, counts_p
from baracuda_jax._accelerate.matching import Match, with_matches
from baracuda_jax._accelerate.nesting import nested, open_jaxpr, with_nested_changed
from baracuda_jax._accelerate.placeholder import Placeholder, checked, placeholder_p
from baracuda_jax._accelerate.tracing import run_traced
from baracuda_jax._core.arguments import FLOAT_TYPES
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._pooling.any_axes import output_shape

Observer = Callable[[JaxprEqn, Match, Placeholder | None], None]


class ProgramFacts(NamedTuple):
    """Facts about the whole program that affect how a pool in it is lowered."""

    gradients: frozenset[Any] = frozenset()  # of maxima and minima: (op, geometry, shape)
    convolved: frozenset[Any] = frozenset()  # shapes at channels-first convolutions, less the batch


def _convolved(eqn: JaxprEqn) -> Iterator[Any]:
    source, _, result = eqn.params["dimension_numbers"]
    array: Any
    for array, axes in (eqn.invars[0], source), (eqn.outvars[0], result):
        if axes[1] == 1:
            yield array.aval.shape[1:]


@cached_by_jaxpr
def _program_facts(jaxpr: Jaxpr) -> ProgramFacts:
    gradients, convolved = set[Any](), set[Any]()
    for eqn, match in with_matches(jaxpr):
        if match and match.is_gradient and match.op != "sum":
            gradients.add((match.op, match.geometry, match.x.shape))
        elif eqn.primitive.name == "conv_general_dilated":
            convolved.update(_convolved(eqn))
        for inner in map(_program_facts, nested(eqn)):
            gradients |= inner.gradients
            convolved |= inner.convolved
    return ProgramFacts(frozenset(gradients), frozenset(convolved))


def _placeholder(match: Match, facts: ProgramFacts, force: bool) -> Placeholder | None:
    if not match.geometry or match.fill is not None:
        return None
    is_trained = (
        not match.is_gradient and (match.op, match.geometry, match.x.shape) in facts.gradients
    )
    kind: Any = "gradient" if match.is_gradient else "pool"
    return Placeholder(match.op, match.geometry, kind, force, is_trained, _channels(match, facts))


def _channels(match: Match, facts: ProgramFacts) -> int | None:
    """Returns the channel axis of a pool that lies next to a channels-first convolution.

    XLA lays a convolution's arrays out channels last, whatever the order of their axes. Pooling in
    that layout saves two transposes.
    """
    assert match.geometry
    if may_be_partitioned(match.x):
        return None  # channels that stay a leading axis can be sharded in an exported program too
    shapes = match.x.shape, output_shape(match.geometry, match.x.shape)
    for axis in range(-match.x.ndim, -1):
        if not any(match.geometry[: axis + 1]) and any(s[axis:] in facts.convolved for s in shapes):
            return axis
    return None


@functools.cache
def _check() -> Any:
    [eqn] = jax.make_jaxpr(checked)(0.0).eqns
    return eqn


def _replacement(eqn: JaxprEqn, match: Match, spec: Placeholder) -> list[JaxprEqn]:
    new = eqn.replace(primitive=placeholder_p, invars=list(match.operands), params={"spec": spec})
    is_checked = eqn.primitive.name in ("reduce_window", "reduce_window_sum")  # by `checkify`
    if not (is_checked and match.x.dtype in FLOAT_TYPES):
        return [new]
    y = Var(new.outvars[0].aval)
    check = eqn.replace(primitive=_check().primitive, invars=[y], params=_check().params)
    return [new.replace(outvars=[y]), check]


def _rewritten_equation(
    eqn: JaxprEqn, match: Match | None, facts: ProgramFacts, force: bool
) -> Any:
    if match and (spec := _placeholder(match, facts, force)):
        return _replacement(eqn, match, spec)
    if match and match.geometry and match.fill is not None:
        counts = Counts(match.geometry, match.fill, eqn.outvars[0].aval)
        return [eqn.replace(primitive=counts_p, invars=[], params={"spec": counts})]

    def change(jaxpr: Any) -> Any:
        return _rewritten(jaxpr, facts, force) or jaxpr

    def run_changed(rule: Callable[..., Any], *arguments: Any) -> Any:
        return run_traced(lambda: rule(*arguments), lambda jaxpr, _: change(jaxpr), [rule])

    return [with_nested_changed(eqn, change, run_changed)]


@cached_by_jaxpr
def _rewritten(jaxpr: Any, facts: ProgramFacts, force: bool) -> Any:
    """Returns None if nothing changes. Placeholders keep every type, so nothing is traced again."""
    if not isinstance(jaxpr, Jaxpr):
        inner = _rewritten(open_jaxpr(jaxpr), facts, force)
        return inner and jaxpr.replace(jaxpr=inner)
    eqns = [new for old in with_matches(jaxpr) for new in _rewritten_equation(*old, facts, force)]
    return None if list(map(id, eqns)) == list(map(id, jaxpr.eqns)) else jaxpr.replace(eqns=eqns)


def _observe(jaxpr: Jaxpr, facts: ProgramFacts, force: bool, observer: Observer) -> None:
    for eqn, match in with_matches(jaxpr):
        if match:
            observer(eqn, match, _placeholder(match, facts, force))
        for inner in nested(eqn):
            _observe(inner, facts, force, observer)


def rewritten(jaxpr: Jaxpr, force: bool, observer: Observer | None) -> Jaxpr:
    facts = _program_facts(jaxpr)
    if observer:
        _observe(jaxpr, facts, force, observer)
    return _rewritten(jaxpr, facts, force) or jaxpr
