"""`accelerate` on unmodified Flax Linen and Equinox models."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.support.models import X, assert_close
from tests.support.programs import native_calls
from tests.support.windows import POOL, POOL_BACKWARD

pytestmark = pytest.mark.usefixtures("exact_products")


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
        forced(step),
        eqx.filter_value_and_grad(lambda model, x: loss(model, x, forced)),
    ):
        assert_close(eqx.filter_jit(ours)(model, x), expected)
        calls = native_calls(lambda x, ours=ours: ours(model, x), x)
        assert calls == [POOL, POOL, POOL_BACKWARD, POOL_BACKWARD]
