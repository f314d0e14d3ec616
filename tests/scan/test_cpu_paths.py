"""Each path through the CPU's scans is taken, and agrees with the oracle."""

import jax
import numpy as np
import pytest

import baracuda_jax as bj
from baracuda_jax import _native
from tests.scan.compare import check_scan, values_for
from tests.support.cpu_plans import SEVERAL, needs_the_requested_instruction_set, taking_paths

pytestmark = needs_the_requested_instruction_set

CASES = {  # all along axis 1
    "one element": ((5, 1), {"lanes": "samples"}),
    "short samples": ((37, 13), {"lanes": "samples"}),
    "short samples with columns": ((18, 41, 3), {"lanes": "samples"}),
    "short samples, many columns": ((70, 3, 20), {"lanes": "samples"}),
    "the longest such sample": ((3, 512), {"lanes": "samples"}),
    "a short tile": ((2, 513), {"lanes": "chunks", "tiles": 1}),
    "chunks": ((17, 2500), {"lanes": "chunks", "tiles": 3, "is_split": 0}),
    "chunks with columns": ((2, 700, 15), {"lanes": "chunks", "tiles": 3}),
    "one long row": ((1, 300_001), {"lanes": "chunks", "is_split": 1}),
    "dense columns": ((3, 150, 32), {"lanes": "columns", "strips": 1, "tiles": 3}),
    "odd columns": ((2, 67, 21), {"lanes": "columns", "strips": 1}),
    "strips": ((1, 9, 2101), {"lanes": "columns", "strips": SEVERAL}),
    "long columns": ((1, 16_000, 17), {"lanes": "columns", "is_split": 1}),
}


@pytest.mark.cover("values", crossed=["case", "reverse"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("sum", "float32"),
        ("sum", "int8"),
        ("max", "bfloat16"),
        ("min", "uint64"),
        ("prod", "float64"),
        ("logsumexp", "float16"),
    ],
)
@pytest.mark.parametrize("case", CASES)
def test_scan(case, op, dtype, reverse):
    shape, facts = CASES[case]
    with taking_paths(facts):
        check_scan("native", op, values_for(op, shape, dtype), 1, reverse)


@pytest.mark.parametrize("shape", [(300_000,), (16_000, 17)])
def test_splitting_a_sequence_changes_no_bit(shape):
    attributes = {"op": "sum", "axis": -len(shape), "reverse": False, "stats": False}
    x = values_for("sum", shape, "float32")
    for batch in 1, 9:
        arrays = [("float32", (batch, *shape))]
        path = _native.plan_cpu("baracuda_scan_v1", arrays, arrays, attributes, 16)
        assert path["is_split"] == (batch == 1)
    with jax.default_device("cpu"):
        assert bj.cumsum(np.stack([x] * 9), 1)[4].tobytes() == bj.cumsum(x, 0).tobytes()
