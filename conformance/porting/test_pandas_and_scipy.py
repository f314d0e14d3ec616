import bottleneck
import numpy as np
import pandas
import pytest
from scipy import ndimage

import baracuda_jax as bj
from conformance.porting.support import X, same

TABLE = np.where(X > 1.2, np.nan, X).reshape(-1, 3)
IMAGE = X[0, ..., 0]
FILTER = {"stride": 1, "padding": "SAME_LOWER"}


def test_the_calls_of_pandas_and_bottleneck():
    frame = pandas.DataFrame(TABLE)
    for op in "mean", "sum", "min", "max":
        theirs = getattr(frame.rolling(6, 2, True), op)()
        same(theirs, bj.rolling(TABLE, op, 6, axis=0, min_periods=2, center=True))
        theirs = getattr(bottleneck, f"move_{op}")(np.float64(TABLE.T), 6, min_count=2)
        same(theirs, bj.rolling(TABLE.T, op, 6, min_periods=2))
    for op in "std", "var":
        same(getattr(frame.rolling(4), op)(), bj.rolling(TABLE, op, 4, axis=0, ddof=1))
    same(frame.rolling(4, step=3).mean(), bj.rolling(TABLE, "mean", 4, axis=0)[::3])
    same(frame.expanding().max(), bj.rolling(TABLE, "max", len(TABLE), axis=0, min_periods=1))
    same(frame.mean(), bj.nanmean(TABLE, 0))
    same(frame.std(), bj.nanstd(TABLE, 0, ddof=1))


def test_what_differs_from_pandas():
    x = np.float32([1, np.inf, 3])
    theirs = pandas.Series(x).rolling(2, 1).mean()
    same(theirs, [1, 1, 3])
    assert theirs.dtype == np.float64
    same(bj.rolling(x, "mean", 2, min_periods=1), [1, np.inf, np.inf])


@pytest.mark.parametrize("k", [3, 4])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("reflect", "symmetric"), ("mirror", "reflect"), ("nearest", "edge"), ("wrap", "wrap")],
)
def test_the_filters_of_scipy(theirs, ours, k):
    own = FILTER | {"mode": ours}
    same(ndimage.maximum_filter(IMAGE, k, mode=theirs), bj.max_pool2d(IMAGE, k, **own))
    same(ndimage.minimum_filter(IMAGE, k, mode=theirs), bj.min_pool2d(IMAGE, k, **own))
    same(ndimage.uniform_filter(IMAGE, k, mode=theirs), bj.avg_pool2d(IMAGE, k, **own))
    same(
        ndimage.generic_filter(IMAGE, np.std, k, mode=theirs), bj.pool(IMAGE, "std", [k] * 2, **own)
    )
    same(ndimage.maximum_filter1d(X, k, 1, mode=theirs), bj.pool(X, "max", k, axis=1, **own))


def test_the_masks_and_the_constant_mode_of_scipy():
    mask, square = IMAGE > 1, np.ones((3, 3))
    same(ndimage.binary_dilation(mask, square), bj.max_pool2d(mask, 3, **FILTER))
    same(ndimage.binary_erosion(~mask, square, border_value=1), bj.min_pool2d(~mask, 3, **FILTER))
    ours = bj.avg_pool2d(IMAGE, 4, **FILTER, count_include_pad=True)
    same(ndimage.uniform_filter(IMAGE, 4, mode="constant"), ours)
