"""Each way through the CUDA kernels of expressions. A case asserts that the planner takes it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import emulated, on_cuda
from tests.fuse.blocks import BLOCKS, Block, along, of, standardized, training
from tests.fuse.cpu_cases import CASES as EXPRESSIONS
from tests.support.covering import quick
from tests.support.cuda_plans import SHARED_BYTES, assert_compiles, launches_of


class Case(NamedTuple):
    block: Block
    shape: tuple
    facts: list  # each holds for some kernel of the forward or the backward pass


def rows(**facts):
    return {"kernel": "stages", "IsColumns": 0, **facts}


def columns(**facts):
    return {"kernel": "stages", "IsColumns": 1, **facts}


def across(**facts):
    return {"kernel": "across", **facts}


def mapped(**facts):
    return {"kernel": "evaluate", **facts}


MERGES = {"kernel": "merge_pieces"}
LAYER_NORM, SOFTMAX, LOSS = BLOCKS["layer_norm"], BLOCKS["softmax"], BLOCKS["cross_entropy"]
PLANES = Block(lambda x: bj.batch_norm(x)[0], lambda x: standardized(x, (0, 2)), "x")
EVERYTHING = of(lambda x: x / jnp.sqrt(jnp.mean(x * x)))
CHANNELS = Block(lambda x: bj.layer_norm(x, axis=1), lambda x: standardized(x, 1), "x")

CASES = {
    "a row for each thread": Case(SOFTMAX, (70, 4), [rows(Team=1)]),
    "rows within a warp": Case(LAYER_NORM, (75, 72), [rows(Team=4), across(), MERGES]),
    "rows of several warps": Case(LAYER_NORM, (37, 1544), [rows(Team=64), across(Team=128)]),
    "odd rows": Case(LAYER_NORM, (9, 101), [rows(Lanes=1), across(Lanes=1)]),
    "rows of a block": Case(BLOCKS["add_rms_norm"], (3, 5000), [rows(Team=320), across()]),
    "rows of a cluster": Case(SOFTMAX, (2, 20000), [rows(Cluster=4)]),
    "moments of a cluster": Case(LAYER_NORM, (2, 17000), [rows(Cluster=4), columns()]),
    "one row": Case(BLOCKS["log_softmax"], (1, 600), [rows(HasLaterStage=1)]),
    "streamed rows": Case(LOSS, (5, 4096), [rows(HasLaterStage=0, HasPieces=0), mapped(Slab=4096)]),
    "rows in pieces": Case(LOSS, (2, 70008), [rows(HasPieces=1), MERGES]),
    "odd rows in pieces": Case(LOSS, (3, 8193), [rows(Lanes=1, HasPieces=1), mapped(Vector=1)]),
    "planes": Case(PLANES, (5, 3, 200), [rows(Vectors=0, HasPieces=0)]),
    "planes in pieces": Case(PLANES, (70, 2, 1000), [rows(Vectors=0, HasPieces=1), MERGES]),
    "everything": Case(EVERYTHING, (300001,), [rows(HasPieces=1), mapped(HasTail=1)]),
    "a column for each thread": Case(along(1), (3, 5, 88), [columns(Team=1, HasLaterStage=1)]),
    "resident columns": Case(CHANNELS, (2, 21, 264), [columns(Team=8, HasLaterStage=1)]),
    "columns that are read again": Case(
        along(0), (200, 264), [columns(Vectors=0, HasLaterStage=1)]
    ),
    "narrow columns": Case(BLOCKS["batch_norm"], (700, 6), [columns(Team=64, HasPieces=0)]),
    "columns in pieces": Case(BLOCKS["batch_norm"], (1100, 256), [columns(HasPieces=1), MERGES]),
    "groups": Case(BLOCKS["group_norm"], (2, 600, 40), [columns(), rows(), mapped(Slab=24000)]),
    "differences": Case(of(lambda x: (jnp.diff(x) ** 2).sum(-1)), (30, 48), [rows(), mapped()]),
    "halves": Case(BLOCKS["gated"], (30, 48), [mapped(), columns()]),
}
QUICK = "rows within a warp", "rows of a cluster", "rows in pieces", "columns in pieces"
each_case = pytest.mark.parametrize("name", quick(list(CASES), *QUICK))


def kernels_of(case, dtype, architecture=90):
    types = case.block.types(case.shape, dtype)
    return launches_of(training(case.block.ours), *types, shared_limit=SHARED_BYTES[architecture])


def check(case, dtype, device, change=lambda x: x):
    x, *others = case.block.arguments(case.shape, jnp.dtype(dtype))
    arguments = [change(x), *others]
    floats = [each for each in arguments if each.dtype != np.int32]
    rng = np.random.default_rng(1)

    def both(function, floats, cotangents):
        y, vjp = jax.vjp(lambda *own: function(*own, *arguments[len(own) :]), *floats)
        return jax.tree.leaves((y, vjp(cotangents)))

    with jax.enable_x64(dtype == "float64"):
        types = jax.eval_shape(case.block.ours, *arguments)
        dy = jax.tree.map(lambda y: rng.normal(size=y.shape).astype(y.dtype), types)
        with device:
            results = jax.device_get(jax.jit(both, static_argnums=0)(case.block.ours, floats, dy))
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda each: each.astype(np.float64), (floats, dy))
        expected = jax.device_get(jax.jit(both, static_argnums=0)(case.block.plain, *wide))
    # The weights are float32, and the sum of x and r is rounded as it is returned.
    epsilon = max(float(jnp.finfo(dtype).eps), 1e-5)
    for result, wanted in zip(results, expected, strict=True):
        error = abs(result.astype(np.float64) - wanted).max()
        assert error <= epsilon * abs(wanted).max()


@pytest.mark.cover("all")
@pytest.mark.parametrize("name", CASES)
def test_the_planner_takes_the_path(name):
    planned = [each.facts for each in kernels_of(CASES[name], "bfloat16")]
    for wanted in CASES[name].facts:
        assert any(wanted.items() <= facts.items() for facts in planned), (wanted, planned)


@pytest.mark.parametrize(
    ("case", "blocks"),
    [
        (Case(LAYER_NORM, (1536, 4096), [across()]), 132),
        (Case(BLOCKS["batch_norm"], (7000, 512), [columns(HasPieces=1)]), 54),
    ],
    ids=["a few long rows", "columns of a few million elements"],
)
def test_work_is_not_left_to_a_few_blocks(case, blocks):
    [wanted] = case.facts
    found = [x.blocks for x in kernels_of(case, "bfloat16") if wanted.items() <= x.facts.items()]
    assert min(found) >= blocks


@pytest.mark.cover("values")
@each_case
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_results_on_cuda(name, dtype):
    check(CASES[name], dtype, on_cuda())


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions_that_no_function_gives_on_cuda(name):
    if jax.default_backend() != "gpu":
        pytest.skip("the emulator does not see direct calls")
    EXPRESSIONS[name].expression("float32").check()


@pytest.mark.parametrize(
    "name",
    quick(
        [
            "rows within a warp",
            "rows of several warps",
            "moments of a cluster",
            "resident columns",
            "planes in pieces",
            "columns in pieces",
        ],
        "rows of several warps",
    ),
)
def test_the_slow_path_on_cuda(name):
    """Some rows' squares overflow, beside rows whose squares do not."""

    def with_huge_rows(x):
        index = np.s_[:, 1] if "pieces" in name else np.s_[1]
        x[index] *= 1e25
        return x

    check(CASES[name], "float32", on_cuda(), with_huge_rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["rows within a warp", "streamed rows", "resident columns", "groups"]
)
def test_buffers_at_any_alignment(name):
    check(CASES[name], "bfloat16", emulated(misalignment=1))


@pytest.mark.slow
def test_a_gpu_without_clusters_reads_a_long_row_again():
    case = Case(LAYER_NORM, (2, 70000), [])
    [first, *_] = kernels_of(case, "float32", 80)
    assert first.facts["Team"] * first.facts["Unroll"] < first.facts["Vectors"]
    check(case, "float32", emulated(architecture=80))


@pytest.mark.parametrize(
    "name",
    quick(
        [
            "rows within a warp",
            "rows of several warps",
            "rows in pieces",
            "resident columns",
            "groups",
        ],
        "rows within a warp",
    ),
)
def test_a_sample_has_the_same_bits_alone_on_cuda(name):
    block, shape, _ = CASES[name]
    arguments = block.arguments(shape, jnp.bfloat16)
    last = [
        each if kind == "w" else each[-1:]
        for each, kind in zip(arguments, block.operands, strict=True)
    ]
    with on_cuda():
        together, alone = (
            jax.device_get(jax.jit(training(block.ours))(*x)) for x in (arguments, last)
        )
    for whole, own in zip(together[:2], alone[:2], strict=True):
        assert whole[-1:].tobytes() == own.tobytes()


@pytest.mark.cover("values")
@each_case
@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_nvrtc_compiles_the_kernels(name, architecture, compiler):
    dtype = {75: "float64", 80: "float16", 90: "bfloat16"}[architecture]
    assert_compiles(kernels_of(CASES[name], dtype, architecture), architecture)
