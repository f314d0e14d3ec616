"""The primitive that stands for a fused function, or for one of its derivatives."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental import jet
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval

from baracuda_jax._core.autodiff import nonzero, partial_jvp
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.explicit import mesh_of
from baracuda_jax._core.lowering import define_lowering
from baracuda_jax._core.primitive import check_debug_modes
from baracuda_jax._fusion import execution, graph
from baracuda_jax._fusion.gradients import Training, pull_back
from baracuda_jax._fusion.graph import Graph
from baracuda_jax._fusion.layouts import UnfusableError
from baracuda_jax._fusion.nodes import is_float
from baracuda_jax._fusion.region import Region

fuse_p = core.Primitive("baracuda_fuse")
fuse_p.multiple_results = True
fuse_p.def_abstract_eval(lambda *_, spec: spec.types)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_alone(whole: Graph, types: tuple[Any, ...], native: bool, *operands: Any) -> Any:
    """Equal graphs share one program, so that an eager call need not compile."""
    return fuse_p.bind(*operands, spec=Region(lambda *_: [], types, whole, native))


def _evaluate(*operands: Any, spec: Region) -> Any:
    if spec.graph is None:
        return spec.function(*operands)
    # Each of these modes would evaluate the primitive eagerly again, and recurse forever.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = _run_alone(spec.graph, spec.types, spec.native, *operands)
    check_debug_modes(fuse_p, results[0])
    return results


def _lower(platform: str, ctx: Any, *operands: Any, spec: Region) -> Any:
    if spec.graph is None or not spec.runs_kernels(platform, ctx):
        return mlir.lower_fun(spec.plain)(ctx, *operands)
    if spec.choice:  # the equal layers of a model are then lowered once
        # A CPU's interpreter may read an operand in place after it has stored.
        whole = spec.graph if platform == "cuda" else spec.graph._replace(spent=frozenset())
        shared = functools.partial(_run_alone, whole, spec.types, spec.native)
        return mlir.lower_fun(shared)(ctx, *operands)
    return execution.lower(ctx, spec.graph, spec.native, operands)


def _zero(aval: Any) -> Any:
    return ad.Zero(aval.to_tangent_aval())


def _plain_tangents(spec: Region, primals: Sequence[Any], varying: dict[int, Any]) -> list[Any]:
    tangents = partial_jvp(spec.function, primals, varying)[1]
    return [
        _zero(aval) if tangent is None or tangent.dtype == jax.dtypes.float0 else tangent
        for tangent, aval in zip(tangents, spec.types, strict=True)
    ]


def _backward_graph(
    spec: Region, training: Training, given: tuple[int, ...], arrays: Sequence[Any]
) -> Graph | None:
    """Returns None if the user did not ask for kernels, and no passes compute the gradient."""
    spent = spec.graph.spent if spec.graph else frozenset()  # only the gradient reads them later
    try:
        whole = training.backward(given)._replace(spent=spent)
        if spec.choice:
            execution.passes_of(whole, tuple(jax.typeof(each).size for each in arrays))
    except UnfusableError:
        if spec.choice is None:
            raise
        return None
    return whole


def _backward(spec: Region, training: Training, *operands: Any, cotangents: Any) -> Sequence[Any]:
    """`operands` are the function's, and then the residuals."""
    given = {
        i: dy
        for i, dy in zip(training.differentiable, cotangents, strict=True)
        if not isinstance(dy, ad.Zero)
    }
    numbers, count = tuple(given), len(operands)

    def function(*arrays: Any) -> Any:
        own = dict(zip(numbers, arrays[count:], strict=True))
        primals = arrays[: len(training.operands)]
        return pull_back(spec.differentiated_by_jax, primals, training.wanted, own)[1]

    types = tuple(
        training.operands[i].to_tangent_aval().update(weak_type=False) for i in training.wanted
    )
    arrays = *operands, *given.values()
    region = spec.derived(function, types, _backward_graph(spec, training, numbers, arrays))
    return [checked_for_nan(dx) for dx in fuse_p.bind(*arrays, spec=region)]


def _differentiable(spec: Region, wanted: Sequence[int]) -> tuple[int, ...]:
    """Numbers the results that get a tangent. In a program as JAX would run it, a result that
    follows from no wanted operand has none, so what reads it may have no derivative.
    """
    return tuple(
        i
        for i, aval in enumerate(spec.types)
        if is_float(aval.dtype) and not (spec.choice and spec.choice.sources[i].isdisjoint(wanted))
    )


def _training(spec: Region, primals: Sequence[Any], wanted: Sequence[int]) -> Training | None:
    """Returns None if the user did not ask for kernels, and none take the gradient."""
    types, moving = list(map(jax.typeof, primals)), _differentiable(spec, wanted)
    try:
        return Training(
            spec.function, types, spec.types, wanted, moving, bool(spec.choice), spec.has_segments
        )
    except Exception:  # a custom derivative may raise anything, if it is only for forward mode
        if spec.choice is None:
            raise
        return None


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, spec: Region) -> Any:
    varying = nonzero(tangents)
    if not spec.is_original:
        return fuse_p.bind(*primals, spec=spec), _plain_tangents(spec, primals, varying)
    count, wanted = len(primals), tuple(varying)
    training = _training(spec, primals, wanted)
    if training is None:
        results, own = partial_jvp(spec.function, primals, varying)
        moving = _differentiable(spec, wanted)
        return results, [own[i] if i in moving else _zero(y) for i, y in enumerate(spec.types)]
    padding = [None] * (len(training.types) - len(spec.types))
    forward = spec.derived(
        lambda *x: [*spec.differentiated_by_jax(*x[:count]), *padding],
        training.types,
        training.forward,
    )
    results = fuse_p.bind(*primals, *training.constants, spec=forward)
    residuals = [*training.constants, *(results[i] for i in training.residuals)]
    outputs = list(map(_zero, spec.types))
    if not training.differentiable:
        return results[: len(spec.types)], outputs

    def function(*arrays: Any) -> Any:
        own = dict(zip(wanted, arrays[-len(wanted) :], strict=True))
        of_results = partial_jvp(spec.differentiated_by_jax, arrays[:count], own)[1]
        return [of_results[i] for i in training.differentiable]

    types = tuple(outputs[i].aval for i in training.differentiable)
    tangent = dataclasses.replace(spec.derived(function, types, None), tangent_of=(spec, training))
    linear = fuse_p.bind(*primals, *residuals, *varying.values(), spec=tangent)
    for i, each in zip(training.differentiable, linear, strict=True):
        outputs[i] = each
    return results[: len(spec.types)], outputs


def _transpose(cotangents: Sequence[Any], *operands: Any, spec: Region) -> Sequence[Any]:
    if all(isinstance(each, ad.Zero) for each in cotangents):
        return [None] * len(operands)
    linear = [i for i, each in enumerate(operands) if ad.is_undefined_primal(each)]
    if spec.tangent_of:
        known = len(operands) - len(spec.tangent_of[1].wanted)
        gradients = _backward(*spec.tangent_of, *operands[:known], cotangents=cotangents)
        by_operand = dict(enumerate(gradients, known))
    else:
        zeros = [
            ad.instantiate_zeros(ad.Zero(x.aval)) if i in linear else x
            for i, x in enumerate(operands)
        ]
        function = functools.partial(fuse_p.bind, spec=spec) if spec.is_original else spec.function
        gradients = pull_back(function, zeros, linear, nonzero(cotangents))[1]
        by_operand = dict(zip(linear, gradients, strict=True))
    return [by_operand[i] if i in linear else None for i in range(len(operands))]


def _with_first_axis(aval: Any, axis: Any, operands: Sequence[Any]) -> Any:
    if axis.explicit_mesh_axis and aval.sharding.mesh.empty:
        aval = aval.update(
            sharding=aval.sharding.update(mesh=mesh_of(list(map(jax.typeof, operands))))
        )
    return core.unmapped_aval(axis.size, 0, aval, axis.explicit_mesh_axis)


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, spec: Region) -> Any:
    is_named = axis.name in spec.axis_names
    if not is_named and all(dim is None for dim in dims):
        return fuse_p.bind(*operands, spec=spec), [None] * len(spec.types)
    if axis.size == 0 or is_named:
        spec = dataclasses.replace(spec, graph=None)
    in_axes = tuple(None if dim is None else 0 for dim in dims)
    operands = [
        x if dim is None else batching.bdim_at_front(x, dim, axis.size, axis.explicit_mesh_axis)
        for x, dim in zip(operands, dims, strict=True)
    ]
    function = jax.vmap(spec.function, in_axes, axis_size=axis.size, axis_name=axis.name)
    types = tuple(_with_first_axis(aval, axis, operands) for aval in spec.types)
    if spec.graph is None:
        outputs = dataclasses.replace(spec, function=function, types=types).plain(*operands)
    else:
        sizes = {i: x.size // axis.size for i, x in enumerate(operands) if in_axes[i] == 0}
        whole = graph.batched(spec.graph, axis.size, sizes)
        region = dataclasses.replace(spec, function=function, types=types, graph=whole)
        outputs = fuse_p.bind(*operands, spec=region)
    return outputs, [0] * len(types)


def _without_unused(is_used: list[bool], *others: Any) -> tuple[list[bool], Any]:
    """XLA cannot tell which results of a kernel it could do without."""
    eqn = others[-1]  # JAX 0.12 passes more before it
    spec: Region = eqn.params["spec"]
    if all(is_used) or not any(is_used) or spec.graph is None:
        return [any(is_used)] * len(eqn.invars), eqn if any(is_used) else None
    results = list(itertools.compress(eqn.outvars, is_used))
    return [True] * len(eqn.invars), eqn.replace(
        outvars=results, params={"spec": spec.only(is_used)}
    )


def _partially_evaluated(trace: Any, *operands: Any, spec: Region) -> Any:
    """Computes at once the results that follow from known operands alone. `linear_transpose`
    would take them for linear in the others.
    """
    unknown = {i for i, each in enumerate(operands) if not each.is_known()}
    waits = []
    if unknown and spec.graph and spec.is_original:
        waits = [not unknown.isdisjoint(graph.operands_of(each)) for each in spec.graph.results]
    if all(waits):
        return trace.default_process_primitive(fuse_p, operands, {"spec": spec})
    with core.set_current_trace(trace):
        known = [
            ad.instantiate_zeros(ad.Zero(x.aval)) if i in unknown else x
            for i, x in enumerate(operands)
        ]
        now = iter(fuse_p.bind(*known, spec=spec.only([not each for each in waits])))
        later = iter(fuse_p.bind(*operands, spec=spec.only(waits)) if any(waits) else ())
    return [next(later if each else now) for each in waits]


def _jet(primals: Sequence[Any], series: Sequence[Any], *, spec: Region) -> Any:
    return jet.jet(spec.plain, primals, series, factorial_scaled=False)


fuse_p.def_impl(_evaluate)
define_lowering(fuse_p, _lower)
ad.primitive_jvps[fuse_p] = _jvp
ad.primitive_transposes[fuse_p] = _transpose
batching.fancy_primitive_batchers[fuse_p] = _batch
jet.jet_rules[fuse_p] = _jet  # type: ignore[assignment]
partial_eval.custom_partial_eval_rules[fuse_p] = _partially_evaluated
partial_eval.dce_rules[fuse_p] = _without_unused
