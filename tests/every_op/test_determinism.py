"""The kernels give the same bits on every run, in every batch and on every CPU."""

import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from baracuda_jax import _native
from tests.fuse.cpu_cases import CASES as EXPRESSIONS
from tests.fuse.cpu_cases import every_function
from tests.support import digest, matmul_cases
from tests.support.compare import FLOATS, public_function
from tests.support.cpu_cases import POOLS, REDUCTIONS, ops_of
from tests.support.cpu_plans import needs_instruction_set
from tests.support.ops import OPS, each_op
from tests.support.programs import output_of, with_gradient


def bits(results):
    return [np.asarray(result).tobytes() for result in results]


@pytest.mark.cover("values")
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


@pytest.mark.cover("values")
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


def exact_programs(shift):
    """Functions and their arguments, by name. `shift` chooses the types that each one takes."""
    rng = np.random.default_rng(0)

    def training(function, x):
        # A cotangent that is given leaves XLA next to nothing to compile.
        def both(x, dy):
            y, vjp = jax.vjp(function, x)
            return y, *vjp(dy)

        y = jax.eval_shape(function, x)
        return both, (x, rng.standard_normal(y.shape, np.float32).astype(y.dtype))

    programs = {}
    for index, op in enumerate(OPS):
        x = op.large_input(jnp.dtype(FLOATS[(index + shift) % len(FLOATS)]))
        x[::7] *= jnp.finfo(x.dtype).tiny  # threads must agree on subnormals too
        programs[op.name] = training(op.function, x)
    for name, case in POOLS.items():
        x = rng.standard_normal(case.shape, np.float32)
        for op in ops_of(case):
            programs[f"{op}: {name}"] = training(public_function(op, case.geometry), x)
    for name, case in REDUCTIONS.items():
        x = rng.standard_normal(case.shape, np.float32)
        programs[name] = training(partial(bj.norm2, axis=case.axes), x)
    for index, (name, case) in enumerate(EXPRESSIONS.items()):
        expression = case.expression(FLOATS[(index + shift) % len(FLOATS)])
        programs[f"expression: {name}"] = expression, expression.operands
    functions = every_function()
    programs["functions"] = functions, functions.operands
    for index, (name, (sizes, _)) in enumerate(matmul_cases.PRODUCTS.items()):
        types = matmul_cases.BYTE_PAIRS[(index + shift) % len(matmul_cases.BYTE_PAIRS)]
        programs[name] = matmul_cases.integer_product(sizes, types)[:2]
    for index, (name, (*layer, _)) in enumerate(matmul_cases.CONVOLUTIONS.items()):
        types = matmul_cases.BYTE_PAIRS[(index + shift) % len(matmul_cases.BYTE_PAIRS)]
        programs[name] = matmul_cases.convolution(*layer, types)[:2]
    for has_one_shift in False, True:
        programs[f"rescaling {has_one_shift}"] = matmul_cases.rescaling(has_one_shift)[:2]
    return programs


@pytest.fixture(
    scope="module", params=[0, *(pytest.param(i, marks=pytest.mark.slow) for i in (1, 2, 3))]
)
def reference(request, tmp_path_factory):
    """One stored executable for all programs, the float products in it, and its results here."""
    shift, path = request.param, tmp_path_factory.mktemp("determinism") / "executable"
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        products = {
            name: matmul_cases.float_product(sizes, FLOATS[(index + shift) % len(FLOATS)])
            for index, (name, (sizes, _)) in enumerate(matmul_cases.PRODUCTS.items())
        }
        groups = exact_programs(shift), products
        arguments = [{name: program[1] for name, program in group.items()} for group in groups]

        def run_all(*arguments):
            return [
                {name: program[0](*own[name]) for name, program in group.items()}
                for group, own in zip(groups, arguments, strict=True)
            ]

        executable = jax.jit(run_all).lower(*arguments).compile()
        digest.store(path, executable, arguments)
        digests = [digest.digest(results) for results in executable(*arguments)]
    yield path, products, *digests
    path.unlink()


INSTRUCTION_SETS = ["baseline", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_amx"]


def processor(instruction_set, threads):
    marks = [needs_instruction_set(instruction_set)]
    if threads != 16 and instruction_set != _native.cpu_instruction_set():
        marks.append(pytest.mark.slow)
    return pytest.param(instruction_set, threads, marks=marks)


@pytest.mark.cover("all")
@pytest.mark.parametrize(
    ("instruction_set", "threads"),
    [processor(name, threads) for name in INSTRUCTION_SETS for threads in (1, 16)],
)
def test_instruction_sets_and_thread_counts_agree(reference, instruction_set, threads, tmp_path):
    path, products, exact_digests, product_digests = reference
    output_of(
        *("-m", "tests.support.digest", path, tmp_path / "results"),
        JAX_PLATFORMS="cpu",
        BARACUDA_JAX_MAX_ISA=instruction_set,
        NPROC=str(threads),  # the size of XLA's thread pool
    )
    used, digests, floats = pickle.loads((tmp_path / "results").read_bytes())
    assert used == instruction_set
    assert digests == exact_digests
    # Only float products may differ between instruction sets, as some fuse their multiply-adds.
    for name, product in products.items():
        product.check(floats[name])
    if instruction_set == _native.cpu_instruction_set():
        assert digest.digest(floats) == product_digests
