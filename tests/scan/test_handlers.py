"""The scan targets, called directly. Exported programs rely on these names and attributes."""

import jax
import numpy as np
import pytest

X = np.float32([[1, 5, 2]])


def call(target, result, *operands, op="max", axis=-1, stats=False):
    function = jax.ffi.ffi_call(f"baracuda_{target}_v1", jax.typeof(result))
    return function(*operands, op=op, axis=np.int64(axis), reverse=False, stats=stats).tolist()


def test_both_passes():
    assert call("scan", X, X) == [[1, 5, 5]]
    assert call("scan_backward", X, X, np.array([[True, True, False]])) == [[1, 7, 0]]


@pytest.mark.parametrize(
    ("target", "result", "operands", "changes", "message"),
    [
        ("scan", X, [X], {"op": "mean"}, "unknown op 'mean'"),
        ("scan", X, [X], {"axis": 0}, "axis must count back"),
        ("scan", X, [X], {"axis": -3}, "axis must count back"),
        ("scan", X, [X.T], {}, "its buffer has"),
        ("scan", X, [X, X], {}, "wrong number"),
        ("scan", X, [np.int32(X)], {}, "the same element type"),
        ("scan", np.int32(X), [X], {"op": "sum"}, "the result must be a float"),
        ("scan", X, [X], {"stats": True}, "no stats"),
        ("scan", X, [X], {"op": "logsumexp", "stats": True}, "wrong number"),
        ("scan_backward", X, [X], {"op": "sum"}, "unknown op 'sum'"),
        ("scan_backward", X, [X, X], {"op": "logsumexp"}, "wrong number"),
        ("scan_backward", np.int32(X), [np.int32(X)] * 2, {}, "the result must be a float"),
    ],
)
def test_a_bad_call_is_refused(target, result, operands, changes, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        call(target, result, *operands, **changes)
