"""Puts stand-ins for the window reductions into a jaxpr, and into those nested in it."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

from baracuda_jax._accelerate.primitive import StandIn, stand_in_p
from baracuda_jax._accelerate.sites import Site, with_sites
from baracuda_jax._core.explicit import shard_count
from baracuda_jax._pooling.folding import output_shape

Result = TypeVar("Result")
Observer = Callable[[JaxprEqn, Site, StandIn | None], None]

_KERNELS = ("pallas_call", "core_map", "mpmd_map")  # whose bodies XLA does not compile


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


def _nested(eqn: JaxprEqn) -> Iterator[Jaxpr]:
    return iter(()) if eqn.primitive.name in _KERNELS else jaxprs_in_params(eqn.params)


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
        for inner in map(_survey, _nested(eqn)):
            gradients |= inner.gradients
            convolved |= inner.convolved
    return Survey(frozenset(gradients), frozenset(convolved))


def _stand_in(site: Site, survey: Survey, force: bool) -> StandIn | None:
    if not site.geometry or site.is_constant:
        return None
    is_trained = not site.is_gradient and (site.op, site.geometry, site.x.shape) in survey.gradients
    return StandIn(
        site.op, site.geometry, site.is_gradient, force, is_trained, _channels(site, survey)
    )


def _channels(site: Site, survey: Survey) -> int | None:
    """XLA lays a convolution's arrays out channels last, whatever the order of their axes."""
    assert site.geometry
    mesh = site.x.sharding.mesh
    if (jax.device_count() if mesh.empty else shard_count(mesh, mesh.auto_axes)) > 1:
        return None  # automatic axes may shard the channels, which would be gathered if last
    shapes = site.x.shape, output_shape(site.geometry, site.x.shape)
    for axis in range(-site.x.ndim, -1):
        if not any(site.geometry[: axis + 1]) and any(s[axis:] in survey.convolved for s in shapes):
            return axis
    return None


def _rewritten_parameter(name: str, value: Any, survey: Survey, force: bool) -> Any:
    if isinstance(value, (Jaxpr, ClosedJaxpr)):
        return _rewritten(value, survey, force) or value
    if isinstance(value, tuple):
        parts = [_rewritten_parameter("", part, survey, force) for part in value]
        if all(new is old for new, old in zip(parts, value, strict=True)):
            return value
        return getattr(value, "_make", tuple)(parts)
    if not isinstance(value, linear_util.WrappedFun):
        return value

    # A custom derivative is traced only when it is needed. Its rule returns a jaxpr, except for
    # the backward rule of a `custom_vjp`, which runs on arrays.
    def rewritten_rule(*arguments: Any) -> Any:
        if name == "bwd":
            return run_rewritten(lambda: value.call_wrapped(*arguments), force, survey=survey)
        return _rewritten_parameter("", value.call_wrapped(*arguments), survey, force)

    return linear_util.wrap_init(rewritten_rule, debug_info=value.debug_info)


def _rewritten_equation(eqn: JaxprEqn, site: Site | None, survey: Survey, force: bool) -> Any:
    if site and (spec := _stand_in(site, survey, force)):
        return eqn.replace(primitive=stand_in_p, invars=list(site.operands), params={"spec": spec})
    if eqn.primitive.name in _KERNELS:
        return eqn
    params = {k: _rewritten_parameter(k, value, survey, force) for k, value in eqn.params.items()}
    is_same = all(params[name] is value for name, value in eqn.params.items())
    return eqn if is_same else eqn.replace(params=params)


@_remembered
def _rewritten(jaxpr: Any, survey: Survey, force: bool) -> Any:
    """None if nothing changes. Stand-ins keep every type, so nothing is traced again."""
    if not isinstance(jaxpr, Jaxpr):
        inner = _rewritten(jaxpr.jaxpr, survey, force)
        return inner and jaxpr.replace(jaxpr=inner)
    eqns = [_rewritten_equation(eqn, site, survey, force) for eqn, site in with_sites(jaxpr)]
    is_same = all(new is old for new, old in zip(eqns, jaxpr.eqns, strict=True))
    return None if is_same else jaxpr.replace(eqns=eqns)


def _observe(jaxpr: Jaxpr, survey: Survey, force: bool, observer: Observer) -> None:
    for eqn, site in with_sites(jaxpr):
        if site:
            observer(eqn, site, _stand_in(site, survey, force))
        for inner in _nested(eqn):
            _observe(inner, survey, force, observer)


def run_rewritten(
    thunk: Callable[[], Result],
    force: bool,
    observer: Observer | None = None,
    survey: Survey | None = None,
) -> Result:
    """Returns `thunk()`, which is traced. Leaves of its result that are not traced pass through."""
    leaves: list[Any] = []
    structure: Any = None

    def traced_leaves() -> dict[int, Any]:
        nonlocal structure
        found, structure = jax.tree.flatten(thunk())
        traced = {i: leaf for i, leaf in enumerate(found) if isinstance(leaf, jax.core.Tracer)}
        leaves.extend(None if i in traced else leaf for i, leaf in enumerate(found))
        places.extend(traced)
        return traced

    places: list[int] = []
    closed = jax.make_jaxpr(traced_leaves)()
    survey = survey or _survey(closed.jaxpr)
    if observer:
        _observe(closed.jaxpr, survey, force, observer)
    jaxpr = _rewritten(closed.jaxpr, survey, force) or closed.jaxpr
    for place, value in zip(places, jax.core.eval_jaxpr(jaxpr, closed.consts), strict=True):
        leaves[place] = value
    result: Result = jax.tree.unflatten(structure, leaves)
    return result
