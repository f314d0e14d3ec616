"""The rolling target, called directly. Exported programs rely on these names and attributes."""

import jax
import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from tests.support.cuda_plans import SHARED_BYTES, plan

X = np.float32([[1, nan, 5, 2]])


def attributes(op="sum", root=False, min_count=0, ddof=0, **changes):
    integers = {"axis": -1, "before": 1, "after": 0, "results": 1} | changes
    reals = {"min_count": np.float64(min_count), "ddof": np.float64(ddof)}
    return {"op": op, "root": root, **reals, **{name: np.int64(n) for name, n in integers.items()}}


def call(results, operands, /, **changes):
    function = jax.ffi.ffi_call("baracuda_rolling_v1", list(map(jax.typeof, results)))
    return np.stack(function(*operands, **attributes(**changes)))[:, 0]


def test_results_and_counts():
    assert_array_equal(call([X, X], [X], results=2), [[1, 1, 5, 7], [1, 1, 1, 2]])
    assert_array_equal(call([X], [X], op="plain_sum"), [[1, nan, nan, 7]])


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (2**48, 2**48, [8] * 6),
        (2**48, -(2**48), [0] * 6),
        (-(2**48), 2**48, [0] * 6),
        (-2, 2, [5, 2, 0, 0, 0, 0]),
        (3, -3, [0, 0, 0, 1, 0, 5]),
    ],
)
def test_windows_may_lie_anywhere(before, after, expected):
    y = np.zeros((1, 6), np.float32)
    assert_array_equal(call([y], [X], before=before, after=after), [expected])
    assert_array_equal(call([y], [X[:, :0]], before=before, after=after), y)


@pytest.mark.parametrize(
    ("results", "operands", "changes", "message"),
    [
        ([X], [X], {"op": "median"}, "unknown op 'median'"),
        ([X], [X], {"axis": 0}, "axis must count back"),
        ([X], [X[0]], {"axis": -2}, "axis must count back"),
        ([X], [X.T], {}, "its buffer has"),
        ([X], [X, X], {}, "wrong number"),
        ([X], [X], {"op": "offsets"}, "wrong number"),
        ([X], [X], {"results": 3}, "so many results"),
        ([X, X.T], [X], {"results": 2}, "its buffer has"),
        ([X, np.float16(X)], [X], {"results": 2}, "one type"),
        ([X], [np.ones(X.shape, np.int32)], {}, "must be floats"),
        ([X], [X], {"before": -1}, "leave a window"),
        ([X], [X], {"after": 2**62}, "at most 2"),
        ([X], [X], {"ddof": nan}, "must be finite"),
    ],
)
def test_a_bad_call_is_refused(results, operands, changes, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        call(results, operands, **changes)


def test_a_gpu_refuses_a_long_window_without_scratch():
    x = [jax.ShapeDtypeStruct((9000,), "float32")]
    with pytest.raises(ValueError, match="scratch is too small"):
        plan("baracuda_rolling_v1", x, x, attributes(before=5000), SHARED_BYTES[90])
