"""Each library's way to run a workload, forward or forward + backward."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import baracuda_jax as bj
from benchmarks.workloads import Pool

Layer = Callable[[jax.Array], jax.Array]


class Contender(NamedTuple):
    call: Callable[[], Any]  # enqueues the work, and returns (y,) or (y, dx)
    wait: Callable[[Any], Any] = jax.block_until_ready
    to_jax: Callable[[Any], jax.Array] = jnp.asarray


def our_layer(pool: Pool, channels_last: bool) -> Layer:
    function = getattr(bj, f"{pool.op}_pool{len(pool.window)}d")
    return lambda x: function(
        x, pool.window, pool.stride, pool.padding, channels_last=channels_last
    )


def stock_layer(pool: Pool, channels_last: bool) -> Layer:
    """`lax.reduce_window`, as Flax calls it."""
    rank = len(pool.window)

    def full(pooled: tuple[Any, ...], other: Any) -> tuple[Any, ...]:
        return (other, *pooled, other) if channels_last else (other, other, *pooled)

    reduce = functools.partial(
        lax.reduce_window,
        window_dimensions=full(pool.window, 1),
        window_strides=full((pool.stride,) * rank, 1),
        padding=full(((pool.padding, pool.padding),) * rank, (0, 0)),
    )

    def layer(x: jax.Array) -> jax.Array:
        if pool.op == "max":
            return reduce(x, -np.inf, lax.max)
        # Without the barrier, XLA spends minutes folding the ones of a wide window.
        ones = lax.optimization_barrier(jnp.ones(full(pool.spatial, 1), x.dtype))
        return reduce(x, 0.0, lax.add) / reduce(ones, 0.0, lax.add)

    return layer


def in_jax(layer: Layer, x: jax.Array, dy: jax.Array | None) -> Contender:
    @jax.jit
    def run(x: jax.Array, dy: jax.Array | None) -> tuple[jax.Array, ...]:
        if dy is None:
            return (layer(x),)
        y, vjp = jax.vjp(layer, x)
        return y, *vjp(dy)

    return Contender(lambda: run(x, dy))


def in_torch(pool: Pool, channels_last: bool, x: jax.Array, dy: jax.Array | None) -> Contender:
    """PyTorch on the same memory. It has no 1-D channels-last pooling, so 1-D runs as 2-D."""
    import torch

    unit = len(pool.window) == 1
    window = (1,) * unit + pool.window
    padding = (0,) * unit + (pool.padding,) * len(pool.window)
    function = getattr(torch.nn.functional, f"{pool.op}_pool{len(window)}d")
    keywords = {"count_include_pad": False} if pool.op == "avg" else {}

    def to_torch(array: jax.Array) -> Any:
        tensor = torch.from_dlpack(array.block_until_ready())
        if unit:
            tensor = tensor.unsqueeze(1 if channels_last else 2)
        return tensor.movedim(-1, 1) if channels_last else tensor

    def to_jax(tensor: Any) -> jax.Array:
        tensor = tensor.detach().squeeze(2) if unit else tensor.detach()
        tensor = tensor.movedim(1, -1) if channels_last else tensor
        return jax.dlpack.from_dlpack(tensor.contiguous())

    source = to_torch(x).requires_grad_(dy is not None)
    cotangent = None if dy is None else to_torch(dy)

    def call() -> tuple[Any, ...]:
        y = function(source, window, pool.stride, padding, **keywords)
        return (y,) if cotangent is None else (y, *torch.autograd.grad(y, source, cotangent))

    return Contender(call, lambda _: torch.cuda.synchronize() if source.is_cuda else None, to_jax)
