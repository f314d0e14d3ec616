"""Each path through the CPU's interpreter is taken, and agrees with NumPy in float64."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_jax import _native
from tests.fuse.by_hand import TARGET, TYPES, Expression
from tests.fuse.cpu_cases import CASES
from tests.support.cpu_plans import assert_paths, needs_the_requested_instruction_set
from tests.support.requests import as_request

pytestmark = needs_the_requested_instruction_set

LAYOUTS = {"rows": 1, "columns": 0}  # the reduced axis
each_layout = pytest.mark.parametrize("axis", LAYOUTS.values(), ids=LAYOUTS)


@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_path(case, dtype):
    e = CASES[case].expression(dtype)
    assert_paths([(TARGET, *as_request(e.operands, e.results, e.attributes()))], CASES[case].facts)
    e.check()


@pytest.mark.parametrize("case", ["map of rows", "rows", "softmax in pieces", "columns"])
def test_few_threads_read_ahead(case):
    e = CASES[case].expression("float32")
    request = TARGET, *as_request(e.operands, e.results, e.attributes())
    assert [_native.plan_cpu(*request, threads)["reads_ahead"] for threads in (2, 16)] == [1, 0]


def along(axis, rows):
    """An expression that reduces each of the rows in that layout, and their load."""
    x = rows if axis else rows.T
    e = Expression(x.shape, [axis])
    return e, e.load(x)


@pytest.mark.parametrize("columns", [3, 37])
def test_every_type_is_loaded_and_stored(columns):
    e = Expression((5, columns))
    for dtype in map(jnp.dtype, TYPES):
        values = e.rng.integers(-(2**15), 2**15, (5, 2 * columns)) // 7
        x = (values > 0 if dtype.kind == "b" else values).astype(dtype)
        for starts, steps in ([0, 1], [1, 1]), ([0, 1], [1, 2]), ([0, 2], [1, 0]):
            e.store(e.load(x, starts, steps), dtype)
    e.check(words=0)


@each_layout
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_reductions_of_integers(axis, dtype):
    info = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(info.min, info.max, (19, 2100), dtype)
    e, x = along(axis, x)
    e.store_rows(*(x.reduce(op) for op in ("sum", "max", "min", "xor")))
    e.store_rows(x.then("or", 7).reduce("product"), x.then("or", 5).reduce("and"))
    e.store_rows(x.then("and", 9).reduce("or"))
    e.check()


@each_layout
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_keeps_its_exponent_and_counts_apart(axis, dtype):
    x = np.random.default_rng(0).uniform(1e9, 2e9, (5, 2100)).astype(dtype)
    x[1, 7], x[2, 2099], x[3, :2], x[4, 100] = 0, np.inf, np.nan, -3
    e, loaded = along(axis, x)
    e.store_rows(*loaded.fields("product", 5))
    mantissa, exponent, *counts = (np.float64(field).ravel() for field in e.run())
    assert_array_equal(counts, [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 2, 0]])
    logarithms = np.log2(abs(mantissa)) + exponent
    assert_allclose(logarithms[::4], np.log2(abs(np.float64(x[::4]))).sum(1), rtol=0, atol=1e-5)
    assert_array_equal(np.sign(mantissa[::4]), [1, -1])


def statistics_of(axis, rows):
    e, x = along(axis, rows)
    e.store_rows(*x.fields("moments", 4), *x.fields("squares", 2), *x.fields("exponentials", 2))
    e.store_rows(x.reduce(), x.reduce("max"))
    return np.reshape(e.run(), (10, -1))


@each_layout
@pytest.mark.parametrize("length", [5, 300, 5000])
def test_statistics_of_any_size_beside_each_other(axis, length):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, length)) * 10.0 ** rng.integers(-30, 30, (20, 1))
    x[0], x[1], x[2, : length // 2], x[3, -1] = 0, 0.1, 0, 1e35
    x[4], x[5] = 1e4 + rng.normal(size=length), [0] + [-20] * (length - 1)
    x = np.float32(x)
    fields = statistics_of(axis, x)
    unit, centre, remainder, variance, other_unit, squares, peak, rest, *_ = np.float64(fields)
    wide = np.float64(x)
    assert (abs((centre + remainder) * unit - wide.mean(1)) <= 1e-6 * wide.std(1) + 1e-12).all()
    assert_allclose(variance * unit**2, (wide - wide[:, :1]).var(1), rtol=2e-6)
    assert_allclose(squares * other_unit**2, (wide**2).sum(1), rtol=2e-6)
    assert_array_equal(peak, x.max(1))
    assert_allclose(rest, np.sort(np.exp(wide - peak[:, None]))[:, :-1].sum(1), 3e-6, 3e-7)
    assert_allclose(rest[5], (length - 1) * np.exp(-20), rtol=3e-6)
    for part in slice(0, 2), slice(3, 6):  # two columns at least, or the layout would change
        assert statistics_of(axis, x[part]).tobytes() == fields[:, part].tobytes()
    if axis:
        assert statistics_of(axis, x[7:8]).tobytes() == fields[:, 7].tobytes()


@each_layout
def test_extremes_keep_a_nan(axis):
    x = np.random.default_rng(0).normal(size=(41, 41)).astype(np.float32)
    x[range(40), range(40)] = np.nan
    e, x = along(axis, x)
    e.store_rows(x.reduce("max"), x.reduce("min"))
    e.check(words=0)


@each_layout
def test_long_sums_stay_accurate(axis):
    e, x = along(axis, np.full((2, 1_000_000), 0.1, np.float32))
    e.store_rows(x.reduce())
    e.check(words=10)


def test_long_sums_across_rows_stay_accurate():
    e = Expression((300_000, 2), [1], [0])
    x = e.load(np.full(e.extents, 0.1, np.float32))
    e.store_sum_across(x / x.reduce() * 0.3)
    e.check(words=16)


def test_a_node_has_the_same_bits_hoisted_or_not():
    values = np.random.default_rng(0).uniform(0.1, 3, 45).astype(np.float32)
    e = Expression((45, 45))
    for x in values[:, None], values[None], np.tile(values, (45, 1)), values[:1, None]:
        y = e.load(x)
        for op in "exp", "rsqrt", "tanh", "erf", "log1p", "sin", "cbrt":
            y = y.then(op).then("multiply_add", y, 0.3)
        e.store(y)
    by_row, by_column, full, scalar = e.run()
    assert_array_equal(by_row.T, full)
    assert_array_equal(by_column, full)
    assert_array_equal(scalar, full[0, 0])
