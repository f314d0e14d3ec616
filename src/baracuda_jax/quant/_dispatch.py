"""Binds the primitives of a chain, once a public function has checked its arguments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core import options
from baracuda_jax._core.autodiff import differentiable_in_all
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.explicit import mesh_axes_in
from baracuda_jax._core.sharding import align_operands
from baracuda_jax.quant import _split_k
from baracuda_jax.quant._operands import Value
from baracuda_jax.quant._primitives import bind_apply, matmul_p
from baracuda_jax.quant._specs import ChainSpec, Op, Overflow, Steps, StepSpec


def with_rank(rank: int, x: Value) -> jax.Array:
    return jnp.expand_dims(x, range(rank - x.ndim))


def _as_factors(rank: int, a: Value, b: Value) -> list[jax.Array]:
    """Gives `b` an axis of size 1 for the rows of `a`, which the primitive treats as a batch."""
    return [with_rank(rank, a), jnp.expand_dims(with_rank(rank, b), -3)]


def differentiably(
    spec: ChainSpec, bind: Callable[..., Sequence[jax.Array]], operands: Sequence[jax.Array]
) -> Sequence[jax.Array]:
    if spec.ends_in_float:
        return list(map(checked_for_nan, differentiable_in_all(operands, bind)))
    return bind(*map(jax.lax.stop_gradient, operands))


def _mesh_axes_of_product(a: Value, b: Value) -> tuple[Any, Any]:
    """Returns the explicit mesh axes that may shard the inner axis, and those for the columns.

    A mesh axis that already shards the rows or the batch cannot be used again. The operand is then
    gathered, as happens to weights that are sharded like the batch.
    """
    (*rows, of_a), (*batch, of_b, columns) = (jax.typeof(x).sharding.spec for x in (a, b))

    def if_free(entry: Any, *others: Any) -> Any:
        return (
            None if set(mesh_axes_in(entry)) & set(mesh_axes_in(*rows, *batch, *others)) else entry
        )

    inner = if_free(of_a) or if_free(of_b)
    return inner, if_free(columns, inner)


def _bind_matmul(
    spec: ChainSpec, a: Value, b: Value, zero_points: Sequence[Value], values: Sequence[Value]
) -> Sequence[jax.Array]:
    inner, columns = _mesh_axes_of_product(a, b)
    rank = max(a.ndim, b.ndim)
    operands = _as_factors(rank, a, b)
    operands += [with_rank(rank, each).astype(np.int32) for each in zero_points]
    for step, own in spec.with_values(values):
        if step.op == Op.ADD_MATMUL:
            operands += _as_factors(rank, *own)
        else:
            operands += [with_rank(rank, value) for value in own]
    bind = functools.partial(matmul_p.bind, spec=spec, native=options.uses_native_kernels())
    cores = [[inner], [inner, columns]]
    cores += [[None if each.shape[-1] == 1 else columns] for each in operands[2:]]
    return differentiably(spec, bind, align_operands(operands, spec.core_rank, cores))


def _add_high_word(high: jax.Array, overflow: Overflow) -> Steps:
    """The step that completes a split-K product."""
    return [(StepSpec(Op.ADD_OUTER, 2, overflow=overflow), [high, jnp.int32(_split_k.UNIT)])]


def _product(
    spec: ChainSpec, a: Value, b: Value, zero_points: Sequence[Value]
) -> Sequence[jax.Array]:
    """Computes a product alone. That of split-K has a low and a high word."""
    alone = spec.without_steps()._replace(splits_k=_split_k.is_needed(spec, a, b))
    return _bind_matmul(alone, a, b, zero_points, [])


def with_products_computed(
    spec: ChainSpec, values: Sequence[Value]
) -> tuple[ChainSpec, list[Value]]:
    """Turns each ADD_MATMUL into steps that add its product."""
    steps: Steps = []
    plain = spec._replace(zero_points=(False, False))
    for step, own in spec.with_values(values):
        if step.op == Op.SCALE_TO_FLOAT:
            plain = plain._replace(accumulator=np.dtype(np.float32), wrap=False)
        if step.op != Op.ADD_MATMUL:
            steps.append((step, own))
            continue
        low, *high = _product(plain, own[0], own[1], [])
        steps.append(
            (StepSpec(Op.ADD, 1, overflow=Overflow.KEEP if high else step.overflow), [low])
        )
        steps += _add_high_word(high[0], step.overflow) if high else []
    return spec.with_steps(steps)


def _needs_split_k(spec: ChainSpec, a: Value, b: Value, values: Sequence[Value]) -> bool:
    plain = spec._replace(zero_points=(False, False))
    added = (own for step, own in spec.with_values(values) if step.op == Op.ADD_MATMUL)
    return _split_k.is_needed(spec, a, b) or any(_split_k.is_needed(plain, *own) for own in added)


def _matmul(
    spec: ChainSpec, a: Value, b: Value, zero_points: Sequence[Value], values: Sequence[Value]
) -> jax.Array:
    if spec.ends_in_float and not spec.is_float:  # a kernel multiplies only one kind of factor
        spec, values = with_products_computed(spec, values)
    is_alone = not spec.steps and spec.dtype == spec.accumulator
    is_split = any(_mesh_axes_of_product(a, b)) and not is_alone  # then psum must precede the steps
    if not (is_split or _needs_split_k(spec, a, b, values)):
        return _bind_matmul(spec, a, b, zero_points, values)[0]
    low, *high = _product(spec, a, b, zero_points)
    return apply_after_split_k(spec, low, high[0], values) if high else _apply(spec, low, values)


def apply_after_split_k(
    spec: ChainSpec, low: jax.Array, high: jax.Array, values: Sequence[Value]
) -> jax.Array:
    chain, all_values = spec.with_steps(
        [*_add_high_word(high, Overflow.KEEP), *spec.with_values(values)]
    )
    return _apply(chain, low, all_values)


def _apply(spec: ChainSpec, acc: Value, values: Sequence[Value]) -> jax.Array:
    chain, values = with_products_computed(spec._replace(zero_points=(False, False)), values)
    bind = functools.partial(bind_apply, options.uses_native_kernels(), chain)
    return differentiably(spec, bind, [with_rank(acc.ndim, each) for each in (acc, *values)])[0]


def compiled(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Jits `function(spec, ...)`, even under `disable_jit`, where it could not reshard."""
    return jax.disable_jit(False)(jax.jit(function, static_argnums=0))


run_matmul = compiled(_matmul)
run_apply = compiled(_apply)
