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
from baracuda_jax._core.primitive import ResultType, define_primitive
from baracuda_jax._core.sharding import align_operands, leading_shape
from baracuda_jax.quant import _deep, _twin, _unfused, _xla_products
from baracuda_jax.quant._specs import ChainSpec, Op


def _results(columns: Callable[..., int], spec: ChainSpec, *operands: Any) -> list[ResultType]:
    shape = *leading_shape(operands, spec.core_rank), columns(*operands)
    return [(shape, spec.dtype)] * (1 + spec.is_deep)


def _divide_apply(bind: Function, spec: ChainSpec, has_kernel: bool, ctx: Any) -> Function | None:
    """XLA needs no copies of a shared operand to keep every axis sharded."""
    if sharding.most_shards(ctx) > 1 and not sharding.splits_every_leading_axis(ctx, 1):
        return functools.partial(_twin.apply, spec)
    return None


# Its last axis has size 1, so that all others can stay sharded.
apply_p = define_primitive(
    "apply",
    results=functools.partial(_results, lambda *_: 1),
    twin=_twin.apply,
    target="baracuda_apply_v1",
    broadcasts=True,
    divide=_divide_apply,
)


def bind_apply(native: bool, spec: ChainSpec, *operands: jax.Array) -> Arrays:
    """The operands have one rank."""
    aligned = align_operands([jnp.expand_dims(each, -1) for each in operands], spec.core_rank)
    return [y.squeeze(-1) for y in apply_p.bind(*aligned, spec=spec, native=native)]


def _after_xla(spec: ChainSpec, *, native: bool, is_lowering: bool) -> Function:
    return functools.partial(
        _unfused.matmul, functools.partial(bind_apply, native), is_lowering, spec
    )


def _on_each_shard(bind: Function, spec: ChainSpec, ctx: Any) -> Function:
    """Adds up the shards of the inner axis. Only a product with no steps has several."""
    inner = explicit.names_in(ctx.avals_in[0].sharding.spec[-1])

    def of_shards(*operands: jax.Array) -> Any:
        return jax.lax.psum(bind(*operands, spec=spec), inner)

    return explicit.on_each_shard(of_shards, ctx.avals_in, ctx.avals_out[0].sharding.spec)


def _on_column_parts(bind: Function, spec: ChainSpec, count: int, *operands: jax.Array) -> Arrays:
    """Makes parts of the columns the first leading axis, along which XLA can split a call."""
    own = spec.with_values(range(2 + sum(spec.zero_points), len(operands)))
    left_factors = {0, *(places[0] for step, places in own if step.op == Op.ADD_MATMUL)}

    def cut(place: int, x: jax.Array) -> jax.Array:
        if place in left_factors or x.shape[-1] == 1:
            return x[None]
        return jnp.moveaxis(x.reshape(*x.shape[:-1], count, x.shape[-1] // count), -2, 0)

    parts = itertools.starmap(cut, enumerate(operands))
    [y] = bind(*parts, spec=spec._replace(has_column_parts=True))
    return [jax.lax.collapse(jnp.moveaxis(y, 0, -2), -2)]


def _detour(bind: Function, spec: ChainSpec, on_cuda: bool, ctx: Any) -> Function | None:
    if on_cuda or _xla_products.is_faster_on_cpu(*ctx.avals_in[:2]):
        return _after_xla(spec, native=True, is_lowering=True)
    is_explicit = explicit.names_in(*ctx.avals_out[0].sharding.spec)
    if is_explicit and not sharding.splits_every_leading_axis(ctx, spec.core_rank):
        return _on_each_shard(bind, spec, ctx)
    shards = 1 if spec.has_column_parts else sharding.automatic_shards(ctx)
    if shards > 1 and (count := math.gcd(ctx.avals_out[0].shape[-1], shards)) > 1:
        on_parts = functools.partial(_on_column_parts, bind, spec, count)
        return explicit.partitioned_by_xla(on_parts, ctx.avals_out)
    return None


def _divide_matmul(bind: Function, spec: ChainSpec, has_kernel: bool, ctx: Any) -> Function | None:
    if explicit.has_sharded_core(ctx.avals_in, 1):
        return _on_each_shard(bind, spec, ctx)
    if spec.is_deep:
        deep = functools.partial(_deep.product, bind, spec)
        return explicit.partitioned_by_xla(deep, ctx.avals_out)
    return None


# `a` is (..., k) and `b` is (..., k, n): the rows are a leading axis, along which b is shared.
matmul_p = define_primitive(
    "matmul",
    results=functools.partial(_results, lambda a, b, *_: b.shape[-1]),
    twin=functools.partial(_unfused.matmul, _twin.apply, False),
    target="baracuda_matmul_v1",
    broadcasts=True,
    detour=_detour,
    core_sharding=lambda spec, a, b, *_: [b.sharding.spec[-1]],
    divide=_divide_matmul,
)


def _apply_jvp(primals: Arrays, tangents: Sequence[Any], *, spec: ChainSpec, native: bool) -> Any:
    _, dy = partial_jvp(functools.partial(_twin.apply, spec), primals, nonzero(tangents))
    return apply_p.bind(*primals, spec=spec, native=native), dy


def _matmul_jvp(primals: Arrays, tangents: Sequence[Any], *, spec: ChainSpec, native: bool) -> Any:
    """The steps' derivatives need the product, which the fused kernel does not keep."""
    unfused = _after_xla(spec, native=native, is_lowering=False)
    types = list(map(jax.typeof, primals))
    if explicit.has_sharded_core(types, 1):
        results, _ = matmul_p.abstract_eval(*types, spec=spec, native=native)
        unfused = explicit.partitioned_by_xla(unfused, results)
    return partial_jvp(unfused, primals, nonzero(tangents))


ad.primitive_jvps[apply_p] = _apply_jvp
ad.primitive_jvps[matmul_p] = _matmul_jvp
