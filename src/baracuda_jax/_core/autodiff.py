"""Wires a forward and a backward primitive into JAX's derivatives, in either `autodiff` mode."""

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
    return {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}


def partial_jvp(function: Function, primals: Sequence[Any], tangents: dict[int, Any]) -> Any:
    """`jax.jvp` in the operands that have a tangent. A zero times an infinity would be NaN."""

    def of_varying(varying: dict[int, Any]) -> Arrays:
        return function(*(varying.get(i, primal) for i, primal in enumerate(primals)))

    return jax.jvp(of_varying, [{i: primals[i] for i in tangents}], [tangents])


def define_transpose(
    primitive: Primitive, transposed: Function, linear: Callable[[Any], int] = _one
) -> None:
    """`primitive` is linear in its first `linear(spec)` operands.

    The two share parameters and other operands.
    """

    def transpose(cotangents: Sequence[Any], *operands: Any, **params: Any) -> Any:
        if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
            return [None] * len(operands)
        others = operands[linear(params["spec"]) :]
        results = transposed(*map(ad.instantiate_zeros, cotangents), *others, **params)
        return [
            checked_for_nan(results[i]) if ad.is_undefined_primal(operand) else None
            for i, operand in enumerate(operands)
        ]

    ad.primitive_transposes[primitive] = transpose


def define_linear(
    primitive: Primitive, transposed: Function, twin: Function, linear: Callable[[Any], int] = _one
) -> None:
    """Defines the transpose, and a JVP in which `twin` differentiates the other operands."""

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
        count = linear(params["spec"])
        varying = nonzero(tangents)
        others = {i: t for i, t in varying.items() if i >= count}
        results, terms = primitive.bind(*primals, **params), []
        if len(others) < len(varying):
            own = map(ad.instantiate_zeros, tangents[:count])
            terms.append(primitive.bind(*own, *primals[count:], **params))
        if others:
            function: Function = functools.partial(twin, params["spec"])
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
    `forward(*operands)` gives the results and what `backward(*dy, *kept)` needs; by default, that
    is the other operands.
    """
    if not options.uses_custom_vjp():
        return primal(*operands)

    def keep_operands(*operands: jax.Array) -> tuple[Arrays, Arrays]:
        return primal(*operands), operands[1:]

    def pull_back(kept: Arrays, cotangents: Arrays) -> tuple[Any, ...]:
        [dx] = backward(*cotangents[:differentiable], *kept)
        return checked_for_nan(dx), *[None] * (len(operands) - 1)

    wrapped = jax.custom_vjp(primal)
    wrapped.defvjp(forward or keep_operands, pull_back)
    return wrapped(*operands)


def differentiable_in_all(operands: Arrays, primal: Function) -> Arrays:
    """Returns `primal(*operands)`, whose own derivative goes inside `jax.custom_vjp` if asked."""
    if not options.uses_custom_vjp():
        return primal(*operands)
    wrapped = jax.custom_vjp(primal)
    wrapped.defvjp(functools.partial(jax.vjp, primal), lambda pull_back, dy: pull_back(dy))
    return wrapped(*operands)
