"""Each path through the GPU's segment reductions is taken, compiles, and agrees with the oracle."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import emulated
from tests.scan.compare import values_for
from tests.segment.compare import TYPED_OPS, check_extremes, check_segments, draw_ids
from tests.support.compare import FLOATS
from tests.support.cuda_plans import assert_compiles, launches, native_requests

CASES = {  # rows, width, segments, skew, and facts about the path
    "one launch": (100, 64, 9, 1, {"Across": 16, "Vector": 4}),
    "scalars": (5000, 1, 40, 9, {"Across": 1, "Piece": 1024}),
    "odd rows": (1500, 5, 70, 7, {"Across": 8, "Vector": 1, "Piece": 512}),
    "strips": (700, 136, 4, 4, {"Across": 32, "Vector": 4}),
    "many pieces": (4500, 33, 2, 30, {"Across": 32, "Piece": 128}),
    "teams": (2500, 16, 50, 5, {"Across": 4, "Vector": 4}),
    "mostly empty": (40, 6, 1500, 1, {"Across": 4, "Vector": 2}),
}


def planned(op, dtype, rows, width, segments):
    function = partial(getattr(bj, f"segment_{op}"), num_segments=segments)
    return launches(lambda x: function(x, np.zeros(rows, np.int32)), (rows, width), dtype)


@pytest.mark.cover("all")
@pytest.mark.parametrize("case", CASES)
def test_the_case_takes_its_path(case):
    rows, width, segments, _, facts = CASES[case]
    kernels = planned("sum", "float32", rows, width, segments)
    del kernels[: [each.function for each in kernels].index("find_starts") + 1]
    merges = ["merge_segments"] * (rows > kernels[0].facts["Piece"])
    assert [each.function for each in kernels] == ["reduce_segments", *merges, "spread_segments"]
    assert kernels[0].facts.items() >= facts.items()


@pytest.mark.cover("values")
@pytest.mark.parametrize(("op", "dtype"), TYPED_OPS)
@pytest.mark.parametrize("case", ["scalars", "strips"])
def test_the_path_compiles(case, op, dtype, compiler):
    assert_compiles(planned(op, dtype, *CASES[case][:3]), 90)


@pytest.mark.cover("values")
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("op", "dtype"), TYPED_OPS)
@pytest.mark.parametrize("case", CASES)
def test_the_path_is_right_on_cuda(case, op, dtype, is_sorted):
    rows, width, segments, skew, _ = CASES[case]
    x, ids = values_for(op, (rows, width), dtype), draw_ids(rows, segments, skew, is_sorted)
    check_segments("on_cuda", op, x, ids, segments, is_sorted)


@pytest.mark.cover("values", crossed=["case"])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", [case for case, (_, width, *_) in CASES.items() if width > 4])
def test_the_softmax_of_wide_rows_on_cuda(case, dtype, is_sorted):
    rows, width, segments, skew, _ = CASES[case]
    functions = [each.function for each in planned("softmax", dtype, rows, width, segments)]
    assert functions.count("softmax_segments") == functions.count("finish_softmax") == 2
    x, ids = values_for("softmax", (rows, width), dtype), draw_ids(rows, segments, skew, is_sorted)
    check_segments("on_cuda", "softmax", x, ids, segments, is_sorted)


@pytest.mark.cover("values")
@pytest.mark.parametrize(("rows", "width", "segments"), [(9000, 1, 50), (5000, 3, 3000), (0, 2, 5)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int32", "uint32"])
@pytest.mark.parametrize("op", ["max", "min"])
def test_narrow_extremes_need_no_sort_on_cuda(op, dtype, rows, width, segments):
    check_extremes("on_cuda", op, dtype, rows, width, segments)


def test_neither_alignment_nor_a_batch_changes_a_bit_on_cuda():
    x, ids = (
        values_for("sum", (2, 600, 8), "float32"),
        np.stack([draw_ids(600, 5, 4, seed=i) for i in (0, 1)]),
    )
    function = partial(bj.segment_sum, num_segments=5)
    with emulated(misalignment=1):
        batched = np.asarray(jax.vmap(function)(x, ids))
    with emulated():
        assert function(x[1], ids[1]).tobytes() == batched[1].tobytes()


def test_other_counts_need_no_new_kernel():
    first, second = planned("max", "float32", 1100, 16, 5), planned("max", "float32", 2000, 16, 70)
    assert [each.source for each in first] == [each.source for each in second]


def test_all_counts_share_a_few_kernels():
    def sources(*row_counts):
        cases = itertools.product(row_counts, (5, 3000, 10**7))
        return {
            x.source for rows, count in cases for x in planned("max", "float32", rows, 16, count)
        }

    compiled = sources(100, 1100, 4000, 40_000, 10**6)  # a count for each way to sort
    assert len(compiled) <= 10
    assert sources(900, 2000, 9000, 10**5, 3 * 10**6, 10**7) <= compiled


@pytest.mark.parametrize("width", [1, 64, 5000])
def test_scratch_is_a_few_words_for_each_row(width):
    rows = 2**20
    function = partial(bj.segment_var, num_segments=2**22)
    arrays = jax.ShapeDtypeStruct((rows, width), "float32"), jax.ShapeDtypeStruct((rows,), "int32")
    of_sort, of_pieces = (results[-1] for _, _, results, _ in native_requests(function, *arrays))
    assert of_sort.size <= 4 * rows and of_pieces.size <= 9 * rows
