"""Each path through the GPU's sort is taken, compiles, and agrees with NumPy's stable sort."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_jax._segments.grouping import GroupSpec, group_p
from tests.emulator.kernels import Device, run_call
from tests.scan.compare import values_for
from tests.segment.compare import draw_ids
from tests.support.backends import run
from tests.support.cuda_plans import assert_compiles, launches_of

ONE, FEW = ["move_rows"], ["count_digits", "move_rows"]
MANY = ["count_digits", "scan_digits", "move_rows"]
CASES = {  # samples, rows, segments, and the sort's launches
    "no rows": (2, 0, 5, []),
    "no segments": (1, 70, 0, ONE),
    "a whole digit": (3, 1001, 511, ONE),
    "two digits": (2, 4097, 512, FEW * 2),
    "three digits": (1, 5001, 2**18, FEW * 3),
    "many tiles": (1, 135_001, 300, MANY),
}


def group(segments, *arrays):
    return group_p.bind(*arrays, spec=GroupSpec(segments, False), native=True)


def assert_groups(samples, rows, segments, dtype):
    ids = draw_ids(samples * rows, segments, 3).reshape(samples, rows)
    values = [values_for("sum", (samples, rows, 1), dtype)] if dtype else []
    starts, moved = run("on_cuda", "baracuda_group", partial(group, segments), ids, *values)
    keys = np.where((ids >= 0) & (ids < segments), ids, segments)
    order = np.argsort(keys, kind="stable")
    assert_array_equal(starts, [np.searchsorted(own, range(segments + 1)) for own in np.sort(keys)])
    assert_array_equal(moved, np.take_along_axis(*values, order[..., None], 1) if dtype else order)


@pytest.mark.cover("values")
@pytest.mark.parametrize("dtype", [None, "bfloat16", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_the_path_is_right_on_cuda(case, dtype):
    assert_groups(*CASES[case][:3], dtype)


@pytest.mark.slow
def test_the_counts_take_several_rounds_on_cuda():
    assert_groups(2, 2**20 + 3, 600, "float64")


@pytest.mark.cover("all")
@pytest.mark.parametrize("case", CASES)
def test_the_case_takes_its_path(case):
    samples, rows, segments, functions = CASES[case]
    kernels = launches_of(partial(group, segments), np.zeros((samples, rows), np.int32))
    assert [each.function for each in kernels] == [*functions, "find_starts"]


@pytest.mark.parametrize("architecture", [75, 90])
def test_the_kernels_compile_for_the_most_rows(architecture, compiler):
    ids = np.broadcast_to(np.int32(0), 2**31 + 8)
    assert_compiles(launches_of(partial(group, 300), ids), architecture)


@pytest.mark.parametrize(
    ("width", "words", "message"), [(1, 3, "scratch is too small"), (3, 8, "2, 4 or 8 bytes")]
)
def test_a_bad_call_is_refused(width, words, message):
    ids, values = np.zeros(9, np.int32), np.zeros((9, width), np.float32)
    results = [ids[:3], values, np.zeros((9, words), np.uint32)]
    with pytest.raises(ValueError, match=message):
        run_call(Device(), "baracuda_group_v1", {}, [ids, values], results)
