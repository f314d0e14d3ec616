"""The programs that an equation holds: its jaxprs, and the rules of its custom derivative."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend import core, linear_util
from jax.extend.core import Jaxpr

JAXPR_TYPES = Jaxpr, getattr(core, "ClosedJaxpr", Jaxpr)  # one type from JAX 0.11 on

_KERNELS = ("pallas_call", "core_map", "mpmd_map")  # whose bodies XLA does not compile
_RULES = ("fwd", "bwd", "jvp_fun", "jvp_rule")  # that run on arrays; the others return a jaxpr


def opened(jaxpr: Any) -> Jaxpr:
    """What a `ClosedJaxpr` wraps, where JAX still has those."""
    inner: Jaxpr = jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr
    return inner


def _is_high_primitive(value: Any) -> bool:
    """Flags such as `jax_remat3` put an op's parameters in an object, whose class has no one name
    in all versions of JAX."""
    return hasattr(type(value), "expand") and hasattr(value, "params")


def _jaxprs_in(value: Any) -> Iterator[Jaxpr]:
    if isinstance(value, jax.stages.Traced):
        value = value.jaxpr
    elif _is_high_primitive(value):
        value = tuple(value.params.values())
    if isinstance(value, JAXPR_TYPES):
        yield opened(value)
    elif isinstance(value, tuple):
        for part in value:
            yield from _jaxprs_in(part)


def nested(eqn: Any) -> Iterator[Jaxpr]:
    return _jaxprs_in(() if eqn.primitive.name in _KERNELS else tuple(eqn.params.values()))


def rules(eqn: Any) -> list[Any]:
    """The Python functions that JAX may call later, or objects that hold them."""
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
    """`eqn` itself if nothing changes. `run_changed(rule, *arguments)` calls a rule on arrays."""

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
        return changed_rule(value, name) if name in _RULES and callable(value) else value

    def changed_rule(rule: Callable[..., Any], name: str) -> Callable[..., Any]:
        """A rule is traced only when it is needed."""

        @functools.wraps(rule, updated=())
        def wrapped(*arguments: Any) -> Any:
            return run_changed(rule, *arguments) if name in _RULES else changed(rule(*arguments))

        return wrapped

    params = {} if eqn.primitive.name in _KERNELS else changed_parameters(eqn.params)
    return eqn.replace(params=eqn.params | params) if params else eqn
