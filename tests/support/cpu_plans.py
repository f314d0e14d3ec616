"""The paths that the CPU planners choose for the native calls in a program."""

import contextlib
import os
from unittest import mock

import jax
import pytest

from baracuda_jax import _native
from tests.support.requests import as_request

THREAD_COUNTS = 2, 16  # a path's facts must hold for each
SEVERAL = range(2, 2**63)


def needs_instruction_set(name):
    is_missing = not _native.cpu_has_instruction_set(name)
    return pytest.mark.skipif(is_missing, reason=f"this processor lacks {name}")


# Without it, the extension would take a lesser one, and the tests would repeat another run.
needs_the_requested_instruction_set = needs_instruction_set(
    os.environ.get("BARACUDA_JAX_MAX_ISA") or "baseline"
)


@contextlib.contextmanager
def taking_paths(forward, backward=None, tangent=None):
    """Runs the block on the CPU, and asserts facts about each native call that it lowers.

    A fact's value may be a range. The block must lower a forward call, and a call of each other
    pass whose facts are given.
    """
    calls, ffi_lowering, ffi_call = [], jax.ffi.ffi_lowering, jax.ffi.ffi_call

    def record(target, operands, results, attributes):
        calls.append((target, *as_request(operands, results, attributes)))

    def recording_lowering(target, **options):
        def lower(ctx, *operands, **attributes):
            record(target, ctx.avals_in, ctx.avals_out, attributes)
            return ffi_lowering(target, **options)(ctx, *operands, **attributes)

        return lower

    def recording_call(target, result):  # for a test that calls a target directly
        def call(*operands, **attributes):
            record(target, operands, [result], attributes)
            return ffi_call(target, result)(*operands, **attributes)

        return call

    with (
        jax.default_device(jax.devices("cpu")[0]),
        mock.patch.multiple(jax.ffi, ffi_lowering=recording_lowering, ffi_call=recording_call),
    ):
        yield
    others = {"backward": backward, "tangent": tangent}
    assert_paths([call for call in calls if not any(name in call[0] for name in others)], forward)
    for name, facts in others.items():
        if facts is not None:
            assert_paths([call for call in calls if name in call[0]], facts)


def assert_paths(calls, facts):
    assert calls, "no such native call was lowered"
    for call in calls:
        for threads in THREAD_COUNTS:
            path = _native.plan_cpu(*call, threads)
            for name, wanted in facts.items():
                allowed = wanted if isinstance(wanted, range) else [wanted]
                assert name in path, f"{call[0]} takes {path}, which has no {name}"
                assert path[name] in allowed, f"{call[0]} takes {path}, not {name}={wanted}"
