"""Runs a function on one backend, and proves that it was that one."""

import contextlib

import jax
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import on_cuda
from tests.support.covering import slow

everywhere = pytest.mark.parametrize("implementation", ["native", "lax", slow("on_cuda")])


def run(implementation, target, function, *arrays):
    """With kernels, the program must call a target whose name starts with `target`."""
    is_lax = implementation == "lax"
    is_wide = any(np.asarray(each).dtype.itemsize == 8 for each in jax.tree.leaves(arrays))
    with (
        jax.enable_x64(is_wide),
        bj.options(implementation="lax" if is_lax else "native"),
        on_cuda() if implementation == "on_cuda" else contextlib.nullcontext() as emulator,
    ):
        compiled = jax.jit(lambda *x: function(*x)).lower(*arrays).compile()
        if emulator is None:  # it has no custom calls, and fails if no kernel ran
            assert (f'custom_call_target="{target}' in compiled.as_text()) != is_lax
        return jax.tree.map(np.asarray, compiled(*arrays))


def all_passes(function):
    """(x, dy, *others) to inference, training, and the gradient of `x`."""

    def passes(x, dy, *others):
        y, vjp = jax.vjp(lambda x: function(x, *others), x)
        return function(x, *others), y, *vjp(dy)

    return passes


def tangent_of(function):
    """(x, t) to the tangent of the function's result."""
    return lambda x, t: jax.jvp(function, [x], [t])[1]
