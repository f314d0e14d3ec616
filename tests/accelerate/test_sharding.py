"""`accelerate` on many devices: the collectives are those of the plain function."""

import collections
import contextlib
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import NamedSharding, P, lax
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.covering import quick
from tests.support.meshes import AUTO, EXPLICIT, make_mesh
from tests.support.programs import collectives, compiled_text, with_gradient
from tests.support.windows import MONOIDS, POOL, POOL_BACKWARD, small_numbers

pytestmark = pytest.mark.cover("values")

X = small_numbers((4, 16, 16, 8), "float32")
forced = functools.partial(bj.accelerate, force=True)

# Each with whether the kernels can run on the shards.
SPECS = {
    "batch": (P(("a", "b")), True),
    "channels": (P(None, None, None, ("a", "b")), True),
    "batch and channels": (P("b", None, None, "a"), True),
    "height": (P(None, ("a", "b")), False),
    "batch and width": (P("a", None, "b"), False),
}


def pool(x, op="max", window=(1, 3, 3, 1), strides=(1, 2, 2, 1)):
    return lax.reduce_window(x, *MONOIDS[op], window, strides, "SAME")


def pools(x):
    # Given one sharded array, XLA would pad both pools' halos with the same number.
    return pool(x) + pool(2 * x, "sum")


def run(function, x, **keywords):
    program = jax.jit(function, **keywords).lower(x).compile()
    return program(x), program.as_text()


def assert_like_stock(ours, stock, x, has_kernels, **keywords):
    (result, text), (expected, stock_text) = (run(f, x, **keywords) for f in (ours, stock))
    jax.tree.map(assert_array_equal, result, expected)
    assert not collections.Counter(collectives(text)) - collections.Counter(collectives(stock_text))
    assert ('custom_call_target="baracuda_pool' in text) == has_kernels
    if has_kernels:
        assert " reduce-window(" not in text and " select-and-scatter(" not in text
    for ours, theirs in zip(*map(jax.tree.leaves, (result, expected)), strict=True):
        assert ours.sharding.is_equivalent_to(theirs.sharding, ours.ndim)
    return text


@pytest.mark.parametrize("gradient", ["inside", "outside"])
@pytest.mark.parametrize("name", quick(SPECS, "batch and channels", "height"))
def test_a_training_step(name, gradient):
    spec, has_kernels = SPECS[name]
    stock, mesh = with_gradient(pools), make_mesh()
    ours = forced(stock) if gradient == "inside" else with_gradient(forced(pools))
    with jax.set_mesh(mesh) if gradient == "inside" else contextlib.nullcontext():
        x = jax.device_put(X, NamedSharding(mesh, spec))
        text = assert_like_stock(ours, stock, x, has_kernels)
    assert text.count(f'"{POOL}"') == text.count(f'"{POOL_BACKWARD}"') == 2 * has_kernels


@pytest.mark.parametrize("name", quick(["channels", "height"], "height"))
def test_a_large_gradient_under_the_default_rule(name):
    spec, has_kernels = SPECS[name]
    x = jax.device_put(small_numbers((8, 64, 64, 32), "float32"), NamedSharding(make_mesh(), spec))
    gradient = jax.grad(lambda x: pool(x).sum())
    assert "all-gather" not in assert_like_stock(bj.accelerate(gradient), gradient, x, has_kernels)


def in_a_scan(function):
    return lambda x: lax.scan(lambda c, _: (c + 1, function(x * c)), 1.0, length=2)[1]


TRANSFORMS = {
    "forward": lambda wrap: wrap(pools),
    "jvp": lambda wrap: lambda x: jax.jvp(wrap(pools), [x], [x * x]),
    "vmap": lambda wrap: with_gradient(jax.vmap(wrap(lambda x: pools(x[None])[0]))),
    "scan": lambda wrap: with_gradient(wrap(in_a_scan(pools))),
    "checkpoint": lambda wrap: with_gradient(wrap(jax.checkpoint(pools))),
    "one window": lambda wrap: wrap(lambda x: pool(x, "sum", *[(1, 16, 16, 1)] * 2)),
    "equinox": lambda wrap: with_gradient(
        lambda x: jax.vmap(wrap(eqx.nn.MaxPool2d(3, 2, 1)))(jnp.moveaxis(x, -1, 1))
    ),
}


@pytest.mark.parametrize("name", ["batch and channels", "batch and width"])
@pytest.mark.parametrize("transform", quick(TRANSFORMS, "jvp", "vmap", "scan", "one window"))
def test_other_transforms(transform, name):
    spec, has_kernels = SPECS[name]
    x = jax.device_put(X, NamedSharding(make_mesh(), spec))
    build = TRANSFORMS[transform]
    assert_like_stock(build(forced), build(lambda function: function), x, has_kernels)


@pytest.mark.parametrize("name", quick(["channels", "height"], "height"))
def test_a_sharding_that_no_type_shows(name):
    if jax.default_backend() != "cpu":
        pytest.skip("the mesh is not of the default platform")
    spec, has_kernels = SPECS[name]
    sharding = NamedSharding(make_mesh(), spec)
    ours, stock = with_gradient(forced(pools)), with_gradient(pools)
    assert_like_stock(ours, stock, X, has_kernels, in_shardings=sharding)


@pytest.mark.parametrize(
    ("spec", "has_kernels"), [(P("a", None, "b"), True), (P(None, "a"), False)]
)
def test_shards_of_unequal_size_and_a_kept_axis_between_pooled_ones(spec, has_kernels):
    def layer(x):
        x = lax.with_sharding_constraint(x[:3, :, :5], NamedSharding(mesh, spec))
        return pool(x, "max", (1, 3, 1, 2), (1, 2, 1, 1)).sum((0, 2))

    mesh = make_mesh()
    x = jax.device_put(X, NamedSharding(mesh, P()))
    assert_like_stock(forced(with_gradient(layer)), with_gradient(layer), x, has_kernels)


@pytest.mark.parametrize("outer", ["explicit", "shard_map inside", "shard_map outside"])
@pytest.mark.parametrize(
    ("spec", "has_kernels"), [(P("a", None, None, "b"), True), (P("a", "b"), False)], ids=str
)
def test_an_automatic_axis_beside_another_kind(spec, has_kernels, outer):
    mesh = make_mesh(EXPLICIT if outer == "explicit" else AUTO, AUTO)
    mapped = functools.partial(
        jax.shard_map, mesh=mesh, in_specs=P("a"), out_specs=P("a"), axis_names={"a"}
    )

    def build(wrap):
        inner = mapped(pools) if outer == "shard_map inside" else pools
        step = with_gradient(wrap(inner))
        return mapped(step) if outer == "shard_map outside" else step

    with jax.set_mesh(mesh) if outer != "shard_map inside" else contextlib.nullcontext():
        x = jax.device_put(X, NamedSharding(mesh, spec))
        assert_like_stock(build(forced), build(lambda function: function), x, has_kernels)


@pytest.mark.parametrize("name", quick(["channels", "height"], "channels"))
def test_eagerly(name):
    x = jax.device_put(X, NamedSharding(make_mesh(), SPECS[name][0]))
    results = with_gradient(forced(pools))(x)
    jax.tree.map(assert_array_equal, results, jax.jit(with_gradient(pools))(X))
    assert all(result.sharding.is_equivalent_to(x.sharding, x.ndim) for result in results)


@pytest.mark.parametrize("has_devices", [True, False])
def test_an_exported_data_parallel_step_keeps_its_kernels(has_devices):
    mesh = make_mesh()
    x = jax.device_put(X, NamedSharding(mesh, P(("a", "b"))))
    step = jax.jit(with_gradient(forced(pools)))
    export = jax.export.export(step, platforms=["cpu"], disabled_checks=bj.EXPORT_CHECKS)
    sharding = x.sharding.update(mesh=mesh if has_devices else mesh.abstract_mesh)
    stored = export(jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)).serialize()
    loaded = jax.export.deserialize(stored)
    with jax.set_mesh(mesh):
        assert_like_stock(loaded.call, with_gradient(pools), x, has_kernels=True)


@pytest.mark.parametrize("name", quick(["channels", "height"], "channels"))
def test_doubles_that_are_compiled_outside_their_context(name):
    with jax.enable_x64(True):
        x = jax.device_put(X + np.float64(2**-40), NamedSharding(make_mesh(), SPECS[name][0]))
        lowered, expected = (
            jax.jit(with_gradient(forced(pools))).lower(x),
            jax.jit(with_gradient(pools))(x),
        )
    program = lowered.compile()
    with jax.enable_x64(True):
        jax.tree.map(assert_array_equal, program(x), expected)


def test_an_axis_past_int32():
    x = jax.ShapeDtypeStruct((2**31, 4, 4, 1), "int8", sharding=NamedSharding(make_mesh(), P("a")))
    assert not collectives(compiled_text(forced(pool), x))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the mesh is of CPUs")
@pytest.mark.parametrize("gradient", ["inside", "outside"])
def test_the_parts_of_a_split_axis_are_exchanged_no_more_often(gradient):
    def gated(x):
        return jax.nn.standardize(jnp.multiply(*jnp.split(jax.nn.standardize(x), 2, -1)))

    def exchanges(step):
        text = run(step, X, in_shardings=NamedSharding(make_mesh(), SPECS["channels"][0]))[1]
        return collections.Counter(each for each in collectives(text) if each[0] != "all-reduce")

    step = with_gradient(gated)
    ours = forced(step) if gradient == "inside" else with_gradient(forced(gated))
    assert exchanges(ours) == exchanges(step) != {}


def test_the_report_says_that_a_sharded_group_norm_is_left():
    report = bj.Report()
    with jax.set_mesh(make_mesh()):
        norm = forced(lambda x: jax.nn.standardize(x.reshape(4, -1, 2, 4), (1, 3)), report=report)
        jax.eval_shape(norm, X)
    assert [each[:2] for each in report] == [
        ("left", "it splits or merges an axis that XLA may shard")
    ]


def test_one_device_gets_the_plain_calls():
    text = jax.jit(with_gradient(forced(pools))).lower(X).as_text()
    assert f"@{POOL_BACKWARD}" in text and "Partitioning" not in text
