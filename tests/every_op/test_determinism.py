"""The native kernels give the same bits on every run and in every batch."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.support.cpu_cases import POOLS, REDUCTIONS
from tests.support.ops import OPS, each_op
from tests.support.programs import output_of, with_gradient


def bits(results):
    return [np.asarray(result).tobytes() for result in results]


@each_op
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_runs_and_batches_agree(op, dtype):
    function = jax.jit(with_gradient(op.function))
    x = op.large_input(dtype)
    results = [np.asarray(result) for result in function(x)]
    for _ in range(3):
        assert bits(function(x)) == bits(results)
    for part in (0, 1, len(x) - 1, slice(5, 12)):
        assert bits(function(x[part])) == bits(result[part] for result in results)
    # XLA may pass a slice in place, at any alignment.
    inner = jax.jit(lambda x: function(x[1:4]))(x)
    assert bits(inner) == bits(result[1:4] for result in results)


@pytest.mark.parametrize(
    ("sample", "channels_last"),
    [((7, 7), False), ((65, 65), False), ((301, 457), False), ((65, 67, 72), True)],
)
@pytest.mark.parametrize("size", [1, 6])
def test_shared_windows_keep_their_order_in_any_batch(sample, channels_last, size):
    def pool(x):
        return bj.adaptive_avg_pool2d(x, size, channels_last=channels_last)

    x = np.random.default_rng(0).normal(size=(19, *sample)).astype(np.float32)
    results = [np.asarray(result) for result in jax.jit(with_gradient(pool))(x)]
    for part in (18, slice(1, 4)):
        alone = jax.jit(lambda x, part=part: with_gradient(pool)(x[part]))(x)
        assert bits(alone) == bits(result[part] for result in results)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the process's CPU affinity")
def test_thread_counts_and_instruction_sets_agree():
    def digests(*arguments, **environment):
        command = ("-m", "tests.support.digest", *arguments)
        return output_of(*command, JAX_PLATFORMS="cpu", **environment).splitlines()

    expected = digests()
    assert len(expected) == 4 * len(OPS) + 2 * len(POOLS) + len(REDUCTIONS)
    assert digests("--one-core") == expected
    assert digests(BARACUDA_JAX_MAX_ISA="avx2", NPROC="16") == expected  # XLA's threads
    assert digests(BARACUDA_JAX_MAX_ISA="baseline") == expected
