"""Binds the pooling primitive, once a public function has checked its arguments."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from baracuda_jax._core import options
from baracuda_jax._core.autodiff import apply_differentiably
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._core.sharding import align_operands
from baracuda_jax._pooling.positions import indices_from_offsets
from baracuda_jax._pooling.primitives import (
    derivative_spec,
    pool_backward_p,
    pool_p,
    pool_with_residuals,
)
from baracuda_jax._pooling.specs import PoolSpec


def sharded_channels(x: jax.Array, core_rank: int, channels_last: bool) -> tuple[Any, ...]:
    """Returns the core sharding that a pool needs: only last channels may stay sharded."""
    return (*[None] * (core_rank - 1), jax.typeof(x).sharding.spec[-1] if channels_last else None)


@functools.partial(jax.jit, static_argnums=0)
def pool_by_spec(spec: PoolSpec, x: jax.Array, *samples: jax.Array) -> Any:
    """Returns `y`, or `(y, indices)` if `spec` saves the winners."""
    if spec.output_dtype == jnp.float64 and jnp.issubdtype(x.dtype, jnp.floating):
        # The input's type sets the kernel's accumulator, so a float64 result needs a float64 input.
        x, spec = x.astype(jnp.float64), spec._replace(input_dtype=spec.output_dtype)
    native = options.uses_native_kernels()
    core = sharded_channels(x, spec.core_rank, spec.channels_last)
    cores = [core, *[core[-1:]] * len(samples)]  # samples have their channels first
    operands = align_operands([x, *map(jax.lax.stop_gradient, samples)], spec.core_rank, cores)
    y, *offsets = apply_differentiably(
        operands,
        functools.partial(pool_p.bind, spec=spec, native=native),
        functools.partial(pool_backward_p.bind, spec=derivative_spec(spec), native=native),
        functools.partial(pool_with_residuals, spec=spec, native=native),
    )
    y = y if spec.reducer.selects else checked_for_nan(y)
    return (y, indices_from_offsets(spec, *offsets, *operands[1:])) if offsets else y
