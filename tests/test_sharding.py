"""Every op on four host devices."""

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding

import baracuda_jax as bj
from tests.support.compare import assert_close
from tests.support.ops import OPS, each_op
from tests.support.programs import COLLECTIVE, compiled_text, with_gradient

LEADING = jax.P("a", "b")


def run_sharded(function, x, mesh, spec, reference):
    expected = reference(x)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(x, NamedSharding(mesh, spec))
        results = jax.jit(function)(sharded)
        text = compiled_text(function, sharded)
    assert_close(results, expected)
    return results, text


@each_op
@pytest.mark.parametrize("transform", ["jit", "vmap", "shard_map"])
def test_leading_axes_need_no_collective(op, transform, mesh, implementation, autodiff):
    function = with_gradient(
        {
            "jit": op.function,
            "vmap": jax.vmap(op.function),
            "shard_map": jax.shard_map(op.function, mesh=mesh, in_specs=LEADING, out_specs=LEADING),
        }[transform]
    )
    results, text = run_sharded(function, op.input(4, 6), mesh, LEADING, with_gradient(op.function))
    assert not COLLECTIVE.search(text)
    assert ('custom_call_target="baracuda_' in text) == (implementation == "native")
    for result in results:
        assert result.addressable_shards[0].data.shape[:2] == (2, 3)


@pytest.mark.parametrize("spec", [jax.P("a", "b"), jax.P(None, "a", None, "b")], ids=str)
def test_other_axes_may_be_sharded_too(spec, mesh, implementation, autodiff):
    op = next(op for op in OPS if op.name == "max2d")
    function = with_gradient(op.function)
    results, _ = run_sharded(function, op.input(4), mesh, spec, function)
    assert results[1].shape == (4, *op.sample)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_lax_reduction_keeps_the_sharding_of_the_original(axis, mesh):
    def through(module):
        return with_gradient(lambda x: module.reduce_max(x, [axis]))

    x = np.random.default_rng(0).random((2, 6, 8), np.float32)
    ours, stock = (
        run_sharded(through(module), x, mesh, LEADING, through(jax.lax))[0]
        for module in (bj.lax, jax.lax)
    )
    assert jax.tree.map(jax.typeof, ours) == jax.tree.map(jax.typeof, stock)


def test_a_single_sample_may_be_sharded(mesh, implementation):
    function = with_gradient(lambda x: bj.avg_pool2d(x, 3, 1))
    x = np.arange(48, dtype=np.float32).reshape(6, 8)
    results, _ = run_sharded(function, x, mesh, LEADING, function)
    assert results[0].shape == (4, 6)


def test_indices_need_no_collective(mesh, implementation):
    def function(x):
        return bj.max_pool2d(x, 3, 2, 1, return_indices=True)

    x = np.random.default_rng(0).normal(size=(4, 6, 7, 7)).astype(np.float32)
    _, text = run_sharded(function, x, mesh, LEADING, function)
    assert not COLLECTIVE.search(text)


@pytest.mark.parametrize("split", ["x", "samples", "both"])
def test_operands_may_be_sharded_differently(split, mesh, implementation):
    def function(x, samples):
        y, indices = bj.fractional_max_pool1d(x, 2, 5, samples=samples, return_indices=True)
        return bj.max_unpool1d(y, indices, 9)

    def gradient(x, samples):
        return jax.grad(lambda x: (function(x, samples) ** 2).sum())(x)

    rng = np.random.default_rng(0)
    arrays = {"x": rng.random((4, 6, 9), np.float32), "samples": rng.random((4, 6, 1), np.float32)}
    expected = gradient(**arrays)
    with jax.set_mesh(mesh):
        for name in arrays if split == "both" else [split]:
            arrays[name] = jax.device_put(arrays[name], LEADING)
        assert_close(jax.jit(gradient)(**arrays), expected)


def test_only_the_indices_vary_under_shard_map(mesh, implementation, autodiff):
    indices = np.int32([[0, 1], [2, 2]])

    def total(y):
        unpool = jax.shard_map(
            lambda i: bj.max_unpool1d(y, i, 3), mesh=mesh, in_specs=jax.P("a"), out_specs=jax.P("a")
        )
        return unpool(jax.device_put(indices, NamedSharding(mesh, jax.P("a")))).sum()

    with jax.set_mesh(mesh):
        assert jax.jit(jax.grad(total))(np.float32([[5, 7]])).tolist() == [[1, 2]]


def test_more_axes_than_shardy_has_letters(mesh):
    function = with_gradient(lambda x: bj.max_pool3d(x, 2, channels_last=True))
    x = np.random.default_rng(0).normal(size=(2, 2, *[1] * 8, 2, 2, 2, 3)).astype(np.float32)
    _, text = run_sharded(function, x, mesh, LEADING, function)
    assert not COLLECTIVE.search(text)


@pytest.mark.parametrize("shape", [(2**31, 2, 4), (2, 6 * (2**30 + 1), 4), (2, 2, 2**31)], ids=str)
def test_an_axis_past_the_integers_of_int32(shape, mesh):
    function = with_gradient(lambda x: bj.max_pool1d(x, 2))
    x = jax.ShapeDtypeStruct(shape, np.float16, sharding=NamedSharding(mesh, LEADING))
    with jax.set_mesh(mesh):
        text = compiled_text(function, x)
    assert 'custom_call_target="baracuda_' in text
    assert not COLLECTIVE.search(text)


@each_op
def test_without_a_current_mesh(op, mesh, implementation):
    function, x = with_gradient(op.function), op.input(4, 6)
    results = jax.jit(function)(jax.device_put(x, NamedSharding(mesh, LEADING)))
    assert_close(results, function(x))
