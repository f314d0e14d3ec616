"""Finds and rewrites the programs inside an equation: jaxprs and custom derivative rules."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend import core, linear_util
from jax.extend.core import Jaxpr

JAXPR_TYPES = Jaxpr, getattr(core, "ClosedJaxpr", Jaxpr)  # one type from JAX 0.11 on

_OPAQUE_PRIMITIVES = ("pallas_call", "core_map", "mpmd_map")  # XLA does not compile their bodies
# These take arrays. Other rules return a jaxpr.
_EAGER_RULES = "fwd", "bwd", "jvp_fun", "jvp_rule"


def open_jaxpr(jaxpr: Any) -> Jaxpr:
    """Unwraps a `ClosedJaxpr`, in the versions of JAX that have one."""
    inner: Jaxpr = jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr
    return inner


def _is_high_primitive(value: Any) -> bool:
    """Whether this is an object that holds an op's parameters, as flags like `jax_remat3` make.

    It is recognised by its attributes, because its class has different names in different versions
    of JAX.
    """
    return hasattr(type(value), "expand") and hasattr(value, "params")


def _jaxprs_in(value: Any) -> Iterator[Jaxpr]:
    if isinstance(value, jax.stages.Traced):
        value = value.jaxpr
    elif _is_high_primitive(value):
        value = tuple(value.params.values())
    if isinstance(value, JAXPR_TYPES):
        yield open_jaxpr(value)
    elif isinstance(value, tuple):
        for part in value:
            yield from _jaxprs_in(part)


def nested(eqn: Any) -> Iterator[Jaxpr]:
    return _jaxprs_in(
        () if eqn.primitive.name in _OPAQUE_PRIMITIVES else tuple(eqn.params.values())
    )


def rules(eqn: Any) -> list[Any]:
    """Returns the Python functions that JAX may call later, or the objects that hold them."""
    return [v for v in eqn.params.values() if callable(v) or isinstance(v, linear_util.WrappedFun)]


class _Traced(jax.stages.Traced):
    """`original` with another jaxpr, of the same types."""

    jaxpr: Any = None

    def __init__(self, original: Any, jaxpr: Any) -> None:
        self.original, self.jaxpr = original, jaxpr

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


def with_nested_changed(
    eqn: Any, change: Callable[[Any], Any], run_changed: Callable[..., Any]
) -> Any:
    """Applies `change` to each jaxpr in `eqn`. Returns `eqn` itself if nothing changes.

    A rule that takes arrays is wrapped, to be called through `run_changed(rule, *arguments)`.
    """

    def changed_parameters(params: dict[str, Any]) -> dict[str, Any]:
        new = {name: changed(value, name) for name, value in params.items()}
        return {name: value for name, value in new.items() if value is not params[name]}

    def changed(value: Any, name: str = "") -> Any:
        if isinstance(value, JAXPR_TYPES):
            return change(value)
        if isinstance(value, jax.stages.Traced):
            jaxpr = change(value.jaxpr)
            return value if jaxpr is value.jaxpr else _Traced(value, jaxpr)
        if isinstance(value, tuple):
            parts = list(map(changed, value))
            is_same = all(new is old for new, old in zip(parts, value, strict=True))
            return value if is_same else getattr(value, "_make", tuple)(parts)
        if _is_high_primitive(value) and (params := changed_parameters(value.params)):
            value = copy.copy(value)
            vars(value).update(params, params=value.params | params)
            return value
        if isinstance(value, linear_util.WrappedFun):
            rule = changed_rule(value.call_wrapped, name)
            return linear_util.wrap_init(rule, debug_info=value.debug_info)
        return changed_rule(value, name) if name in _EAGER_RULES and callable(value) else value

    def changed_rule(rule: Callable[..., Any], name: str) -> Callable[..., Any]:
        """Defers the change, because JAX traces a rule only when it needs it."""

        @functools.wraps(rule, updated=())
        def wrapped(*arguments: Any) -> Any:
            return (
                run_changed(rule, *arguments) if name in _EAGER_RULES else changed(rule(*arguments))
            )

        return wrapped

    params = {} if eqn.primitive.name in _OPAQUE_PRIMITIVES else changed_parameters(eqn.params)
    return eqn.replace(params=eqn.params | params) if params else eqn
