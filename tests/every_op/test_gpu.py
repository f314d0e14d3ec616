"""What only a GPU can show."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.ops import OPS, Op
from tests.support.programs import with_gradient

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture
def large_gpu(gpu, worker_id):
    if worker_id != "master":  # a process keeps what it has taken, and the others would starve
        pytest.skip("needs the GPU to itself: run it without xdist")
    if jax.devices()[0].memory_stats()["bytes_limit"] < 24 * 2**30:
        pytest.skip("needs 24 GiB of GPU memory")


LONG_SUMS = [  # of two kernels, the second of which starts early
    Op("long_rows", partial(bj.mean, axis=-1), (300_001,)),
    Op("long_columns", partial(bj.var, axis=-2), (9001, 40)),
]


@pytest.mark.parametrize("op", OPS + LONG_SUMS, ids=lambda op: op.name)
def test_cuda_graph_capture(op, tmp_path):
    # float16 here alone, so that the kernels are first compiled during the capture.
    function, inputs = (
        with_gradient(op.function),
        [op.input(5, dtype=jnp.float16, seed=s) for s in range(3)],
    )
    flags = {
        "xla_gpu_graph_min_graph_size": 1,
        "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL",
        "xla_dump_to": str(tmp_path),
    }
    captured = jax.jit(function).lower(inputs[0]).compile(flags)
    results = [captured(x) for x in inputs * 2]
    [thunks] = tmp_path.glob("*thunk_sequence_after_thunk_passes.txt")
    top_level = [line for line in thunks.read_text().splitlines() if line[:1].isdigit()]
    assert top_level
    assert all("kCommandBuffer" in line for line in top_level), thunks.read_text()
    for x, result in zip(inputs * 2, results, strict=True):
        jax.tree.map(assert_array_equal, result, function(x))


def assert_periodic(function, sample):
    """Three samples, repeated past 2**31 elements, give their own results again."""
    both = jax.jit(with_gradient(function))
    period = np.random.default_rng(0).normal(size=(3, *sample)).astype(jnp.bfloat16)
    repeats = 11_100
    x = jax.jit(lambda period: jnp.broadcast_to(period, (repeats, *period.shape)))(period)
    assert x.size > 2**31
    for result, expected in zip(both(x), both(period), strict=True):
        for i in (0, repeats // 2, repeats - 2, repeats - 1):
            assert_array_equal(result[i], expected)


def there_and_back(x):
    return bj.max_unpool2d(*bj.max_pool2d(x, 3, 2, return_indices=True), x.shape[-2:])


@pytest.mark.parametrize(
    ("function", "sample", "keywords"),
    [
        (bj.max_pool2d, (32, 32, 64), {"window": 3, "stride": 2, "channels_last": True}),
        (bj.avg_pool2d, (256, 256), {"window": 2, "stride": 1}),
        (bj.max_pool2d, (32, 32, 64), {"window": 7, "stride": 1, "channels_last": True}),
        (bj.avg_pool2d, (256, 256), {"window": 9, "stride": 1}),
        (bj.max_pool2d, (257, 255), {"window": 3, "stride": 2}),
        (bj.max_pool1d, (65536,), {"window": 255, "stride": 1}),
        (bj.max_pool1d, (65536,), {"window": 65, "stride": 64}),
        (bj.lp_pool2d, (32, 32, 64), {"window": 3, "stride": 2, "channels_last": True}),
        (bj.adaptive_max_pool2d, (16, 64, 64), {"output_size": 7}),
        (bj.adaptive_avg_pool2d, (32, 32, 64), {"output_size": 1, "channels_last": True}),
        (there_and_back, (256, 256), {}),
    ],
)
def test_more_than_2_to_the_31_elements(function, sample, keywords, large_gpu):
    assert_periodic(lambda x: function(x, **keywords), sample)


@pytest.mark.parametrize(
    ("function", "last", "gradient"), [(bj.max_pool1d, 8, [0, 0, 8]), (bj.avg_pool1d, 4, [0, 2, 2])]
)
def test_one_axis_of_more_than_2_to_the_31_elements(function, last, gradient, large_gpu):
    x = jax.jit(lambda: jnp.pad(jnp.array([8], jnp.bfloat16), (2**31 + 7, 0)))()
    y, dx = jax.jit(with_gradient(lambda x: function(x, 2)))(x)
    tail = jax.jit(lambda array: jax.lax.slice_in_dim(array, -3, None))
    assert (tail(y).tolist(), tail(dx).tolist()) == ([0, 0, last], gradient)


def test_a_global_average_of_more_than_2_to_the_31_elements(large_gpu):
    x = jax.jit(lambda: jnp.pad(jnp.array([2.0**31], jnp.bfloat16), (2**31 + 7, 0)))()
    y, dx = jax.jit(with_gradient(lambda x: bj.adaptive_avg_pool1d(x, 1)))(x)
    assert (y.tolist(), dx.min(), dx.max()) == ([1], 2.0**-31, 2.0**-31)


@pytest.mark.parametrize(
    ("op", "sample", "axes"),
    [
        ("logsumexp", (65537,), (-1,)),
        ("max", (2731, 24), (-1,)),
        ("var", (1024, 64), (-2,)),
        ("norm2", (4, 335, 49), (-3, -1)),
    ],
)
def test_reducing_a_batch_of_more_than_2_to_the_31_elements(op, sample, axes, large_gpu):
    assert_periodic(lambda x: getattr(bj, op)(x, axes), sample)


@pytest.mark.parametrize("columns", [(), (2,)])
def test_reducing_an_axis_of_more_than_2_to_the_31_elements(columns, large_gpu, x64):
    length = 2**31 + 9
    ends = jnp.full((2, *columns), 2.0**16, jnp.bfloat16)
    x = jax.jit(lambda: jnp.pad(ends, [(length - 2, 0), *[(0, 0)] * len(columns)]))()
    assert_array_equal(bj.argmax(x, 0), length - 2)
    assert_array_equal(bj.count_nonzero(x == 0, 0), length - 2)
    assert_array_equal(bj.sum(x, 0), 2**17)
    assert_array_equal(bj.var(x, 0), 4)
    dx = jax.grad(lambda x: bj.max(x, 0).sum())(x)
    tail = jax.jit(lambda dx: jax.lax.slice_in_dim(dx, -3, None).reshape(3, -1)[:, 0])
    assert (tail(dx).tolist(), bj.count_nonzero(dx)) == ([0, 0.5, 0.5], ends.size)


@pytest.mark.parametrize(
    ("layer", "sample"),
    [
        (bj.layer_norm, (64, 1024)),
        (bj.softmax, (65536,)),
        (lambda x: bj.softmax(x, -2), (1024, 64)),
        (lambda x: bj.cross_entropy(x, jnp.full(x.shape[:-1], 7)), (65537,)),
    ],
)
def test_fusing_a_batch_of_more_than_2_to_the_31_elements(layer, sample, large_gpu):
    assert_periodic(layer, sample)


def _by_segments(function, x):
    ids = jnp.arange(x.shape[-2]) * 7 % 301
    return jnp.vectorize(lambda own: function(own, ids, 300), signature="(n,w)->(s,w)")(x)


def _messages(x, ids, count):
    return bj.fuse(lambda x: bj.segment_sum(x * x[ids], ids, count))(x)


@pytest.mark.parametrize(
    ("function", "sample"),
    [
        (lambda x: bj.cumsum(x, -1), (65536,)),
        (lambda x: bj.cummax(x, -2), (1024, 64)),
        (lambda x: _by_segments(bj.segment_sum, x), (1024, 64)),
        (lambda x: _by_segments(_messages, x), (1024, 64)),
    ],
)
def test_segments_and_scans_of_more_than_2_to_the_31_elements(function, sample, large_gpu):
    assert_periodic(function, sample)


def test_summing_across_more_than_2_to_the_31_elements(large_gpu):
    rows, row = 2**21 + 2**14, jnp.tile(jnp.array([-1, 1], jnp.bfloat16), 512)
    x = jax.jit(lambda: jnp.broadcast_to(row, (rows, 1024)))()

    @jax.jit
    def gradients(x, scale):
        return jax.vjp(lambda *own: bj.layer_norm(*own, epsilon=0), x, scale)[1](x)

    dx, of_scale = gradients(x, jnp.ones(1024))
    assert bj.max(abs(dx)) < 1e-6
    np.testing.assert_allclose(of_scale, rows, rtol=1e-6)


@pytest.mark.parametrize("columns", [4096, 4099])
def test_rescaling_more_than_2_to_the_32_elements(columns, large_gpu):
    period = np.random.default_rng(0).integers(-128, 128, (3, columns), np.int8)
    scalers = list(np.linspace(-2, 2, columns))
    x = jax.jit(lambda period: jnp.broadcast_to(period, (350_001, *period.shape)))(period)
    assert x.size > 2**32
    y = bj.quant.rescale(x, scalers)
    expected = np.clip(np.rint(period * np.float64(np.float32(scalers))), -128, 127)
    for i in (0, len(x) // 2, len(x) - 1):
        assert_array_equal(y[i], expected)
