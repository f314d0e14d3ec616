"""The primitives of chains, and their derivatives. All operands broadcast along leading axes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from baracuda_jax._core import explicit, sharding
from baracuda_jax._core.autodiff import Arrays, nonzero, partial_jvp
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.sharding import align_operands, leading_shape
from baracuda_jax.quant import _lax_impl, _split_k, _unfused, _xla_products
from baracuda_jax.quant._specs import ChainSpec, Op


def _results(columns: Callable[..., int], spec: ChainSpec, *operands: Any) -> list[ResultType]:
    shape = *leading_shape(operands, spec.core_rank), columns(*operands)
    return [(shape, spec.dtype)] * (1 + spec.splits_k)


def _partition_apply(
    bind: Function, spec: ChainSpec, has_kernel: bool, ctx: Any
) -> Function | None:
    """Leaves the chain to XLA where sharding it would copy a broadcast operand too often."""
    if sharding.max_shards(ctx) > 1 and not sharding.splits_every_leading_axis(ctx, 1):
        return functools.partial(_lax_impl.apply, spec)
    return None


# Its operands get a last axis of size 1, so that all their own axes are leading and stay sharded.
apply_p = define_primitive(
    "apply",
    results=functools.partial(_results, lambda *_: 1),
    lax_impl=_lax_impl.apply,
    target="baracuda_apply_v1",
    broadcasts=True,
    partition=_partition_apply,
)


def bind_apply(native: bool, spec: ChainSpec, *operands: jax.Array) -> Arrays:
    """Runs a chain without products. All operands must have the same rank."""
    aligned = align_operands([jnp.expand_dims(each, -1) for each in operands], spec.core_rank)
    return [y.squeeze(-1) for y in apply_p.bind(*aligned, spec=spec, native=native)]


def _with_xla_product(spec: ChainSpec, *, native: bool, is_lowering: bool) -> Function:
    return functools.partial(
        _unfused.matmul, functools.partial(bind_apply, native), is_lowering, spec
    )


def _on_each_shard(bind: Function, spec: ChainSpec, ctx: Any) -> Function:
    """Multiplies each shard, and sums over the shards of the inner axis.

    Only a product with no steps can have a sharded inner axis.
    """
    inner = explicit.mesh_axes_in(ctx.avals_in[0].sharding.spec[-1])

    def of_shards(*operands: jax.Array) -> Any:
        return jax.lax.psum(bind(*operands, spec=spec), inner)

    return explicit.on_each_shard(of_shards, ctx.avals_in, ctx.avals_out[0].sharding.spec)


def _on_column_parts(bind: Function, spec: ChainSpec, count: int, *operands: jax.Array) -> Arrays:
    """Makes parts of the columns the first leading axis, along which XLA can split a call."""
    own = spec.with_values(range(spec.first_value, len(operands)))
    left_factors = {0, *(places[0] for step, places in own if step.op == Op.ADD_MATMUL)}

    def split(place: int, x: jax.Array) -> jax.Array:
        if place in left_factors or x.shape[-1] == 1:
            return x[None]
        return jnp.moveaxis(x.reshape(*x.shape[:-1], count, x.shape[-1] // count), -2, 0)

    parts = itertools.starmap(split, enumerate(operands))
    [y] = bind(*parts, spec=spec._replace(has_column_parts=True))
    return [jax.lax.collapse(jnp.moveaxis(y, 0, -2), -2)]


def _with_separate_products(bind: Function, spec: ChainSpec, *operands: jax.Array) -> Arrays:
    """A GPU's kernel has one product, so the others become values to add."""
    count = spec.first_value
    alone = spec.without_steps()._replace(zero_points=(False, False))
    steps, values = [], list(operands[:count])
    for step, own in spec.with_values(operands[count:]):
        is_product = step.op == Op.ADD_MATMUL
        steps.append(step._replace(op=Op.ADD, values=1) if is_product else step)
        values += bind(*own, spec=alone) if is_product else own
    return bind(*values, spec=spec._replace(steps=tuple(steps)))


def _alternative(bind: Function, spec: ChainSpec, on_cuda: bool, ctx: Any) -> Function | None:
    """Picks XLA's product where that is faster, or else a form of the call that stays sharded."""
    if on_cuda and spec.is_float:  # XLA fuses the steps with its product, or with what follows
        return functools.partial(_unfused.matmul, _lax_impl.apply, True, spec)
    if not on_cuda and _xla_products.is_faster_on_cpu(*ctx.avals_in[:2]):
        return _with_xla_product(spec, native=True, is_lowering=True)
    if on_cuda and any(step.op == Op.ADD_MATMUL for step in spec.steps):
        return functools.partial(_with_separate_products, bind, spec)
    is_explicit = explicit.mesh_axes_in(*ctx.avals_out[0].sharding.spec)
    if is_explicit and not sharding.splits_every_leading_axis(ctx, spec.core_rank):
        return _on_each_shard(bind, spec, ctx)
    shards = 1 if spec.has_column_parts else sharding.automatic_shards(ctx)
    if shards > 1 and (count := math.gcd(ctx.avals_out[0].shape[-1], shards)) > 1:
        on_parts = functools.partial(_on_column_parts, bind, spec, count)
        return explicit.partitioned_by_xla(on_parts, ctx.avals_out)
    return None


def _partition_matmul(
    bind: Function, spec: ChainSpec, has_kernel: bool, ctx: Any
) -> Function | None:
    if explicit.has_sharded_core(ctx.avals_in, 1):
        return _on_each_shard(bind, spec, ctx)
    if spec.splits_k:
        split_k = functools.partial(_split_k.product, bind, spec)
        return explicit.partitioned_by_xla(split_k, ctx.avals_out)
    return None


# `a` is (..., k) and `b` is (..., k, n): the rows are a leading axis, and b broadcasts along it.
matmul_p = define_primitive(
    "matmul",
    results=functools.partial(_results, lambda a, b, *_: b.shape[-1]),
    lax_impl=functools.partial(_unfused.matmul, _lax_impl.apply, False),
    target="baracuda_matmul_v1",
    broadcasts=True,
    alternative=_alternative,
    core_sharding=lambda spec, a, b, *_: [b.sharding.spec[-1]],
    partition=_partition_matmul,
)


def _apply_jvp(primals: Arrays, tangents: Sequence[Any], *, spec: ChainSpec, native: bool) -> Any:
    _, dy = partial_jvp(functools.partial(_lax_impl.apply, spec), primals, nonzero(tangents))
    return apply_p.bind(*primals, spec=spec, native=native), dy


def jvp_of_steps(
    spec: ChainSpec, native: bool, acc: jax.Array, values: Arrays, tangents: Sequence[Any]
) -> Any:
    """Differentiates a chain on a product of integers, which itself has no derivative."""
    steps = functools.partial(bind_apply, native, spec._replace(zero_points=(False, False)), acc)
    return partial_jvp(steps, values, nonzero(tangents))


def _matmul_jvp(primals: Arrays, tangents: Sequence[Any], *, spec: ChainSpec, native: bool) -> Any:
    """The steps' derivatives need the product, which the fused kernel does not keep."""
    if not spec.is_float:
        count = spec.first_value
        [acc] = matmul_p.bind(*primals[:count], spec=spec.without_steps(), native=native)
        return jvp_of_steps(spec, native, acc, primals[count:], tangents[count:])
    unfused = _with_xla_product(spec, native=native, is_lowering=False)
    types = list(map(jax.typeof, primals))
    if explicit.has_sharded_core(types, 1):
        results, _ = matmul_p.abstract_eval(*types, spec=spec, native=native)
        unfused = explicit.partitioned_by_xla(unfused, results)
    return partial_jvp(unfused, primals, nonzero(tangents))


ad.primitive_jvps[apply_p] = _apply_jvp
ad.primitive_jvps[matmul_p] = _matmul_jvp
