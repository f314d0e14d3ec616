"""The table of ops behind the transform, sharding, export and determinism tests."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import baracuda_jax as bj


class Op(NamedTuple):
    name: str
    function: Callable
    sample: tuple  # the shape of one sample; tests put batch axes in front

    def input(self, *batch, dtype=np.float32, seed=0):
        """Distinct values far enough apart for finite differences."""
        shape = (*batch, *self.sample)
        size = int(np.prod(shape))
        ranks = np.random.default_rng(seed).permutation(size).reshape(shape)
        return (4 * ranks / size - 2).astype(dtype)

    def large_input(self, dtype=np.float32):
        """A batch that the CPU kernels split among threads."""
        return self.input(600_000 // int(np.prod(self.sample)), dtype=dtype)


LAST = {"channels_last": True}

OPS = [
    Op("max1d", partial(bj.max_pool1d, window=3, stride=2, dilation=2, ceil_mode=True), (13,)),
    Op("max2d", partial(bj.max_pool2d, window=3, stride=2, padding=1, **LAST), (6, 5, 4)),
    Op("max3d", partial(bj.max_pool3d, window=(2, 3, 2), stride=1, padding="same"), (3, 4, 4)),
    Op("avg1d", partial(bj.avg_pool1d, window=67, stride=3, padding=30, **LAST), (21, 3)),
    Op("avg2d", partial(bj.avg_pool2d, window=3, stride=1, padding=1), (5, 8)),
    Op("avg3d", partial(bj.avg_pool3d, window=2, divisor=3, **LAST), (2, 4, 5, 2)),
]

each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
