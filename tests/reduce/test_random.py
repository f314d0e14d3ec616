"""Reductions over random shapes and axes, against a wide oracle and against stock JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support.compare import FLOATS
from tests.support.covering import quick
from tests.support.programs import compiled_text, native_calls
from tests.support.reductions import DISCRETE, SMOOTH, STOCK, WHOLE, check_reduction, values_for
from tests.support.seeds import seed_count, seeds

SEEDS = seed_count(60)
OPS = SMOOTH + DISCRETE
TYPES = [*FLOATS, *WHOLE, "bool"]
EXTENTS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 64, 67, 130, 257, 600, 2051, 9000, 70_001]


def random_axes(rng, op, most_elements=300_000):
    """A shape, and a tuple of its axes."""
    shape = []
    for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 5, 6])):
        room = most_elements // int(np.prod(shape))
        shape.insert(
            rng.integers(len(shape) + 1), int(rng.choice([n for n in EXTENTS if n <= room]))
        )
    axes = rng.permutation(len(shape)).tolist()
    if "arg" in op:
        return tuple(shape), tuple(axes[:1] if rng.random() < 0.8 else sorted(axes))
    return tuple(shape), tuple(axes[: rng.integers(rng.random() < 0.9, len(shape) + 2)])


@pytest.mark.cover("pairs", lax=3)
@pytest.mark.parametrize("seed", seeds(2 * SEEDS, quick=45))
def test_floats_are_rounded_once(seed, implementation):
    rng = np.random.default_rng(seed)
    op, dtype = OPS[seed % len(OPS)], jnp.dtype(FLOATS[seed % len(FLOATS)])
    shape, axes = random_axes(rng, op, 300_000 if implementation == "native" else 300)
    x = values_for(op, rng, shape, dtype, rng.choice(["smooth", "ties", "offset"]))
    with jax.enable_x64(dtype == "float64"):
        check_reduction(op, x, axes)


def any_values(rng, op, shape, dtype):
    if dtype in FLOATS:
        x = values_for(op, rng, shape, np.float64)
        special = rng.choice([np.nan, np.inf, -np.inf, 0], shape)
        return np.where(rng.random(shape) < rng.choice([0, 0.05]), special, x).astype(dtype)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < rng.choice([0.05, 0.5, 0.95]))
    if op in ("norm2", "logsumexp", "mean", "any", "all", "count_nonzero"):
        return np.asarray(
            rng.integers(0, 11, shape), dtype
        )  # jax.numpy squares in the input's type
    info = np.iinfo(dtype)
    x = np.asarray(rng.integers(info.min, info.max, shape, dtype, endpoint=True))
    return (
        x | (op == "prod")
        if rng.random() < 0.7
        else np.where(x % 2, *np.array([info.min, info.max], dtype))
    )


def assert_like(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if not jnp.issubdtype(actual.dtype, jnp.floating):
        return assert_array_equal(actual, expected)
    tolerance = 8 * max(float(jnp.finfo(actual.dtype).eps), 1e-6 if actual.itemsize == 4 else 1e-14)
    wide = (np.asarray(each).astype(np.float64) for each in (actual, expected))
    assert_allclose(*wide, rtol=tolerance, atol=tolerance)


CALLS_ON_64_BITS = {"mean": 2, "var": 2, "std": 2, "moments": 4}


@pytest.mark.cover("values")
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", TYPES)
def test_values_and_types_are_those_of_jax_numpy(op, dtype):
    rng = np.random.default_rng([OPS.index(op), TYPES.index(dtype)])
    shape, axes = random_axes(rng, op, 40 if op in ("norm2", "logsumexp") else 3000)
    axis = axes if "arg" not in op else axes[0] if len(axes) == 1 else None
    x = any_values(rng, op, shape, dtype)
    ours, stock = (
        functools.partial(function, axis=axis, keepdims=bool(len(shape) % 2))
        for function in (getattr(bj, op), STOCK[op])
    )

    def all_three(x):
        with bj.options(implementation="lax"):
            in_lax = ours(x)
        return ours(x), in_lax, stock(x)

    with jax.enable_x64("64" in dtype or rng.random() < 0.5):
        calls = CALLS_ON_64_BITS.get(op, 1) if dtype in ("int64", "uint64") else 1
        assert native_calls(all_three, x) == ["baracuda_reduce_v1"] * calls
        native, in_lax, expected = jax.jit(all_three)(x)
        if "arg" in op:  # on a GPU, jax.numpy may not pick the first NaN
            wide = x.astype(np.float64) if dtype in FLOATS else x
            expected = np.asarray(getattr(np, op)(wide, **stock.keywords), expected.dtype)
        jax.tree.map(assert_like, [native, in_lax], [expected] * 2)


@pytest.mark.parametrize("op", ["sum", "prod", "max", "min", *DISCRETE])
def test_exact_results_in_every_type(op, x64):
    """All types in one program, as rows and as columns, against NumPy."""
    rng = np.random.default_rng(OPS.index(op))
    types = [dtype for dtype in TYPES if dtype not in FLOATS or op not in ("sum", "prod")]
    arrays = [any_values(rng, op, shape, dtype) for dtype in types for shape in [(3, 67), (67, 35)]]

    @jax.jit
    def along_both_axes(arrays):
        return [[getattr(bj, op)(x, axis) for axis in (0, 1)] for x in arrays]

    for x, results in zip(arrays, along_both_axes(arrays), strict=True):
        wide = x.astype(np.float64) if x.dtype.name in FLOATS else x
        for axis, y in enumerate(results):
            expected = getattr(np, op)(wide, axis)
            assert_array_equal(np.asarray(y).astype(expected.dtype), expected, f"{x.dtype} {axis}")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("wide", [False, True], ids=["x32", "x64"])
def test_every_result_type(op, wide, strict_promotion):
    with jax.enable_x64(wide):
        for dtype in TYPES:
            x = jax.ShapeDtypeStruct((2, 3), jax.dtypes.canonicalize_dtype(dtype))
            with jax.numpy_dtype_promotion("standard"):
                expected = jax.eval_shape(STOCK[op], x)
            assert jax.eval_shape(getattr(bj, op), x) == expected, dtype


@pytest.mark.cover("pairs", lax=1)
@pytest.mark.parametrize("seed", seeds(SEEDS, quick=12))
def test_a_chosen_result_type(seed, implementation, x64):
    rng = np.random.default_rng(seed)
    op = ["sum", "prod", "mean"][seed % 3]
    given, wanted = rng.choice(TYPES), rng.choice(TYPES[:-1] if op == "mean" else TYPES)
    x = rng.choice([0, 1, 1, 1, 2, 3], (3, 5, 4)).astype(jnp.dtype(given))
    assert_like(getattr(bj, op)(x, 1, dtype=wanted), STOCK[op](x, 1, dtype=wanted))


@pytest.mark.cover("values")
@pytest.mark.parametrize("op", quick(OPS, "sum", "max", "logsumexp", "moments", "argmin", "all"))
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_empty_axes(op, dtype):
    x = jnp.zeros((2, 0, 3), dtype)
    for axis in (0, 1, None):
        ours, stock = (functools.partial(f, axis=axis) for f in (getattr(bj, op), STOCK[op]))
        if axis != 0 and op in ("max", "min", "argmax", "argmin"):
            for function in (ours, stock):
                with pytest.raises(ValueError, match=r"zero-size|empty"):
                    function(x)
            continue
        jax.tree.map(assert_like, ours(x), jax.jit(stock)(x))
        if op in SMOOTH and dtype in FLOATS:
            y, vjp = jax.vjp(ours, x)
            assert vjp(y)[0].shape == x.shape


@pytest.mark.parametrize("op", SMOOTH)
def test_an_empty_batch(op):
    y, vjp = jax.vjp(lambda x: getattr(bj, op)(x, 1), jnp.zeros((0, 70_000, 3)))
    assert (jax.tree.leaves(y)[0].shape, vjp(y)[0].shape) == ((0, 3), (0, 70_000, 3))


@pytest.mark.parametrize("axes", [(0,), (0, 2), (1, 3), (0, 1, 3)])
def test_no_axes_need_a_transposed_copy(axes):
    x = jnp.zeros((6, 7, 8, 9))
    text = compiled_text(lambda x, dy: jax.vjp(lambda x: bj.var(x, axes), x)[1](dy), x, x.sum(axes))
    assert " transpose(" not in text and " copy(" not in text and " fusion(" not in text


@pytest.mark.cover("pairs", lax=1)
@pytest.mark.parametrize("seed", seeds(SEEDS // 2, quick=8))
def test_trace(seed, implementation):
    rng = np.random.default_rng(seed)
    shape = rng.integers(seed % 5 > 0, 7, rng.integers(2, 5))
    x = rng.integers(0, 9, shape).astype(
        jnp.dtype(rng.choice(["bfloat16", "float32", "int8", "bool"]))
    )
    arguments = rng.integers(-4, 5), *(rng.permutation(x.ndim)[:2] - x.ndim * (seed % 2))
    assert_like(bj.trace(x, *arguments), jnp.trace(x, *map(int, arguments)))


@pytest.mark.cover("pairs", lax=1)
@pytest.mark.parametrize("seed", seeds(SEEDS // 2, quick=8))
def test_reduce_to(seed, implementation):
    rng = np.random.default_rng(seed)
    op, full = ["sum", "max", "min", "prod"][seed % 4], rng.integers(1, 5, rng.integers(0, 5))
    added = rng.integers(0, len(full) + 1)
    shape = [size if rng.random() < 0.5 else 1 for size in full[added:]]
    axes = tuple(i for i in range(len(full)) if i < added or shape[i - added] == 1)
    x = jnp.asarray(rng.integers(-2, 3, full), np.float32)

    @jax.jit
    def both(x):
        y, vjp = jax.vjp(lambda x: bj.reduce_to(x, shape, op), x)
        expected, expected_vjp = jax.vjp(lambda x: STOCK[op](x, axes).reshape(shape), x)
        return (y, vjp(y + 1)), (expected, expected_vjp(y + 1))

    jax.tree.map(assert_like, *both(x))
