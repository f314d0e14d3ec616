import numpy as np
import pytest

import baracuda_jax as bj
from conformance.porting.support import LAST, X, same

tf = pytest.importorskip("tensorflow", reason="needs `pip install tensorflow-cpu`")
layers = tf.keras.layers


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_the_calls(padding):
    for name, function, layer, ours in (
        ("MAX", tf.nn.max_pool2d, layers.MaxPooling2D, bj.max_pool2d),
        ("AVG", tf.nn.avg_pool2d, layers.AveragePooling2D, bj.avg_pool2d),
    ):
        same(function(X, 3, 2, padding), ours(X, 3, 2, padding, **LAST))
        same(function(X, [1, 3, 3, 1], [1, 2, 2, 1], padding), ours(X, 3, 2, padding, **LAST))
        same(tf.nn.pool(X, [3, 3], name, None, padding), ours(X, 3, 1, padding, **LAST))
        same(layer(3, None, padding)(X), ours(X, 3, None, padding, **LAST))
        dilated = tf.nn.pool(X, [3, 3], name, None, "VALID", dilations=[2, 2])
        same(dilated, ours(X, 3, 1, "VALID", dilation=2, **LAST))


def test_global_and_adaptive_pools():
    for name, ours in ("Average", bj.adaptive_avg_pool2d), ("Max", bj.adaptive_max_pool2d):
        whole = getattr(layers, f"Global{name}Pooling2D")
        same(whole()(X), ours(X, 1, **LAST).squeeze((1, 2)))
        same(whole(keepdims=True)(X), ours(X, 1, **LAST))
        same(getattr(layers, f"Adaptive{name}Pooling2D")((3, 5))(X), ours(X, (3, 5), **LAST))
    masked = layers.GlobalAveragePooling1D()(X[0], mask=np.tile(np.arange(8) < 2, (7, 1)))
    same(masked, X[0, :, :2].mean(1))


def test_windows_and_indices():
    explicit = tf.nn.max_pool2d(X, 3, 2, [[0, 0], [1, 0], [2, 1], [0, 0]])
    same(explicit, bj.max_pool2d(X, 3, 2, [(1, 0), (2, 1)], **LAST))
    same(layers.MaxPooling2D()(X), bj.max_pool2d(X, 2, **LAST))
    y, indices = bj.max_pool2d(X, 3, 2, "SAME", return_indices=True, **LAST)
    indices = indices * 3 + np.arange(3)
    same(tf.nn.max_pool_with_argmax(X, 3, 2, "SAME"), (y, indices))
    theirs = tf.nn.max_pool_with_argmax(X, 3, 2, "SAME", include_batch_in_index=True)[1]
    assert theirs.dtype == tf.int64
    same(theirs, indices + np.arange(2).reshape(2, 1, 1, 1) * X[0].size)
    y, rows, _ = tf.nn.fractional_max_pool(X, [1, 2.2, 2, 1])
    assert y.shape == (2, 3, 4, 3) and set(np.diff(rows)) == {2, 3}
    ours = bj.fractional_max_pool2d(
        X, 2, output_ratio=(1 / 2.2, 0.5), samples=np.zeros((2, 3, 2), np.float32), **LAST
    )
    assert ours.shape == y.shape
