"""Seeded random functions, fused, against the same functions in plain JAX in float64."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.fuse.compare import is_float
from tests.fuse.random_functions import RandomFunction
from tests.fuse.running import Failures, assert_near, run, types_of
from tests.support.seeds import seed_count, seeds

COUNT = seed_count(120)


def all_passes(function, has_tangents):
    def passes(operands, cotangents, tangents):
        def of_floats(floats):
            return function(*(floats.get(number, each) for number, each in enumerate(operands)))

        floats = {number: operands[number] for number in tangents}
        results, vjp = jax.vjp(of_floats, floats)
        found = {"inference": of_floats(floats), "training": results, "gradient": vjp(cotangents)}
        if has_tangents:
            found["tangent"] = jax.jvp(of_floats, [floats], [tangents])[1]
        return found

    return passes


def check(implementation, seed):
    drawn, random = RandomFunction(seed), np.random.default_rng(seed)
    print(drawn)
    elements = math.prod(drawn.shape)

    def ours(*operands):
        results = drawn(bj, drawn.dtype, *operands)
        return [y.astype(dtype) for y, dtype in zip(results, drawn.result_types, strict=True)]

    def exact(*operands):
        return drawn(jnp, "float64", *operands)

    with types_of(drawn.dtype):
        results = jax.eval_shape(
            lambda *operands: drawn(jnp, drawn.dtype, *operands), *drawn.operands
        )
    cotangents = [
        (random.normal(size=y.shape) * math.sqrt(elements / y.size)).astype(dtype)
        for y, dtype in zip(results, drawn.result_types, strict=True)
    ]
    tangents = {
        number: random.normal(size=operand.shape).astype(operand.dtype)
        for number, operand in enumerate(drawn.operands)
        if is_float(operand)
    }
    arrays = drawn.operands, jax.tree.map(np.asarray, cotangents), tangents
    has_tangents = seed % 3 == 0 and "custom_vjp" not in drawn.steps
    with types_of(drawn.dtype):
        actual = run(implementation, all_passes(bj.fuse(ours), has_tangents), *arrays)
    # The gradient of a max compares values that XLA computes twice. A GPU may round them apart.
    with jax.enable_x64(True), jax.default_device("cpu"):
        wide = jax.tree.map(lambda a: a.astype(np.float64) if is_float(a) else a, arrays)
        expected = jax.tree.map(np.asarray, jax.jit(all_passes(exact, has_tangents))(*wide))

    with Failures() as failures:
        for name in expected:
            likes = jax.tree.leaves(tangents if name == "gradient" else cotangents)
            sides = map(jax.tree.leaves, (actual[name], expected[name]))
            for number, (y, exact_y, like) in enumerate(zip(*sides, likes, strict=True)):
                # A gradient sums this many terms of about 1, which may cancel.
                terms = max(1, elements / y.size) if name == "gradient" else 1
                magnitude = 2 * (abs(exact_y).max() + math.sqrt(terms))
                with failures.of(f"{name} {number}"):
                    assert_near(y, exact_y, magnitude, like.dtype, drawn.dtype)


@pytest.mark.parametrize("seed", seeds(COUNT, 5))
def test_a_random_function(seed):
    check("native", seed)


@pytest.mark.parametrize("seed", seeds(COUNT // 2, 1))
def test_a_random_function_in_lax(seed):
    check("lax", seed)


@pytest.mark.parametrize("seed", seeds(COUNT // 2, 1))
def test_a_random_function_on_cuda(seed):
    check("on_cuda", seed)
