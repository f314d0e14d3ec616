"""Plans and compiles the CUDA kernels, which needs no GPU."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest

import baracuda_jax as bj
from baracuda_jax import _native
from tests.support.compare import FLOATS, INTEGERS
from tests.support.cuda_plans import assert_compiles, launches
from tests.support.programs import ROOT

LAST = {"channels_last": True}
stem = partial(bj.max_pool2d, window=3, stride=2, padding=1, **LAST)
global_average = partial(bj.adaptive_avg_pool2d, output_size=1)


def functions(planned):
    return [launch.function for launch in planned]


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
def test_vectors_are_as_wide_as_alignment_allows(shape, channels_last, chunk, whole_pixels):
    planned = launches(partial(stem, channels_last=channels_last), shape)
    assert functions(planned) == ["pool_forward_tiled", "pool_backward_tiled"]
    for launch in planned:
        assert launch.facts["InputChunk"] == chunk
        assert launch.facts["WholePixels"] == whole_pixels


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("sizes", "window"),
    [*(((65536,), k) for k in (15, 255, 1023, 4095)), *(((256, 256), k) for k in (5, 13, 63, 127))],
)
def test_wide_windows_go_by_axes(sizes, window, channels_last):
    shape = (2, *sizes, 32) if channels_last else (2, 32, *sizes)
    keywords = {"window": window, "stride": 1, "padding": "same", "channels_last": channels_last}
    short = "pool_backward_scattering" if channels_last else "pool_sliding"
    for op, backward in (
        ("max", short if window == 5 else "pool_backward_routing"),
        ("avg", "pool_sliding"),
    ):
        planned = launches(partial(getattr(bj, f"{op}_pool{len(sizes)}d"), **keywords), shape)
        assert functions(planned) == ["pool_sliding", backward]


def test_maxima_of_halves_in_aligned_rows_stay_tiled_for_longer():
    pool = partial(bj.max_pool2d, window=5, stride=1, padding=2)
    assert functions(launches(pool, (2, 40, 40), training=False)) == ["pool_forward_tiled"]
    assert functions(launches(pool, (2, 40, 41), training=False)) == ["pool_sliding"]


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize(("window", "stride"), [(2, 2), (3, 2), (3, 1), (13, 1), (56, 1)])
@pytest.mark.parametrize(
    ("shape", "channels_last"), [((1, 64, 56, 56), False), ((1, 56, 56, 64), True)]
)
def test_a_small_call_is_one_launch_each_way(shape, channels_last, window, stride, op):
    pool = partial(
        getattr(bj, f"{op}_pool2d"), window=window, stride=stride, channels_last=channels_last
    )
    assert len(launches(pool, shape)) == 2


def test_a_long_stride_leaves_threads_for_the_stores():
    _, backward = launches(partial(bj.max_pool1d, window=400, stride=100), (2, 48000))
    assert backward.facts["columns"] / backward.threads <= 32


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("length", [4001, 4002])
def test_a_tile_of_one_unaligned_row_is_as_wide_as_a_vector(length, dtype):
    for launch in launches(partial(bj.max_pool1d, window=2), (8, length), dtype):
        assert 2 * launch.facts["TileColumns"] * jnp.dtype(dtype).itemsize == 16


def test_strided_windows_go_by_axes_where_that_is_faster():
    def forward(function, shape, dtype):
        return launches(function, shape, dtype, training=False)[0].facts["kernel"]

    wide = partial(bj.max_pool2d, window=7, stride=2, padding=3)
    assert forward(partial(wide, **LAST), (60, 60, 64), "bfloat16") == "sliding"
    assert forward(wide, (64, 60, 60), "bfloat16") == "forward_tiled"
    frames = partial(bj.avg_pool1d, window=75, stride=15)
    assert forward(partial(frames, **LAST), (1000, 40), "float32") == "sliding"
    assert forward(partial(frames, **LAST), (1000, 40), "bfloat16") == "forward_direct"
    assert forward(frames, (40, 1000), "bfloat16") == "sliding"
    assert forward(frames, (40, 1001), "bfloat16") == "forward_direct"


def test_what_goes_to_the_direct_kernels():
    gaps = partial(
        bj.avg_pool2d, window=61, stride=(1, 100), dilation=(1, 9000), padding=(30, 288000)
    )
    assert functions(launches(gaps, (12, 40)))[0] == "pool_forward_direct"
    too_wide = launches(partial(bj.avg_pool1d, window=40001, stride=1, padding="same"), (90000,))
    assert functions(too_wide) == ["pool_forward_direct", "pool_backward_direct"]
    norms = launches(partial(bj.lp_pool2d, window=13, stride=1, p=20), (2, 40, 40))
    assert functions(norms) == ["pool_sliding", "pool_backward_direct"]
    # Few taps, but unrolling over the gaps between them would take seconds.
    sparse = launches(partial(stem, stride=1, dilation=15), (2, 40, 40, 8))
    assert sparse[1].function == "pool_backward_direct"


def test_adaptive_windows_that_divide_evenly_are_strided_ones():
    adaptive = launches(partial(bj.adaptive_max_pool2d, output_size=(4, 5)), (2, 8, 15))
    assert adaptive == launches(partial(bj.max_pool2d, window=(2, 3)), (2, 8, 15))


@pytest.mark.parametrize(
    ("shape", "channels_last"),
    [
        ((64, 2048, 7, 7), False),
        ((64, 7, 7, 2048), True),
        ((8, 64, 224, 224), False),
        ((8, 224, 224, 64), True),
        ((1, 1, 4096, 4096), False),
        ((1, 2048, 2048, 3), True),
    ],
)
def test_global_pooling_fills_the_gpu(shape, channels_last):
    forward, *_, backward = launches(partial(global_average, channels_last=channels_last), shape)
    assert min(forward.blocks, backward.blocks) >= 128


@pytest.mark.parametrize(
    "function",
    [stem, partial(stem, window=9, stride=1, padding=4), partial(global_average, **LAST)],
)
def test_only_the_index_type_depends_on_the_batch(function):
    small, large, huge = (launches(function, (batch, 32, 32, 64)) for batch in (1, 32000, 32768))
    for one, many, too_many in zip(small, large, huge, strict=True):
        narrowed = re.sub(r"(Index = [iu])64", r"\g<1>32", too_many.source)
        assert one.source == many.source == narrowed != too_many.source


def test_positions_can_need_64_bits_in_a_small_array():
    dilated = partial(stem, window=1, dilation=2**31 - 1)
    adaptive = partial(bj.adaptive_avg_pool1d, output_size=50_000)
    for launch in launches(dilated, (2, 8, 8, 1)) + launches(adaptive, (70_001,)):
        assert "Index = i64" in launch.source


def test_a_row_just_within_32_bits_leaves_room_to_look_ahead():
    forward = launches(partial(bj.adaptive_avg_pool2d, output_size=1), (1, 46250, 46250))[0]
    assert forward.facts["Index"] == "i64"


def test_a_tile_that_would_compile_slowly_is_made_smaller():
    def outputs_of_a_tile(**keywords):
        function = partial(bj.max_pool2d, window=(8, 5), stride=(17, 1), **LAST, **keywords)
        facts = launches(function, (4, 98, 24, 3), "uint8")[0].facts
        return facts["TileRows"] * facts["TileColumns"] * facts["TileChannels"]

    assert outputs_of_a_tile(return_indices=True) < outputs_of_a_tile()


def unpooled(y):
    return bj.max_unpool1d(y, jnp.zeros(y.shape, int), 4 * y.shape[-2], **LAST)


def scattered(window, dy):
    size = dy.shape[-1] + window - 1
    return bj.max_pool_backward(dy, jnp.zeros(dy.shape, int), size, [window], 1, dtype="float16")


def general(op, window, **keywords):
    return partial(bj.pool, op=op, window=[window], stride=2, padding=1, **LAST, **keywords)


fractional = partial(bj.fractional_max_pool2d, window=2, output_ratio=0.7, key=jax.random.key(0))

# Each is a function and a shape. The first group takes integers too.
FOR_ANY_TYPE = {
    "max, channel vectors": (stem, (2, 20, 20, 16)),
    "max, row vectors": (partial(bj.max_pool2d, window=2), (2**26, 8, 16)),
    "average, channel vectors": (partial(bj.avg_pool2d, window=3, padding=1, **LAST), (9, 9, 16)),
    "average, row vectors": (partial(bj.avg_pool2d, window=2), (2**26, 8, 16)),
    "average, direct": (partial(bj.avg_pool3d, window=9, padding=4), (2, 19, 19, 19)),
    "average, by axes": (partial(bj.avg_pool2d, window=9, stride=1, padding=4), (2**23, 19, 20)),
    "max, by axes": (partial(stem, window=9, stride=1), (2**18, 30, 30, 16)),
    "adaptive, staged": (partial(bj.adaptive_max_pool2d, output_size=7), (5, 38, 50)),
    "global, in pieces": (partial(global_average, **LAST), (2, 90, 90, 64)),
    "fractional": (fractional, (2, 20, 20)),
    "min to another type": (general("min", 3, dtype="bfloat16"), (2, 20, 16)),
}
FOR_FLOATS = {
    "l2": (partial(bj.lp_pool2d, window=3, stride=2), (2, 20, 24)),
    "lp, direct": (partial(bj.lp_pool1d, window=99, p=3, **LAST), (2, 200, 8)),
    "magnitudes": (general("abs_max", 3), (2, 20, 16)),
    "without NaN, direct": (general("abs_max", 300, propagate_nan=False), (2, 400, 3)),
    "squares": (general("sum_squares", 3, dtype="float32"), (2, 20, 16)),
    "unpool": (unpooled, (2, 3000, 40)),
    "indices": (partial(scattered, 3), (2, 30)),
    "indices, direct": (partial(scattered, 70), (2, 30)),
}
FAMILIES = {**FOR_ANY_TYPE, **FOR_FLOATS}
ARCHITECTURES = [75, 80, 90, 100]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dtype"),
    [(family, dtype) for family in FAMILIES for dtype in FLOATS]
    + [(family, dtype) for family in FOR_ANY_TYPE for dtype in INTEGERS],
)
def test_kernels_compile(compiler, family, dtype):
    # Only halves have instructions that differ between architectures.
    architectures = ARCHITECTURES if "16" in dtype else [90]
    planned = launches(*FAMILIES[family], dtype)
    assert planned
    for architecture in architectures:
        assert_compiles(planned, architecture)


# Between them, these launch every kernel function.
SAMPLE = [
    FAMILIES["max, channel vectors"],
    FAMILIES["max, by axes"],
    (partial(stem, window=5, stride=1), (2, 30, 30, 64)),
    FAMILIES["unpool"],
    (lambda x: jax.jvp(stem, [x], [x])[1], (2, 30, 30, 64)),
    (partial(bj.adaptive_max_pool2d, output_size=1), (2, 264, 300)),
    (partial(bj.max, axis=1), (3, 300_001)),
    (partial(bj.var, axis=0), (5, 1000)),
    (bj.cumsum, (700_000,)),
    (bj.cumsum, (700,)),
    (lambda x: bj.segment_sum(x, jnp.zeros(50_000, "int32"), 2), (50_000, 64)),
    (bj.fuse(lambda x: bj.segment_sum(x * x, jnp.zeros(300, "int32"), 2)), (300, 64)),
    (lambda x: x[:2] * bj.segment_max(x.astype("int32"), jnp.zeros(300, "int32"), 2), (300,)),
    (lambda x: bj.segment_softmax(x, jnp.zeros(300, "int32"), 2), (300, 64)),
    (lambda x: bj.quant.apply(x, bj.quant.Scale(0.1)), (8, 8)),
    (lambda x: x * bj.quant.matmul(*[x.astype("int8")] * 2).astype(x.dtype), (8, 8)),
    (
        lambda x: (
            x
            * bj.quant.conv(
                *[x.astype("int8")] * 2, groups=2, channels_last=True, padding="same"
            ).astype(x.dtype)
        ),
        (3, 1, 2),
    ),
    (lambda x: bj.layer_norm(x, x[0]), (75, 72)),
    (partial(bj.rolling, op="mean", window=20_000), (50_000,)),
    (partial(bj.rolling, op="mean", window=1440, axis=0), (5000, 64)),
]


def test_every_kernel_function_compiles(compiler):
    planned = {launch.function: launch for each in SAMPLE for launch in launches(*each)}
    planners = "".join(path.read_text() for path in (ROOT / "ffi" / "ops").rglob("*.cc"))
    assert set(planned) == set(re.findall(r'Kernel \w+\{[^,]+,\s*"(\w+)"', planners))
    assert_compiles(planned.values(), 90)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_compile_for_sm_75(compiler, dtype):
    """It lacks their instructions, and cannot start a kernel early."""
    pool, reduction = FAMILIES["max, channel vectors"], FAMILIES["global, in pieces"]
    assert_compiles(launches(*pool, dtype) + launches(*reduction, dtype, training=False), 75)


def test_a_compile_error_carries_the_log(compiler):
    with pytest.raises(RuntimeError, match="undeclared_name"):
        _native.compile_cuda("__global__ void f() { undeclared_name(); }", 90)
