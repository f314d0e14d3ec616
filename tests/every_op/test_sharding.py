"""Every op on four host devices."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding

import baracuda_jax as bj
from tests.support.compare import assert_close
from tests.support.meshes import AUTO, EXPLICIT, make_mesh
from tests.support.ops import LAST, OPS, each_family, each_signature
from tests.support.programs import COLLECTIVE, compiled_text, with_gradient
from tests.support.windows import MONOIDS, POOL, small_numbers

pytestmark = pytest.mark.cover("values", lax=0)

LEADING = jax.P("a", "b")


def run_sharded(function, x, mesh, spec, reference):
    with jax.default_device(mesh.devices.flat[0]):  # a GPU would round otherwise
        expected = jax.jit(reference)(x)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(x, NamedSharding(mesh, spec))
        results = jax.jit(function)(sharded)
        text = compiled_text(function, sharded)
    assert_close(results, expected)
    return results, text


def assert_sharded(results, mesh, spec):
    assert all(y.sharding.is_equivalent_to(NamedSharding(mesh, spec), y.ndim) for y in results)


@pytest.mark.cover("values", crossed=["op", "mesh"], lax=1)
@each_signature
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


@pytest.mark.cover("values", crossed=["split", "mesh"], lax=0)
@pytest.mark.parametrize("split", ["x", "samples", "both"])
def test_operands_may_be_sharded_differently(split, mesh, implementation):
    def function(x, samples):
        y, indices = bj.fractional_max_pool1d(x, 2, 5, samples=samples, return_indices=True)
        return bj.max_unpool1d(y, indices, 9)

    def gradient(x, samples):
        return jax.grad(lambda x: (function(x, samples) ** 2).sum())(x)

    rng = np.random.default_rng(0)
    arrays = {"x": rng.random((4, 6, 9), np.float32), "samples": rng.random((4, 6, 1), np.float32)}
    expected = jax.jit(gradient)(**arrays)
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


@each_family
def test_without_a_current_mesh(op, mesh, implementation):
    function, x = with_gradient(op.function), op.input(4, 6)
    results = jax.jit(function)(jax.device_put(x, NamedSharding(mesh, LEADING)))
    with jax.default_device(mesh.devices.flat[0]):  # a GPU would round otherwise
        assert_close(results, jax.jit(function)(x))


CHANNELS_LAST = {
    "max": partial(bj.max_pool2d, window=3, stride=2, padding=1, **LAST),
    "average": partial(bj.avg_pool2d, window=3, stride=1, padding=1, **LAST),
    "lp": partial(bj.lp_pool1d, window=2, p=3, **LAST),
    "adaptive": partial(bj.adaptive_max_pool2d, output_size=(3, 2), **LAST),
    "fractional": lambda x: bj.fractional_max_pool2d(
        x, 2, 3, samples=np.full((*x.shape[:-3], x.shape[-1], 2), 0.3, np.float32), **LAST
    ),
    "unpool": lambda x: bj.max_unpool2d(
        *bj.max_pool2d(x, 2, return_indices=True, **LAST), x.shape[-3:-1], **LAST
    ),
    "max_pool_backward": lambda x: bj.max_pool_backward(
        *bj.max_pool2d(x, 2, return_indices=True, **LAST), x.shape[-3:-1], [2, 2], **LAST
    ),
    "flax": partial(bj.flax.avg_pool, window_shape=(2, 2)),
}
IMAGES = np.random.default_rng(0).normal(size=(2, 5, 6, 4)).astype(np.float32)
BATCH_AND_CHANNELS = jax.P("a", None, None, "b")


@pytest.mark.cover("values", crossed=["name", "mesh"], lax=1)
@pytest.mark.parametrize("name", CHANNELS_LAST)
@pytest.mark.parametrize("mapped", [False, True])
def test_last_channels_need_no_collective(name, mapped, mesh, implementation):
    pool = CHANNELS_LAST[name]
    function = with_gradient(jax.vmap(pool) if mapped else pool)
    results, text = run_sharded(function, IMAGES, mesh, BATCH_AND_CHANNELS, function)
    assert not COLLECTIVE.search(text)
    assert ('custom_call_target="baracuda_' in text) == (implementation == "native")
    assert_sharded(results, mesh, BATCH_AND_CHANNELS)


@pytest.mark.parametrize("name", ["max", "fractional", "unpool", "global"])
@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_an_exported_program_keeps_last_channels_sharded(name, platform, mesh):
    pools = CHANNELS_LAST | {"global": partial(bj.adaptive_avg_pool2d, output_size=1, **LAST)}
    function = jax.jit(with_gradient(pools[name]))
    x = np.random.default_rng(0).normal(size=(2, 130, 130, 4)).astype(np.float32)
    sharded = jax.device_put(x, NamedSharding(mesh, BATCH_AND_CHANNELS))
    export = jax.export.export(function, platforms=[platform], disabled_checks=bj.EXPORT_CHECKS)
    program = jax.export.deserialize(export(sharded).serialize())
    assert ("axis_order" in program.mlir_module()) == (not mesh.explicit_axes)
    if platform == "cpu":
        _, text = run_sharded(program.call, x, mesh, BATCH_AND_CHANNELS, function)
        assert not COLLECTIVE.search(text)


@pytest.mark.parametrize("spec", [jax.P("a"), BATCH_AND_CHANNELS], ids=str)
@pytest.mark.parametrize("uses_shardy", [True, False])
def test_keeping_last_channels_sharded_copies_nothing(spec, uses_shardy, mesh, request):
    before = jax.config.jax_use_shardy_partitioner
    request.addfinalizer(lambda: jax.config.update("jax_use_shardy_partitioner", before))
    jax.config.update("jax_use_shardy_partitioner", uses_shardy)
    _, text = run_sharded(CHANNELS_LAST["max"], IMAGES, mesh, spec, CHANNELS_LAST["max"])
    assert not re.search(r" (copy|transpose)\(", text) and not COLLECTIVE.search(text)


@pytest.mark.parametrize("first", ["Explicit", "Manual"])
def test_automatic_channels_beside_another_kind_of_axis(first):
    mesh = make_mesh(EXPLICIT if first == "Explicit" else AUTO, AUTO)
    function = alone = with_gradient(CHANNELS_LAST["max"])
    if first == "Manual":
        specs = dict.fromkeys(["in_specs", "out_specs"], jax.P("a"))
        function = jax.shard_map(alone, mesh=mesh, axis_names={"a"}, **specs)
    _, text = run_sharded(function, IMAGES, mesh, BATCH_AND_CHANNELS, alone)
    assert not COLLECTIVE.search(text) and POOL in text


def test_curvature_with_sharded_channels(mesh):
    def function(x):
        return jax.jvp(with_gradient(CHANNELS_LAST["lp"]), [x], [jnp.cos(x)])

    run_sharded(function, IMAGES, mesh, BATCH_AND_CHANNELS, function)


def stock_pools(x):
    geometry = (1, 3, 3, 1), (1, 2, 1, 1), "SAME"
    return sum(jax.lax.reduce_window(x, *MONOIDS[op], *geometry) for op in ("max", "sum"))


@pytest.mark.parametrize("transform", ["none", "shard_map inside", "shard_map outside"])
@pytest.mark.parametrize("whole_step", [False, True])
def test_accelerate_adds_no_collective(transform, whole_step, mesh):
    spec = BATCH_AND_CHANNELS
    mapped = partial(jax.shard_map, mesh=mesh, in_specs=spec, out_specs=spec)
    forced = partial(bj.accelerate, force=True)
    inner = mapped(stock_pools) if transform == "shard_map inside" else stock_pools
    function = forced(with_gradient(inner)) if whole_step else with_gradient(forced(inner))
    function = mapped(function) if transform == "shard_map outside" else function
    _, text = run_sharded(function, IMAGES.round(), mesh, spec, with_gradient(stock_pools))
    assert not COLLECTIVE.search(text)
    assert text.count('custom_call_target="baracuda_') == 4


@pytest.mark.parametrize("whole_step", [False, True])
def test_accelerate_moves_channels_last_only_where_they_stay_sharded(whole_step, mesh):
    def layer(x):
        y = jax.lax.conv(jnp.ones(x.shape), jnp.ones((4, 4, 1, 1)), (1, 1), "SAME")
        return jax.lax.reduce_window(x + y, *MONOIDS["max"], (1, 1, 2, 2), (1, 1, 2, 2))

    stock, x = with_gradient(layer), small_numbers((2, 4, 6, 6), "float32")
    function = bj.accelerate(stock) if whole_step else with_gradient(bj.accelerate(layer))
    _, text = run_sharded(function, x, mesh, jax.P("a", "b"), stock)
    assert not COLLECTIVE.search(text)
    assert set(re.findall(r"channels_last = (\w+)", text)) == {
        "true" if mesh.explicit_axes else "false"
    }


@pytest.mark.parametrize(
    "window", [(2, 1, 2, 1), (2, 1, 1, 1), (2, 1, 1, 1, 1), (2, 1, 2, 1, 2)], ids=str
)
def test_reduce_window_keeps_any_other_axis_sharded(window, mesh):
    ours, stock = (
        with_gradient(lambda x, module=module: module.reduce_window(x, *MONOIDS["max"], window))
        for module in (bj.lax, jax.lax)
    )
    x, spec = small_numbers((3, 4, 5, 6, 3)[: len(window)], "float32"), jax.P(None, "a", None, "b")
    results, text = run_sharded(ours, x, mesh, spec, stock)
    assert not COLLECTIVE.search(text) and POOL in text
    assert_sharded(results, mesh, spec)
