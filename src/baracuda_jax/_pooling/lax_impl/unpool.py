"""The lax implementation of the unpooling primitives."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from baracuda_jax._pooling.lax_impl.arrays import per_plane
from baracuda_jax._pooling.specs import UnpoolSpec


def _claims(spec: UnpoolSpec, indices: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Decides which index owns each position of a plane: the last that points at it.

    Returns:
      The flat indices, the number of each, and the owner's number for each position, or -1.
    """
    flat = indices.ravel().astype(int)
    # JAX would count a negative index from the end, and wrap a huge one to 32 bits.
    flat = jnp.where((flat < 0) | (flat > spec.positions), spec.positions, flat)
    numbers = lax.iota(jnp.int32, flat.size)
    return flat, numbers, jnp.full(spec.positions, -1, jnp.int32).at[flat].max(numbers, mode="drop")


def _scatter(spec: UnpoolSpec, y: jax.Array, indices: jax.Array) -> jax.Array:
    *_, owners = _claims(spec, indices)
    return jnp.pad(y.ravel(), (1, 0))[owners + 1].reshape(spec.sizes)


def _gather(spec: UnpoolSpec, plane: jax.Array, indices: jax.Array) -> jax.Array:
    flat, numbers, owners = _claims(spec, indices)
    owns = owners.at[flat].get(mode="fill", fill_value=-1) == numbers
    return jnp.where(owns, plane.ravel().at[flat].get(mode="clip"), 0).reshape(spec.outputs)


def forward(spec: UnpoolSpec, y: jax.Array, indices: jax.Array) -> list[jax.Array]:
    scatter = functools.partial(_scatter, spec)
    return [per_plane(scatter, len(spec.sizes), spec.channels_last, y, indices)]


def backward(spec: UnpoolSpec, planes: jax.Array, indices: jax.Array) -> list[jax.Array]:
    gather = functools.partial(_gather, spec)
    return [per_plane(gather, len(spec.sizes), spec.channels_last, planes, indices)]
