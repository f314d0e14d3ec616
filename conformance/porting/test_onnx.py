"""The rows that ONNX's own cases, in `conformance/test_onnx.py`, do not reach."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import baracuda_jax as bj
from conformance.porting.support import FIVE, X, same


def reference(operator, *inputs, **attributes):
    names = [f"input_{i}" for i in range(len(inputs))]
    node = helper.make_node(operator, names, ["y"], **attributes)
    return ReferenceEvaluator(node).run(None, dict(zip(names, inputs, strict=True)))[0]


def test_ceil_mode():
    x, window = FIVE[None], {"kernel_shape": [2], "strides": [2], "ceil_mode": 1}
    same(reference("MaxPool", x, auto_pad="VALID", **window), bj.max_pool1d(x, 2, 2, "VALID"))
    with pytest.raises(AssertionError, match="ceil_mode"):
        reference("AveragePool", x, auto_pad="VALID", **window)
    theirs = reference("AveragePool", x, count_include_pad=1, **window)
    same(theirs, bj.avg_pool1d(x, 2, ceil_mode=True, divisor=2))


def test_unpooling_out_of_the_plane():
    y, indices = np.float32([[[1], [2]]]), np.int64([[[2], [3]]])
    same(reference("MaxUnpool", y, indices, kernel_shape=[2]), [[[0, 0], [1, 2]]])
    same(bj.max_unpool1d(y, indices - [[0], [2]], 2), [[[0, 0], [0, 2]]])
    with pytest.raises((IndexError, ValueError)):
        reference("MaxUnpool", y, indices + 2, kernel_shape=[2])


def test_defaults_and_empty_axes():
    same(reference("LpPool", X, kernel_shape=[2, 2]), bj.lp_pool2d(X, 2, 1))
    same(reference("ArgMax", X), bj.argmax(X, 0, keepdims=True))
    assert reference("ReduceMax", X[:0], np.int64([0])).max() == -np.inf
    with pytest.raises(ValueError, match="empty"):
        bj.max(X[:0], 0)
