"""Reductions over axes that are sharded across four host devices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support.backends import tangent_of
from tests.support.covering import quick
from tests.support.meshes import AUTO, EXPLICIT, explicit_only, make_mesh
from tests.support.programs import collectives, compiled_text, with_gradient
from tests.support.reductions import DISCRETE, SMOOTH, STOCK
from tests.support.seeds import seed_count, seeds

pytestmark = pytest.mark.cover("values")


def with_one_result(function, name, **keywords):
    bound = functools.partial(function, **keywords)
    return (lambda x: jnp.stack(bound(x))) if name == "moments" else bound


def ours(name, axis, **keywords):
    return with_one_result(getattr(bj, name), name, axis=axis, **keywords)


def stock(name, axis, **keywords):
    return with_one_result(STOCK[name], name, axis=axis, **keywords)


def sharded(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, jax.P(*spec)))


def check(name, x, axis, mesh, spec, native=True):
    """Against stock JAX on one device. Only partial results may travel."""
    differentiates = name in SMOOTH and jnp.issubdtype(x.dtype, jnp.floating)
    function, oracle = (
        with_gradient(each) if differentiates else each
        for each in (ours(name, axis), stock(name, axis))
    )
    placed = sharded(x, mesh, *spec)
    program = jax.jit(function).lower(placed).compile()
    for actual, expected in zip(
        *map(jax.tree.leaves, (program(placed), jax.jit(oracle)(x))), strict=True
    ):
        assert actual.dtype == expected.dtype
        assert_allclose(actual, expected, rtol=2e-5, atol=1e-5)
    outputs = jax.eval_shape(stock("sum", axis), x).size
    moved = collectives(program.as_text())
    assert all(kind == "all-reduce" and size <= outputs for kind, size in moved), moved
    assert ('custom_call_target="baracuda_' in program.as_text()) == native
    return moved


def with_ties(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).choice([-2, -1, -1, 1, 1, 1, 2], shape).astype(dtype)


@pytest.mark.parametrize("name", SMOOTH + DISCRETE)
def test_a_reduced_batch_is_never_gathered(name, mesh, autodiff):
    assert check(name, with_ties((8, 3, 5)), 0, mesh, [("a", "b")])


@pytest.mark.parametrize("name", quick(SMOOTH, "std", "moments", "max"))
def test_each_device_takes_the_tangent_of_its_piece(name, mesh):
    x, t = with_ties((8, 3, 6)), with_ties((8, 3, 6), seed=1)
    placed = [sharded(each, mesh, "a", None, "b") for each in (x, t)]
    program = jax.jit(tangent_of(ours(name, 0))).lower(*placed).compile()
    assert_allclose(program(*placed), tangent_of(stock(name, 0))(x, t), rtol=2e-5, atol=1e-5)
    assert {kind for kind, _ in collectives(program.as_text())} == {"all-reduce"}
    has_call = name in ("prod", "max", "min", "norm2", "logsumexp")
    assert ("baracuda_reduce_tangent" in program.as_text()) == has_call


@pytest.mark.parametrize("name", ["logsumexp", "var", "argmax"])
def test_a_long_reduced_axis_after_a_sharded_batch(name, mesh):
    assert check(name, with_ties((2, 4096)), 1, mesh, ["a", "b"])


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("name", quick(SMOOTH + DISCRETE, "sum", "moments", "argmax"))
def test_kept_axes_need_no_collective(name, mesh, implementation):
    spec, native = [None, "a", "b"], implementation == "native"
    assert not check(name, with_ties((5, 4, 6)), 0, mesh, spec, native)


@pytest.mark.parametrize("seed", seeds(seed_count(45), quick=6))
def test_random_axes_and_shardings(seed, mesh):
    rng = np.random.default_rng(seed)
    name = (SMOOTH + DISCRETE)[seed % len(SMOOTH + DISCRETE)]
    axis = tuple(rng.choice(3, rng.integers(1, 4), replace=False).tolist())
    if name.startswith("arg"):
        axis = axis[0] if len(axis) < 3 else None
    spec = [[None, "a", "b"], [None, None, ("b", "a")]][rng.integers(2)]
    spec = [spec[i] for i in rng.permutation(3)]
    dtype = rng.choice(["float32", "float32", "int8"])
    is_lax = seed >= 30 and name not in ("prod", "argmax", "argmin")  # in lax, those may gather
    x = with_ties((4, 4, 4), dtype, seed)
    if name == "std":  # stock JAX gives a constant a NaN gradient
        x += rng.permutation(64).reshape(x.shape).astype(dtype)
    with bj.options(implementation="lax" if is_lax else "native"):
        check(name, x, axis, mesh, spec, not is_lax)


@pytest.mark.parametrize("spec", [["a", "b"], ["a", None, "b"], [None, None, "a", "b"]], ids=str)
def test_every_axis_of_large_images_may_be_sharded(spec, mesh):
    assert check("moments", with_ties((16, 32, 32, 128)), (0, 1, 2), mesh, spec)


@pytest.mark.parametrize("name", ["reduce_and", "reduce_or"])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "bool"])
def test_bitwise_reductions_merge_by_extremes(name, dtype, mesh):
    bits = np.random.default_rng(0).integers(0, 2**32, (3, 4, 6))
    x = (bits[0] & bits[1] if name == "reduce_or" else bits[0] | bits[1]).astype(dtype)
    function = jax.jit(lambda x: getattr(bj.lax, name)(x, [0]))
    placed = sharded(x, mesh, "a", "b")
    assert_array_equal(function(placed), getattr(jax.lax, name)(x, [0]), strict=True)
    assert {kind for kind, _ in collectives(compiled_text(function, placed))} == {"all-reduce"}


SPECIAL = np.float32(
    [
        [1e30, 1e30, 1e-30, 1e-30, 1e20, 1e20, 1e-20, 3e-20],
        [0, 1, 2, 3, 4, 5, 6, 7],
        [0, 1, 2, 3, 4, 5, 6, 0],
        [7, 7, 7, 7, 7, 7, 7, 7],
        [1, 2, np.nan, 3, 4, 5, np.nan, 9],
        [1, 2, 3, np.inf, 4, 5, 6, 7],
        [-np.inf, -np.inf, 1, 2, 3, 4, 5, 6],
        [-np.inf] * 8,
        1e6 + np.arange(8) / 16,
    ]
).T


@explicit_only
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", [*SMOOTH, "argmax", "argmin"])
def test_special_values_are_those_of_one_device(name, dtype, mesh):
    def function(x):
        if name not in SMOOTH:
            return [ours(name, 0)(x)]
        y, pull_back = jax.vjp(ours(name, 0), x)
        return y, *pull_back(jnp.ones_like(y))

    x = SPECIAL.astype(dtype)
    results = jax.jit(function)(sharded(x, mesh, ("a", "b")))
    for actual, expected in zip(results, jax.jit(function)(x), strict=True):
        assert_allclose(
            np.float32(actual), np.float32(expected), rtol=4 * float(jnp.finfo(dtype).eps)
        )


@pytest.mark.parametrize("ddof", [1, 7.5, 8])
@pytest.mark.parametrize("name", ["var", "std"])
def test_ddof_counts_the_whole_axis(name, ddof, mesh):
    x = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    y, dx = jax.jit(with_gradient(ours(name, 0, ddof=ddof)))(sharded(x, mesh, ("a", "b")))
    if ddof == 8:
        assert np.isnan(y).all() and np.isnan(dx).all()
        return
    for actual, expected in zip((y, dx), with_gradient(stock(name, 0, ddof=ddof))(x), strict=True):
        assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["mean", "var"])
def test_a_cotangent_from_outside_the_mesh(name, mesh, autodiff):
    x, dy = with_ties((8, 3)), np.float32([1, 2, 3])

    def gradient(function, x):
        return jax.jit(lambda x: jax.vjp(function, x)[1](dy), keep_unused=True)(x)

    actual = gradient(ours(name, 0), sharded(x, mesh, ("a", "b")))
    assert_allclose(actual, gradient(stock(name, 0), x), atol=1e-6)


def test_halves_are_rounded_once(mesh):
    x = np.array([256, 1, -256, 0], jnp.bfloat16)
    assert bj.sum(sharded(x, mesh, "a")) == 1


@pytest.mark.parametrize("name", quick(["mean", "var", "logsumexp", "prod"], "var", "logsumexp"))
def test_higher_derivatives_and_vmap(name, mesh, x64):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (2, 4, 3))

    @jax.jit
    def function(x):
        return jax.vmap(ours(name, 0))(sharded(x, mesh, "a", "b"))

    def gradient(x):
        return jax.grad(lambda x: jnp.sin(function(x)).sum())(x)

    def expected(x):
        return jax.grad(lambda x: jnp.sin(stock(name, 1)(x)).sum())(x)

    placed = sharded(x, mesh, "a", "b")
    with jax.set_mesh(mesh):
        actual = jax.jit(lambda x: jax.jvp(gradient, [x], [x]))(placed)
    jax.tree.map(assert_allclose, actual, jax.jit(lambda x: jax.jvp(expected, [x], [x]))(x))


@explicit_only
@pytest.mark.parametrize("offset", [0, -3])
def test_a_trace_of_sharded_axes(offset, mesh):
    function, x = with_gradient(lambda x: bj.trace(x, offset)), with_ties((8, 6))
    placed = sharded(x, mesh, "a", "b")
    expected = with_gradient(lambda x: jnp.trace(x, offset))(x)
    jax.tree.map(assert_array_equal, jax.jit(function)(placed), expected)
    assert set(collectives(compiled_text(function, placed))) == {("all-reduce", 1)}


@pytest.mark.parametrize(("axis", "spec"), [(1, ["a", "b"]), (0, ["a"])], ids=str)
def test_a_variance_over_one_of_both_kinds_of_axis(axis, spec):
    assert check("var", with_ties((4, 6, 3)), axis, make_mesh(AUTO, EXPLICIT), spec)


@pytest.mark.parametrize("axis", [0, (0, 1)], ids=str)
@pytest.mark.parametrize("name", quick(["var", "logsumexp", "mean", "prod"], "var", "mean"))
def test_a_mesh_with_both_kinds_of_axis(name, axis):
    assert check(name, with_ties((4, 6, 3)), axis, make_mesh(AUTO, EXPLICIT), ["a", "b"])


def test_shardings_given_to_jit_alone():
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "a")
    function, x = jax.jit(bj.var, in_shardings=NamedSharding(mesh, jax.P("a"))), with_ties((8, 5))
    assert_allclose(function(x), x.var(), rtol=1e-6)
    assert set(collectives(function.lower(x).compile().as_text())) == {("all-reduce", 1)}
