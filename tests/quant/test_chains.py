"""`apply` and `matmul` with random chains of steps, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from baracuda_jax import quant
from baracuda_jax.quant import _xla_products
from tests.support import fixed_point as exact
from tests.support.fixed_point import WORDS, draw, random_steps
from tests.support.matmul_cases import check_integers
from tests.support.programs import COLLECTIVE
from tests.support.seeds import seed_count, seeds

pytestmark = pytest.mark.cover("pairs", lax=1)

SEEDS = seeds(seed_count(40), quick=16)
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def random_shape(rng):
    rows, columns = rng.choice([1, 2, 5, 6, 13, 50]), rng.choice([1, 3, 16, 17, 64, 100])
    return (*rng.choice([1, 2, 3], rng.integers(3)).tolist(), int(rows), int(columns))


def random_factors(rng, shape, types):
    *batch, m, n = shape
    k = int(rng.choice([1, 3, 4, 31, 64, 130]))
    shared = [rng.choice(["a", "b", "neither"]) for _ in batch]
    a, b = (
        [1 if s == name else size for s, size in zip(shared, batch, strict=True)] for name in "ab"
    )
    return draw(rng, (*a, m, k), rng.choice(types)), draw(rng, (*b, k, n), rng.choice(types))


def assert_near(y, expected, dtype):
    assert y.dtype == jnp.dtype(dtype)
    error = 1e-12 if dtype == "float64" else 2e-5
    rounding, size = float(jnp.finfo(dtype).eps), np.abs(expected).max()
    assert_allclose(np.float64(y), expected, rtol=rounding, atol=error * max(size, 1))


@pytest.mark.cover("pairs", lax=2)
@pytest.mark.parametrize("seed", SEEDS)
def test_integer_chains(seed, implementation):
    rng, overflow = np.random.default_rng(seed), "saturate" if seed % 3 else "wrap"
    shape, dtype = random_shape(rng), rng.choice(["int32", "int32", *WORDS])
    steps, acc = random_steps(rng, shape), draw(rng, shape, rng.choice(WORDS))
    a, b = random_factors(rng, shape, WORDS[:2])
    p = draw(rng, [(), (shape[-2], 1), (*shape[:-1], 1)][rng.integers(3)], a.dtype)
    q = draw(rng, [(), shape[-1:], (*shape[:-2], 1, shape[-1])][rng.integers(3)], b.dtype)

    @jax.jit
    def both(acc, a, b, p, q, steps):
        result = {"dtype": dtype, "overflow": overflow}
        fused = quant.matmul(a, b, *steps, a_zero_point=p, b_zero_point=q, **result)
        return quant.apply(acc, *steps, **result), fused

    sources = acc, exact.product(a, b, p, q)
    for y, source in zip(both(acc, a, b, p, q, steps), sources, strict=True):
        assert_array_equal(y, exact.chain(source, steps, dtype, overflow), strict=True)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_float_chains(seed, implementation, x64):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), str(rng.choice(FLOATS[1:]))
    types = FLOATS if dtype == "float64" else FLOATS[:3]
    steps, acc = random_steps(rng, shape, types), draw(rng, shape, rng.choice(types))
    a, b = random_factors(rng, shape, types)
    assert_near(quant.apply(acc, *steps, dtype=dtype), exact.chain(acc, steps), dtype)
    expected = exact.chain(exact.product(a, b), steps)
    assert_near(quant.matmul(a, b, *steps, dtype=dtype), expected, dtype)


@pytest.mark.cover("pairs", lax=0)
@pytest.mark.parametrize(
    "sizes",
    [(2, 7, 3), (34, 3, 150), (30, 77, 8), (2, 2053, 3), (1024, 2048, 2048), (1201, 2003, 1801)],
    ids=str,
)
def test_small_and_large_products(sizes, implementation):
    """XLA's own int8 product is wrong on the first three, on a GPU."""
    check_integers(sizes, ("uint8", "int8"))


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("depth", [65535, 65536, 131071])
def test_the_deepest_products_that_fit_in_int32(depth, implementation):
    rng = np.random.default_rng(0)
    a, b = draw(rng, (9, depth), "int8"), draw(rng, (depth, 5), "int8")
    a[3], a[5], b[:, 1] = 0, -128, -128
    assert_array_equal(quant.matmul(a, b), exact.product(a, b))


def test_a_gpu_without_autotuning(gpu, implementation):
    """JAX 0.11.2 then takes a tiling that doubles every int8 product of XLA's."""
    rng = np.random.default_rng(0)
    a, b = draw(rng, (2, 550, 2000), "int8"), draw(rng, (2000, 2000), "int8")
    for part in a[:, 1:], a[:, :9]:
        program = jax.jit(quant.matmul).lower(part, b).compile({"xla_gpu_autotune_level": 0})
        assert_array_equal(program(part, b), exact.product(part, b))


def test_a_deep_product_holds_few_partial_results():
    a, b = (jax.ShapeDtypeStruct(shape, np.int8) for shape in ((8192, 2**17), (2**17, 8192)))
    with bj.options(implementation="lax"):
        memory = jax.jit(quant.matmul).lower(a, b).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8 * (a.size + b.size)


@pytest.mark.cover("all")
def test_parts_that_are_added_in_a_loop(mesh, monkeypatch):
    monkeypatch.setattr(_xla_products, "_MOST_PARTIAL_SUMS", 0)
    rng = np.random.default_rng(0)
    a, b = draw(rng, (2, 4, 3001), "uint8"), draw(rng, (3001, 6), "int8")
    on_shards = jax.shard_map(quant.matmul, in_specs=(jax.P("a"), jax.P()), out_specs=jax.P("a"))
    with jax.set_mesh(mesh), bj.options(implementation="lax"):
        for function in quant.matmul, on_shards:
            program = jax.jit(function).lower(jax.device_put(a, jax.P("a")), b).compile()
            assert_array_equal(program(a, b), exact.product(a, b))
            assert " while(" in program.as_text() and not COLLECTIVE.search(program.as_text())


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("rows", [1, 7, 300])
@pytest.mark.parametrize(("left", "right"), [(255, -128), (255, 127), (-128, -128), (255, 255)])
@pytest.mark.parametrize("k", [64, 33000])
def test_no_sum_saturates_or_rounds_on_the_way(rows, left, right, k, implementation):
    a, b = (
        np.full(shape, value, np.uint8 if value > 127 else np.int8)
        for shape, value in (((rows, k), left), ((k, 8), right))
    )
    a[:, 0] = b[0] = 1  # an odd sum, which float32 cannot hold
    assert_array_equal(quant.matmul(a, b), np.full((rows, 8), (k - 1) * left * right + 1))


def test_the_product_of_255_and_minus_128(implementation):
    y = quant.matmul(np.full((2, 64), 255, np.uint8), np.full((64, 3), -128, np.int8))
    assert_array_equal(y, np.full((2, 3), -2088960, np.int32), strict=True)


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
@pytest.mark.parametrize(
    ("a", "b"),
    [((0, 3), (3, 2)), ((7, 0), (0, 2)), ((1, 0), (0, 1)), ((2, 3), (3, 0)), ((0, 2, 3), (3, 4))],
)
def test_empty_axes(a, b, dtype, implementation):
    y = quant.matmul(np.ones(a, dtype), np.ones(b, dtype), quant.Add(5), quant.Scale([2] * b[1]))
    assert_array_equal(y, np.full((*a[:-1], b[1]), 10))
    assert_array_equal(quant.apply(y, quant.Sub(np.ones(b[1], int))), y - 1)


@pytest.mark.parametrize("step", [quant.Min, quant.Max])
def test_nan_propagates_from_either_side(step, implementation):
    y = quant.apply([np.nan, 1, 2], step([1, np.nan, 2]))
    assert_array_equal(y, [np.nan, np.nan, 2])


@pytest.mark.parametrize("rows", [1, 7])
def test_a_nan_stays_in_its_row_and_column(rows, implementation):
    a, b = np.ones((2, rows, 5), np.float32), np.ones((5, 3), np.float32)
    a[1, 0, 0], b[0, 1] = np.nan, np.inf
    for columns in (slice(None), slice(1)):
        with np.errstate(invalid="ignore"):
            assert_array_equal(quant.matmul(a, b[:, columns]), a @ b[:, columns])


def test_halves_accumulate_in_float32(implementation):
    a, b = jnp.ones((8, 4096), jnp.bfloat16), jnp.ones((4096, 8), jnp.bfloat16)
    y = quant.matmul(a, b, quant.Add(1), quant.Sub(4096))
    assert_array_equal(y, jnp.ones((8, 8), jnp.bfloat16), strict=True)


def test_halves_with_a_partly_shared_batch(implementation):
    rng = np.random.default_rng(0)
    a, b = draw(rng, (2, 3, 32, 64), "bfloat16"), draw(rng, (1, 3, 64, 8), "bfloat16")
    for y in quant.matmul(a, b), jax.vjp(quant.matmul, a, b)[0]:
        assert_near(y, exact.product(a, b), "bfloat16")


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
@pytest.mark.parametrize("most", [30, 31])  # 2**31 is no int32
def test_a_left_shift_for_each_column(most, overflow, implementation):
    acc, step = np.int32([[1] * 3, [-1] * 3, [6] * 3]), quant.ShiftLeft(np.array([0, 4, most]))
    expected = exact.narrowed(exact.wide(acc) << [0, 4, most], np.int32, overflow)
    assert_array_equal(quant.apply(acc, step, overflow=overflow), expected)


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("rounding", exact.POLICIES)
def test_a_right_shift_for_each_column(rounding, implementation):
    bits = [0, 1, 7, 31]
    scalers = [quant.Scaler(2.0**-each, rounding) for each in bits]
    acc = np.stack([exact.hard_inputs(np.random.default_rng(0), s, 40) for s in scalers], 1)
    y = quant.apply(acc, quant.RoundingShiftRight(bits, rounding))
    assert_array_equal(y, exact.scaled(acc, scalers))


def test_the_longest_chain():
    scalers = [quant.Scaler(1.5, "even"), quant.Scaler(-1.25, "odd")]
    a, b = np.uint8([[1, 2], [3, 4]]), np.uint8([[5, 6], [7, 8]])
    for step in quant.Scale(scalers), quant.AddMatMul(a, b):
        y = quant.matmul(a, b, *[step] * 32, a_zero_point=1, b_zero_point=2)
        assert_array_equal(y, exact.chain(exact.product(a, b, 1, 2), [step] * 32))
