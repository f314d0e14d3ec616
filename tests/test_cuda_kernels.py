"""Plans and compiles the CUDA kernels, which needs no GPU."""

import re

import pytest
from cuda import pathfinder

from baracuda_jax import _native
from baracuda_jax._core import nvrtc
from tests.support.compare import FLOATS


def source(
    shape, window, stride, padding=0, dilation=1, *, average=False, backward=False, **keywords
):
    keywords = {"dtype": "bfloat16", "channels_last": True, "offsets": not average, **keywords}
    return _native.pool_cuda_source(
        average=average,
        backward=backward,
        shape=shape,
        window=[window] * 2,
        stride=[stride] * 2,
        dilation=[dilation] * 2,
        pad_low=[padding] * 2,
        pad_high=[padding] * 2,
        ceil_mode=False,
        **keywords,
    )


def constant(text, name):
    return int(re.search(rf"{name}\{{(\d+)\}}", text)[1])


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("shape", "channels_last", "chunk", "whole_pixels"),
    [
        ((2, 20, 20, 64), True, 8, False),
        ((2, 20, 20, 12), True, 4, False),
        ((2, 20, 20, 513), True, 1, False),
        ((2, 20, 24, 3), True, 8, True),
        ((2, 20, 24), False, 8, True),
        ((2, 20, 22), False, 2, True),
        ((2, 20, 21), False, 1, True),
    ],
)
def test_vectors_are_as_wide_as_alignment_allows(
    shape, channels_last, chunk, whole_pixels, backward
):
    text = source(shape, 3, 2, 1, channels_last=channels_last, backward=backward)
    assert "pool_tiled" in text
    assert constant(text, "kInputChunk") == chunk
    assert constant(text, "kWholePixels") == whole_pixels


def test_wide_windows_get_the_direct_kernel():
    assert "pool_direct" in source((2, 40, 40, 8), 13, 1, 6)
    # Few taps, but unrolling over the gaps between them would take seconds.
    assert "pool_direct" in source((2, 40, 40, 8), 3, 1, dilation=15, backward=True)


def test_only_the_index_type_depends_on_the_batch():
    small, large, huge = (source((batch, 32, 32, 64), 3, 2, 1) for batch in (1, 32000, 32768))
    assert small == large == huge.replace("Index = i64", "Index = i32") != huge


def test_a_dilation_can_need_64_bits_even_with_one_tap():
    assert "Index = i64" in source((2, 8, 8, 1), 1, 1, dilation=2**31 - 1)


@pytest.fixture(scope="module")
def compiler():
    try:
        nvrtc.load()
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("needs NVRTC: pip install nvidia-cuda-nvrtc")


FAMILIES = {
    "channel vectors": {"shape": (2, 20, 20, 16), "window": 3, "stride": 2, "padding": 1},
    "row vectors": {"shape": (2**26, 8, 16), "window": 2, "stride": 2, "channels_last": False},
    "direct": {"shape": (2, 40, 40, 3), "window": 17, "stride": 1, "padding": 8},
}


@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_compile(compiler, family, dtype, architecture):
    for average in (False, True):
        for backward in (False, True):
            text = source(**FAMILIES[family], dtype=dtype, average=average, backward=backward)
            assert _native.compile_cuda(text, architecture).startswith(b"\x7fELF")


def test_a_compile_error_carries_the_log(compiler):
    with pytest.raises(RuntimeError, match="undeclared_name"):
        _native.compile_cuda("__global__ void f() { undeclared_name(); }", 90)


def test_a_gpu_that_nvrtc_does_not_know(compiler):
    with pytest.raises(RuntimeError, match=r"cannot compile for sm_999.*jax\[cuda13\]"):
        _native.compile_cuda("", 999)
