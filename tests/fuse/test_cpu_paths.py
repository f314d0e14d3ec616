"""Each path through the CPU's interpreter is taken, and agrees with NumPy in float64."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_jax import _native
from tests.fuse import cpu_cases
from tests.fuse.by_hand import NUMPY, TARGET, TYPES, Expression
from tests.fuse.cpu_cases import CASES
from tests.support.cpu_plans import assert_paths, needs_the_requested_instruction_set
from tests.support.requests import as_request
from tests.support.seeds import seed_count, seeds

pytestmark = needs_the_requested_instruction_set

LAYOUTS = {"rows": 1, "columns": 0}  # the reduced axis
each_layout = pytest.mark.parametrize("axis", LAYOUTS.values(), ids=LAYOUTS)


def request_of(e):
    return TARGET, *as_request(e.operands, e.results, e.attributes())


@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_path(case, dtype):
    e = CASES[case].expression(dtype)
    assert_paths([request_of(e)], CASES[case].facts)
    e.check()


@pytest.mark.parametrize("seed", seeds(seed_count(200), quick=10))
def test_random_domains(seed):
    rng = np.random.default_rng(seed)
    sizes = [1, 2, 3, 8, 15, 16, 17, 31, 32, 33, 48, 49, 127, 128, 129, 257, 2048, 2049, 16_385]
    extents = [math.inf]
    while math.prod(extents) > 300_000:
        extents = rng.choice(sizes, rng.integers(1, 5)).tolist()
    axes = range(len(extents))
    reduced, across = [axis for axis in axes if rng.random() < 0.5], []
    writers = [cpu_cases.norm, cpu_cases.softmax, cpu_cases.statistics, cpu_cases.strided]
    write = rng.choice(writers if reduced else [cpu_cases.affine, cpu_cases.strided])
    if len(extents) > 1 and 1 < extents[-1] <= 16_384 and rng.random() < 0.3:
        write, reduced, across = cpu_cases.norm_gradient, axes[-1:], axes[-rng.integers(2, 4) : -1]
    e = Expression(extents, reduced, across)
    write(e, rng.choice(["float32", "bfloat16", "float64"]))
    e.check(words=64)  # the largest of only a few sums may itself have cancelled


@pytest.mark.parametrize("case", ["map of rows", "rows", "softmax in pieces", "columns"])
def test_few_threads_read_ahead(case):
    e = CASES[case].expression("float32")
    request = request_of(e)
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


# An operation, one that takes its result, and the number of their other arguments.
PAIRS = [
    ("multiply_add", "multiply_add", 3, 2),
    ("multiply", "multiply", 2, 1),
    ("subtract", "subtract", 2, 1),
    ("add", "multiply", 2, 1),
    ("subtract", "multiply", 2, 1),
    ("multiply", "add", 2, 1),
    ("less", "select", 2, 2),
    ("equal", "select", 2, 2),
]


@pytest.mark.parametrize(("inner", "outer", "own", "others"), PAIRS)
def test_a_loop_for_two_operations_rounds_as_they_do(inner, outer, own, others):
    rng = np.random.default_rng(0)
    shapes = (5, 77), (5, 1), (1, 77)
    arrays = [[np.float32(rng.normal(size=s)) for s in shapes] for _ in range(own + others)]
    if inner == "equal":
        arrays[:own] = [[np.int32(array) for array in each] for each in arrays[:own]]
    patterns, composed = list(itertools.product(range(len(shapes)), repeat=own + others)), 0
    for first in range(0, len(patterns), 81):
        e, wanted = Expression(shapes[0]), []
        loads = [[e.load(array) for array in each] for each in arrays]
        for pattern in patterns[first : first + 81]:
            nodes, values = (
                [side[i][k] for i, k in enumerate(pattern)] for side in (loads, arrays)
            )
            e.store(e.node(inner, *nodes[:own]).then(outer, *nodes[own:]))
            wanted.append(NUMPY[outer](NUMPY[inner](*values[:own]), *values[own:]))
        composed += _native.plan_cpu(*request_of(e), 2)["composed"]
        for got, each in zip(e.run(), wanted, strict=True):
            assert_array_equal(got, np.broadcast_to(each, got.shape))
    assert 0 < composed < len(patterns)


@each_layout
@pytest.mark.parametrize("length", [21, 3001])
def test_a_sum_of_products_rounds_as_if_they_were_stored(axis, length):
    a, b = np.random.default_rng(0).normal(size=(2, 19, length)).astype(np.float32)
    e, x = along(axis, a)
    y, products = (e.load(each if axis else each.T) for each in (b, a * b))
    e.store_rows((x * y).reduce(), products.reduce())
    if axis:
        e.across = (0,)
        e.store_sum_across(x * y)
        e.store_sum_across(products)
    assert_paths([request_of(e)], {"composed": 1 + axis})
    results = e.run()
    for composed, apart in zip(results[::2], results[1::2], strict=True):
        assert_array_equal(composed, apart)
