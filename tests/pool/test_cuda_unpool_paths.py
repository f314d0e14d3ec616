"""One case for each way through the GPU's unpooling kernels."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import emulated, on_cuda
from tests.support.compare import check_max_unpool
from tests.support.cuda_plans import launches


class Path(NamedTuple):
    shape: tuple  # of the values: a batch, the outputs, and then any channels
    positions: int  # of a plane
    facts: dict
    dtype: str = "bfloat16"
    index_type: str = "int32"

    @property
    def channels_last(self):
        return len(self.shape) == 3


PATHS = {
    "several planes in a block": Path((90, 25), 101, {"UsesRanges": 0, "Tile": 8181, "blocks": 2}),
    "channels in groups": Path((3, 20, 41), 77, {"UsesRanges": 0, "Width": 21}, "float32"),
    "a large plane with few indices": Path((2, 300), 9001, {"UsesRanges": 0, "blocks": 3}),
    "ranges": Path((2, 5000), 20_001, {"UsesRanges": 1, "Width": 1}, "float64", "int64"),
    "ranges of channels": Path((2, 1100, 41), 2203, {"UsesRanges": 1, "Width": 21}),
}
each_path = pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)


@each_path
def test_the_case_takes_its_path(path):
    def unpool(y):
        indices = jnp.zeros(y.shape, path.index_type)
        return bj.max_unpool1d(y, indices, path.positions, channels_last=path.channels_last)

    planned = launches(unpool, path.shape, path.dtype)
    each_pass = ["unpool_ranges"] * path.facts["UsesRanges"] + ["unpool"]
    assert [launch.function for launch in planned] == 2 * each_pass
    for launch in planned:
        assert launch.function != "unpool" or launch.facts.items() >= path.facts.items()


def check_path(path):
    """Indices lie near their own place, as a pool's do, or anywhere. Some clash or are outside."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=path.shape).astype(jnp.dtype(path.dtype))
    own = np.indices(path.shape)[1] * path.positions // path.shape[1]
    for reach in (math.ceil(2 * path.positions / path.shape[1]), path.positions):
        indices = (own + rng.integers(-reach, reach + 1, path.shape)).astype(path.index_type)
        with jax.enable_x64(path.dtype == "float64"):
            check_max_unpool(y, indices, (path.positions,), path.channels_last)


@each_path
def test_the_path_is_right_on_cuda(path):
    with on_cuda():
        check_path(path)


def test_ranges_are_right_on_cuda_with_unaligned_buffers():
    with emulated(misalignment=1):
        check_path(PATHS["ranges of channels"])
