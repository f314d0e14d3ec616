"""Pools inside `fuse`, with what comes before and after them."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import lax

import baracuda_jax as bj
from tests.emulator.devices import on_cuda
from tests.fuse.blocks import Block, standardized, training
from tests.fuse.running import everywhere, run
from tests.fuse.test_passes import both_passes
from tests.fuse.test_sharding import run as run_sharded
from tests.support import random_cases as cases
from tests.support.compare import INTEGERS, check_pool
from tests.support.covering import quick
from tests.support.cuda_plans import launches_of, native_requests
from tests.support.geometry import Adaptive, Geometry
from tests.support.programs import native_calls
from tests.support.seeds import seed_count, seeds

OPS = [
    ("max", {}),
    ("avg", {}),
    ("min", {"propagate_nan": False}),
    ("lp", {"p": 2}),
    ("avg", {"count_include_pad": True}),
    ("abs_max", {}),
    ("sum_squares", {}),
    ("lp", {"p": 1.5}),
    ("lp", {"p": 1}),
    ("avg", {"divisor": -2.5}),
    ("sum", {}),
]


def check_random_pool(seed):
    rng = np.random.default_rng(seed)
    op, extra = OPS[seed % len(OPS)]
    geometry, shape = cases.random_geometry(rng)
    while math.prod(geometry.stride) > 16:
        geometry, shape = cases.random_geometry(rng)
    if op in ("max", "min") and seed % 3 == 2:
        x = cases.random_integers(rng, shape, jnp.dtype(rng.choice(INTEGERS)))
    else:
        x = cases.random_values(rng, shape, cases.random_dtype(rng))
    print(op, extra, geometry, shape, x.dtype)
    with jax.enable_x64(x.dtype == np.float64):
        check_pool(op, x, geometry, bj.fuse, **extra)


@pytest.mark.parametrize("seed", seeds(seed_count(220), quick=5))
def test_a_random_pool(seed):
    check_random_pool(seed)


@pytest.mark.parametrize("seed", seeds(seed_count(33), quick=1))
def test_a_random_pool_in_lax(seed):
    with bj.options(implementation="lax"):
        check_random_pool(seed)


@pytest.mark.parametrize("seed", seeds(seed_count(33), quick=1))
def test_a_random_pool_on_cuda(seed):
    with on_cuda():
        check_random_pool(seed)


@pytest.mark.cover("values")
@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize(
    ("geometry", "shape"),
    [
        (Geometry.cubic(2, 2, 2, channels_last=True), (2, 7, 9, 8)),
        (Geometry.cubic(2, 8, 8), (2, 17, 16)),
        (Adaptive((1, 1), channels_last=True), (2, 20, 21, 4)),
        (Adaptive((2, 3)), (3, 4, 15)),
    ],
    ids=str,
)
def test_windows_that_tile_their_input(op, geometry, shape):
    x = cases.values_of_kind(np.random.default_rng(0), shape, "ties").astype(np.float32)
    check_pool(op, x, geometry, bj.fuse)


def stock_pool(op, x, window, stride, padding):
    identity, combine = {"max": (-np.inf, lax.max), "sum": (0.0, lax.add)}[op]
    pads = [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)]
    return lax.reduce_window(
        x, identity, combine, (1, window, window, 1), (1, stride, stride, 1), pads
    )


def our_pool(op, x, window, stride, padding):
    return bj.pool(x, op, (window, window), stride, padding, channels_last=True)


def around(function, operands):
    """`function` takes the pool first."""
    return Block(bj.fuse(partial(function, our_pool)), partial(function, stock_pool), operands)


def _stem(pool, x, scale, bias):
    if pool is our_pool:
        y = bj.batch_norm(x, scale, bias, channels_last=True)[0]
    else:
        y = standardized(x, (0, 1, 2)) * scale + bias
    return pool("max", jax.nn.relu(y), 3, 2, 1)


def _by_position(pool, x):
    return pool("sum", x * lax.broadcasted_iota(x.dtype, x.shape, 1), 3, 1, 1)


BLOCKS = {
    "vgg": around(lambda pool, x, b: pool("max", jax.nn.relu(x - b), 2, 2, 0), "xw"),
    "stem": around(_stem, "xww"),
    "two masks": around(
        lambda pool, x, r: pool("max", jnp.where(r > 0, jax.nn.relu(x), -r * r), 3, 2, 1), "xx"
    ),
    "mask and result": around(lambda pool, x: (y := jax.nn.relu(x), pool("max", y, 2, 2, 0)), "x"),
    "after": around(lambda pool, x, w: jnp.tanh(pool("max", x * x, 3, 2, 0) * w), "xw"),
    "after a sum": around(lambda pool, x, w: jax.nn.gelu(pool("sum", x, 3, 1, 1) * w), "xw"),
    "mixer": around(
        lambda pool, x: x + pool("sum", y := standardized(x, -1), 3, 1, 1) / 9 - y, "x"
    ),
    "wide": around(lambda pool, x, w: pool("max", jax.nn.silu(x * w), 5, 1, 2), "xw"),
    "then a norm": around(
        lambda pool, x: standardized(pool("max", jnp.sin(x), 2, 2, 0), (0, 1, 2)), "x"
    ),
    "its result in the gradient": around(
        lambda pool, x, w: jax.nn.relu(pool("max", x, 2, 2, 1) - w), "xw"
    ),
    "last row": around(lambda pool, x: pool("max", x * x, 2, 2, 0)[:, -1], "x"),
    "cropped": around(lambda pool, x: jnp.sin(pool("max", x, 3, 2, 1))[1:, 1:, ::2], "x"),
    "gated": around(lambda pool, x: jax.nn.glu(pool("sum", x, 3, 1, 1)[..., :4]), "x"),
    "by position": around(_by_position, "x"),
}
SHAPES = quick([(2, 8, 10, 8), (3, 7, 6, 5)], (2, 8, 10, 8))


def assert_all_close(results, expected):
    for y, exact in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        np.testing.assert_allclose(y, exact, rtol=0, atol=3e-5 * (1 + abs(exact).max()))


@pytest.mark.cover("values")
@everywhere
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", BLOCKS)
def test_a_pool_with_its_neighbours(name, shape, implementation):
    block = BLOCKS[name]
    arguments = block.arguments(shape)
    results = run(implementation, training(block.ours), *arguments, calls=2)
    assert_all_close(results, jax.jit(training(block.plain))(*arguments))


@everywhere
@pytest.mark.parametrize("geometry", [(2, 2, 0), (3, 2, 1)], ids=str)
def test_nan_passes_a_relu_and_a_max_and_takes_no_gradient(geometry, implementation):
    x = np.random.default_rng(0).choice(np.float32([np.nan, -1, 0, *range(9)]), (2, 8, 6, 8))

    def both(layer, x):
        y, pull_back = jax.vjp(layer, x)
        return y, *pull_back(jnp.ones_like(y))

    def layer(x):
        return our_pool("max", jax.nn.relu(x), *geometry)

    y, dx = run(implementation, partial(both, bj.fuse(layer)), x)
    np.testing.assert_array_equal(y, stock_pool("max", jax.nn.relu(x), *geometry))
    np.testing.assert_array_equal(dx, both(layer, x)[1])
    assert dx.sum() == (y > 0).sum()


def _second_order(function):
    def loss(x, *others):
        return jnp.sin(function(x, *others)).sum()

    return jax.grad(lambda *arrays: (jax.grad(loss)(*arrays) ** 2).sum())


def _mapped(function):
    def both(x, *others):
        axes = (1, *[None] * len(others))
        return training(jax.vmap(function, axes))(jnp.stack([x, 1 - x], 1), *others)

    return both


TRANSFORMS = {
    "vmap": _mapped,
    "vmap of grad": lambda f: lambda *xs: jax.vmap(training(f))(*(jnp.stack([x, -x]) for x in xs)),
    "jvp": lambda f: lambda *arrays: jax.jvp(f, arrays, arrays),
    "second order": _second_order,
    "checkpoint": lambda f: training(jax.checkpoint(f)),
}


@pytest.mark.cover("values")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", ["stem", "vgg"])
def test_transforms(name, transform):
    block = BLOCKS[name]
    arguments = block.arguments((2, 6, 4, 8))
    results = run("native", TRANSFORMS[transform](block.ours), *arguments)
    assert_all_close(results, jax.jit(TRANSFORMS[transform](block.plain))(*arguments))


def test_a_symbolic_batch():
    block = BLOCKS["stem"]
    arguments = block.arguments((3, 6, 4, 8))
    types = jax.export.symbolic_args_specs(arguments, ["n, ...", None, None])
    export = jax.export.export(jax.jit(training(block.ours)), disabled_checks=bj.EXPORT_CHECKS)
    assert_all_close(export(*types).call(*arguments), training(block.plain)(*arguments))


@pytest.mark.cover("values", crossed=["mesh"])
@pytest.mark.parametrize("name", ["stem", "vgg", "mixer", "wide"])
def test_a_sharded_batch_gathers_nothing(name, mesh):
    block = BLOCKS[name]
    text, largest = run_sharded(training(block.ours), block, mesh, jax.P("a"), (4, 8, 6, 8))
    assert largest <= 8
    # Under automatic axes, XLA runs a function that compares a rounded value with its maximum.
    assert "baracuda_fuse_v1" in text or (name == "wide" and not mesh.explicit_axes)


@pytest.mark.parametrize("spec", [jax.P(None, "a"), jax.P("a", None, None, "b")], ids=str)
def test_other_sharded_axes_give_the_same_results(spec, mesh):
    block = BLOCKS["stem"]
    x, *others = block.arguments((4, 8, 6, 8))
    expected = training(block.plain)(x, *others)
    with jax.set_mesh(mesh):
        results = jax.jit(training(block.ours))(jax.device_put(x, spec), *others)
    assert_all_close(results, expected)


@pytest.mark.cover("all")
@pytest.mark.parametrize(("name", "reads"), [("vgg", 1), ("stem", 4)])
def test_only_the_gradient_is_as_large_as_the_input(name, reads):
    """The ReLU's mask is in the winners, so a gradient need not read `x` for it."""
    shape = 4, 32, 32, 64
    requests = native_requests(*both_passes(BLOCKS[name], shape))
    large = [
        sum(any(x.size >= math.prod(shape) / 2 for x in request[side]) for request in requests)
        for side in (1, 2)
    ]
    assert large == [reads, 1]
    assert set(native_calls(*both_passes(BLOCKS[name], shape))) == {"baracuda_fuse_v1"}


def test_another_batch_size_needs_no_new_kernel():
    first, second = (
        {each.source for each in launches_of(*both_passes(BLOCKS["stem"], (batch, 56, 56, 64)))}
        for batch in (16, 25)
    )
    assert first == second


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: bj.adaptive_avg_pool2d(x, 5), "its outputs do not divide its input"),
        (lambda x: bj.avg_pool2d(x.astype("int8"), 2), "it sums integers"),
        (lambda x: bj.max_pool2d(x, 6, 5), "strides multiply to over 16"),
        (lambda x: bj.max_pool2d(bj.avg_pool2d(x, 2), 2), "the result of another pool"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(ValueError, match=f"cannot fuse a pool.*test_pools.py.*{message}"):
        bj.fuse(function)(np.ones((12, 12), np.float32))


def test_the_pool_of_a_library_is_refused_with_the_users_line_and_a_cure():
    with pytest.raises(ValueError, match=r"reduce_window_max, at \S*test_pools.py.*bj.flax"):
        bj.fuse(lambda x: nn.max_pool(x, (2, 2)))(np.ones((4, 4, 8), np.float32))


def test_the_gradient_of_a_stem_takes_two_sums_in_whole_vectors():
    types = [jax.ShapeDtypeStruct((8, 56, 56, 64), "bfloat16"), *[np.ones(64, np.float32)] * 2]
    *_, sums = (
        x for x in launches_of(training(BLOCKS["stem"].ours), *types) if "Vectors" in x.facts
    )
    assert (sums.source.count("reduce(cuda::Number"), sums.facts["Lanes"]) == (2, 8)


@everywhere
@pytest.mark.parametrize(
    "shape", quick([(4, 30, 30, 64), (3, 17, 21, 24)], (4, 30, 30, 64)), ids=str
)
def test_a_stem_in_bfloat16(shape, implementation):
    block = BLOCKS["stem"]
    x, *weights = block.arguments(shape)
    x = np.asarray(x).astype("bfloat16")
    step = training(lambda *arrays: block.ours(*arrays).astype("float32"))
    results = run(implementation, step, x, *weights)
    expected = jax.jit(training(block.plain))(x.astype("float32"), *weights)
    for y, exact in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        assert np.linalg.norm(np.float32(y) - exact) < 2**-6 * np.linalg.norm(exact)
