"""A switch on the last axis, which an op can place while it is traced.

The fallback is traced only when the program is lowered for automatic mesh axes, so any other
program does not pay for it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from baracuda_jax._core import partitioning, sharding
from baracuda_jax._core.primitive import batch_axis_first

Fallback = Callable[..., jax.Array]

_switch_p = Primitive("baracuda_last_axis_switch")
_switch_p.def_impl(lambda y, *_, **__: y)
_switch_p.def_abstract_eval(lambda y, *_, **__: y)


def unless_last_axis_is_sharded(
    y: jax.Array, parts: int, fallback: Fallback, *operands: Any
) -> jax.Array:
    """Returns `y`, or `fallback(count, *operands)` if automatic mesh axes shard its last axis.

    That axis can be cut into `parts`. `count` is the divisor of those that suits the devices. The
    derivative is that of `y`.
    """
    leaves, tree = jax.tree.flatten(operands)

    def of_leaves(count: int, *leaves: jax.Array) -> jax.Array:
        return fallback(count, *jax.tree.unflatten(tree, leaves))

    result: jax.Array = _switch_p.bind(y, *leaves, parts=parts, fallback=of_leaves)
    return result


def _lower(ctx: Any, y: Any, *operands: Any, parts: int, fallback: Fallback) -> Any:
    count = math.gcd(parts, sharding.automatic_shards(ctx))
    if count == 1 or not partitioning.is_partitioned(ctx):
        return [y]
    lower = mlir.lower_fun(lambda _, *arrays: [fallback(count, *arrays)])
    other = lower(ctx.replace(), y, *operands)
    return partitioning.unless_sharded(ctx, [ctx.avals_out[0].ndim - 1], [y], other)


def _batch(
    axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, parts: int, fallback: Fallback
) -> Any:
    if dims[0] is None:  # then it reads no mapped operand
        return operands[0], None
    [y] = batch_axis_first(axis, operands[:1], dims[:1])

    def mapped(count: int, *arrays: jax.Array) -> jax.Array:
        return jax.vmap(functools.partial(fallback, count), tuple(dims[1:]))(*arrays)

    return _switch_p.bind(y, *operands[1:], parts=parts, fallback=mapped), 0


mlir.register_lowering(_switch_p, _lower)
batching.fancy_primitive_batchers[_switch_p] = _batch
ad.primitive_jvps[_switch_p] = lambda primals, tangents, **params: (
    _switch_p.bind(*primals, **params),
    tangents[0],
)
