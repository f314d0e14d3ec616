"""Each case takes its path through the kernels, and is right: on a GPU, or else in the emulator."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import emulated, on_cuda
from tests.reduce.cuda_cases import PATHS, several
from tests.support.compare import FLOATS
from tests.support.covering import quick_by_name
from tests.support.cuda_plans import assert_compiles, launches
from tests.support.reductions import DISCRETE, SMOOTH, STOCK, WHOLE, check_reduction, values_for

each_path = pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)


def planned(op, shape, axes, dtype, training=True):
    axis = axes[0] if "arg" in op else axes
    training = training and op in SMOOTH
    return launches(functools.partial(getattr(bj, op), axis=axis), shape, dtype, training=training)


def assert_takes(path, op):
    facts = planned(op, path.shape, path.axes, path.dtype, training=False)[0].facts
    for name, wanted in path.forward.items():
        assert wanted(facts[name]) if callable(wanted) else facts[name] == wanted, (name, facts)
    last = planned(op, path.shape, path.axes, path.dtype)[-1]
    assert last.function == f"backward_{path.backward}"


@each_path
def test_the_case_takes_its_path(path):
    assert_takes(path, "var")


@pytest.mark.slow
@each_path
def test_the_path_compiles(compiler, path):
    assert_compiles(planned("moments", path.shape, path.axes, path.dtype), 90)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "op"), list(enumerate(SMOOTH + DISCRETE)))
def test_every_op_and_type_compiles(compiler, number, op):
    types = [FLOATS[number % 4], [*WHOLE, "bool"][number % 9]]
    for i, (shape, dtype) in enumerate(zip([(3, 300_001), (3, 9001, 41)], types, strict=True)):
        assert_compiles(planned(op, shape, (1,), dtype), [75, 80, 90, 100][(number + i) % 4])


def check_path(path, op):
    kind = "ties" if op in ("min", "argmax") else "offset" if op == "moments" else "smooth"
    x = values_for(op, np.random.default_rng(0), path.shape, jnp.dtype(path.dtype), kind)
    with jax.enable_x64(path.dtype == "float64"):
        check_reduction(op, x, path.axes)


def check_bytes(path):
    x = np.random.default_rng(0).integers(-128, 128, path.shape, np.int8)
    results = jax.jit(lambda x: [f(x, path.axes) for f in (bj.sum, bj.min, bj.count_nonzero)])(x)
    for actual, function in zip(results, (np.sum, np.min, np.count_nonzero), strict=True):
        np.testing.assert_array_equal(actual, function(x, path.axes))


@pytest.mark.cover("values")
@each_path
@pytest.mark.parametrize("op", ["mean", "prod", "min", "norm2", "logsumexp", "moments", "argmax"])
def test_the_case_is_right_on_the_cpu(path, op):
    with jax.default_device("cpu"):
        check_path(path, op)


@each_path
def test_the_case_is_right_on_the_cpu_for_bytes(path):
    with jax.default_device("cpu"):
        check_bytes(path)


@pytest.mark.cover("values")
@each_path
@pytest.mark.parametrize("op", ["moments", "prod", "logsumexp"])
def test_the_path_is_right_on_cuda(path, op):
    assert_takes(path, op)
    with on_cuda():
        check_path(path, op)


@each_path
def test_each_element_counts_once_on_cuda(path):
    """Rounding would hide one element too few or too many in a long sum of floats."""
    with on_cuda(), jax.enable_x64(path.dtype == "float64"):
        check_reduction("count_nonzero", np.ones(path.shape, jnp.dtype(path.dtype)), path.axes)


@pytest.mark.cover("values")
@pytest.mark.parametrize("path", quick_by_name(PATHS, "odd rows of words", "columns of doubles"))
@pytest.mark.parametrize("op", ["mean", "min", "norm2", "argmax"])
def test_the_case_is_right_on_cuda(path, op):
    with on_cuda():
        check_path(path, op)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["odd rows", "columns of doubles"])
@pytest.mark.parametrize("op", SMOOTH)
def test_every_op_is_right_on_cuda(op, name):
    with on_cuda():
        check_path(PATHS[name], op)


@pytest.mark.parametrize("path", quick_by_name(PATHS, "tiny rows", "few odd lines"))
def test_the_case_is_right_on_cuda_for_bytes(path):
    with on_cuda():
        check_bytes(path)


@pytest.mark.parametrize("path", quick_by_name(PATHS, "a thread for a row", "few lines"))
def test_the_case_is_right_on_cuda_with_unaligned_buffers(path):
    with emulated(misalignment=1):
        check_path(path, "mean")


@pytest.mark.parametrize("path", quick_by_name(PATHS, "a thread for a row"))
def test_the_case_is_right_on_cuda_for_sm_75(path):
    with emulated(architecture=75):
        check_path(path, "min")


@pytest.mark.parametrize("winner", [9, np.nan])
def test_the_first_tie_wins_from_a_later_piece_on_cuda(winner):
    shape = (1, 300_001)
    facts = planned("argmax", shape, (1,), "float16")[0].facts
    round_elements = facts["Team"] * facts["Unroll"] * facts["Vector"]
    first = (facts["Pieces"] - 1) * round_elements + 5  # the next round is the first piece's
    x = np.zeros(shape, np.float16)
    x[0, [first, first + round_elements]] = winner
    assert several(facts["Pieces"])
    for device in (on_cuda(), jax.default_device("cpu")):
        with device:
            assert bj.argmax(x, 1) == first


def huge_row(dtype):
    """A shape of just over 256 MiB, whose last round is not whole."""
    return ((2**28 + 12432) // jnp.dtype(dtype).itemsize,)


HUGE_TOLERANCES = {"float32": 2e-6, "bfloat16": 2**-8, "float64": 1e-12}
each_huge_row = pytest.mark.parametrize(
    ("op", "dtype"),
    [*(("var", dtype) for dtype in HUGE_TOLERANCES), ("prod", "float32"), ("sum", "int64")],
)


@each_huge_row
def test_a_huge_row_is_unrolled_further(op, dtype):
    facts = planned(op, huge_row(dtype), (0,), dtype, training=False)[0].facts
    assert facts["Unroll"] == 8 and 1 < facts["Pieces"] <= 4096


@pytest.mark.slow
@each_huge_row
def test_a_huge_row_compiles(compiler, op, dtype):
    assert_compiles(planned(op, huge_row(dtype), (0,), dtype, training=False), 90)


@pytest.mark.parametrize("dtype", HUGE_TOLERANCES)
@pytest.mark.parametrize("op", ["sum", "min", "norm2", "logsumexp", "var", "argmax"])
def test_a_huge_row_is_right(gpu, op, dtype):
    with jax.enable_x64(dtype == "float64"):
        x = (jax.random.normal(jax.random.key(0), huge_row(dtype)) + 1).astype(dtype).at[-1].set(30)
        actual = getattr(bj, op)(x)
    with jax.enable_x64(True):
        expected = np.float64(jax.jit(lambda x: STOCK[op](x.astype(jnp.float64)))(x))
    tolerance = 0 if op in ("min", "argmax") else HUGE_TOLERANCES[dtype]
    np.testing.assert_allclose(np.float64(actual), expected, rtol=tolerance)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_huge_row_of_integers_is_right(gpu, dtype):
    x = np.random.default_rng(0).integers(-(2**30), 2**30, huge_row(dtype), dtype) | 1
    with jax.enable_x64(dtype == "int64"):
        results = jax.jit(lambda x: [f(x) for f in (bj.sum, bj.prod, bj.min, bj.argmax)])(x)
    expected = [x.sum(dtype=dtype), x.prod(dtype=dtype), x.min(), x.argmax()]
    np.testing.assert_array_equal(jax.device_get(results), expected)


def test_the_product_of_a_huge_row_is_right(gpu):
    rng = np.random.default_rng(0)
    x = rng.choice(np.float32([-1, 1]), huge_row("float32"))
    x[[*rng.integers(x.size, size=100), -1]] = 2
    assert bj.prod(x) == x.prod(dtype=np.float64)


@each_path
def test_the_batch_changes_no_kernel(path):
    axes = tuple(axis - len(path.shape) for axis in path.axes)
    sources = [
        [launch.source for launch in planned("var", (*batch, *path.shape), axes, path.dtype)]
        for batch in ((), (3, 501))
    ]
    assert sources[0] == sources[1]


@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 200_000), 1), ((2, 256, 256, 256), 0), ((9999, 512), 0)]
)
@pytest.mark.parametrize("op", ["sum", "var"])
def test_one_sample_is_divided_among_many_warps(op, shape, axis):
    first = planned(op, shape, (axis,), "float32", training=False)[0]
    assert first.blocks >= 32 and first.blocks * first.threads >= 128 * 32


@pytest.mark.parametrize("shape", [(8, 50_257), (8, 128_256), (1, 200_000), (1, 1_000_000)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", ["sum", "var", "logsumexp", "argmax"])
def test_few_long_rows_leave_a_thread_little_to_load(op, dtype, shape):
    first = planned(op, shape, (1,), dtype, training=False)[0]
    assert np.prod(shape) * jnp.dtype(dtype).itemsize <= first.blocks * first.threads * 192


@pytest.mark.parametrize(("channels", "kernels"), [(8, 2), (512, 1)])
def test_many_outputs_of_a_sample_save_the_second_launch(channels, kernels):
    assert len(planned("var", (64, channels, 784), (0, 2), "float32", training=False)) == kernels


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2**27,), (0,)), ((32768, 4096), (0,)), ((600, 2**18), (0,)), ((2048, 50257), (1,))],
)
def test_scratch_is_under_a_hundredth_of_the_input(gpu, shape, axes):
    x = jax.ShapeDtypeStruct(shape, jnp.bfloat16)
    memory = jax.jit(lambda x: bj.moments(x, axes)).lower(x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < memory.argument_size_in_bytes / 100
