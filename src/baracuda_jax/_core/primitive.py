"""The one way to define a primitive.

Operands and results share their leading axes, which are batched and sharded. The kernel sees the
trailing `core_rank` axes whole. Every primitive takes a hashable `spec`, and `native`, which
records the implementation chosen when the op was traced.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.extend.mlir import lower_with_sharding_in_types
from jax.interpreters import batching, mlir
from jax.typing import DTypeLike

from baracuda_jax._core import nvrtc, sharding

ResultType = tuple[tuple[int, ...], DTypeLike]


class Spec(Protocol):
    @property
    def core_rank(self) -> int: ...

    def attributes(self) -> dict[str, Any]:
        """What the FFI handler is told."""


def _check_debug_modes(primitive: Primitive, result: jax.Array) -> None:
    for kind, mode, test in (
        ("nan", jax.debug_nans, jnp.isnan),
        ("inf", jax.debug_infs, jnp.isinf),
    ):
        if mode.value and test(result).any():
            raise FloatingPointError(f"invalid value ({kind}) encountered in {primitive.name}")


def define_primitive(
    name: str,
    *,
    results: Callable[..., Sequence[ResultType]],
    twin: Callable[..., Sequence[jax.Array]],
    target: str | None,
) -> Primitive:
    """Defines a primitive with its abstract evaluation, batching, sharding and lowering.

    Args:
      name: as shown in a jaxpr.
      results: `(spec, *operands)` to the shape and dtype of each result.
      twin: `(spec, *operands)` to the results, in `jax.lax` operations.
      target: the FFI target for CPU and CUDA, if there is one.
    """
    primitive = Primitive(f"baracuda_{name}")
    primitive.multiple_results = True

    jitted = jax.jit(primitive.bind, static_argnames=("spec", "native"))

    def evaluate(*operands: Any, **params: Any) -> Any:
        # Each of these modes would send the bind straight back here.
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            outputs = jitted(*operands, **params)
        _check_debug_modes(primitive, outputs[0])
        return outputs

    def evaluate_abstractly(*operands: Any, spec: Spec, native: bool) -> list[Any]:
        # Updating an operand's type keeps its sharding and the axes it varies over in shard_map.
        return [
            operands[0].update(shape=shape, dtype=dtype, weak_type=False)
            for shape, dtype in results(spec, *operands)
        ]

    def batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], **params: Any) -> Any:
        if all(dim is None for dim in dims):
            outputs = primitive.bind(*operands, **params)
            return outputs, [None] * len(outputs)
        operands = [
            batching.bdim_at_front(operand, dim, axis.size, axis.explicit_mesh_axis)
            for operand, dim in zip(operands, dims, strict=True)
        ]
        outputs = primitive.bind(*operands, **params)
        return outputs, [0] * len(outputs)

    def lower_twin(ctx: Any, *operands: Any, spec: Spec, native: bool) -> Any:
        return mlir.lower_fun(functools.partial(twin, spec))(ctx, *operands)

    def lower(
        usable: Callable[[], bool], ctx: Any, *operands: Any, spec: Spec, native: bool
    ) -> Any:
        if not (target and native and usable()):
            return lower_twin(ctx, *operands, spec=spec, native=native)
        extra = sharding.call_attributes(ctx.avals_in, ctx.avals_out, spec.core_rank)
        call = jax.ffi.ffi_lowering(target, extra_attributes=extra)
        outputs: Any = call(ctx, *operands, **spec.attributes())
        return [
            lower_with_sharding_in_types(ctx, output, aval)
            for output, aval in zip(outputs, ctx.avals_out, strict=True)
        ]

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(evaluate_abstractly)
    batching.fancy_primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, lower_twin)
    mlir.register_lowering(primitive, functools.partial(lower, lambda: True), "cpu")
    mlir.register_lowering(primitive, functools.partial(lower, nvrtc.usable_or_warn), "cuda")
    return primitive
