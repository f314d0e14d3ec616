"""Seeded random programs give the same results and gradients with `accelerate` as without."""

import functools
from collections import Counter

import jax
import numpy as np
import pytest

import baracuda_jax as bj
from tests.accelerate.random_programs import RandomProgram
from tests.fuse.running import Program
from tests.support.meshes import make_mesh
from tests.support.programs import collectives, compiled_text
from tests.support.seeds import seed_count, seeds

pytestmark = pytest.mark.usefixtures("exact_products")
COUNT = seed_count(60)
SPECS = [jax.P(("a", "b")), jax.P("a", "b"), jax.P("a", None, "b"), jax.P(None, None, "a")]

step = functools.partial(jax.value_and_grad, argnums=(0, 1), has_aux=True)
forced = functools.partial(bj.accelerate, force=True)


def checked_programs(seed, arguments, implementation="native", calls=1):
    """Checks both ways to accelerate a step, and returns their compiled programs."""
    model, oracle = RandomProgram(seed), RandomProgram(seed, is_oracle=True)
    print(model.names)
    expected = jax.device_get(jax.jit(step(oracle))(*arguments))
    largest = max(abs(each).max() for each in jax.tree.leaves(expected[1]))
    ours = [Program(implementation, f, calls) for f in (forced(step(model)), step(forced(model)))]
    for program in ours:
        for y, exact in zip(*map(jax.tree.leaves, (program(*arguments), expected)), strict=True):
            np.testing.assert_allclose(y, exact, rtol=1e-4, atol=1e-4 * largest, equal_nan=False)
    return [program.compiled for program in ours]


@pytest.mark.parametrize("seed", seeds(COUNT, 3))
def test_a_random_program(seed, one_device):
    checked_programs(seed, RandomProgram(seed).arguments)


@pytest.mark.parametrize("seed", seeds(COUNT // 6, 0))
def test_a_random_program_on_cuda(seed, one_device):
    checked_programs(seed, RandomProgram(seed).arguments, "on_cuda")


@pytest.mark.parametrize("seed", seeds(COUNT, 1))
def test_a_random_program_on_many_devices(seed):
    program, spec = RandomProgram(seed), SPECS[seed % len(SPECS)]
    with jax.set_mesh(make_mesh()):
        arguments = jax.device_put(program.arguments, (jax.P(), spec, jax.P(*spec[:2])))
        stock = collectives(compiled_text(step(program), *arguments))
        for compiled in checked_programs(seed, arguments, calls=0):
            added = Counter(collectives(compiled.as_text())) - Counter(stock)
            # A total may have more fields than XLA's, such as a maximum with its flag for NaN.
            assert set(added) <= {each for each in stock if each[0] == "all-reduce"}


def test_a_result_that_xla_shards_anew_is_not_gathered():
    test_a_random_program_on_many_devices(27)
