"""Runs a fused function on one implementation, and proves that it was that one."""

import contextlib
from itertools import cycle, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import on_cuda
from tests.support.compare import FLOATS, assert_rounded_once
from tests.support.covering import slow

# Stands in for the fixture `implementation`, and adds the CUDA kernels to the long sweep.
everywhere = pytest.mark.parametrize("implementation", ["native", "lax", slow("on_cuda")])


def in_types(places, crossed):
    """Parametrizes `place` and `dtype`.

    The `crossed` places come in every float type. The others, which only the long sweep runs,
    take the types in turn.
    """
    others = [name for name in places if name not in crossed]
    pairs = [*product(crossed, FLOATS), *zip(others, cycle(["float32", "bfloat16", "float64"]))]
    cases = [
        pytest.param(
            places[name], dtype, id=f"{name}-{dtype}", marks=[pytest.mark.slow] * (name in others)
        )
        for name, dtype in pairs
    ]
    return pytest.mark.parametrize(("place", "dtype"), cases)


class Program:
    """Compiles at its first call. With kernels, it must make at least `calls` fused calls."""

    def __init__(self, implementation, function, calls=1):
        self.implementation, self.function, self.calls = implementation, function, calls
        self.compiled = None

    def __call__(self, *arrays):
        is_lax = self.implementation == "lax"
        device = on_cuda() if self.implementation == "on_cuda" else contextlib.nullcontext()
        with bj.options(implementation="lax" if is_lax else "native"), device as emulator:
            if self.compiled is None:
                self.compiled = jax.jit(self.function).lower(*arrays).compile()
                calls = self.compiled.as_text().count('custom_call_target="baracuda_fuse_v1"')
                if emulator is None:  # it has no custom calls, and fails if no kernel ran
                    assert calls == 0 if is_lax else calls >= self.calls
            return jax.tree.map(np.asarray, self.compiled(*arrays))


def run(implementation, function, *arrays, calls=1):
    return Program(implementation, function, calls)(*arrays)


def types_of(dtype):
    """A context in which JAX has that type."""
    return jax.enable_x64(jnp.dtype(dtype).itemsize == 8)


def assert_near(actual, exact, magnitude, dtype, accumulator=None):
    """As `assert_rounded_once`, but numbers near the subnormal ones may have become 0."""
    accumulator = accumulator or np.promote_types(dtype, np.float32)
    limits = np.finfo(accumulator)
    with np.errstate(all="ignore"):
        exact = np.asarray(exact, np.float64)
        magnitude = np.broadcast_to(magnitude, exact.shape).astype(np.float64)
        magnitude = np.nan_to_num(magnitude + limits.tiny / limits.eps)
        assert_rounded_once(actual, exact, magnitude, jnp.dtype(dtype), accumulator)


class Failures:
    """Goes on after a failed check, so that one compiled program can report on many cases."""

    def __init__(self):
        self.messages = []

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        assert kind or not self.messages, "\n".join(self.messages)

    @contextlib.contextmanager
    def of(self, name):
        try:
            yield
        except AssertionError as error:
            self.messages.append(f"{name}: {' '.join(str(error).split())[:400]}")
