"""Ports a pooling head from PyTorch, and checks that outputs and gradients match."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

import baracuda_jax as bj


def torch_head(x: torch.Tensor) -> torch.Tensor:
    x = functional.max_pool2d(x, 3, 2, ceil_mode=True)
    x = functional.avg_pool2d(x, 3, 1, 1)
    pyramid = [functional.adaptive_avg_pool2d(x, size).flatten(1) for size in (1, 3, 6)]
    return torch.cat([*pyramid, x.amax((2, 3)), x.std((2, 3))], 1)


def jax_head(x: jax.Array) -> jax.Array:
    x = bj.max_pool2d(x, 3, 2, ceil_mode=True)
    x = bj.avg_pool2d(x, 3, 1, 1, count_include_pad=True)  # PyTorch counts padding by default
    pyramid = [bj.adaptive_avg_pool2d(x, size).reshape(len(x), -1) for size in (1, 3, 6)]
    spread = bj.std(x, (2, 3), ddof=1)  # and corrects a variance
    return jnp.concatenate([*pyramid, bj.max(x, (2, 3)), spread], 1)


features = np.random.default_rng(0).standard_normal((4, 16, 28, 38), np.float32)

tensor = torch.tensor(features, requires_grad=True)
expected = torch_head(tensor)
expected.square().sum().backward()

outputs = jax.jit(jax_head)(features)
gradient = jax.jit(jax.grad(lambda x: jnp.square(jax_head(x)).sum()))(features)

for name, ours, theirs in ("Outputs", outputs, expected), ("Gradients", gradient, tensor.grad):
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4, atol=1e-5)
    print(f"{name} of shape {ours.shape} match PyTorch's")
