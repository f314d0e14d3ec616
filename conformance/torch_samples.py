"""PyTorch's own samples for its pooling ops, reductions and layers, on the CPU."""

import dataclasses
import functools
import re
import warnings
from collections.abc import Callable

import torch
from torch.nn import functional

from conformance.torch_layers import COUNTERPARTS as LAYERS
from conformance.torch_reductions import COUNTERPARTS as REDUCTIONS

# PyTorch's test helpers probe for optional packages, which warn when absent or out of date.
with warnings.catch_warnings(action="ignore"):
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

torch.set_num_threads(1)  # the samples are tiny, and every core has a worker

# Unsigned sums are signed in PyTorch alone, so no unsigned type is here.
_REDUCTION_TYPES = "float64", "float32", "int32", "int8", "bool"


@dataclasses.dataclass(frozen=True)
class Sample:
    """The call `oracle(input, *args, **kwargs)`. A gradient is with respect to `input`."""

    op: str
    label: str
    oracle: Callable
    input: torch.Tensor
    args: tuple
    kwargs: dict

    @property
    def name(self):
        return f"{self.op}-{self.label}"

    @property
    def rank(self):
        return int(re.search(r"(\d)d", self.op)[1])


def _with_random_samples(sample):
    """Most fractional samples leave the draw to PyTorch, but both sides need the same one."""
    draw = torch.rand(*sample.input.shape[: -sample.rank], sample.rank, dtype=torch.float32)
    return dataclasses.replace(sample, kwargs={"_random_samples": draw.double()} | sample.kwargs)


def _max_pool2d_backward(
    dy, indices, input_shape, kernel_size, stride, padding, dilation, ceil_mode
):
    geometry = kernel_size, stride or kernel_size, padding, dilation, ceil_mode
    x = dy.new_zeros(input_shape)
    return torch.ops.aten.max_pool2d_with_indices_backward(dy, x, *geometry, indices)


def _with_random_cotangent(sample):
    """OpInfo pools `x` and sends ones back, which would hide a `dy` read from the wrong place."""
    geometry = {name: value for name, value in sample.kwargs.items() if name != "return_indices"}
    y, indices = functional.max_pool2d(sample.input, **geometry, return_indices=True)
    args = indices, tuple(sample.input.shape)
    dy = torch.randn_like(y)
    return Sample(sample.op, sample.label, _max_pool2d_backward, dy, args, geometry)


def _centered_logsumexp(x, dim, keepdim):
    """PyTorch's gradient is `exp(x - result)`, which is off by 300 epsilons for `x` near 1000."""
    peak = x.detach().amax(dim, keepdim=True)
    y = torch.logsumexp(x - peak, dim, keepdim)
    return y + peak.reshape(y.shape)


def _centered_logcumsumexp(x, dim):
    """Its gradient has the same fault. Each prefix is centred on its own peak."""
    if x.ndim == 0:
        return x + 0
    prefixes = (x.narrow(dim, 0, n + 1) for n in range(x.shape[dim]))
    return torch.cat([_centered_logsumexp(each, dim, True) for each in prefixes], dim)


def _op_samples(info, dtype, prefix=""):
    op = info.name.removeprefix("nn.functional.")
    for number, given in enumerate(info.sample_inputs_func(info, "cpu", dtype, False)):
        label = f"{prefix}{info.variant_test_name}{number}"
        sample = Sample(op, label, info.op, given.input, given.args, given.kwargs)
        if op.startswith("fractional"):
            sample = _with_random_samples(sample)
        elif op.endswith("backward"):
            sample = _with_random_cotangent(sample)
        elif op == "logsumexp" and dtype == torch.float64:
            sample = dataclasses.replace(sample, oracle=_centered_logsumexp)
        elif op == "logcumsumexp" and dtype == torch.float64:
            sample = dataclasses.replace(sample, oracle=_centered_logcumsumexp)
        elif op in ("cummax", "cummin"):  # without the indices
            sample = dataclasses.replace(sample, oracle=lambda *args: info.op(*args).values)
        yield sample


def _lp_module_samples(info):
    """OpInfo has no Lp op. `LPPool{n}d` takes the same arguments as `lp_pool{n}d`."""
    op = f"lp_pool{info.name[-2:]}"
    oracle = getattr(functional, op)

    def oracle_of_magnitudes(x, *args, **kwargs):
        return oracle(x.abs(), *args, **kwargs)

    inputs = info.module_inputs_func(info, "cpu", torch.float64, False, False)
    for number, given in enumerate(inputs):
        call = *given.forward_input.args, given.constructor_input.args
        keywords = given.constructor_input.kwargs
        yield Sample(op, f"{number}", oracle, *call, keywords)
        yield Sample(op, f"magnitudes{number}", oracle_of_magnitudes, *call, keywords)


def _seeded(generators):
    samples = []
    for generator in generators:
        torch.manual_seed(0)
        samples += generator
    return samples


@functools.cache
def pooling_samples():
    """In float64, which a run casts to its own type."""
    ops = [_op_samples(info, torch.float64) for info in op_db if "pool" in info.name]
    modules = [_lp_module_samples(info) for info in module_db if "LPPool" in info.name]
    return _seeded(ops + modules)


@functools.cache
def reduction_samples():
    """In each type that PyTorch's op takes, since its samples depend on the type."""
    return _seeded(
        _op_samples(info, getattr(torch, name), f"{name}-")
        for info in op_db
        for name in _REDUCTION_TYPES
        if info.name in REDUCTIONS and getattr(torch, name) in info.dtypes
    )


def _with_smoothing(samples):
    """OpInfo never smooths labels."""
    for sample in samples:
        yield sample
        if sample.op == "cross_entropy" and "weight" not in sample.kwargs:
            kwargs = sample.kwargs | {"label_smoothing": 0.25}
            yield dataclasses.replace(sample, label=f"{sample.label}-smoothed", kwargs=kwargs)


@functools.cache
def layer_samples():
    """Of softmax, the norms and cross-entropy."""
    return _seeded(
        _with_smoothing(_op_samples(info, getattr(torch, name), f"{name}-"))
        for info in op_db
        for name in ("float64", "float32")
        if info.name.removeprefix("nn.functional.") in LAYERS
        and info.variant_test_name != "without_cudnn"  # the same samples
    )
