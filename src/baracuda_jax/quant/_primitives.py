"""The primitives of chains, and their derivatives. All operands broadcast along leading axes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from baracuda_jax._core import explicit
from baracuda_jax._core.autodiff import Arrays, nonzero, partial_jvp
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.primitive import ResultType, define_primitive
from baracuda_jax._core.sharding import align_operands, leading_shape
from baracuda_jax.quant import _twin, _unfused, _xla_products
from baracuda_jax.quant._specs import ChainSpec


def _results(columns: Callable[..., int], spec: ChainSpec, *operands: Any) -> list[ResultType]:
    return [((*leading_shape(operands, spec.core_rank), columns(*operands)), spec.dtype)]


# Its last axis has size 1, so that all others can stay sharded.
apply_p = define_primitive(
    "apply",
    results=functools.partial(_results, lambda *_: 1),
    twin=_twin.apply,
    target="baracuda_apply_v1",
    broadcasts=True,
)


def bind_apply(native: bool, spec: ChainSpec, *operands: jax.Array) -> Arrays:
    """The operands have one rank."""
    aligned = align_operands([jnp.expand_dims(each, -1) for each in operands], spec.core_rank)
    return [y.squeeze(-1) for y in apply_p.bind(*aligned, spec=spec, native=native)]


def _after_xla(spec: ChainSpec, *, native: bool, is_lowering: bool) -> Function:
    return functools.partial(
        _unfused.matmul, functools.partial(bind_apply, native), is_lowering, spec
    )


def _detour(spec: ChainSpec, on_cuda: bool, a: Any, b: Any, *_: Any) -> Function | None:
    if on_cuda or _xla_products.is_faster_on_cpu(a, b):
        return _after_xla(spec, native=True, is_lowering=True)
    return None


def _add_up_shards(bind: Function, spec: ChainSpec, has_kernel: bool, ctx: Any) -> Function | None:
    """Only a product with no steps has a sharded inner axis or sharded columns."""
    a, [y] = ctx.avals_in[0], ctx.avals_out
    if not explicit.has_sharded_core(ctx.avals_in, 1):
        return None

    def of_shards(*operands: jax.Array) -> Any:
        return jax.lax.psum(bind(*operands, spec=spec), explicit.names_in(a.sharding.spec[-1]))

    return explicit.on_each_shard(of_shards, ctx.avals_in, y.sharding.spec)


# `a` is (..., k) and `b` is (..., k, n): the rows are a leading axis, along which b is shared.
matmul_p = define_primitive(
    "matmul",
    results=functools.partial(_results, lambda a, b, *_: b.shape[-1]),
    twin=functools.partial(_unfused.matmul, _twin.apply, False),
    target="baracuda_matmul_v1",
    broadcasts=True,
    detour=_detour,
    core_sharding=lambda spec, a, b, *_: [b.sharding.spec[-1]],
    divide=_add_up_shards,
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
