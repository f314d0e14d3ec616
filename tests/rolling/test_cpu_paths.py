"""Each path through the CPU's rolling windows is taken, and agrees with the oracle."""

import jax
import numpy as np
import pytest

import baracuda_jax as bj
from tests.rolling.compare import check_rolling, series
from tests.support.cpu_plans import SEVERAL, needs_the_requested_instruction_set, taking_paths

pytestmark = needs_the_requested_instruction_set

CASES = {  # all along axis 1
    "a window of one": ((3, 5), 1, {"is_transposed": 1, "middle_runs": 0}),
    "short rows": ((37, 13), 4, {"is_transposed": 1, "tiles": 1}),
    "a long head": ((2, 1700), 31, {"middle_runs": 0, "tiles": SEVERAL}),
    "one run in the middle": ((3, 900, 3), 33, {"is_transposed": 1, "middle_runs": 1}),
    "many runs in the middle": ((1, 4100), 301, {"middle_runs": 17, "has_gap": 0}),
    "longer than the rows": ((19, 50), 170, {"tiles": 1}),
    "a gap in rows": ((1, 2400, 5), 900, {"is_transposed": 1, "has_gap": 1}),
    "odd columns": ((2, 150, 21), 7, {"is_transposed": 0, "strips": 1, "tiles": SEVERAL}),
    "strips": ((1, 100, 301), 40, {"strips": SEVERAL}),
    "a gap in columns": ((2, 1100, 9), 777, {"is_transposed": 0, "has_gap": 1}),
}


@pytest.mark.cover("values", crossed=["case", "center"])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype"),
    [("sum", "float16"), ("mean", "float32"), ("var", "float64"), ("std", "bfloat16")],
)
@pytest.mark.parametrize("case", CASES)
def test_both_passes(case, op, dtype, center):
    shape, window, _ = CASES[case]
    with taking_paths({"kernel": "rolling"}):
        check_rolling(
            "native", series(shape, dtype), op, window, axis=1, center=center, min_periods=1
        )


@pytest.mark.cover("values")
@pytest.mark.parametrize(("op", "dtype"), [("max", "float32"), ("min", "float64")])
@pytest.mark.parametrize("case", CASES)
def test_the_case_takes_its_path(case, op, dtype):
    shape, window, facts = CASES[case]
    with taking_paths(facts):
        x, fewest = series(shape, dtype), min(window, shape[1]) * 9 // 10
        check_rolling("native", x, op, window, training=False, axis=1, min_periods=fewest)


def test_a_long_window_keeps_its_digits():
    with jax.default_device("cpu"):
        y = bj.rolling(np.full(3_000_000, 0.1, np.float32), "sum", 1_000_000)
    assert abs(y[1_000_000:] - 1e5).max() < 0.5
