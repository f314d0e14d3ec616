"""Regions take in the pools beside them."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.accelerate.test_region_rule import on_a_cpu
from tests.accelerate.test_regions import KEY, assert_close, forced, run
from tests.fuse.running import run as run_on
from tests.support.covering import quick
from tests.support.cuda_plans import native_requests
from tests.support.programs import native_calls
from tests.support.seeds import seed_count, seeds

pytestmark = pytest.mark.usefixtures("exact_products", "one_device")

X = np.random.default_rng(0).normal(size=(2, 12, 10, 8)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(8, 8)).astype(np.float32) / 3


def batch_norm(x):
    return nn.BatchNorm(use_running_average=False).init_with_output(KEY, x)[0]


def max_pool(x, window, stride, padding="VALID"):
    return nn.max_pool(x, (window, window), (stride, stride), padding)


LAYERS = {
    "vgg": lambda x: max_pool(nn.relu(x + W[0]), 2, 2),
    "stem": lambda x: max_pool(nn.relu(batch_norm(x)), 3, 2, [(1, 1), (1, 1)]),
    "odd": lambda x: max_pool(nn.relu(x + W[0]), 3, 3),
    "before": lambda x: nn.relu(max_pool(x + W[0], 3, 2, "SAME")),
    "average": lambda x: nn.avg_pool(nn.silu(batch_norm(x)), (2, 2), (2, 2)),
    "mixer": lambda x: x + nn.avg_pool(y := nn.standardize(x), (3, 3), padding="SAME") - y,
    "twice": lambda x: jnp.sin(max_pool(max_pool(nn.relu(x), 2, 2) * W[1], 2, 1)),
    "direct": lambda x: bj.max_pool2d(nn.relu(x + W[0]), 2, channels_last=True),
    "skip": lambda x: max_pool(y := nn.relu(x), 2, 2) + (y @ W)[:, ::2, ::2],
}


def step_of(layer, wrap, gradient="inside"):
    def model(x):
        return layer(x @ W.astype(x.dtype)) @ W.astype(x.dtype)

    def step(model):
        return lambda x: (y := jax.vjp(model, x))[1](y[0])

    return wrap(step(model)) if gradient == "inside" else step(wrap(model))


@pytest.mark.cover("values")
@pytest.mark.parametrize("gradient", ["inside", "outside"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_pool_joins_its_neighbours(name, gradient):
    results, text = run(step_of(LAYERS[name], forced, gradient), X)
    assert_close(results, jax.jit(step_of(LAYERS[name], lambda f: f))(X))
    assert "baracuda_fuse_v1" in text
    # A gradient that has no neighbour left keeps the pool's own kernel.
    assert "baracuda_pool_v1" not in text and " reduce-window(" not in text


@pytest.mark.parametrize("name", quick(["stem", "vgg"], "vgg"))
def test_on_cuda(name):
    results = run_on("on_cuda", step_of(LAYERS[name], forced), X)
    assert_close(results, jax.jit(step_of(LAYERS[name], lambda f: f))(X))


@pytest.mark.parametrize("gradient", ["inside", "outside"])
@pytest.mark.parametrize(("name", "reads"), [("vgg", 1), ("stem", 4)])
def test_only_the_gradient_is_as_large_as_the_input(name, reads, gradient):
    requests = native_requests(step_of(LAYERS[name], forced, gradient), np.tile(X, (4, 4, 4, 1)))
    large = [
        sum(any(x.size == 64 * X.size for x in request[side]) for request in requests)
        for side in (1, 2)
    ]
    assert large == [reads, 1]


@pytest.mark.parametrize(
    "layer", [LAYERS["stem"], lambda x: nn.relu(max_pool(batch_norm(x), 3, 2, "SAME"))]
)
def test_a_relu_runs_in_the_kernel_of_its_batch_norm_and_pool(layer):
    text = run(step_of(layer, forced), X)[1]
    assert "baracuda_fuse_v1" in text and not re.search(r"\[2,6,5,8\]\S* maximum\(", text)


@pytest.mark.cover("values")
@pytest.mark.parametrize("gradient", ["inside", "outside"])
@pytest.mark.parametrize(
    "geometry",
    [(2, 2), (3, 2, "SAME"), (2, 2, [(2, 2), (0, 3)]), (3, 1, [(2, 2), (1, 1)])],
    ids=str,
)
@pytest.mark.parametrize("relu", [nn.relu, lambda x: jnp.maximum(x, 0)], ids=["relu", "maximum"])
def test_a_relu_before_a_max_keeps_its_zeros_ties_and_infinities(relu, geometry, gradient):
    draw = np.random.default_rng(0)
    x = draw.choice(np.float32([-np.inf, -2, -1, -1, 0, 0, 1, 1, np.inf]), X.shape)
    x[0, :4], x[1, :4] = -np.inf, -1

    def layer(x):
        return max_pool(relu(2 * x), *geometry)

    def step(layer, x):
        y, pull_back = jax.vjp(layer, x)
        return y, *pull_back(np.arange(y.size, dtype=np.float32).reshape(y.shape))

    ours = forced(partial(step, layer)) if gradient == "inside" else partial(step, forced(layer))
    jax.tree.map(assert_array_equal, run_on("native", ours, x), step(layer, jnp.asarray(x)))


def test_ties_in_bfloat16_go_where_they_went():
    x = (1 + X / 64).astype("bfloat16")

    def step(x):
        y, pull_back = jax.vjp(lambda x: max_pool(nn.relu(x + 3), 2, 2), x)
        return pull_back(jax.lax.optimization_barrier(y))[0]

    assert native_calls(forced(step), x) == ["baracuda_fuse_v1", "baracuda_pool_backward_v1"]
    assert_array_equal(jax.jit(forced(step))(x), step(jnp.asarray(x)))


def test_a_region_that_cannot_take_its_pool_leaves_it_to_its_own_kernel():
    """The gradient of overlapping windows is in parts, and no maximum takes those."""

    def function(x):
        y, pull_back = jax.vjp(LAYERS["stem"], x)
        return pull_back(y @ W)[0].max(1)

    results, text = run(forced(function), X)
    assert_close(results, jax.jit(function)(X))
    assert "baracuda_pool_backward_v1" in text and "baracuda_fuse_v1" in text


def test_the_other_pools_stay_in_their_regions():
    def function(x):
        y, pull_back = jax.vjp(LAYERS["stem"], x)
        return pull_back(y @ W)[0].max(1), LAYERS["vgg"](x @ W)

    assert_close(jax.jit(forced(function))(X), jax.jit(function)(X))
    assert native_calls(forced(function), X).count("baracuda_pool_v1") == 1


def test_the_report_names_each_pool_once():
    report = bj.Report()
    jax.eval_shape(forced(step_of(LAYERS["stem"], lambda f: f), report=report), X)
    found = sorted((each.op, each.is_gradient, each.verdict) for each in report)
    assert found == [(op, b, "replaced") for op in ("max", "region") for b in (False, True)]


@on_a_cpu
def test_the_report_tells_equal_pools_apart():
    def both(a, b):
        return max_pool(a, 2, 2), nn.max_pool(nn.gelu(nn.standardize(b)), (2, 2), (2, 2))

    report, x = bj.Report(), jax.ShapeDtypeStruct((32, 64, 64, 64), "bfloat16")
    jax.eval_shape(bj.accelerate(both, report=report), x, x)
    verdicts = [each.verdict for each in report if each.op == "max"]
    assert verdicts == ["replaced under grad", "replaced"]


@pytest.mark.parametrize("seed", seeds(seed_count(40), 2))
def test_a_random_network(seed, x64):
    draw = np.random.default_rng(seed)
    names = draw.choice([name for name in LAYERS if name != "skip"], 2)
    between = [lambda x: x @ W, jnp.tanh, batch_norm][draw.integers(3)]
    x = draw.normal(size=(2, *draw.integers(16, 22, 2), 8))
    print(names, between, x.shape)

    def layers(x):
        return LAYERS[names[1]](between(LAYERS[names[0]](x)))

    expected = jax.jit(step_of(layers, lambda f: f))(x)
    for gradient in "inside", "outside":
        assert_close(run_on("native", step_of(layers, forced, gradient), x), expected)
