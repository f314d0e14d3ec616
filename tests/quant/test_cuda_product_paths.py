"""A case for each way that a product or a convolution takes through the GPU's kernels.

Any machine checks that a case takes its path, and runs it: on a GPU, or else in the emulator.
"""

import re
from unittest import mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_jax import quant
from tests.emulator import kernels
from tests.emulator.devices import emulated, on_cuda
from tests.support import fixed_point as exact
from tests.support.covering import quick, slow
from tests.support.cuda_plans import SHARED_BYTES, assert_compiles, launches_of
from tests.support.matmul_cases import BYTE_PAIRS, convolution, integer_product

# The sizes (m, k, n) that take each tile on an H100: its rows and columns.
TILES = {
    (256, 128): (4096, 4096, 4096),
    (128, 128): (4096, 512, 4096),
    (256, 64): (32768, 512, 64),
    (128, 64): (1024, 1024, 1024),
    (64, 64): (512, 1024, 1024),
    (128, 32): (16384, 512, 32),
    (32, 64): (3136, 1024, 64),
    (128, 16): (16384, 512, 16),
    (16, 32): (1, 4096, 4096),
    (16, 16): (1, 1024, 1000),
}


def planned(sizes, shared_limit=SHARED_BYTES[90]):
    m, k, n = sizes
    factors = jax.ShapeDtypeStruct((m, k), "uint8"), jax.ShapeDtypeStruct((k, n), "int8")
    [launch] = launches_of(quant.matmul, *factors, shared_limit=shared_limit)
    return launch


def tile_of(launch):
    return tuple(map(int, re.search(r"kTile\{(.*?)\}", launch.source)[1].split(",")))


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_the_sizes_take_their_tile(tile):
    assert tile_of(planned(TILES[tile]))[:2] == tile


def with_tile_of(large, sizes):
    """Gives a small product the tile of a large one, which the emulator would take minutes for."""
    rows, columns, *_ = tile_of(large)
    plan = kernels.plan

    def replanned(*arguments):
        [launch] = plan(*arguments)
        source = launch.source
        for name in "kTile", "kBlockThreads", "kSharedBytes":
            own = rf" {name}\{{.*?\}}"
            source = re.sub(own, re.search(own, large.source)[0], source)
        blocks = -(-sizes[0] // rows) * -(-sizes[2] // columns)
        return [large._replace(source=source, blocks=blocks, arguments=launch.arguments)]

    return mock.patch.object(kernels, "plan", replanned)


def check_product(sizes, packs, b_zero_point=0):
    m, k, n = sizes
    rng = np.random.default_rng(0)
    a, b = exact.draw(rng, (m, k), "uint8"), exact.draw(rng, (k, n), "int8")
    p = exact.draw(rng, (m, 1), "uint8")

    @jax.jit
    def function(a, b, p):
        return quant.matmul(a, b, a_zero_point=p, b_zero_point=b_zero_point)

    y = function(a, quant.pack(b) if packs else b, p)
    assert_array_equal(y, exact.product(a, b, p, b_zero_point))


@pytest.mark.cover("values")
@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("architecture", [90, slow(80), slow(75)])
@pytest.mark.parametrize("tile", quick(TILES, (128, 64), (16, 32)), ids=str)
def test_each_tile_is_exact_on_cuda(tile, architecture, packs):
    large = planned(TILES[tile], SHARED_BYTES[architecture])
    rows, columns, _, _, depth, stages = tile_of(large)
    sizes = rows + 3, depth * stages + 16, columns + 16 * (rows < 128)
    with emulated(architecture=architecture), with_tile_of(large, sizes):
        check_product(sizes, packs)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize(("packs", "b_zero_point"), [(False, 0), (True, 0), (True, -5)])
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_each_tile_is_exact_at_its_own_sizes(tile, packs, b_zero_point):
    check_product(TILES[tile], packs, b_zero_point)


# The sizes, and the bytes that the copies of a and of b move at once.
CHUNKS = {
    (20, 144, 48): (16, 16),
    (5, 72, 24): (8, 8),
    (33, 68, 20): (4, 4),
    (3, 130, 18): (2, 2),
    (17, 27, 17): (1, 1),
    (1, 5, 1): (1, 1),
}


@pytest.mark.cover("values")
@pytest.mark.parametrize("types", BYTE_PAIRS, ids="-".join)
@pytest.mark.parametrize("sizes", quick(CHUNKS, (20, 144, 48), (17, 27, 17)), ids=str)
def test_each_chunk_is_exact_on_cuda(sizes, types):
    facts = planned(sizes).facts
    assert (facts["AChunk"], facts["BChunk"]) == CHUNKS[sizes]
    with on_cuda():
        integer_product(sizes, types).run_and_check()


# The shapes of x and w with channels last, the keywords, and the kernel's constants.
DEPTHWISE = {"kernel": "convolve_channels"}
CONVOLUTIONS = {
    "whole vectors": ((2, 4, 5, 16), (3, 3, 16, 20), {"padding": 1}, {"AChunk": 16, "Lanes": 4}),
    "three channels": (
        (1, 9, 8, 3),
        (5, 5, 3, 6),
        {"stride": 2, "padding": 2},
        {"AChunk": 1, "Lanes": 2},
    ),
    "dilated groups": (
        (2, 5, 4, 12),
        (2, 3, 4, 57),
        {"groups": 3, "dilation": 2, "padding": 2},
        {"AChunk": 4, "Lanes": 1},
    ),
    "depthwise": (
        (2, 5, 3, 12),
        (3, 3, 1, 12),
        {"groups": 12, "padding": 1},
        DEPTHWISE | {"Lanes": 4},
    ),
    "depthwise, odd": (
        (3, 21, 3),
        (11, 1, 3),
        {"groups": 3, "stride": 2, "padding": 4},
        DEPTHWISE | {"Lanes": 1},
    ),
}


def convolution_launches(case, types=("uint8", "int8")):
    program = convolution(*CONVOLUTIONS[case][:3], types)
    return launches_of(program.function, *program.arguments)


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_the_convolution_takes_its_path(case):
    launch, _ = convolution_launches(case)
    assert launch.facts.items() >= CONVOLUTIONS[case][-1].items()


@pytest.mark.cover("values")
@pytest.mark.parametrize("types", BYTE_PAIRS, ids="-".join)
@pytest.mark.parametrize("case", quick(CONVOLUTIONS, "whole vectors", "depthwise"))
def test_the_convolution_is_exact_on_cuda(case, types):
    with on_cuda():
        convolution(*CONVOLUTIONS[case][:3], types).run_and_check()


@pytest.mark.slow
@pytest.mark.parametrize("device", [{"misalignment": 1}, {"architecture": 60}], ids=str)
@pytest.mark.parametrize("case", ["whole vectors", "depthwise"])
def test_unaligned_buffers_and_old_gpus_are_exact_on_cuda(case, device):
    with emulated(**device):
        convolution(*CONVOLUTIONS[case][:3], ("int8", "uint8")).run_and_check()
        integer_product((5, 32, 16), ("uint8", "int8")).run_and_check()


@pytest.mark.parametrize("groups", [slow(1), 8])
def test_a_step_that_overflows_is_done_again_on_cuda(groups):
    rng = np.random.default_rng(0)
    x, w = exact.draw(rng, (8, 9), "int8"), exact.draw(rng, (8, 8 // groups, 2), "int8")
    steps = quant.Add(np.int32([2**31 - 1, -(2**31), 0, 5] * 2)), quant.Scale(0.3)
    with on_cuda():
        y = quant.conv(x, w, *steps, groups=groups)
        assert_array_equal(y, exact.convolution(x, w, *steps, groups=groups))


@pytest.mark.parametrize("architecture", [75, slow(80), 90, slow(100)])
def test_the_kernels_compile(architecture, compiler):
    limit = SHARED_BYTES[min(architecture, 90)]
    large = planned(TILES[256, 128], limit)
    assert large.shared_bytes <= limit
    others = (
        convolution_launches(case, ("int8", "uint8"))[0] for case in ("whole vectors", "depthwise")
    )
    assert_compiles([large, *others], architecture)


def test_a_kernel_serves_a_larger_batch():
    assert planned((4096, 4096, 4096)).source == planned((8192, 4096, 4096)).source


def test_huge_factors_get_wide_indices(compiler):
    launch = planned((2**21, 1024, 16))
    assert launch.facts["Index"] == "i64"
    assert_compiles([launch], 90)
