"""Context managers under which the public functions run their CUDA kernels."""

import contextlib
import functools
from unittest import mock

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.interpreters import mlir

from baracuda_jax._core.lowering import define_lowering
from baracuda_jax._core.primitive import LOWERINGS
from tests.emulator.kernels import Device, run_call

# Part of the key of JAX's caches, which keeps emulated programs apart from plain ones.
_IS_EMULATED = jax.make_user_context(False)
_active = []  # the device and its launches so far, where XLA's threads can see them


def _run(target, attributes, aliases, _, results, *operands):
    [(device, launches)] = _active
    arrays = ([np.asarray(each) for each in side] for side in (operands, results))
    launches += run_call(device, target, attributes, *arrays, aliases)


def _callback_lowering(target, operand_output_aliases=None, **_):
    def lower(ctx, *operands, **attributes):
        call = buffer_callback(
            functools.partial(_run, target, attributes, operand_output_aliases), list(ctx.avals_out)
        )
        return mlir.lower_fun(call)(ctx, *operands)

    return lower


def _lower_for_cuda(lowering, platform, *arguments, **parameters):
    return lowering.lower("cuda", *arguments, **parameters)


@contextlib.contextmanager
def _cuda_rules_on_the_cpu():
    for each in LOWERINGS:
        define_lowering(each.primitive, functools.partial(_lower_for_cuda, each))
    try:
        with mock.patch.object(jax.ffi, "ffi_lowering", _callback_lowering):
            yield
    finally:
        for each in LOWERINGS:
            define_lowering(each.primitive, each.lower)


@contextlib.contextmanager
def emulated(**device):
    """Runs the kernels on the host, and gives a list that collects their launches.

    The keywords are the fields of `Device`. It fails if no kernel ran.
    """
    launches = []
    _active.append((Device(**device), launches))
    try:
        with _IS_EMULATED(True), _cuda_rules_on_the_cpu(), jax.default_device("cpu"):
            yield launches
    finally:
        _active.pop()
    assert launches, "no CUDA kernel ran"


def on_cuda():
    """Runs the kernels on the GPU if there is one, and else on the host."""
    return contextlib.nullcontext() if jax.default_backend() == "gpu" else emulated()
