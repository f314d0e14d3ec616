"""Segment reductions of small inputs with known answers, of special values, and at random."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.scan.compare import values_for
from tests.segment.compare import OPS, TARGET, check_segments, draw_ids
from tests.support.backends import all_passes, everywhere, run
from tests.support.compare import FLOATS
from tests.support.seeds import seed_count, seeds

inf, nan = np.inf, np.nan
KNOWN = {  # the rows of segment 0, its result, and their gradient
    "ties share": ("max", [3, 1, 3], 3, [0.5, 0, 0.5]),
    "all -inf": ("max", [-inf, -inf], -inf, [0.5, 0.5]),
    "a NaN": ("min", [1, nan], nan, [nan, nan]),
    "one zero": ("prod", [2, 0, 3], 0, [0, 6, 0]),
    "two zeros": ("prod", [0, 0, 3], 0, [0, 0, 0]),
    "a product that underflows": ("prod", [1e-30, 1e-30], 0, [1e-30, 1e-30]),
    "a product that overflows": ("prod", [1e30, -1e30], -inf, [-1e30, 1e30]),
    "an infinite factor": ("prod", [2, -inf], -inf, [-inf, 2]),
    "a huge mean": ("mean", [3e38, 3e38], 3e38, [0.5, 0.5]),
    "a large mean": ("var", [1e7, 1e7 + 2], 1, [-1, 1]),
    "a huge spread": ("std", [-3e20, 3e20], 3e20, [-0.5, 0.5]),
    "a tiny spread": ("std", [-3e-30, 3e-30], 3e-30, [-0.5, 0.5]),
    "equal values": ("std", [0.1] * 7, 0, [0] * 7),
    "a result near 0": ("logsumexp", [0, -20], 2.0611536e-9, [1, 2.0611536e-9]),
    "all masked": ("logsumexp", [-inf, -inf], -inf, [0, 0]),
}


def function_of(op, segments, **keywords):
    return partial(getattr(bj, f"segment_{op}"), num_segments=segments, **keywords)


@pytest.mark.cover("values", crossed=["case"], lax=15)
@everywhere
@pytest.mark.parametrize("case", KNOWN)
def test_a_known_answer_beside_dropped_rows(case, implementation):
    op, rows, y, dx = KNOWN[case]
    x, ids = np.float32([nan, *rows, inf]), np.int32([-1, *[0] * len(rows), 2])
    results = run(implementation, TARGET, all_passes(function_of(op, 2)), x, np.ones(2, "f4"), ids)
    empty = {"prod": 1, "max": -inf, "min": inf, "logsumexp": -inf}.get(op, 0)
    assert_allclose(results[:2], [[y, empty]] * 2, rtol=2e-6)
    assert_allclose(results[2], [0, *dx, 0], rtol=2e-6)


@everywhere
@pytest.mark.parametrize("width", [1, 8])
def test_softmax(width, implementation):
    def rows(*values):
        return np.float32(values)[:, None].repeat(width, 1)

    x, ids = rows(-inf, -inf, 500, 500, 7, nan, nan, 1), np.int32([0, 0, 1, 1, 3, 5, 4, 4])
    dy = rows(1, 1, 1, 0, 1, nan, 1, 1)
    y, _, dx = run(implementation, TARGET, all_passes(function_of("softmax", 5)), x, dy, ids)
    assert_array_equal(y, rows(0, 0, 0.5, 0.5, 1, 0, nan, nan))
    assert_array_equal(dx, rows(0, 0, 0.25, -0.25, 0, 0, nan, nan))


@everywhere
@pytest.mark.parametrize("segments", [0, 3])
def test_a_softmax_whose_rows_are_all_dropped(segments, implementation):
    x, ids = np.full((300, 8), nan, np.float32), np.full(300, 3, np.int32)
    passes = all_passes(function_of("softmax", segments))
    assert_array_equal(run(implementation, TARGET, passes, x, x, ids), np.zeros((3, 300, 8)))


@everywhere
def test_the_gradient_of_a_softmax_does_not_overflow(implementation):
    x, dy = np.zeros((5000, 5), np.float32), np.full((5000, 5), 1e36, np.float32)
    dy[::2] = 0
    passes = all_passes(function_of("softmax", 1))
    *_, dx = run(implementation, TARGET, passes, x, dy, np.zeros(5000, np.int32))
    assert_allclose(dx, (dy - 0.5e36) / 5000, 1e-5)


def test_the_softmax_of_wide_rows_to_second_order(implementation, x64):
    x, ids = values_for("softmax", (8, 5), "float64"), np.int32([0, 0, 1, 0, 1, 7, 1, 0])
    check_grads(jax.jit(lambda x: function_of("softmax", 3)(x, ids)), [x], order=2, eps=1e-6)


@pytest.mark.cover("values")
@pytest.mark.parametrize(
    "implementation", ["native", pytest.param("on_cuda", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("width", [3, 40])
def test_a_softmax_has_the_same_bits_for_sorted_ids(width, implementation):
    x, dy = values_for("softmax", (2, 2000, width), "float32")
    ids = draw_ids(2000, 300, 12)
    order = np.argsort(ids, kind="stable")
    shuffled = run(implementation, TARGET, all_passes(function_of("softmax", 300)), x, dy, ids)
    passes = all_passes(function_of("softmax", 300, indices_are_sorted=True))
    in_order = run(implementation, TARGET, passes, x[order], dy[order], ids[order])
    assert_array_equal(np.stack(shuffled)[:, order], in_order)


@pytest.mark.cover("values", lax=1)
@everywhere
@pytest.mark.parametrize("width", [1, 5])
def test_long_sums_keep_their_digits(width, implementation):
    function = function_of("sum", 1)
    ones = np.ones((1000, width), jnp.bfloat16)
    assert_array_equal(run(implementation, TARGET, function, ones, np.zeros(1000, np.int32)), 1000)
    tenths = np.full((10**6, width), 0.1, np.float32)
    y = run(implementation, TARGET, function, tenths, np.zeros(10**6, np.int32))
    assert_allclose(y, 1e5, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "first"), [("int32", 1_700_000_000), ("int64", -(2**63)), ("uint64", 2**64 - 31)]
)
def test_large_integers_do_not_cancel(dtype, first):
    x, ids = np.array([first + i for i in (0, 10, 20, 30)], dtype), np.zeros(4, np.int32)
    assert_allclose(run("native", TARGET, function_of("var", 1), x, ids), [125])
    assert_allclose(
        run("native", TARGET, function_of("mean", 1), x, ids), [float(first + 15)], 1e-7
    )


def test_the_softmax_of_large_integers():
    x, ids = np.int32([1_700_000_000, 1_700_000_001]), np.zeros(2, np.int32)
    y = run("native", TARGET, function_of("softmax", 1), x, ids)
    assert_allclose(y, np.float32([0.26894142, 0.73105858]), 1e-6, strict=True)


def test_a_giant_segment_among_a_million_empty_ones():
    ids = np.full(200_000, 654_321, np.int32)
    y = run("native", TARGET, function_of("sum", 10**6), np.ones((200_000, 2), np.float32), ids)
    assert y[654_321].tolist() == [200_000] * 2 and np.count_nonzero(y) == 2


@pytest.mark.cover("values", crossed=["op"])
@pytest.mark.parametrize(
    "implementation", ["native", pytest.param("on_cuda", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("rows", "width"), [(40_000, 1), (1200, 3), (1500, 40)])
@pytest.mark.parametrize("op", ["sum", "var", "logsumexp"])
def test_bits_depend_only_on_a_segments_own_rows(op, rows, width, implementation):
    x, ids = values_for(op, (2 * rows, width), "float32"), draw_ids(2 * rows, 300, 12)
    among_others = run(implementation, TARGET, function_of(op, 300), x, 299 - ids)
    for segment in 0, 1:
        own = x[ids == segment]
        alone = function_of(op, 1, indices_are_sorted=True)
        y = run(implementation, TARGET, alone, own, np.zeros(len(own), np.int32))
        assert y.tobytes() == among_others[299 - segment].tobytes()


@pytest.mark.cover("values", lax=3)
@pytest.mark.parametrize("seed", seeds(seed_count(180), quick=9))
def test_a_random_reduction(seed, implementation):
    random, op = np.random.default_rng(seed), OPS[seed % len(OPS)]
    integers = ["bool", "int8", "uint16", "uint32", "int64"] * (op in OPS[:4])
    rows, segments = (int(random.choice([1, 3, 17, 130, 1100])) for _ in range(2))
    shape = rows, *random.choice([1, 2, 3, 8, 19], random.integers(3))
    is_sorted = bool(random.integers(2))
    x = values_for(op, shape, random.choice(FLOATS * 2 + integers), seed)
    ids = draw_ids(rows, segments, random.choice([1, 5]), is_sorted, seed)
    check_segments(implementation, op, x, ids, segments, is_sorted)


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("op", ["prod", "mean", "var", "std", "softmax"])
def test_derivatives_to_second_order(op, implementation, x64):
    x, ids = np.array([2.0, 0, -3, 0, 0.5, 4, 0, 1.5]), np.int32([0, 0, 1, 0, 1, 7, 1, 0])
    check_grads(jax.jit(lambda x: function_of(op, 3)(x, ids)), [x], order=2, eps=1e-6)
