"""Lowers a primitive to its kernel's FFI call, or to its lax implementation.

XLA cannot see inside an FFI call, and would gather its operands on every device. Each kind of axis
has its own way of staying sharded:

- Leading axes are named in the call's attributes (`sharding.py`).
- Core axes that explicit mesh axes shard go through `shard_map` (`explicit.py`).
- Under automatic mesh axes, the kept axes are listed among the leading ones (`axis_order.py`).
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
from jax.extend.core import Primitive
from jax.extend.mlir import lower_with_sharding_in_types
from jax.interpreters import mlir
from jax.typing import DTypeLike

from baracuda_jax._core import axis_order, explicit, nvrtc, partitioning, sharding
from baracuda_jax._core.explicit import Function

PLATFORMS = ("cpu", "cuda")  # the platforms that have kernels
ResultType = tuple[tuple[int, ...], DTypeLike]


class Spec(Protocol):
    """The static parameters of a primitive."""

    @property
    def core_rank(self) -> int: ...

    def attributes(self) -> dict[str, Any]:
        """Returns the attributes of the FFI call."""


def runs_kernels(platform: str) -> bool:
    """Whether the kernels run on `platform`. Warns once if a GPU lacks a usable NVRTC."""
    return platform in PLATFORMS and (platform != "cuda" or nvrtc.usable_or_warn())


def define_lowering(primitive: Primitive, lower: Callable[..., Any]) -> None:
    """Registers `lower(platform, ctx, *operands)`. `platform` is "cpu", "cuda" or "other"."""

    def with_x64_if_needed(platform: str, ctx: Any, *operands: Any, **params: Any) -> Any:
        # An op may work in 64 bits inside a program that does not.
        is_64_bit = any(each.dtype.itemsize == 8 for each in ctx.avals_out)
        with jax.enable_x64(is_64_bit or jax.enable_x64.value):
            return lower(platform, ctx, *operands, **params)

    mlir.register_lowering(primitive, functools.partial(with_x64_if_needed, "other"))
    for platform in PLATFORMS:
        mlir.register_lowering(primitive, functools.partial(with_x64_if_needed, platform), platform)


def result_types(
    operands: Sequence[Any], types: Sequence[ResultType], core_rank: int, core: Sequence[Any] = ()
) -> list[Any]:
    """Returns JAX types with these shapes and dtypes, whose leading axes are sharded as given.

    The operands give the sharding of the leading axes, and `core` that of the core axes. Each type
    is made from the first operand's, so that it varies over the same axes in `shard_map`.
    """
    first, sharded = operands[0], sharding.leading_sharding(operands, core_rank)
    if any(core):
        sharded = jax.NamedSharding(explicit.mesh_of(operands), jax.P(*sharded.spec, *core))
    return [
        first.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharded)
        for shape, dtype in types
    ]


@dataclasses.dataclass(frozen=True)
class Lowering:
    """The lowering of one primitive. `define_primitive` describes the fields."""

    primitive: Primitive
    lax_impl: Function
    target: str | None
    cuda_scratch: Callable[..., Sequence[ResultType]]
    broadcasts: bool
    alternative: Callable[..., Function | None]
    partition: Callable[..., Function | None]
    kept_axes: Callable[..., Sequence[axis_order.Axes]]

    def lower(self, platform: str, ctx: Any, *operands: Any, spec: Spec, native: bool) -> Any:
        if function := self._replacement(platform, ctx, spec, native):
            return mlir.lower_fun(function)(ctx, *operands)
        sizes = self.cuda_scratch(spec, *ctx.avals_in) if platform == "cuda" else []
        scratch = result_types(ctx.avals_in, sizes, spec.core_rank)
        emit_call = functools.partial(self._emit_call, platform, spec, scratch)
        if self.broadcasts:
            outputs = self._with_broadcast_copies(emit_call, spec, ctx, operands)
        else:
            outputs = emit_call(ctx, operands, ctx.avals_in[0].ndim - spec.core_rank)
        return [
            lower_with_sharding_in_types(ctx, output, aval)
            for output, aval in zip(outputs, ctx.avals_out, strict=True)
        ]

    def _replacement(self, platform: str, ctx: Any, spec: Spec, native: bool) -> Function | None:
        """Returns the JAX function to lower in place of the FFI call, if there is one."""
        has_kernel = bool(self.target and native and runs_kernels(platform))
        bind = functools.partial(self.primitive.bind, native=native)
        if partitioned := self.partition(bind, spec, has_kernel, ctx):
            return partitioned
        if not has_kernel:
            return functools.partial(self.lax_impl, spec)
        return self.alternative(bind, spec, platform == "cuda", ctx)

    def _emit_call(
        self,
        platform: str,
        spec: Spec,
        scratch: Sequence[Any],
        ctx: Any,
        operands: Sequence[Any],
        leading: int,
    ) -> Any:
        """Emits the FFI call, which XLA may split along the first `leading` axes and kept axes."""
        assert self.target
        buffers = [*ctx.avals_out, *scratch]
        call = sharding.Call(
            self.target, ctx.replace(avals_out=buffers), operands, spec.attributes(), leading
        )
        is_automatic = sharding.automatic_shards(ctx) > 1
        if is_automatic and any(kept := self.kept_axes(spec, ctx.avals_in, buffers)):
            outputs = axis_order.call_with_kept_first(call, kept)
            if platform != "cuda" and partitioning.is_partitioned(ctx):
                outputs = axis_order.prefer_plain_call(call, kept, outputs)
        else:
            outputs = sharding.plain_call(call)
        return outputs[: len(ctx.avals_out)]  # without the scratch

    def _with_broadcast_copies(
        self, emit_call: Callable[..., Any], spec: Spec, ctx: Any, operands: Sequence[Any]
    ) -> Any:
        """Emits the FFI call, with a copy of each broadcast operand for every shard.

        Where the copies would be too large, the later leading axes cannot be split. The lax
        implementation then takes over if XLA shards one of those axes.
        """
        copied_ctx, copies, splittable = sharding.copy_broadcast_operands(
            ctx, operands, spec.core_rank
        )
        outputs = emit_call(copied_ctx, copies, splittable)
        unsplit = range(splittable, ctx.avals_in[0].ndim - spec.core_rank)
        if not (unsplit and partitioning.is_partitioned(ctx)):
            return outputs
        fallback = mlir.lower_fun(functools.partial(self.lax_impl, spec))(ctx.replace(), *operands)
        return partitioning.unless_sharded(ctx, unsplit, outputs, fallback)
