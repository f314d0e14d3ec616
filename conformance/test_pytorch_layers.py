"""PyTorch's samples for softmax, norms and cross-entropy: values, types and all gradients."""

import math

import jax
import numpy as np
import pytest
import torch

from conformance.exclusions import is_left_out
from conformance.execution import run_on
from conformance.rounding import assert_within_rounding
from conformance.selection import choose_layer_runs
from conformance.torch_layers import COUNTERPARTS, arguments_of
from conformance.torch_samples import layer_samples

RUNS = list(choose_layer_runs(each for each in layer_samples() if not is_left_out(each)))


def test_every_op_runs():
    assert {sample.op for sample, _ in RUNS} == set(COUNTERPARTS)


def has_gradient(sample, name):
    """PyTorch gives none to running statistics, or to the weights of classes."""
    names = ("x", "target") if sample.op == "cross_entropy" else ("x", "weight", "bias")
    return name in names and arguments_of(sample)[name].is_floating_point()


def call_pytorch(sample, tensors):
    arguments = arguments_of(sample) | tensors
    if sample.op == "rms_norm":  # its default depends on the type
        arguments.setdefault("eps", torch.finfo(sample.input.dtype).eps)
    positional = [arguments.pop(name) for name in list(arguments)[: 1 + len(sample.args)]]
    return sample.oracle(*positional, **arguments)


def run_pytorch(sample, tensors):
    """Returns `dy` in the result's type, and the result and the gradients free of rounding."""
    dtype = call_pytorch(sample, jax.tree.map(torch.clone, tensors)).numpy().dtype
    wide = jax.tree.map(lambda t: t.double().clone() if t.is_floating_point() else t, tensors)
    leaves = {name: wide[name].requires_grad_() for name in wide if has_gradient(sample, name)}
    y = call_pytorch(sample, wide)
    # PyTorch lets the cotangent of a masked log-probability, which is a constant, reach its row.
    dy = np.where(y.isinf(), 0, np.random.default_rng(0).normal(size=y.shape)).astype(dtype)
    y.backward(torch.from_numpy(dy).double())
    return dy, y.detach().numpy(), {name: leaf.grad.numpy() for name, leaf in leaves.items()}


def gains_of(op, arguments):
    """The factors from `dy` to the terms of a norm's gradients, which may nearly cancel."""
    x, weight = arguments["x"], arguments.get("weight")
    if "norm" not in op or not x.size:
        return {}
    if op == "batch_norm":
        rows = x.swapaxes(0, 1).reshape(x.shape[1], -1)
    elif "normalized_shape" in arguments:
        rows = x.reshape(-1, math.prod(arguments["normalized_shape"]))
    else:
        rows = x.reshape(len(x) * arguments.get("num_groups", x.shape[1]), -1)
    squares = (rows**2).mean(1) if op == "rms_norm" else rows.var(1)
    spread = np.sqrt(squares.min() + arguments.get("eps", 1e-5))
    scale = 1 if weight is None else abs(weight).max()
    return {"x": scale / spread, "weight": abs(x).max() / spread}


@pytest.mark.parametrize(
    ("sample", "implementation"), RUNS, ids=[f"{sample.name}-{name}" for sample, name in RUNS]
)
def test_sample(sample, implementation):
    arguments = arguments_of(sample)
    tensors = {name: each for name, each in arguments.items() if torch.is_tensor(each)}
    arrays = jax.tree.map(torch.Tensor.numpy, tensors)
    dy, exact, exact_gradients = run_pytorch(sample, tensors)

    def forward_and_backward(arrays, dy):
        def forward(leaves):
            return COUNTERPARTS[sample.op](**(arguments | arrays | leaves))

        y, vjp = jax.vjp(forward, {name: arrays[name] for name in exact_gradients})
        return y, *vjp(dy)

    kernels = 2 if arrays["x"].size else 0  # an empty input needs none
    with jax.enable_x64(dy.dtype == np.float64):
        y, gradients = run_on(implementation, forward_and_backward, arrays, dy, kernels=kernels)

    assert (y.dtype, y.shape) == (dy.dtype, exact.shape)
    assert_within_rounding(y, exact, exact[np.isfinite(exact)])
    for name, gradient in gradients.items():
        assert (gradient.dtype, gradient.shape) == (arrays[name].dtype, arrays[name].shape)
        exact = exact_gradients[name]
        gain = gains_of(sample.op, arguments | arrays).get(name, 1)
        assert_within_rounding(gradient, exact, np.append(exact, gain * dy))
