"""Inlines calls of `jit`, as XLA will. Much of `jax.numpy` is such a call."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Var

from baracuda_jax._accelerate.regions.equations import is_plain_call
from baracuda_jax._fusion.conversion import is_users_function
from baracuda_jax._fusion.definitions import opened


def _read(atoms: Sequence[Any], renamed: dict[Var, Any]) -> list[Any]:
    return [renamed.get(each, each) if isinstance(each, Var) else each for each in atoms]


def _body(call: JaxprEqn, renamed: dict[Var, Any]) -> Iterator[JaxprEqn]:
    """Yields the equations of a call with new variables, since one jaxpr may serve many calls."""
    jaxpr = opened(call.params["jaxpr"])[0]
    own = dict(zip(jaxpr.invars, call.invars, strict=True))
    stack = call.source_info.name_stack.extend(call.params["name"])
    keeps_lines = is_users_function(jaxpr)  # a library's function has those of its first call
    for eqn in jaxpr.eqns:
        own.update({each: Var(each.aval) for each in eqn.outvars})
        source = (eqn if keeps_lines else call).source_info
        yield eqn.replace(
            invars=_read(eqn.invars, own),
            outvars=_read(eqn.outvars, own),
            source_info=source.replace(name_stack=stack + eqn.source_info.name_stack),
        )
    for variable, result in zip(call.outvars, _read(jaxpr.outvars, own), strict=True):
        renamed[variable] = _read([result], renamed)[0]


def inlined(jaxpr: Jaxpr, is_wanted: Callable[[JaxprEqn], bool]) -> Jaxpr:
    renamed: dict[Var, Any] = {}

    def flat(eqns: Any) -> Iterator[JaxprEqn]:
        for eqn in eqns:
            eqn = eqn.replace(invars=_read(eqn.invars, renamed))
            if is_plain_call(eqn) and is_wanted(eqn):
                yield from flat(_body(eqn, renamed))
            else:
                yield eqn

    eqns = list(flat(jaxpr.eqns))
    result: Jaxpr = jaxpr.replace(
        eqns=eqns, outvars=_read(jaxpr.outvars, renamed), debug_info=jaxpr.debug_info
    )
    return result
