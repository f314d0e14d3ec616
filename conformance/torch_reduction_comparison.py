"""Computes one reduction sample's values and gradient with PyTorch and with us."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from conformance.execution import run_on
from conformance.torch_reductions import COUNTERPARTS


class Results(NamedTuple):
    values: list  # `var_mean` has two
    gradient: Any


def _call(function, sample, x):
    """A sample's `dtype` is always that of its input, so it follows `x`."""
    kwargs = sample.kwargs | ({"dtype": x.dtype} if "dtype" in sample.kwargs else {})
    return jax.tree.leaves(function(x, *sample.args, **kwargs))


def _call_oracle(sample, x):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*degrees of freedom is <= 0")  # the empty samples
        return _call(sample.oracle, sample, x)


def run_pytorch(sample):
    """Returns the result types, `dys` if there is a gradient, and results free of rounding."""
    x = sample.input
    ys = _call_oracle(sample, x)
    dtypes = [y.numpy().dtype for y in ys]
    if not ys[0].is_floating_point():
        return dtypes, None, Results([y.numpy() for y in ys], None)

    leaf = x.double().detach().requires_grad_()
    ys = _call_oracle(sample, leaf)
    values = [y.detach().numpy() for y in ys]
    if not x.is_floating_point():
        return dtypes, None, Results(values, None)

    random = np.random.default_rng(0)
    dys = [random.normal(size=y.shape).astype(dtypes[0]) for y in ys]
    (dx,) = torch.autograd.grad(ys, leaf, [torch.from_numpy(dy).double() for dy in dys])
    return dtypes, dys, Results(values, dx.numpy())


def run_ours(sample, implementation, dys):
    x = sample.input.numpy()
    forward = functools.partial(_call, COUNTERPARTS[sample.op], sample)

    def forward_and_backward(x, dys):
        if dys is None:
            return Results(forward(x), None)
        ys, vjp = jax.vjp(forward, x)
        return Results(ys, *vjp(dys))

    passes = 1 if dys is None else 2
    kernels = passes if x.size else 0  # an empty input needs no kernel
    return run_on(implementation, forward_and_backward, x, dys, kernels=kernels)
