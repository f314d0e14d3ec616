"""What people pass to `fuse`, beyond a plain function of arrays."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.fuse.blocks import training
from tests.fuse.running import run
from tests.support.compare import assert_close

X = np.random.default_rng(0).normal(size=(4, 6, 8)).astype(np.float32)


def test_a_change_to_an_argument_is_refused():
    def counts(state, x):
        state["mean"] = x.mean()
        return x - state["mean"]

    state = {"mean": np.float32([0])}
    with pytest.raises(ValueError, match="must not change its arguments"):
        bj.fuse(counts)(state, X)
    assert state["mean"] == 0


def test_the_weights_of_a_fused_module_train():
    def gradients(module):
        return jax.tree.leaves(eqx.filter_grad(lambda f: (f(X[0, 0]) ** 3).sum())(module))

    module = eqx.nn.LayerNorm(8)
    assert len(gradients(module)) == 2
    assert_close(gradients(bj.fuse(module)), gradients(module))


def test_a_key_that_is_not_used_and_a_numpy_axis(implementation):
    fused = bj.fuse(lambda x, key, axis: jax.jit(lambda x, _: x.sum(axis))(x, key))
    function = training(lambda x, key: fused(x, key, np.int64(1)))
    assert_close(
        run(implementation, function, X, jax.random.key(0)), training(lambda x: x.sum(1))(X)
    )
    with pytest.raises(ValueError, match="must return floats, integers or bools"):
        bj.fuse(lambda x, key: (x, key))(X, jax.random.key(0))


def test_a_weak_type_stays_weak():
    assert jax.typeof(bj.fuse(lambda x: (1.0, x.sum()))(X)[0]).weak_type


MASK, LABELS = X[..., 0] > -1, np.int32([0, 7, 8, -9, -100, -1])


@pytest.mark.cover("all")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x * w * MASK[..., None]).sum(1) / jnp.sum(MASK * x[..., 0] ** 2, 1)[:, None],
        lambda x, w: x.sum(-1) * w[LABELS],
        lambda x, w: (x * jnp.tile(w[:4], 2)).sum(-1),
    ],
    ids=["a mask of lower rank", "labels outside a table", "tile"],
)
def test_values_and_gradients(function):
    arguments = jnp.asarray(X), jnp.asarray(X[0, 0])
    results = run("native", training(bj.fuse(function)), *arguments)
    for result, expected in zip(results, training(function)(*arguments), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def test_indexing_by_rows_and_labels_names_the_cure():
    with pytest.raises(ValueError, match="take_along_axis"):
        bj.fuse(lambda x: x[jnp.arange(6), LABELS])(X[0])
