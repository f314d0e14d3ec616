"""The one way to define a primitive.

Operands and results share their leading axes, which are batched and sharded. The kernel sees the
trailing `core_rank` axes whole, unless explicit mesh axes shard them. Every primitive takes a
hashable `spec`, and `native`, which records the implementation chosen when the op was traced.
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

from baracuda_jax._core import explicit, nvrtc, partitioning, sharding
from baracuda_jax._core.axis_order import Axes, Call, call_with_kept_first, prefer_plain_call

PLATFORMS = ("cpu", "cuda")  # that have kernels
ResultType = tuple[tuple[int, ...], DTypeLike]


class Spec(Protocol):
    @property
    def core_rank(self) -> int: ...

    def attributes(self) -> dict[str, Any]:
        """What the FFI handler is told."""


def runs_kernels(platform: str) -> bool:
    """Warns once of a GPU that could, but for NVRTC."""
    return platform in PLATFORMS and (platform != "cuda" or nvrtc.usable_or_warn())


def _check_debug_modes(primitive: Primitive, result: jax.Array) -> None:
    for kind, mode, test in (
        ("nan", jax.debug_nans, jnp.isnan),
        ("inf", jax.debug_infs, jnp.isinf),
    ):
        if mode.value and test(result).any():
            raise FloatingPointError(f"invalid value ({kind}) encountered in {primitive.name}")


def define_evaluation(primitive: Primitive) -> None:
    """An eager bind runs a program that holds the primitive alone."""
    jitted = jax.jit(primitive.bind, static_argnames=("spec", "native"))

    def evaluate(*operands: Any, **params: Any) -> Any:
        # Each of these modes would send the bind straight back here.
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            outputs = jitted(*operands, **params)
        _check_debug_modes(primitive, outputs[0])
        return outputs

    primitive.def_impl(evaluate)


def define_lowering(primitive: Primitive, lower: Callable[..., Any]) -> None:
    """`lower` takes the platform's name first, or "other"."""

    def in_own_types(platform: str, ctx: Any, *operands: Any, **params: Any) -> Any:
        # An op may work in 64 bits inside a program that does not.
        is_wide = any(each.dtype.itemsize == 8 for each in ctx.avals_out)
        with jax.enable_x64(is_wide or jax.enable_x64.value):
            return lower(platform, ctx, *operands, **params)

    mlir.register_lowering(primitive, functools.partial(in_own_types, "other"))
    for platform in PLATFORMS:
        mlir.register_lowering(primitive, functools.partial(in_own_types, platform), platform)


def mapped_at_front(
    axis: Any, operands: Sequence[Any], dims: Sequence[Any], broadcasts: bool = False
) -> list[Any]:
    return [
        jnp.expand_dims(operand, 0)
        if broadcasts and dim is None
        else batching.bdim_at_front(operand, dim, axis.size, axis.explicit_mesh_axis)
        for operand, dim in zip(operands, dims, strict=True)
    ]


def _no_scratch(*_: Any) -> list[ResultType]:
    return []


def _no_detour(*_: Any) -> None:
    return None


def _no_kept_axes(*_: Any) -> list[Axes]:
    return []


def _core_of_first(spec: Spec, first: Any, *_: Any) -> Sequence[Any]:
    return tuple(first.sharding.spec)[-spec.core_rank :]


def _each_shard_alone(
    bind: explicit.Function, spec: Spec, has_kernel: bool, ctx: Any
) -> explicit.Function | None:
    if not explicit.has_sharded_core(ctx.avals_in, spec.core_rank):
        return None
    out_specs = [each.sharding.spec for each in ctx.avals_out]
    return explicit.on_each_shard(functools.partial(bind, spec=spec), ctx.avals_in, out_specs)


def _like_first(
    operands: Sequence[Any], types: Sequence[ResultType], core_rank: int, core: Sequence[Any] = ()
) -> list[Any]:
    """Updating an operand's type keeps the axes that it varies over in shard_map."""
    first, sharded = operands[0], sharding.leading_sharding(operands, core_rank)
    if any(core):
        sharded = jax.NamedSharding(explicit.mesh_of(operands), jax.P(*sharded.spec, *core))
    return [
        first.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharded)
        for shape, dtype in types
    ]


def define_primitive(
    name: str,
    *,
    results: Callable[..., Sequence[ResultType]],
    twin: Callable[..., Sequence[jax.Array]],
    target: str | None,
    cuda_scratch: Callable[..., Sequence[ResultType]] = _no_scratch,
    broadcasts: bool = False,
    detour: Callable[..., Callable[..., Sequence[jax.Array]] | None] = _no_detour,
    core_sharding: Callable[..., Sequence[Any]] = _core_of_first,
    divide: Callable[..., explicit.Function | None] = _each_shard_alone,
    kept_axes: Callable[..., Sequence[Axes]] = _no_kept_axes,
) -> Primitive:
    """Defines a primitive with its abstract evaluation, batching, sharding and lowering.

    Args:
      name: as shown in a jaxpr.
      results: `(spec, *operands)` to the shape and dtype of each result.
      twin: `(spec, *operands)` to the results, in `jax.lax` operations.
      target: the FFI target for CPU and CUDA, if there is one.
      cuda_scratch: `(spec, *operands)` to further results that only the CUDA kernels use.
      broadcasts: whether an operand may have size 1 along a leading axis, to be shared along it.
      detour: `(bind, spec, on_cuda, ctx)` to a function to lower in place of the target, or None.
      core_sharding: `(spec, *operands)` to the mesh axes of the results' core axes.
      divide: `(bind, spec, has_kernel, ctx)` to a function that divides the work on core axes
        among devices, or None if there is nothing to divide. `bind` takes a `spec`.
      kept_axes: `(spec, operands, results)` to the core axes along which the work may be split: a
        tuple for each operand, and then for each result, scratch included.
    """
    primitive = Primitive(f"baracuda_{name}")
    primitive.multiple_results = True

    def evaluate_abstractly(*operands: Any, spec: Spec, native: bool) -> list[Any]:
        core = core_sharding(spec, *operands)
        return _like_first(operands, results(spec, *operands), spec.core_rank, core)

    def batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], **params: Any) -> Any:
        if all(dim is None for dim in dims):
            outputs = primitive.bind(*operands, **params)
            return outputs, [None] * len(outputs)
        outputs = primitive.bind(*mapped_at_front(axis, operands, dims, broadcasts), **params)
        return outputs, [0] * len(outputs)

    def lower(platform: str, ctx: Any, *operands: Any, spec: Spec, native: bool) -> Any:
        on_cuda = platform == "cuda"
        has_kernel = bool(target and native) and runs_kernels(platform)
        bind = functools.partial(primitive.bind, native=native)
        if divided := divide(bind, spec, has_kernel, ctx):
            return mlir.lower_fun(divided)(ctx, *operands)
        if not (target and has_kernel):
            return mlir.lower_fun(functools.partial(twin, spec))(ctx, *operands)
        if other := detour(bind, spec, on_cuda, ctx):
            return mlir.lower_fun(other)(ctx, *operands)
        scratch = cuda_scratch(spec, *ctx.avals_in) if on_cuda else []
        buffers = [*ctx.avals_out, *_like_first(ctx.avals_in, scratch, spec.core_rank)]
        leading = ctx.avals_in[0].ndim - spec.core_rank
        given, unsplit = (ctx.replace(), *operands), range(0)
        if broadcasts:
            ctx, operands, count = sharding.copy_shared(ctx, operands, spec.core_rank)
            leading, unsplit = count, range(count, leading)
        own = ctx.replace(avals_out=buffers)
        if sharding.automatic_shards(ctx) > 1 and any(
            kept := kept_axes(spec, ctx.avals_in, buffers)
        ):
            described = Call(target, own, operands, spec.attributes(), leading, kept)
            outputs: Any = call_with_kept_first(described)
            if not on_cuda and partitioning.is_partitioned(ctx):
                outputs = prefer_plain_call(described, outputs)
        else:
            extra = sharding.call_attributes(ctx.avals_in, buffers, leading)
            call = jax.ffi.ffi_lowering(target, extra_attributes=extra)
            outputs = call(own, *operands, **spec.attributes())
        if unsplit and partitioning.is_partitioned(ctx):
            general = mlir.lower_fun(functools.partial(twin, spec))(*given)
            outputs = partitioning.unless_sharded(ctx, unsplit, outputs, general)
        return [
            lower_with_sharding_in_types(ctx, output, aval)
            for output, aval in zip(outputs, ctx.avals_out, strict=False)
        ]

    define_evaluation(primitive)
    primitive.def_abstract_eval(evaluate_abstractly)
    batching.fancy_primitive_batchers[primitive] = batch
    define_lowering(primitive, lower)
    return primitive
