"""`conv`, against NumPy."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.backends import everywhere, run
from tests.support.fixed_point import WORDS, draw
from tests.support.seeds import seed_count, seeds

pytestmark = pytest.mark.cover("values", lax=1)

BYTES = WORDS[:2]
each_layout = pytest.mark.parametrize("last", [False, True], ids=["channels_first", "last"])


def shape_of(channels, sizes, last):
    return (*sizes, channels) if last else (channels, *sizes)


def weights_of(outputs, inputs, window, last):
    return (*window, inputs, outputs) if last else (outputs, inputs, *window)


def check(implementation, x, w, *steps, traced=None, **keywords):
    """`traced` holds more keywords, which are arguments of the compiled program."""
    traced = traced or {}

    def function(x, w, steps, traced):
        return quant.conv(x, w, *steps, **keywords, **traced)

    y = run(implementation, "baracuda_conv_v1", function, x, w, steps, traced)
    assert_array_equal(y, exact.convolution(x, w, *steps, **keywords, **traced), strict=True)
    return y


def random_geometry(rng, rank):
    """The sizes of a plane and of a window that fits it, and the keywords."""
    window, stride, dilation = rng.choice([1, 1, 2, 3, 4], (3, rank))
    pairs, kind = rng.integers(4, size=(rank, 2)), rng.integers(7)
    padding = ["VALID", "SAME", "SAME_LOWER", 0, 2, pairs[:, 0].tolist(), pairs.tolist()][kind]
    least = 1 if kind in (1, 2) else (window - 1) * dilation + 1
    keywords = {"stride": stride.tolist(), "padding": padding, "dilation": dilation.tolist()}
    return (least + rng.integers(9, size=rank)).tolist(), window.tolist(), keywords


def steps_of_channels(rng, shape, last, rank):
    """Random steps, whose values are moved from channels last to the layout of the result."""
    kinds = quant.AddOuter, quant.AddMatMul
    steps = [step for step in exact.random_steps(rng, shape) if not isinstance(step, kinds)]

    def moved(v):
        if last or v.ndim <= 1:
            return v
        return np.moveaxis(np.expand_dims(v, tuple(range(rank + 1 - v.ndim))), -1, -1 - rank)

    return jax.tree.map(moved, steps)


@everywhere
@pytest.mark.cover("pairs", lax=3)
@pytest.mark.parametrize("seed", seeds(seed_count(60), quick=24))
def test_random_convolutions(seed, implementation):
    rng, last, rank = np.random.default_rng(seed), bool(seed % 2), 1 if seed % 3 == 0 else 2
    groups = int(rng.choice([1, 1, 1, 2, 3, 19]))
    inputs = 1 if groups == 19 else int(rng.choice([1, 3, 4, 17, 64]))
    outputs = groups * int(rng.choice([1, 1, 2] if groups == 19 else [1, 5, 16, 33]))
    sizes, window, keywords = random_geometry(rng, rank)
    keywords |= {"groups": groups, "channels_last": last}
    batch = rng.choice([1, 2, 3], rng.integers(3)).tolist()
    x = draw(rng, (*batch, *shape_of(groups * inputs, sizes, last)), rng.choice(BYTES))
    w = draw(rng, weights_of(outputs, inputs, window, last), rng.choice(BYTES))

    sums = exact.convolution(x, w, **keywords)
    steps = steps_of_channels(
        rng, np.moveaxis(sums, -1 if last else -1 - rank, -1).shape, last, rank
    )
    keywords |= {
        "dtype": rng.choice(["int32"] * 4 + WORDS),
        "overflow": "saturate" if seed % 5 else "wrap",
    }
    traced = {}
    for name, shape, dtype in ("x", (), x.dtype), ("w", [(), outputs][rng.integers(2)], w.dtype):
        rng.choice([{}, keywords, traced])[f"{name}_zero_point"] = draw(rng, shape, dtype)
    check(implementation, x, w, *steps, traced=traced, **keywords)


@everywhere
def test_a_case_worked_by_hand(implementation):
    """Padding stands for the zero point, and the window is not flipped."""
    x, w = np.uint8([[11, 12, 13, 14]]), np.int8([[[1, 10, 100]], [[0, -1, 0]]])
    y = check(implementation, x, w, quant.Add(np.int32([0, 7])), padding=1, x_zero_point=10)
    assert y.tolist() == [[210, 321, 432, 43], [6, 5, 4, 3]]


@pytest.mark.cover("all")
@pytest.mark.parametrize("padding", ["VALID", "SAME", "SAME_LOWER", [(3, 0), (1, 2)]], ids=str)
def test_the_oracle_agrees_with_xla(padding):
    rng = np.random.default_rng(0)
    x, w = draw(rng, (2, 4, 7, 6), "uint8"), draw(rng, (6, 2, 2, 2), "int8")
    y = exact.convolution(x, w, stride=(2, 1), padding=padding, dilation=(1, 3), groups=2)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.lax.conv_general_dilated(
            np.int32(x), np.int32(w), (2, 1), padding, None, (1, 3), feature_group_count=2
        )
    assert_array_equal(y, expected)


@everywhere
@each_layout
@pytest.mark.parametrize("x_type", BYTES)
@pytest.mark.parametrize("w_type", BYTES)
@pytest.mark.parametrize(
    ("inputs", "outputs", "window", "keywords"),
    [
        pytest.param(3, 20, (7, 7), {"stride": 2, "padding": 3}, id="stem"),
        pytest.param(20, 9, (1, 1), {}, id="pointwise"),
        pytest.param(20, 9, (1, 1), {"stride": 2}, id="strided pointwise"),
        pytest.param(20, 9, (1, 1), {"padding": [0, (0, 1)]}, id="padded pointwise"),
        pytest.param(4, 6, (1, 1), {"groups": 3}, id="grouped pointwise"),
        pytest.param(1, 70, (3, 3), {"groups": 70, "padding": "same"}, id="depthwise"),
        pytest.param(1, 15, (3, 2), {"groups": 5, "stride": 2}, id="channel multiplier"),
        pytest.param(1, 27, (2, 3), {"groups": 3, "stride": 3}, id="filter bank"),
        pytest.param(5, 3, (9, 8), {}, id="one window"),
    ],
)
def test_common_layers(inputs, outputs, window, keywords, x_type, w_type, last, implementation):
    rng = np.random.default_rng(0)
    x = draw(rng, (2, *shape_of(inputs * keywords.get("groups", 1), (9, 8), last)), x_type)
    w = draw(rng, weights_of(outputs, inputs, window, last), w_type)
    scales = np.float32(rng.uniform(1e-4, 1e-3, outputs))
    steps = quant.Add(draw(rng, outputs, "int16")), quant.FloatScale(scales), quant.Add(np.int8(9))
    traced = {"x_zero_point": draw(rng, (), x_type), "w_zero_point": draw(rng, outputs, w_type)}
    check(implementation, x, w, *steps, traced=traced, channels_last=last, dtype=x_type, **keywords)


@everywhere
@each_layout
@pytest.mark.cover("pairs", lax=1)
@pytest.mark.parametrize("rank", [1, 2])
def test_values_of_every_shape(rank, last, implementation):
    """All sizes are equal, so a value on the wrong axis would pass the checks."""
    rng = np.random.default_rng(0)
    x, w = draw(rng, [3] * (rank + 2), "uint8"), draw(rng, [3] * (rank + 2), "int8")
    shapes = [
        [1 + 2 * each for each in index]
        for ndim in range(rank + 3)
        for index in np.ndindex(*[2] * ndim)
    ]
    steps = [quant.Add(draw(rng, shape, "int16")) for shape in shapes]
    check(implementation, x, w, *steps, padding=1, channels_last=last)


@everywhere
def test_columns_are_channels_in_a_channels_first_result(implementation):
    steps = quant.Add(np.int32([1, 2])), quant.ShiftLeft([4, 1]), quant.Scale([1, 100])
    y = check(implementation, np.zeros((1, 2), np.int8), np.zeros((2, 1, 1), np.int8), *steps)
    assert y.tolist() == [[16, 16], [400, 400]]


@each_layout
@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "sizes", "groups"),
    [
        (0, 2, 3, (4, 4), 1),
        (2, 0, 3, (4, 4), 1),
        (2, 0, 4, (4, 4), 2),
        (2, 2, 0, (4, 4), 1),
        (2, 1, 0, (4, 4), 2),
        (2, 2, 3, (0, 4), 1),
        (2, 1, 3, (0,), 3),
    ],
    ids=str,
)
def test_empty_axes(batch, inputs, outputs, sizes, groups, last, implementation):
    x = np.ones((batch, *shape_of(inputs * groups, sizes, last)), np.uint8)
    w = np.ones(weights_of(outputs, inputs, [2] * len(sizes), last), np.uint8)
    keywords = {"padding": 1, "groups": groups, "channels_last": last, "x_zero_point": 3}
    y = quant.conv(x, w, quant.Add(5), **keywords)
    shape = batch, *shape_of(outputs, [size + 1 for size in sizes], last)
    assert_array_equal(y, np.full(shape, 5, np.int32), strict=True)


@everywhere
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(
    "keywords",
    [
        {"padding": 2**30, "dilation": 2**30},
        {"padding": 2**31 - 1, "stride": 2**31 - 1, "dilation": 2},
        {"padding": [(2**31 - 1, 2**31 - 1), 1], "dilation": (2**31 - 1, 1), "stride": (2, 99)},
        {"padding": [(40, 0), (0, 40)]},
    ],
    ids=str,
)
def test_huge_padding_and_dilation(keywords, groups, implementation):
    rng = np.random.default_rng(0)
    x, w = draw(rng, (4, 5, 6), "uint8"), draw(rng, (4, 4 // groups, 3, 3), "int8")
    y = check(implementation, x, w, groups=groups, x_zero_point=77, w_zero_point=5, **keywords)
    assert y.any()


@everywhere
@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
@pytest.mark.parametrize(
    ("inputs", "window", "groups"),
    [(33_026, (1,), 1), (33_026, (1,), 2), (6000, (2, 3), 1), (1, (200, 170), 2)],
    ids=str,
)
def test_sums_beyond_int32(inputs, window, groups, overflow, implementation):
    """The first sum of each channel is as large as bytes can make it."""
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(groups * inputs, *np.add(window, 1)), dtype=np.uint8)
    x[:, *map(slice, window)] = 255
    w = np.full((2, inputs, *window), 255, np.uint8)
    w[1] = 0
    steps = quant.Sub(np.int32(7)), quant.RoundingShiftRight(2)
    keywords = {"padding": [(0, 1)] * len(window), "groups": groups, "overflow": overflow}
    y = check(implementation, x, w, *steps, w_zero_point=[0, 255], **keywords)
    assert (y[0].flat[0] >= 2**29) == (overflow == "saturate")


@everywhere
def test_a_bias_may_take_a_sum_beyond_int32(implementation):
    x, w = np.full((8, 3, 3), 255, np.uint8), np.int8([127, -128])[:, None, None, None]
    bias = quant.Add(np.int32([exact.HIGH, exact.LOW]))
    y = check(implementation, x, np.tile(w, (1, 8, 3, 3)), bias, quant.FloatScale(np.float32(0.5)))
    assert (abs(y) > 2**30).all()


def test_arguments_as_people_type_them(implementation, strict_promotion):
    x, w = np.arange(8, dtype=np.uint8).reshape(2, 2, 2), np.ones((2, 1, 1, 2), np.uint8)
    keywords = {"stride": np.int64(1), "padding": [0, [1, 0]], "dilation": np.array([1, 1])}
    keywords |= {"groups": np.int8(2), "x_zero_point": [1], "w_zero_point": [0, 2]}
    steps = quant.Add([1, 2]), quant.FloatScale(0.5), quant.Add(np.array([[0.25], [1]]))
    for wide in False, True:
        with jax.enable_x64(wide):
            y = quant.conv(x, w, *steps, **keywords, dtype="f4")
        expected = exact.convolution(x, w, *steps, **keywords, dtype="f4")
        assert_array_equal(y, expected, strict=True)


@pytest.mark.usefixtures("one_device")
def test_channels_first_layers_are_transposed_only_at_their_ends():
    packed = quant.pack(np.ones((8, 8, 3, 3), np.int8))
    layer = functools.partial(quant.conv, padding=1, dtype=np.int8)
    add = functools.partial(quant.add, scales=(0.5, 1, 2))

    @jax.jit
    def function(x, w):
        y = layer(x, w)
        y = bj.max_pool2d(add(add(y, layer(y, w)), y), 3, stride=1, padding=1)
        return layer(bj.avg_pool2d(y, 2), w)

    text = function.lower(np.ones((2, 8, 5, 6), np.int8), packed).compile().as_text()
    assert text.count('"baracuda_conv_v1"') == 3
    assert text.count(" transpose(") <= 2
    x = draw(np.random.default_rng(0), (2, 8, 5, 6), "int8") // 64
    assert_array_equal(function(x, packed), function.__wrapped__(x, packed))


def test_memory_does_not_grow_with_a_filter_bank():
    x, w = jax.ShapeDtypeStruct((1, 100_000, 2), "int8"), np.ones((256, 1, 512), np.int8)
    layer = functools.partial(quant.conv, stride=256, groups=2, channels_last=True, dtype=np.int8)
    lowered = jax.jit(layer).lower(x, quant.pack(w, groups=2, channels_last=True))
    assert lowered.compile().memory_analysis().temp_size_in_bytes < x.size


def test_a_program_in_lax_holds_no_table_of_taps_by_outputs():
    x, w = (jax.ShapeDtypeStruct((1, 1, size), "int8") for size in (16_000, 400))
    with bj.options(implementation="lax"):
        assert len(jax.jit(quant.conv).lower(x, w).as_text()) < 100_000


POOLS = {
    "max": lambda x: bj.max_pool2d(x, (3, 2), stride=2, padding=1, ceil_mode=True),
    "indices": lambda x: bj.max_pool2d(x, 2, return_indices=True),
    "rounded": lambda x: bj.avg_pool2d(x, 2, rounding="away"),
    "adaptive": lambda x: bj.adaptive_avg_pool2d(x, (2, 4)),
    "fractional": lambda x: bj.fractional_max_pool2d(
        x, 2, output_size=3, samples=np.linspace(0, 0.9, 32, dtype=np.float32).reshape(2, 8, 2)
    ),
    "one axis": lambda x: bj.max_pool1d(x, 2),
    "three axes": lambda x: bj.max_pool3d(x, 2),
    "named axes": lambda x: bj.pool(x, "sum", [2, 2], axis=(3, 2), mode="edge", padding=1),
}


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_a_pool_gives_the_same_after_a_channels_first_layer(pool, dtype):
    rng = np.random.default_rng(0)
    x, w = draw(rng, (2, 3, 7, 8), "int8") // 16, draw(rng, (8, 3, 2, 2), "int8") // 16
    y = jax.jit(lambda x: POOLS[pool](quant.conv(x, w, dtype=dtype)))(x)
    jax.tree.map(assert_array_equal, y, POOLS[pool](exact.convolution(x, w, dtype=dtype)))
