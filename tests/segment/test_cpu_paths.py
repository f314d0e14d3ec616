"""Each path through the CPU's segment reductions is taken, and agrees with the oracle."""

import jax
import numpy as np
import pytest

import baracuda_jax as bj
from baracuda_jax import _native
from tests.scan.compare import values_for
from tests.segment.compare import TYPED_OPS, check_extremes, check_segments, draw_ids
from tests.support.compare import FLOATS
from tests.support.cpu_plans import needs_the_requested_instruction_set

pytestmark = needs_the_requested_instruction_set

CASES = {  # rows, width, segments, skew, and facts about the path
    "tiny segments of scalars": (3000, 1, 5000, 1, {"short": 32}),
    "folded scalars in pieces": (140_000, 1, 9, 8, {"fold": 16, "leaf": 2048, "piece": 32768}),
    "folded pairs": (900, 2, 7, 3, {"fold": 8}),
    "folded triples": (3000, 3, 20, 4, {"fold": 4}),
    "a partial vector": (700, 5, 30, 2, {"fold": 1, "short": 8}),
    "leaves and pieces": (5000, 70, 40, 9, {"leaf": 128, "piece": 512}),
    "strips": (1300, 1030, 3, 5, {"strips": 2, "piece": 512}),
    "mostly empty": (50, 33, 9000, 1, {"strips": 1}),
}


def path_of(target, operands, results, op="sum", threads=16):
    attributes = {"op": op, "stats": False}
    return _native.plan_cpu(f"baracuda_{target}_v1", operands, results, attributes, threads)


@pytest.mark.cover("values", crossed=["case", "is_sorted"])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("op", "dtype"), TYPED_OPS)
@pytest.mark.parametrize("case", CASES)
def test_segments(case, op, dtype, is_sorted):
    rows, width, segments, skew, facts = CASES[case]
    operands = [("float32", (rows, width)), ("int32", (segments + 1,))]
    assert path_of("segment", operands, [("float32", (segments, width))]).items() >= facts.items()
    x, ids = values_for(op, (rows, width), dtype), draw_ids(rows, segments, skew, is_sorted)
    with jax.default_device("cpu"):
        check_segments("native", op, x, ids, segments, is_sorted)


@pytest.mark.cover("values", crossed=["case"])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", [case for case, (_, width, *_) in CASES.items() if width > 4])
def test_the_softmax_of_wide_rows(case, dtype, is_sorted):
    rows, width, segments, skew, _ = CASES[case]
    x, ids = values_for("softmax", (rows, width), dtype), draw_ids(rows, segments, skew, is_sorted)
    with jax.default_device("cpu"):
        check_segments("native", "softmax", x, ids, segments, is_sorted)


@pytest.mark.cover("values")
@pytest.mark.parametrize(
    ("rows", "width", "segments"), [(100_001, 1, 50), (70_001, 3, 3000), (0, 2, 5)]
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int32", "uint32"])
@pytest.mark.parametrize("op", ["max", "min"])
def test_narrow_extremes_need_no_sort(op, dtype, rows, width, segments):
    with jax.default_device("cpu"):
        check_extremes("native", op, dtype, rows, width, segments)


def test_narrow_extremes_in_several_parts():
    rows, segments = 100_001, 20_000
    operands = [("float32", (rows, 2)), ("int32", (rows,))]
    assert path_of("segment_extremes", operands, [("float32", (segments, 2))], "max")["parts"] == 2
    x, ids = values_for("sum", (rows, 2), "float32"), draw_ids(rows, segments)
    with jax.default_device("cpu"):
        check_segments("native", "max", x, ids, segments)


@pytest.mark.parametrize("width", [1, 3, 8])
def test_a_sort_in_several_parts_is_stable(width):
    rows, segments = 100_000, 50
    ids = [("int32", (rows,))]
    assert path_of("group", ids, [("int32", (segments + 1,)), *ids])["parts"] == 3
    x, ids = values_for("sum", (rows, width), "float32"), draw_ids(rows, segments, 3)
    order = np.argsort(ids, kind="stable")
    with jax.default_device("cpu"):
        expected = bj.segment_sum(x[order], ids[order], segments, indices_are_sorted=True)
        assert bj.segment_sum(x, ids, segments).tobytes() == expected.tobytes()


@pytest.mark.parametrize(("rows", "segments"), [(20_000, 10), (20_000, 9000)])
def test_ids_that_are_wrongly_called_sorted_stay_in_bounds(rows, segments):
    ids = draw_ids(rows, segments)
    with jax.default_device("cpu"):
        counts = bj.segment_sum(np.ones((rows, 5), np.int32), ids, segments, True)
    assert counts.min() >= 0 and counts[:, 0].sum() <= rows
