"""Each path through the GPU's rolling windows is taken, compiles, and agrees with the oracle."""

from functools import partial

import jax
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import emulated
from tests.rolling.compare import check_rolling, series
from tests.support.cuda_plans import SHARED_BYTES, assert_compiles, launches, launches_of

CASES = {  # all along axis 1
    "a window of one": ((3, 5), 1, {"run": 1}),
    "a window of two": ((2, 4100), 2, {"run": 2, "down": 256}),
    "rounds of runs": ((2, 4099), 4, {"run": 3, "tile": 3840}),
    "short rows share a block": ((37, 41), 21, {"down": 3, "Teams": 85}),
    "a few runs in the middle": ((3, 4001), 50, {"run": 15, "launches": 1}),
    "levels of runs": ((1, 5000), 1000, {"launches": 1}),
    "longer than the rows": ((19, 50), 170, {"window": 50}),
    "a gap in a row": ((1, 4700), 4000, {"launches": 3}),
    "three columns": ((2, 1500, 3), 40, {"across": 3, "down": 85}),
    "a gap in odd columns": ((2, 700, 21), 333, {"across": 21, "launches": 3}),
    "strips": ((1, 300, 76), 5, {"across": 32, "InputVector": 4}),
    "odd strips": ((2, 300, 37), 60, {"across": 32, "InputVector": 1}),
    "a gap in strips": ((1, 900, 40), 520, {"across": 32, "launches": 3}),
}
OPS = [
    ("sum", "float16"),
    ("mean", "float32"),
    ("max", "bfloat16"),
    ("min", "float64"),
    ("var", "float64"),
    ("std", "bfloat16"),
    ("std", "float32"),
]


def planned(op, case, dtype, **keywords):
    shape, window, _ = CASES[case]
    return launches(partial(bj.rolling, op=op, window=window, axis=1), shape, dtype, **keywords)


@pytest.mark.cover("all")
@pytest.mark.parametrize("case", CASES)
def test_the_case_takes_its_path(case):
    kernels = planned("max", case, "float32", training=False)
    facts = kernels[-1].facts | {"launches": len(kernels)}
    assert facts.items() >= CASES[case][2].items()


@pytest.mark.cover("values")
@pytest.mark.parametrize("architecture", [75, 90])
@pytest.mark.parametrize(("op", "dtype"), [("mean", "float16"), ("std", "float64")])
@pytest.mark.parametrize("case", ["levels of runs", "a gap in strips"])
def test_the_path_compiles(case, op, dtype, architecture, compiler):
    kernels = planned(op, case, dtype, shared_limit=SHARED_BYTES[architecture])
    assert max(each.shared_bytes for each in kernels) <= SHARED_BYTES[75]
    assert_compiles(kernels, architecture)


@pytest.mark.cover("values")
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("op", "dtype"), OPS)
@pytest.mark.parametrize("case", CASES)
def test_the_path_is_right_on_cuda(case, op, dtype, center):
    shape, window, _ = CASES[case]
    keywords = {"axis": 1, "center": center, "min_periods": min(window, shape[1]) // 2}
    check_rolling("on_cuda", series(shape, dtype), op, window, **keywords)


@pytest.mark.parametrize(("shape", "window"), [((2, 700), 40), ((1, 400, 36), 200)])
def test_neither_alignment_nor_a_far_outlier_changes_a_bit_on_cuda(shape, window):
    x, results = series(shape), []
    for misalignment, last in (0, 1), (1, 1e30):
        x[:, -1] = last
        with emulated(misalignment=misalignment):
            results.append(np.asarray(bj.rolling(x, "std", window, axis=1, min_periods=1)))
    assert results[0][:, :-1].tobytes() == results[1][:, :-1].tobytes()
    assert np.isfinite(results[1][:, -1]).all()


def test_another_batch_size_or_min_periods_needs_no_new_kernel():
    def sources(batch, fewest):
        function = partial(bj.rolling, op="std", window=5000, min_periods=fewest)
        x = jax.ShapeDtypeStruct((batch, 9000), "float32")
        return [each.source for each in launches_of(function, x)]

    assert sources(2, 1) == sources(5, 70)
