"""Binds the reduction primitive, once a public function has checked its arguments."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from baracuda_jax._core import options
from baracuda_jax._core.arguments import DType
from baracuda_jax._core.autodiff import apply_differentiably
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._reduction import integers
from baracuda_jax._reduction.primitives import bind_backward, reduce_p, reduce_with_residuals
from baracuda_jax._reduction.specs import ReduceSpec


def _reduce(
    axes: tuple[int, ...], ddof: float, op: str, x: jax.Array, dtype: DType
) -> Sequence[jax.Array]:
    """The results keep the reduced axes, and may be wider than `dtype`."""
    core_shape = x.shape[axes[0] :]
    # The result's type sets the kernel's accumulator, so a float64 input needs a float64 result.
    is_narrowed = x.dtype == jnp.float64 and jnp.issubdtype(dtype, jnp.floating)
    from_end = tuple(axis - x.ndim for axis in axes)
    spec = ReduceSpec(op, core_shape, from_end, x.dtype, x.dtype if is_narrowed else dtype, ddof)
    sharding = jax.typeof(x).sharding
    spec = spec._replace(partition=tuple(sharding.spec)[axes[0] :], mesh=sharding.mesh)
    may_be_empty = any(jax.core.min_dim(size, 1) != 1 for size in core_shape)  # b - 1 may be 0
    native = options.uses_native_kernels() and not may_be_empty
    primal = functools.partial(reduce_p.bind, spec=spec, native=native)
    if spec.is_differentiable:
        backward = functools.partial(bind_backward, spec=spec, native=native)
        forward = functools.partial(reduce_with_residuals, spec=spec, native=native)
        return apply_differentiably([x], primal, backward, forward, spec.num_results)
    results: Sequence[jax.Array] = primal(jax.lax.stop_gradient(x))
    return results


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4, 5))
def run_reduction(
    x: jax.Array,
    op: str,
    axes: tuple[int, ...],
    dtype: DType,
    keepdims: bool = False,
    ddof: float = 0,
) -> list[jax.Array]:
    """`axes` are sorted and not negative. `dtype` is that of the results."""
    if not axes:
        x, axes, keepdims = x[..., None], (x.ndim,), False
    reduce = functools.partial(_reduce, axes, ddof)
    if integers.would_cancel(op, x.dtype):
        results = integers.statistic(reduce, op, x, axes, dtype)
    else:
        results = reduce(op, x, dtype)
    results = [y.squeeze(() if keepdims else axes).astype(dtype) for y in results]
    return results if op in ("max", "min") else list(map(checked_for_nan, results))
