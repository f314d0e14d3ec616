"""`accelerate` on unmodified Flax Linen and Equinox models."""

import functools
import io
import pickle

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.support.covering import quick
from tests.support.models import X, assert_close
from tests.support.programs import native_calls
from tests.support.windows import POOL, POOL_BACKWARD

pytestmark = pytest.mark.usefixtures("exact_products")
forced = functools.partial(bj.accelerate, force=True)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, *, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Conv(4, (3, 3))(x))
        x = nn.max_pool(nn.relu(x), (3, 3), (2, 2), "SAME")
        x = nn.Dropout(0.2, deterministic=not train)(nn.remat(nn.Dense)(4)(x))
        return nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)


@pytest.mark.parametrize("force", quick([False, True], False))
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


@pytest.mark.slow
def test_equinox():
    layers = [eqx.nn.Conv2d(3, 4, 3, key=jax.random.key(0)), eqx.nn.Lambda(jax.nn.relu)]
    layers += [eqx.nn.MaxPool2d(3, 2, 1, use_ceil=True), eqx.nn.AvgPool2d(2)]
    model, x = eqx.nn.Sequential(layers), np.moveaxis(X, -1, 1)

    def loss(model, x, wrap=lambda function: function):
        return jnp.mean(jax.vmap(wrap(model))(x) ** 2)

    step = eqx.filter_jit(eqx.filter_value_and_grad(loss))
    expected = step(model, x)
    for ours in (
        eqx.filter_value_and_grad(forced(loss)),
        forced(step),
        eqx.filter_value_and_grad(lambda model, x: loss(model, x, forced)),
    ):
        assert_close(eqx.filter_jit(ours)(model, x), expected)
        calls = native_calls(lambda x, ours=ours: ours(model, x), x)
        pools = [each for each in calls if each != "baracuda_fuse_v1"]
        assert pools == [POOL, POOL, POOL_BACKWARD, POOL_BACKWARD]


def equinox_model(seed, wrap=lambda layer: layer):
    first, last = jax.random.split(jax.random.key(seed))
    block = eqx.nn.Sequential([eqx.nn.Conv2d(3, 4, 3, key=first), eqx.nn.MaxPool2d(2)])
    return eqx.nn.Sequential([wrap(block), eqx.nn.Conv2d(4, 2, 1, key=last)])


def test_a_wrapped_equinox_layer_trains_and_loads_the_plain_checkpoint():
    def gradients(model):
        tree = eqx.filter_grad(lambda model: (model(X[0].T) ** 2).mean())(model)
        return {jax.tree_util.keystr(path): g for path, g in jax.tree.leaves_with_path(tree)}

    plain, file = equinox_model(0), io.BytesIO()
    eqx.tree_serialise_leaves(file, plain)
    file.seek(0)
    ours = eqx.tree_deserialise_leaves(file, equinox_model(1, forced))
    assert_close(eqx.filter_jit(gradients)(ours), eqx.filter_jit(gradients)(plain))
    assert native_calls(lambda: gradients(ours)) == [POOL, POOL_BACKWARD]


def test_an_accelerated_equinox_module_is_a_module():
    plain = equinox_model(0)
    ours = forced(plain)
    assert isinstance(ours, eqx.nn.Sequential) and len(ours) == 2 and ours[1] is plain[1]
    assert jax.tree.structure(ours) == jax.tree.structure(forced(plain))
    assert native_calls(lambda x: plain(x), X[0].T) == []
    assert_close(jax.jit(ours)(X[0].T), plain(X[0].T))
    layer = pickle.loads(pickle.dumps(forced(plain[1])))
    assert type(layer) is type(forced(plain[1])) and eqx.tree_equal(layer.weight, plain[1].weight)


def linen_models(wrap):
    class Compact(nn.Module):
        @nn.compact
        def __call__(self, x, *, train):
            return wrap(Linen())(x, train=train)

    class WithSetup(nn.Module):
        def setup(self):
            self.block = wrap(Linen())

        def __call__(self, x, *, train):
            return self.block(x, train=train)

    class MadeInside(nn.Module):
        @nn.compact
        def __call__(self, x, *, train):
            return wrap(lambda x: Linen()(x, train=train))(x)

    return {
        "whole": wrap(Linen()),
        "compact": Compact(),
        "setup": WithSetup(),
        "inside": MadeInside(),
    }


@pytest.mark.parametrize("use", quick(["whole", "compact", "setup", "inside"], "setup", "inside"))
def test_an_accelerated_linen_module_is_a_module(use):
    def step(model, key):
        def loss(variables):
            y, state = model.apply(variables, X, train=True, mutable=True, rngs={"dropout": key})
            return (y**2).mean(), state

        return jax.grad(loss, has_aux=True)(model.init(key, X, train=False))

    key = jax.random.key(0, impl="unsafe_rbg")  # which compiles fastest
    ours, plain = (
        jax.jit(functools.partial(step, linen_models(wrap)[use])).lower(key).compile()
        for wrap in (forced, lambda layer: layer)
    )
    assert_close(ours(key), plain(key))
    assert POOL_BACKWARD in ours.as_text()


@pytest.mark.parametrize("shape", [(9, 7, 2), (2, 9, 7, 2)], ids=str)
def test_flax_counts_its_taps_without_a_pool(shape):
    def average(x):
        return nn.avg_pool(x, (4, 3), (2, 1), ((3, 2), (1, 1)), count_include_pad=False)

    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assert_close(jax.jit(bj.accelerate(average))(x), average(x))
    for platform in "cpu", "cuda", "tpu":
        program = jax.export.export(jax.jit(bj.accelerate(average)), platforms=[platform])(x)
        assert program.mlir_module().count('"stablehlo.reduce_window"') == 1
