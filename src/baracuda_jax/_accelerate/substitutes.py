"""Replaces the scans and scatters of a jaxpr, and of those nested in it.

The equation stays, and a *substitute* takes its result and its operands. That lowers to our kernels
or to the result, and XLA deletes the other. So `checkify` still sees the equation, and any
transform that our kernels would not repeat exactly can pass the result through.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.experimental import jet
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, Var
from jax.interpreters import ad, batching, mlir

from baracuda_jax._accelerate.cost_model import is_faster
from baracuda_jax._accelerate.nesting import with_nested_changed
from baracuda_jax._accelerate.regions.replacement import Outcome, Settings, nested_outcome
from baracuda_jax._accelerate.report import (
    SMALL,
    Decision,
    Verdict,
    decision_about,
    is_differentiated,
)
from baracuda_jax._accelerate.scatters_and_scans import Found, found_in, is_sharded
from baracuda_jax._accelerate.tracing import run_traced
from baracuda_jax._core.lowering import define_lowering, runs_kernels
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._core.primitive import batch_axis_first
from baracuda_jax._core.sharding import max_shards
from baracuda_jax._core.source_lines import users_line
from baracuda_jax._fusion.conversion import is_users_function, live_equations
from baracuda_jax._segments.grouping import for_each_sample

_FEWEST_ELEMENTS = 2**12


class Substitute(NamedTuple):
    found: Found
    settings: Settings
    mapped: int = 0  # the leading axes that `vmap` has added
    is_tangent: bool = False  # its transpose then runs on our kernels

    def run(self, *operands: jax.Array) -> Any:
        return for_each_sample(self.found.run, self.mapped)(*operands)


def _lower(platform: str, ctx: Any, result: Any, *operands: Any, spec: Substitute) -> Any:
    is_chosen = spec.settings.force or platform == spec.settings.platform
    if spec.found.kind == "gather" or not (is_chosen and runs_kernels(platform)):
        return [result]
    if max_shards(ctx) > 1:  # XLA may shard it in a way that costs our kernels a collective
        return [result]
    run = mlir.lower_fun(spec.run, multiple_results=False)
    return run(ctx.replace(avals_in=ctx.avals_in[1:]), *operands)


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, spec: Substitute) -> Any:
    if dims[0] is None:
        return substitute_p.bind(*operands, spec=spec), None
    if axis.explicit_mesh_axis:
        return operands[0], dims[0]
    mapped = batch_axis_first(axis, operands, dims)
    return substitute_p.bind(*mapped, spec=spec._replace(mapped=spec.mapped + 1)), 0


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, spec: Substitute) -> Any:
    """JAX settles ties otherwise than our kernels do, so only sums keep them."""
    found, (result, _, *others) = spec.found, primals
    if found.op != "sum":
        return result, tangents[0]
    y = substitute_p.bind(*primals, spec=spec)
    # The gradient of a scatter is a gather, which XLA can fuse with its neighbours.
    if (
        found.kind == "segments"
        or isinstance(tangents[1], ad.Zero)
        or may_be_partitioned(jax.typeof(result))
    ):
        return y, tangents[0]
    return y, substitute_p.bind(*tangents[:2], *others, spec=spec._replace(is_tangent=True))


def _transpose(cotangent: Any, *operands: Any, spec: Substitute) -> list[Any]:
    """The cotangent takes one way back: through the result, or through our kernels."""
    _, x, *others = operands
    if not (spec.is_tangent and ad.is_undefined_primal(x)) or isinstance(cotangent, ad.Zero):
        return [cotangent, *[None] * (len(operands) - 1)]
    [dx] = jax.linear_transpose(lambda own: spec.run(own, *others), x.aval)(cotangent)
    return [None, dx, *[None] * len(others)]


def _jet(primals: Sequence[Any], series: Sequence[Any], *, spec: Substitute) -> Any:
    return primals[0], series[0]


substitute_p = Primitive("baracuda_substitute")
substitute_p.def_impl(lambda result, *_, spec: result)
substitute_p.def_abstract_eval(lambda result, *_, spec: result)
batching.fancy_primitive_batchers[substitute_p] = _batch
ad.primitive_jvps[substitute_p] = _jvp
ad.primitive_transposes[substitute_p] = _transpose
jet.jet_rules[substitute_p] = _jet  # type: ignore[assignment]
define_lowering(substitute_p, _lower)


def _judged(eqn: Any, found: Found, settings: Settings, obstacle: str) -> tuple[Verdict, str]:
    types = [each.aval for each in eqn.invars]
    if obstacle:
        return "left", obstacle
    if is_sharded(eqn):
        return "left", "it is sharded"
    if not settings.force:
        if max(each.size for each in (*types, eqn.outvars[0].aval)) < _FEWEST_ELEMENTS:
            return "left", SMALL
        if not is_faster(settings.platform, "scan or scatter", *found.work(*types)):
            return "left", "XLA is about as fast"
    return "replaced under grad" if found.kind == "gather" else "replaced", ""


def with_substitutes(jaxpr: Jaxpr, settings: Settings, obstacle: str = "") -> Outcome:
    """`obstacle` is a reason to leave all that is not nested."""
    decisions, eqns = list[Decision](), list[JaxprEqn]()
    makers = {each: eqn for eqn in jaxpr.eqns for each in eqn.outvars}
    live = set(live_equations(jaxpr.eqns, jaxpr.outvars))

    def change(inner: Any) -> Any:
        outcome = nested_outcome(inner, with_substitutes, settings)
        decisions.extend(outcome.decisions)
        return outcome.jaxpr or inner

    def run_changed(rule: Callable[..., Any], *arguments: Any) -> Any:
        return run_traced(lambda: rule(*arguments), lambda inner, _: change(inner), [rule])

    for eqn in jaxpr.eqns:
        if not (found := found_in(eqn, makers) if eqn in live else None):
            known = len(decisions)
            eqns.append(with_nested_changed(eqn, change, run_changed))
            if eqn.primitive.name == "jit" and not is_users_function(eqn.params["jaxpr"]):
                line = users_line(eqn.source_info)
                decisions[known:] = [each._replace(source=line) for each in decisions[known:]]
            continue
        verdict, reason = _judged(eqn, found, settings, obstacle)
        if found.kind != "gather" or not (verdict == "left" or is_differentiated(eqn)):
            decisions.append(
                decision_about("scan" if found.kind == "scan" else "segments", eqn, verdict, reason)
            )
        if verdict == "left":
            eqns.append(eqn)
            continue
        result = Var(eqn.outvars[0].aval)
        own = {"spec": Substitute(found, settings)}
        eqns.append(eqn.replace(outvars=[result]))
        eqns.append(eqn.replace(primitive=substitute_p, invars=[result, *eqn.invars], params=own))
    is_same = list(map(id, eqns)) == list(map(id, jaxpr.eqns))
    return Outcome(None if is_same else jaxpr.replace(eqns=eqns), decisions)
