"""`accelerate` on unmodified Flax and Equinox models."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import baracuda_jax as bj
from tests.support.programs import native_calls
from tests.support.windows import POOL, POOL_BACKWARD

X = np.random.default_rng(0).normal(size=(4, 8, 8, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5), actual, expected)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, *, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Conv(4, (3, 3))(x))
        x = nn.max_pool(nn.relu(x), (3, 3), (2, 2), "SAME")
        x = nn.Dropout(0.2, deterministic=not train)(nn.remat(nn.Dense)(4)(x))
        return nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)


@pytest.mark.parametrize("force", [False, True])
def test_linen(force):
    model, key = Linen(), jax.random.key(0)
    variables = jax.jit(lambda: model.init(key, X, train=False))()

    def gradient(apply):
        def loss(variables):
            y, state = apply(variables, X, train=True, mutable="batch_stats", rngs={"dropout": key})
            return (y**2).mean(), state

        return jax.value_and_grad(loss, has_aux=True)

    ours = gradient(bj.accelerate(model.apply, force=force))
    assert_close(jax.jit(ours)(variables), jax.jit(gradient(model.apply))(variables))
    assert native_calls(ours, variables).count(POOL_BACKWARD) >= 1 + force


class Stateful(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.convolve = nnx.Conv(3, 4, (3, 3), rngs=rngs)
        self.normalise = nnx.BatchNorm(4, rngs=rngs)
        self.drop = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return nnx.max_pool(self.drop(self.normalise(self.convolve(x))), (2, 2), (2, 2))

    def loss(self, x):
        return (self(x) ** 2).mean()


def descend(model, x, loss=Stateful.loss):
    value, gradients = nnx.value_and_grad(loss)(model, x)
    weights = nnx.state(model, nnx.Param)
    nnx.update(model, jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients))
    return value


USES = {
    "model": lambda wrap: lambda model, x: wrap(model)(x),
    "method": lambda wrap: lambda model, x: wrap(model.loss)(x=x),
    "loss": lambda wrap: nnx.jit(lambda model, x: descend(model, x, wrap(Stateful.loss))),
    "step": lambda wrap: nnx.jit(wrap(descend)),
    "jitted step": lambda wrap: wrap(nnx.jit(descend)),
}


@pytest.mark.parametrize("use", USES)
def test_nnx_with_state_that_changes(use):
    def two_calls(function):
        model = Stateful()
        results = [function(model, X), function(model, X)]
        return results, nnx.state(model, nnx.Not(nnx.RngKey))

    ours = USES[use](lambda function: bj.accelerate(function, force=True))
    assert_close(two_calls(ours), two_calls(USES[use](lambda function: function)))
    assert POOL in native_calls(lambda x: ours(Stateful(), x), X)


def test_equinox():
    layers = [eqx.nn.Conv2d(3, 4, 3, key=jax.random.key(0)), eqx.nn.Lambda(jax.nn.relu)]
    layers += [eqx.nn.MaxPool2d(3, 2, 1, use_ceil=True), eqx.nn.AvgPool2d(2)]
    model, x = eqx.nn.Sequential(layers), np.moveaxis(X, -1, 1)

    def loss(model, x, wrap=lambda function: function):
        return jnp.mean(jax.vmap(wrap(model))(x) ** 2)

    def forced(function):
        return bj.accelerate(function, force=True)

    step = eqx.filter_jit(eqx.filter_value_and_grad(loss))
    expected = step(model, x)
    for ours in (
        eqx.filter_value_and_grad(forced(loss)),
        forced(lambda *arguments: step(*arguments)),
        eqx.filter_value_and_grad(lambda model, x: loss(model, x, forced)),
    ):
        assert_close(eqx.filter_jit(ours)(model, x), expected)
        calls = native_calls(lambda x, ours=ours: ours(model, x), x)
        assert calls == [POOL, POOL, POOL_BACKWARD, POOL_BACKWARD]
