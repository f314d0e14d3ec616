"""A case for each way that a chain takes through the GPU's map kernel.

Any machine checks that a case takes its path, and runs it: on a GPU, or else in the emulator.
"""

import functools
import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_jax import quant
from tests.emulator.devices import emulated, on_cuda
from tests.support import fixed_point as exact
from tests.support.compare import FLOATS, assert_rounded_once
from tests.support.cuda_plans import assert_compiles, launches
from tests.support.seeds import seeds

# The accumulator's shape and type, a value's shape, how it is loaded, and the kernel's constants.
PATHS = [
    ((40_000,), "int32", (), "Uniform", {"Vector": 8, "Unroll": 4, "Batch": 4, "IsChecked": 1}),
    ((9003,), "int8", (9003,), "Run", {"Vector": 8, "HasTail": 1}),
    ((3,), "int32", (), "Uniform", {"HasTail": 1, "blocks": 1}),
    ((1,), "int32", (), "Uniform", {"IsChecked": 0}),
    ((301, 64), "int32", (64,), "Run", {"Spacing": 1024, "HasTail": 0}),
    ((37, 24), "uint8", (24,), "Run", {"Vector": 8}),
    ((301, 64), "int16", (301, 1), "Uniform", {}),
    ((3001, 3), "int32", (3,), "Gathered", {"Spacing": 1536}),
    ((9, 1001), "int32", (1001,), "Gathered", {"Spacing": 8008, "HasTail": 1}),
    ((5, 12, 49), "int32", (12, 1), "Gathered", {}),
    ((3, 5, 7, 8), "uint16", (3, 1, 7, 1), "Uniform", {}),
    ((2, 3, 2052), "int32", (2, 1, 2052), "Run", {"Vector": 4, "Unroll": 8}),
    ((2, 40, 64), "int32", (2, 1, 64), "Run", {"Slab": 2560}),
]
each_path = pytest.mark.parametrize(
    ("shape", "dtype", "of_value", "access", "facts"), PATHS, ids=str
)


def steps_for(shape, of_value):
    rng = np.random.default_rng(0)
    scalers = [quant.Scaler(1.25, "zero"), quant.Scaler(-(2.0**-9), "odd")]
    return [quant.Add(exact.draw(rng, of_value, "int16")), *map(quant.Scale, scalers)]


def planned(shape, dtype, steps, result="int8"):
    [launch] = launches(
        lambda x: quant.apply(x, *steps, dtype=result), shape, dtype, training=False
    )
    return launch


@each_path
def test_the_case_takes_its_path(shape, dtype, of_value, access, facts):
    launch = planned(shape, dtype, steps_for(shape, of_value))
    view = r"ViewOf<(\w+), 0, cuda::BufferOf<1, .*?>, \w+, 0, (\d)"
    lanes, chunk = re.search(view, launch.source).groups()
    assert access == ("Uniform" if lanes == "1" else "Gathered" if chunk == "0" else "Run")
    assert launch.facts.items() >= facts.items()


@pytest.mark.slow
@each_path
def test_the_path_compiles(shape, dtype, of_value, access, facts, compiler):
    assert_compiles([planned(shape, dtype, steps_for(shape, of_value))], 90)


@functools.cache
def case(shape, dtype, of_value):
    """An accumulator, steps, and their exact result as int32."""
    x, steps = exact.draw(np.random.default_rng(1), shape, dtype), steps_for(shape, of_value)
    x.flat[:: max(x.size // 2, 1)] = np.iinfo(dtype).max  # where an int32 then overflows
    return x, steps, exact.chain(x, steps, np.int32)


def saturated(array, dtype):
    return array.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


@each_path
def test_the_path_is_exact_on_cuda(shape, dtype, of_value, access, facts):
    x, steps, expected = case(shape, dtype, of_value)
    with on_cuda():
        assert_array_equal(quant.apply(x, *steps, dtype=np.int8), saturated(expected, np.int8))
    with emulated(misalignment=1):  # and with a result that seldom saturates
        assert_array_equal(quant.apply(x, *steps, dtype=np.int32), expected)


@pytest.mark.parametrize("seed", seeds(40, quick=4))
def test_random_chains_are_exact_on_cuda(seed):
    rng, overflow = np.random.default_rng(seed), "saturate" if seed % 3 else "wrap"
    shape, dtype = (3, 5, int(rng.choice([7, 8]))), rng.choice(["int32", "int32", *exact.WORDS])
    steps, x = exact.random_steps(rng, shape), exact.draw(rng, shape, rng.choice(exact.WORDS))
    with on_cuda():
        y = quant.apply(x, *steps, dtype=dtype, overflow=overflow)
        assert_array_equal(y, exact.chain(x, steps, dtype, overflow), strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_chain_of_floats_is_right_on_cuda(dtype):
    rng = np.random.default_rng(0)
    x, scale, bias = (exact.draw(rng, shape, dtype) for shape in ((37, 24), (24,), (37, 1)))
    steps = [quant.Mul(scale), quant.Add(bias), quant.Max(0)]
    magnitude = abs(np.float64(x) * np.float64(scale)) + abs(np.float64(bias))
    with on_cuda(), jax.enable_x64(dtype == "float64"):
        y = quant.apply(x, *steps, dtype=dtype)
        assert_rounded_once(y, exact.chain(x, steps), magnitude, x.dtype)


@each_path
def test_the_case_is_exact_at_any_alignment(shape, dtype, of_value, access, facts):
    x, (add, *others), wide = case(shape, dtype, of_value)
    expected = saturated(wide, np.int16)
    assert_array_equal(quant.apply(x, add, *others, dtype=np.int16), expected)

    @jax.jit
    def of_slices(x, v):  # XLA may pass a slice in place
        step = quant.Add(v[1:].reshape(of_value))
        return quant.apply(x[1:].reshape(shape), step, *others, dtype=np.int16)

    assert_array_equal(of_slices(*(np.insert(a.ravel(), 0, 0) for a in (x, add.v))), expected)


@pytest.mark.cover("values")
@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
@pytest.mark.parametrize("dtype", ["int32", "float16", "bfloat16", "float64"])
def test_every_step_compiles(dtype, architecture, compiler):
    v = np.ones(8, jax.numpy.dtype(dtype))
    kinds = quant.Add, quant.Sub, quant.SubFrom, quant.Mul, quant.Min, quant.Max
    mixed = quant.Scale([quant.Scaler(3, policy) for policy in ("even", "odd") * 4])
    steps = [*(kind(v) for kind in kinds), quant.AddOuter(v, v), quant.Scale(0.1), mixed]
    tiny = [quant.AddOuter(v, v), quant.Scale(3 * 2.0**-63)]
    assert_compiles([planned((8, 8), dtype, each, dtype) for each in (steps, tiny)], architecture)


def test_a_kernel_serves_any_batch_and_any_scale():
    first, second = (
        planned((rows, 64), "int32", [quant.Add(np.arange(64)), quant.Scale(scale)])
        for rows, scale in ((1000, 0.1), (70_001, 0.003))
    )
    assert first.source == second.source


def test_huge_arrays_get_wide_indices(compiler):
    launch = planned((2**20, 4099), "int8", [quant.Add(np.arange(4099))])
    assert launch.facts["Index"] == "i64"
    assert_compiles([launch], 90)
