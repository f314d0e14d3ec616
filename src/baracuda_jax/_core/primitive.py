"""Defines a JAX primitive that is backed by a native kernel.

The last `spec.core_rank` axes of an operand are its *core axes*, as in a NumPy gufunc. The axes
before them are its *leading axes*. All operands and results have the same leading axes, and those
can be batched and sharded freely. A *kept axis* is a core axis that is neither pooled nor reduced,
such as the channels, so the work can be split along it too.

Every primitive has two parameters. `spec` is a hashable description of the op. `native` records
whether `options` asked for the kernels when the op was traced.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching

from baracuda_jax._core import explicit
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.lowering import Lowering, ResultType, Spec, define_lowering, result_types

LOWERINGS: list[Any] = []  # of every primitive, so that tests can lower them for CUDA


def check_debug_modes(primitive: Primitive, result: jax.Array) -> None:
    for kind, mode, test in (
        ("nan", jax.debug_nans, jnp.isnan),
        ("inf", jax.debug_infs, jnp.isinf),
    ):
        if mode.value and test(result).any():
            raise FloatingPointError(f"invalid value ({kind}) encountered in {primitive.name}")


def define_evaluation(primitive: Primitive) -> None:
    """Makes an eager call compile and run a program that holds only this primitive."""
    jitted = jax.jit(primitive.bind, static_argnames=("spec", "native"))

    def evaluate(*operands: Any, **params: Any) -> Any:
        # Each of these modes would evaluate the primitive eagerly again, and recurse forever.
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            outputs = jitted(*operands, **params)
        check_debug_modes(primitive, outputs[0])
        return outputs

    primitive.def_impl(evaluate)


def batch_axis_first(
    axis: Any, operands: Sequence[Any], dims: Sequence[Any], broadcasts: bool = False
) -> list[Any]:
    """Moves the axis that `vmap` maps to the start of each operand.

    An unmapped operand is repeated along that axis, or gets size 1 there if `broadcasts`.
    """
    return [
        jnp.expand_dims(operand, 0)
        if broadcasts and dim is None
        else batching.bdim_at_front(operand, dim, axis.size, axis.explicit_mesh_axis)
        for operand, dim in zip(operands, dims, strict=True)
    ]


def _no_scratch(*_: Any) -> list[ResultType]:
    return []


def _no_alternative(*_: Any) -> None:
    return None


def _no_kept_axes(*_: Any) -> list[Axes]:
    return []


def _core_sharding_of_first(spec: Spec, first: Any, *_: Any) -> Sequence[Any]:
    return tuple(first.sharding.spec)[-spec.core_rank :]


def _partition_by_shard(
    bind: explicit.Function, spec: Spec, has_kernel: bool, ctx: Any
) -> explicit.Function | None:
    """Runs the primitive on each shard, where explicit mesh axes shard a core axis."""
    if not explicit.has_sharded_core(ctx.avals_in, spec.core_rank):
        return None
    out_specs = [each.sharding.spec for each in ctx.avals_out]
    return explicit.on_each_shard(functools.partial(bind, spec=spec), ctx.avals_in, out_specs)


def define_primitive(
    name: str,
    *,
    results: Callable[..., Sequence[ResultType]],
    lax_impl: Callable[..., Sequence[jax.Array]],
    target: str | None,
    cuda_scratch: Callable[..., Sequence[ResultType]] = _no_scratch,
    broadcasts: bool = False,
    alternative: Callable[..., Callable[..., Sequence[jax.Array]] | None] = _no_alternative,
    core_sharding: Callable[..., Sequence[Any]] = _core_sharding_of_first,
    partition: Callable[..., explicit.Function | None] = _partition_by_shard,
    kept_axes: Callable[..., Sequence[Axes]] = _no_kept_axes,
) -> Primitive:
    """Defines a primitive with its abstract evaluation, batching, sharding and lowering.

    In the callbacks, `bind(*operands, spec=...)` binds this primitive, and `ctx` is JAX's lowering
    context. Only `lax_impl` gets arrays. The others get their types.

    Args:
      name: the name in a jaxpr, after "baracuda_".
      results: `(spec, *operands)` returns the shape and dtype of each result.
      lax_impl: `(spec, *operands)` computes the results with `jax.lax` operations.
      target: the FFI target for CPU and CUDA, or None if there is no kernel.
      cuda_scratch: `(spec, *operands)` returns the shape and dtype of each scratch buffer that the
        CUDA kernels need. They become further results of the FFI call.
      broadcasts: whether an operand may have size 1 along a leading axis, and be broadcast.
      alternative: `(bind, spec, on_cuda, ctx)` returns a function to lower in place of the kernel,
        or None. It is asked only where the kernel could run.
      core_sharding: `(spec, *operands)` returns the mesh axes of the results' core axes.
      partition: `(bind, spec, has_kernel, ctx)` returns a function that splits the work along core
        axes, or None if it needs no splitting. It is asked first, on every platform.
      kept_axes: `(spec, operands, results)` returns where the kept axes are: a tuple for each
        operand, and then for each result and scratch buffer.
    """
    primitive = Primitive(f"baracuda_{name}")
    primitive.multiple_results = True

    def evaluate_abstractly(*operands: Any, spec: Spec, native: bool) -> list[Any]:
        core = core_sharding(spec, *operands)
        return result_types(operands, results(spec, *operands), spec.core_rank, core)

    def batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], **params: Any) -> Any:
        if all(dim is None for dim in dims):
            outputs = primitive.bind(*operands, **params)
            return outputs, [None] * len(outputs)
        outputs = primitive.bind(*batch_axis_first(axis, operands, dims, broadcasts), **params)
        return outputs, [0] * len(outputs)

    define_evaluation(primitive)
    primitive.def_abstract_eval(evaluate_abstractly)
    batching.fancy_primitive_batchers[primitive] = batch
    lowering = Lowering(
        primitive, lax_impl, target, cuda_scratch, broadcasts, alternative, partition, kept_axes
    )
    define_lowering(primitive, lowering.lower)
    LOWERINGS.append(lowering)
    return primitive
