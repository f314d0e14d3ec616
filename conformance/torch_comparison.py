"""Computes one pooling sample's values, indices and gradient with PyTorch and with us."""

from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from conformance.execution import run_on
from conformance.torch_functions import counterpart


class Results(NamedTuple):
    values: Any
    indices: Any
    gradient: Any


def _values_and_indices(output):
    return output if isinstance(output, tuple) else (output, None)


def _fewest_native_calls(sample):
    if sample.input.numel() == 0:
        return 0  # XLA removes a call whose results are empty
    if sample.op.endswith("backward"):
        return 1  # its gradient is a pool's second derivative, which has no kernel
    return 2  # forward and backward


def run_pytorch(sample, dtype):
    """Returns `x` and `dy` in `dtype`, and their results in float64, free of its rounding."""
    x = sample.input.numpy().astype(dtype)
    leaf = torch.from_numpy(x).double().requires_grad_()
    y, indices = _values_and_indices(sample.oracle(leaf, *sample.args, **sample.kwargs))
    dy = np.random.default_rng(0).normal(size=y.shape).astype(dtype)
    (dx,) = torch.autograd.grad(y, leaf, torch.from_numpy(dy).double())
    return x, dy, jax.tree.map(lambda tensor: tensor.detach().numpy(), Results(y, indices, dx))


def run_ours(sample, variant, x, dy):
    """Takes and returns channels-first arrays, whichever layout the op runs in."""
    channels_last = variant.layout == "channels_last"
    channels = -sample.rank - 1
    moved = -1 if channels_last else channels
    function = counterpart(sample.op, channels_last)

    def to_layout(array):
        return np.moveaxis(array, channels, moved)

    # Indices are positional and lie like `x`. Random samples are named and have one layout.
    args = [to_layout(each.numpy()) if torch.is_tensor(each) else each for each in sample.args]
    kwargs = {
        name: each.numpy() if torch.is_tensor(each) else each
        for name, each in sample.kwargs.items()
    }

    def forward_and_backward(x, dy):
        y, vjp, indices = jax.vjp(
            lambda x: _values_and_indices(function(x, *args, **kwargs)), x, has_aux=True
        )
        return Results(y, indices, *vjp(dy))

    arrays = to_layout(x), to_layout(dy)
    kernels = _fewest_native_calls(sample)
    results = run_on(variant.implementation, forward_and_backward, *arrays, kernels=kernels)
    return jax.tree.map(lambda array: np.moveaxis(array, moved, channels), results)
