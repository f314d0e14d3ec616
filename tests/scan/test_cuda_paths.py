"""Each path through the GPU's scans is taken, compiles, and agrees with the oracle."""

from functools import partial

import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import emulated
from tests.scan.compare import TARGET, check_scan, values_for
from tests.support.backends import run
from tests.support.compare import assert_rounded_once
from tests.support.cuda_plans import assert_compiles, launches

CASES = {  # all along axis 1
    "a thread for each row": ((300, 3), {"Down": 1, "Lines": 4, "Chunk": 1}),
    "a warp for each row": ((11, 100), {"Down": 32, "Lines": 4, "Chunk": 4}),
    "odd rows that share a warp": ((9, 29), {"Down": 8, "Chunk": 1, "Exchanges": 1}),
    "two rows in a block": ((3, 501), {"Down": 128, "SpanTiles": 1, "Chunk": 1}),
    "tiles": ((2, 5000), {"Down": 256, "SpanTiles": 5, "Chunk": 4}),
    "spans": ((2, 70_002), {"Levels": 1, "Chunk": 2}),
    "odd columns": ((2, 700, 3), {"Across": 4, "Down": 64, "SpanTiles": 2}),
    "short columns": ((2, 7, 300), {"Across": 32, "Down": 1}),
    "columns in two warps": ((3, 61, 20), {"Across": 8, "Down": 8}),
    "columns in spans": ((1, 70_000, 8), {"Across": 2, "Down": 128, "Levels": 1}),
    "two levels of spans": ((2, 35_000, 12), {"Down": 64, "Levels": 2}),
}
OPS = [
    ("sum", "float32"),
    ("sum", "int8"),
    ("max", "bfloat16"),
    ("min", "uint64"),
    ("prod", "float32"),
    ("logsumexp", "float16"),
    ("logsumexp", "float64"),
]


def planned(op, shape, dtype):
    return launches(partial(getattr(bj, f"cum{op}"), axis=1), shape, dtype)


@pytest.mark.cover("all")
@pytest.mark.parametrize("case", CASES)
def test_the_case_takes_its_path(case):
    shape, facts = CASES[case]
    kernels = planned("max", shape, "int32")
    assert kernels[-1].facts.items() >= facts.items()
    assert len(kernels) == (2 if "Levels" in facts else 1)


@pytest.mark.cover("values")
@pytest.mark.parametrize(("op", "dtype"), OPS)
@pytest.mark.parametrize("case", ["spans", "columns in two warps"])
def test_the_path_compiles(case, op, dtype, compiler):
    assert_compiles(planned(op, CASES[case][0], dtype), 90)


@pytest.mark.cover("values")
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("op", "dtype"), OPS)
@pytest.mark.parametrize("case", CASES)
def test_the_path_is_right_on_cuda(case, op, dtype, reverse):
    check_scan("on_cuda", op, values_for(op, CASES[case][0], dtype), 1, reverse)


@pytest.mark.parametrize("shape", [(2, 5000), (2, 600, 8)])
def test_alignment_changes_no_bit_on_cuda(shape):
    x, results = values_for("sum", shape, "float32"), []
    for misalignment in 0, 1:
        with emulated(misalignment=misalignment):
            results.append(np.asarray(bj.cumsum(x, 1)).tobytes())
    assert results[0] == results[1]


@pytest.mark.slow
@pytest.mark.parametrize(("op", "dtype"), [("sum", "float64"), ("max", "float64")])
def test_two_levels_of_spans_in_a_row_on_cuda(op, dtype):
    shape = 1, 2**20 + 5001
    assert planned(op, shape, dtype)[1].facts["Levels"] == 2
    check_scan("on_cuda", op, values_for(op, shape, dtype), 1, op == "max")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_logsumexp_keeps_its_digits_on_cuda(dtype):
    """One peak cannot serve a run whose results lie near 0, or far below that peak."""
    x = np.array([[0, -9, -8, -7], [-200, -199, 3, 90], [-np.inf, -np.inf, 1, 1]], dtype)
    y = run("on_cuda", TARGET, partial(bj.cumlogsumexp, axis=1), x)
    exact = np.logaddexp.accumulate(x.astype(float), 1)
    assert_rounded_once(y, exact, exact, x.dtype)


def test_another_batch_size_needs_no_new_kernel():
    first, second = (planned("max", (batch, 70_002), "float32") for batch in (2, 5))
    assert [each.source for each in first] == [each.source for each in second]
