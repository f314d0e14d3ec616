"""Wires a forward and a backward primitive into JAX's derivatives, in either `autodiff` mode."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad

from baracuda_jax._core import options


def define_transposes(first: Primitive, second: Primitive) -> None:
    """Each is linear in its first operand and is the other's transpose.

    They have one result, and share their parameters and their other operands, which are integers.
    """
    for primitive, transposed in ((first, second), (second, first)):
        _define_linear(primitive, transposed)


def _define_linear(primitive: Primitive, transposed: Primitive) -> None:
    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
        tangent = ad.instantiate_zeros(tangents[0])
        return primitive.bind(*primals, **params), primitive.bind(tangent, *primals[1:], **params)

    def transpose(cotangents: Sequence[Any], _: Any, *integers: Any, **params: Any) -> Any:
        cotangent = ad.instantiate_zeros(cotangents[0])
        return [*transposed.bind(cotangent, *integers, **params), *[None] * len(integers)]

    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose


def apply_differentiably(
    x: jax.Array,
    primal: Callable[[jax.Array], Sequence[jax.Array]],
    forward: Callable[[jax.Array], Sequence[jax.Array]],
    backward: Callable[..., Sequence[jax.Array]],
) -> Sequence[jax.Array]:
    """Returns `primal(x)`, under `jax.custom_vjp` if the options ask for it.

    `forward(x)` gives `y` and then what `backward(dy, *saved)` needs; `primal(x)` gives the first
    one or more of these.
    """
    if not options.uses_custom_vjp():
        return primal(x)
    count = len(jax.eval_shape(primal, x))

    def forward_rule(x: jax.Array) -> Any:
        outputs = forward(x)
        return outputs[:count], outputs[1:]

    wrapped = jax.custom_vjp(primal)
    wrapped.defvjp(forward_rule, lambda saved, cotangents: tuple(backward(cotangents[0], *saved)))
    return wrapped(x)
