"""Puts stand-ins for the window reductions into a jaxpr, and into those nested in it."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Var

from baracuda_jax._accelerate.counts import Counts, counts_p
from baracuda_jax._accelerate.nesting import nested, opened, with_nested_changed
from baracuda_jax._accelerate.primitive import StandIn, checked, stand_in_p
from baracuda_jax._accelerate.sites import Site, with_sites
from baracuda_jax._accelerate.tracing import run_traced
from baracuda_jax._core.arguments import FLOAT_TYPES
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._pooling.folding import output_shape

Result = TypeVar("Result")
Observer = Callable[[JaxprEqn, Site, StandIn | None], None]


class Survey(NamedTuple):
    """What the rest of the program says about a pool."""

    gradients: frozenset[Any] = frozenset()  # of maxima and minima: (op, geometry, shape)
    convolved: frozenset[Any] = frozenset()  # channels-first samples that convolutions take or give


def _remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    """For as long as its first argument, a jaxpr, lives. `jit` keys its cache on the identity of
    a jaxpr, so without this an accelerated function would compile again on every call."""
    memory: weakref.WeakKeyDictionary[Any, dict[Any, Result]] = weakref.WeakKeyDictionary()

    def remembering(jaxpr: Any, *others: Any) -> Result:
        known = memory.setdefault(jaxpr, {})
        if others not in known:
            known[others] = function(jaxpr, *others)
        return known[others]

    return remembering


def _convolved(eqn: JaxprEqn) -> Iterator[Any]:
    source, _, result = eqn.params["dimension_numbers"]
    array: Any
    for array, axes in (eqn.invars[0], source), (eqn.outvars[0], result):
        if axes[1] == 1:
            yield array.aval.shape[1:]


@_remembered
def _survey(jaxpr: Jaxpr) -> Survey:
    gradients, convolved = set[Any](), set[Any]()
    for eqn, site in with_sites(jaxpr):
        if site and site.is_gradient and site.op != "sum":
            gradients.add((site.op, site.geometry, site.x.shape))
        elif eqn.primitive.name == "conv_general_dilated":
            convolved.update(_convolved(eqn))
        for inner in map(_survey, nested(eqn)):
            gradients |= inner.gradients
            convolved |= inner.convolved
    return Survey(frozenset(gradients), frozenset(convolved))


def _stand_in(site: Site, survey: Survey, force: bool) -> StandIn | None:
    if not site.geometry or site.fill is not None:
        return None
    is_trained = not site.is_gradient and (site.op, site.geometry, site.x.shape) in survey.gradients
    kind: Any = "gradient" if site.is_gradient else "pool"
    return StandIn(site.op, site.geometry, kind, force, is_trained, _channels(site, survey))


def _channels(site: Site, survey: Survey) -> int | None:
    """XLA lays a convolution's arrays out channels last, whatever the order of their axes."""
    assert site.geometry
    if may_be_partitioned(site.x):
        return None  # an exported call splits most surely along its leading axes
    shapes = site.x.shape, output_shape(site.geometry, site.x.shape)
    for axis in range(-site.x.ndim, -1):
        if not any(site.geometry[: axis + 1]) and any(s[axis:] in survey.convolved for s in shapes):
            return axis
    return None


@functools.cache
def _check() -> Any:
    [eqn] = jax.make_jaxpr(checked)(0.0).eqns
    return eqn


def _replacement(eqn: JaxprEqn, site: Site, spec: StandIn) -> list[JaxprEqn]:
    new = eqn.replace(primitive=stand_in_p, invars=list(site.operands), params={"spec": spec})
    is_checked = eqn.primitive.name in ("reduce_window", "reduce_window_sum")  # by `checkify`
    if not (is_checked and site.x.dtype in FLOAT_TYPES):
        return [new]
    y = Var(new.outvars[0].aval)
    check = eqn.replace(primitive=_check().primitive, invars=[y], params=_check().params)
    return [new.replace(outvars=[y]), check]


def _rewritten_equation(eqn: JaxprEqn, site: Site | None, survey: Survey, force: bool) -> Any:
    if site and (spec := _stand_in(site, survey, force)):
        return _replacement(eqn, site, spec)
    if site and site.geometry and site.fill is not None:
        counts = Counts(site.geometry, site.fill, eqn.outvars[0].aval)
        return [eqn.replace(primitive=counts_p, invars=[], params={"spec": counts})]

    def change(jaxpr: Any) -> Any:
        return _rewritten(jaxpr, survey, force) or jaxpr

    def run_changed(rule: Callable[..., Any], *arguments: Any) -> Any:
        return run_traced(lambda: rule(*arguments), change, [rule])

    return [with_nested_changed(eqn, change, run_changed)]


@_remembered
def _rewritten(jaxpr: Any, survey: Survey, force: bool) -> Any:
    """None if nothing changes. Stand-ins keep every type, so nothing is traced again."""
    if not isinstance(jaxpr, Jaxpr):
        inner = _rewritten(opened(jaxpr), survey, force)
        return inner and jaxpr.replace(jaxpr=inner)
    eqns = [new for old in with_sites(jaxpr) for new in _rewritten_equation(*old, survey, force)]
    return None if list(map(id, eqns)) == list(map(id, jaxpr.eqns)) else jaxpr.replace(eqns=eqns)


def _observe(jaxpr: Jaxpr, survey: Survey, force: bool, observer: Observer) -> None:
    for eqn, site in with_sites(jaxpr):
        if site:
            observer(eqn, site, _stand_in(site, survey, force))
        for inner in nested(eqn):
            _observe(inner, survey, force, observer)


def rewritten(jaxpr: Jaxpr, force: bool, observer: Observer | None) -> Jaxpr:
    survey = _survey(jaxpr)
    if observer:
        _observe(jaxpr, survey, force, observer)
    return _rewritten(jaxpr, survey, force) or jaxpr
