"""Gives derivative rules to a forward and a backward primitive, in both `autodiff` modes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad

from baracuda_jax._core import options
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.explicit import Function, has_sharded_core, partitioned_by_xla

Arrays = Sequence[jax.Array]


def _one(spec: Any) -> int:
    return 1


def nonzero(tangents: Sequence[Any]) -> dict[int, Any]:
    """Returns the tangents that are not symbolic zeros, by their operand's position."""
    return {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}


def partial_jvp(function: Function, primals: Sequence[Any], tangents: dict[int, Any]) -> Any:
    """`jax.jvp` with respect to only the operands that have a tangent.

    Passing zeros for the others would give NaN wherever a zero meets an infinity.
    """

    def of_varying(varying: dict[int, Any]) -> Arrays:
        return function(*(varying.get(i, primal) for i, primal in enumerate(primals)))

    return jax.jvp(of_varying, [{i: primals[i] for i in tangents}], [tangents])


def _sharded_like(result: Any, cotangent: jax.Array) -> Any:
    """Without a current mesh, a cotangent may have none, although its result is sharded."""
    lacks_mesh = any(result.sharding.spec) and jax.typeof(cotangent).sharding.mesh.empty
    return jax.sharding.reshard(cotangent, result.sharding) if lacks_mesh else cotangent


def define_transpose(
    primitive: Primitive, transposed: Function, linear: Callable[[Any], int] = _one
) -> None:
    """Makes `transposed` the transpose of `primitive`.

    `primitive` is linear in its first `linear(spec)` operands. `transposed` takes the cotangents,
    and then the same remaining operands and parameters.
    """

    def transpose(cotangents: Sequence[Any], *operands: Any, **params: Any) -> Any:
        if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
            return [None] * len(operands)
        others = operands[linear(params["spec"]) :]
        types = [x.aval if ad.is_undefined_primal(x) else jax.typeof(x) for x in operands]
        given = map(ad.instantiate_zeros, cotangents)
        sharded = map(_sharded_like, primitive.abstract_eval(*types, **params)[0], given)
        results = transposed(*sharded, *others, **params)
        return [
            checked_for_nan(results[i]) if ad.is_undefined_primal(operand) else None
            for i, operand in enumerate(operands)
        ]

    ad.primitive_transposes[primitive] = transpose


def define_linear(
    primitive: Primitive,
    transposed: Function,
    lax_impl: Function,
    linear: Callable[[Any], int] = _one,
) -> None:
    """Defines the JVP and the transpose of a primitive that is linear in its first operands.

    The arguments are those of `define_transpose`. Derivatives with respect to the remaining
    operands come from `lax_impl`.
    """

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
        count = linear(params["spec"])
        varying = nonzero(tangents)
        others = {i: t for i, t in varying.items() if i >= count}
        results, terms = primitive.bind(*primals, **params), []
        if len(others) < len(varying):
            own = map(ad.instantiate_zeros, tangents[:count])
            terms.append(primitive.bind(*own, *primals[count:], **params))
        if others:
            function: Function = functools.partial(lax_impl, params["spec"])
            if has_sharded_core(list(map(jax.typeof, primals)), params["spec"].core_rank):
                function = partitioned_by_xla(function, list(map(jax.typeof, results)))
            terms.append(partial_jvp(function, primals, others)[1])
        sums = [sum(rest, first) for first, *rest in zip(*terms, strict=True)]
        return results, sums

    ad.primitive_jvps[primitive] = jvp
    define_transpose(primitive, transposed, linear)


def apply_differentiably(
    operands: Arrays,
    primal: Function,
    backward: Function,
    forward: Callable[..., tuple[Arrays, Arrays]] | None = None,
    differentiable: int = 1,
) -> Arrays:
    """Returns `primal(*operands)`, under `jax.custom_vjp` if the options ask for it.

    Only the first operand and the first `differentiable` results have derivatives.
    `forward(*operands)` returns the results and the residuals, and `backward(*dy, *residuals)`
    returns `[dx]`. Without `forward`, the residuals are the other operands.
    """
    if not options.uses_custom_vjp():
        return primal(*operands)

    def with_operands_as_residuals(*operands: jax.Array) -> tuple[Arrays, Arrays]:
        return primal(*operands), operands[1:]

    def pull_back(residuals: Arrays, cotangents: Arrays) -> tuple[Any, ...]:
        [dx] = backward(*cotangents[:differentiable], *residuals)
        return checked_for_nan(dx), *[None] * (len(operands) - 1)

    wrapped = jax.custom_vjp(primal)
    wrapped.defvjp(forward or with_operands_as_residuals, pull_back)
    return wrapped(*operands)


def differentiable_in_all(operands: Arrays, primal: Function) -> Arrays:
    """Like `apply_differentiably`, for a `primal` that JAX differentiates in every operand."""
    if not options.uses_custom_vjp():
        return primal(*operands)
    wrapped = jax.custom_vjp(primal)
    wrapped.defvjp(functools.partial(jax.vjp, primal), lambda pull_back, dy: pull_back(dy))
    return wrapped(*operands)
