"""Each library's way to run a workload, forward or forward + backward."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from benchmarks.layers import Layer
from benchmarks.workloads import Pool


class Contender(NamedTuple):
    call: Callable[[], Any]  # enqueues the work, and returns what `both_passes` does
    wait: Callable[[Any], Any] = jax.block_until_ready
    to_jax: Callable[[Any], jax.Array] = jnp.asarray


def both_passes(layer: Layer) -> Any:
    """Jitted. It gives y, then dx if there is a dy, then any indices."""

    def with_indices(x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        y, *indices = jax.tree.leaves(layer(x))
        return y, indices

    @jax.jit
    def run(x: jax.Array, dy: jax.Array | None) -> tuple[jax.Array, ...]:
        if dy is None:
            return tuple(jax.tree.leaves(layer(x)))
        y, vjp, indices = jax.vjp(with_indices, x, has_aux=True)
        return y, *vjp(dy), *indices

    return run


def in_jax(run: Any, x: jax.Array, dy: jax.Array | None) -> Contender:
    return Contender(lambda: run(x, dy))


def in_torch(pool: Pool, channels_last: bool, x: jax.Array, dy: jax.Array | None) -> Contender:
    """PyTorch on the same memory. It has no 1-D channels-last pooling, so 1-D runs as 2-D."""
    import torch

    unit = len(pool.window) == 1
    window = (1,) * unit + pool.window
    padding = (0,) * unit + pool.each_axis(pool.padding)
    function = getattr(torch.nn.functional, f"{pool.op}_pool{len(window)}d")
    arguments = {
        "max": (window, pool.stride, padding),
        "avg": (window, pool.stride, padding, False, False),  # padding is not counted
        "lp": (2, window, pool.stride),
    }.get(pool.op, (window,))

    def to_torch(array: jax.Array) -> Any:
        tensor = torch.from_dlpack(array.block_until_ready())
        if unit:
            tensor = tensor.unsqueeze(1 if channels_last else 2)
        return tensor.movedim(-1, 1) if channels_last else tensor

    def to_jax(tensor: Any) -> jax.Array:
        tensor = tensor.detach().squeeze(2) if unit else tensor.detach()
        tensor = tensor.movedim(1, -1) if channels_last else tensor
        # Flat, because the stride of an axis of size 1 is arbitrary, and would become a layout.
        return jax.dlpack.from_dlpack(tensor.contiguous().view(-1)).reshape(tensor.shape)

    source = to_torch(x).requires_grad_(dy is not None)
    cotangent = None if dy is None else to_torch(dy)

    def call() -> tuple[Any, ...]:
        y = function(source, *arguments)
        return (y,) if cotangent is None else (y, *torch.autograd.grad(y, source, cotangent))

    return Contender(call, lambda _: torch.cuda.synchronize() if source.is_cuda else None, to_jax)
