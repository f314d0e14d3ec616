"""Runs a reduction that skips NaN, or what a mask hides.

Each is defined by a function that `fuse` takes, which serves its derivatives and every sharding.
The plain reductions' own kernels are faster, so they take the forward pass where they can: for
floats, with either NaN to skip or a mask of full size.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from baracuda_jax._core import explicit, options
from baracuda_jax._core.arguments import FLOAT_TYPES, DType
from baracuda_jax._core.autodiff import (
    define_transpose,
    differentiable_in_all,
    nonzero,
    partial_jvp,
)
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.scratch import planned_scratch
from baracuda_jax._core.sharding import align_operands, automatic_shards
from baracuda_jax._fusion.transform import fuse
from baracuda_jax._numpy import definitions

_TARGET = "baracuda_skipping_reduce_v1"


def fused(function: Callable[..., Any], *arrays: Any) -> Any:
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return fuse(function)(*arrays)


def taken_of(x: jax.Array, mask: jax.Array | None, skips_nan: bool) -> jax.Array:
    taken = ~jnp.isnan(x) if skips_nan else jnp.ones_like(x, bool)
    return taken if mask is None else taken & mask


class SkippingSpec(NamedTuple):
    """`axes` count from the end. The operands are `x`, and perhaps a mask."""

    op: str
    axes: tuple[int, ...]
    dtype: DType
    ddof: float
    skips_nan: bool
    native: bool

    @property
    def core_rank(self) -> int:
        return -self.axes[0]

    def attributes(self) -> dict[str, Any]:
        return {"op": self.op, "axes": np.array(self.axes, np.int64), "ddof": np.float64(self.ddof)}

    def function(self, x: jax.Array, mask: jax.Array | None = None) -> list[jax.Array]:
        axes, taken = tuple(x.ndim + axis for axis in self.axes), taken_of(x, mask, self.skips_nan)
        y = definitions.reduce(self.op, axes, self.dtype, self.ddof, x, taken)
        if self.op in ("max", "min") and mask is None:
            y = jnp.where(taken.any(axes, keepdims=True), y, jnp.nan)
        return [y]


def _by_fuse(spec: SkippingSpec, *operands: jax.Array) -> Any:
    with options.options(implementation="native" if spec.native else "lax", autodiff="primitive"):
        return fused(lambda *own: spec.function(*own), *operands)


def _results(spec: SkippingSpec, x: Any, *_: Any) -> list[Any]:
    sizes = enumerate(x.shape, -x.ndim)
    return [(tuple(1 if axis in spec.axes else size for axis, size in sizes), spec.dtype)]


def _scratch(spec: SkippingSpec, *operands: Any) -> list[Any]:
    results = _results(spec, *operands)
    kept = [n for i, n in enumerate(operands[0].shape, -operands[0].ndim) if i not in spec.axes]
    return planned_scratch(_TARGET, spec, operands, results, kept)


def _partition(_: Any, spec: SkippingSpec, has_kernel: bool, ctx: Any) -> Any:
    return functools.partial(_by_fuse, spec) if automatic_shards(ctx) > 1 else None


skipping_p = define_primitive(
    "skipping_reduce",
    results=_results,
    lax_impl=_by_fuse,
    target=_TARGET,
    cuda_scratch=_scratch,
    partition=_partition,
)


def _jvp(primals: Sequence[Any], tangents: Any, *, spec: SkippingSpec, native: bool) -> Any:
    return partial_jvp(functools.partial(_by_fuse, spec), primals, nonzero(tangents))


def _transposed(dy: jax.Array, *operands: Any, spec: SkippingSpec, native: bool) -> Any:
    """A masked sum or mean is linear."""
    [mask] = operands
    return jax.vjp(lambda x: _by_fuse(spec, x, mask), jnp.zeros_like(mask, dy.dtype))[1]([dy])


ad.primitive_jvps[skipping_p] = _jvp
define_transpose(skipping_p, _transposed)


def _has_kernel(spec: SkippingSpec, x: jax.Array, mask: jax.Array | None) -> bool:
    operands = [x] if mask is None else [x, mask]
    keeps_type = spec.dtype == x.dtype or spec.op in ("argmax", "argmin")
    return (
        x.dtype in FLOAT_TYPES
        and keeps_type
        and (mask is None or (mask.shape == x.shape and not spec.skips_nan))
        and len({tuple(jax.typeof(each).sharding.spec) for each in operands}) == 1
        and all(isinstance(size, int) and size > 0 for size in x.shape[spec.axes[0] :])
        and not explicit.has_sharded_core(list(map(jax.typeof, operands)), spec.core_rank)
    )


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5, 6, 7))
def run_skipping(
    x: jax.Array,
    mask: jax.Array | None,
    op: str,
    axes: tuple[int, ...],
    dtype: DType,
    keepdims: bool,
    ddof: float,
    skips_nan: bool,
) -> jax.Array:
    """As `run_reduction`. `mask` has as many axes as `x`, and broadcasts to it."""
    if op in ("argmax", "argmin"):
        x = jax.lax.stop_gradient(x)
    operands = [x] if mask is None else [x, mask]
    if not axes:
        operands, axes, keepdims = [each[..., None] for each in operands], (x.ndim,), False
    from_end, native = tuple(i - operands[0].ndim for i in axes), options.uses_native_kernels()
    spec = SkippingSpec(op, from_end, dtype, ddof, skips_nan, native)
    if _has_kernel(spec, operands[0], None if mask is None else operands[1]):
        primal = functools.partial(skipping_p.bind, spec=spec, native=native)
        operands = align_operands(operands, spec.core_rank)
    else:
        primal = functools.partial(_by_fuse, spec)
    y = differentiable_in_all(operands, primal)[0].squeeze(() if keepdims else axes)
    return y if op in ("max", "min") else checked_for_nan(y)
