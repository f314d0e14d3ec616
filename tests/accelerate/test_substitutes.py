"""`accelerate` on scans, scatters and the gradients of gathers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, jet

import baracuda_jax as bj
from tests.support.meshes import make_mesh
from tests.support.programs import collectives, compiled_text, native_calls, with_gradient

pytestmark = pytest.mark.usefixtures("one_device")
forced = partial(bj.accelerate, force=True)
X = np.random.default_rng(0).integers(-3, 4, (8, 6)).astype(np.float32) / 2  # with ties and zeros
IDS = np.int32([2, -1, 0, 2, 9, 0, 7, -20])
SCAN, SEGMENT = "baracuda_scan_v1", "baracuda_segment_v1"
PROGRAMS = {
    "cumsum": (lambda x: jnp.cumsum(x, 1), SCAN),
    "cumprod": (lambda x: jax.lax.cumprod(x, reverse=True), SCAN),
    "cummax": (jax.lax.cummax, SCAN),
    "cumlogsumexp": (jax.lax.cumlogsumexp, SCAN),
    "segment_sum": (lambda x: jax.ops.segment_sum(x, IDS, 3), SEGMENT),
    "segment_max": (lambda x: jax.ops.segment_max(x, IDS, 3), SEGMENT),
    "clipped": (lambda x: jax.ops.segment_sum(x[:, 0], IDS, 2, mode="clip"), SEGMENT),
    "at": (lambda x: x.at[IDS.reshape(2, 4)].add(jnp.sin(x).reshape(2, 4, 6)), SEGMENT),
    "at max": (lambda x: x.at[IDS].max(x[::-1]), SEGMENT),
    "in a loop": (lambda x: jax.lax.fori_loop(0, 2, lambda _, x: x.at[IDS].add(x), x), SEGMENT),
}
TRANSFORMS = {
    "grad inside": lambda f: forced(with_gradient(f)),
    "grad outside": lambda f: with_gradient(forced(f)),
    "vmap outside": lambda f: (
        lambda x: jax.tree.map(
            lambda y: y[1], jax.vmap(forced(with_gradient(f)))(jnp.stack([-x, x]))
        )
    ),
    "grad of vmap": lambda f: with_gradient(
        lambda x: jax.vmap(forced(f), 1)(jnp.stack([-x, x], 1))[1]
    ),
}


def assert_all_close(results, expected):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5), results, expected)


@pytest.mark.cover("values")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_and_gradients_stay(name, transform):
    function, target = PROGRAMS[name]
    assert target in native_calls(forced(function), X)
    assert_all_close(jax.jit(forced(function))(X), jax.jit(function)(X))
    assert_all_close(
        jax.jit(TRANSFORMS[transform](function))(X), jax.jit(with_gradient(function))(X)
    )


@pytest.mark.cover("values")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["fill", "clip", "promise_in_bounds"])
def test_the_gradient_of_an_embedding(mode, transform):
    def embed(table):
        return table.at[IDS.reshape(4, 2)].get(mode=mode, fill_value=0 if mode == "fill" else None)

    function = TRANSFORMS[transform](embed)
    assert SEGMENT in native_calls(function, X) and not native_calls(forced(embed), X)
    assert_all_close(jax.jit(function)(X), with_gradient(embed)(X))


@pytest.mark.parametrize("name", ["cumsum", "segment_sum"])
def test_transposition_outside(name):
    function, _ = PROGRAMS[name]
    y = function(X)
    ours, stock = (jax.linear_transpose(f, X) for f in (jax.jit(forced(function)), function))
    assert_all_close(ours(y), stock(y))


def test_jet_outside():
    """Of a scan, because the rule of JAX 0.12 for a scatter fails on its own."""
    function, _ = PROGRAMS["cumsum"]
    ours, stock = (
        jax.jit(lambda x, f=f: jet.jet(f, [x], [[x]])) for f in (forced(function), function)
    )
    assert_all_close(ours(X), stock(X))


def test_the_tangent_of_a_clamped_row():
    def tangent(function, x):
        return jax.jvp(function, [x], [x])[1]

    def embed(x):
        return x[IDS]

    assert_all_close(*(jax.jit(partial(tangent, f))(X) for f in (forced(embed), embed)))


def test_updates_that_fit_only_with_the_array_that_they_update():
    def function(x, ids):
        return x.at[ids].add(np.float16(200)), (0 * x).at[ids].mul(np.float16(200))

    arguments = np.full((1, 2), -6e4, np.float16), np.zeros(512, np.int32)
    assert SEGMENT in native_calls(forced(function), *arguments)
    assert np.ravel(jax.jit(forced(function))(*arguments)).tolist() == [42400, 42400, 0, 0]


def test_checkify_still_finds_a_bad_index():
    checked = checkify.checkify(forced(lambda x: x.at[IDS].add(x)), checkify.index_checks)
    assert "out-of-bounds" in jax.jit(checked)(X)[0].get()


def test_products_of_integers():
    def function(x):
        return jax.ops.segment_prod(x, IDS, 4), jnp.cumprod(x)

    x = np.int8(X * 50 + 1)
    assert {SCAN, SEGMENT} <= set(native_calls(forced(function), x))
    jax.tree.map(np.testing.assert_array_equal, jax.jit(forced(function))(x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.at[:, IDS].add(1.0),
        lambda x: x.at[IDS, IDS].add(x[:, 0]),
        lambda x: x.at[IDS, :2].add(x[:, :2]),
        lambda x: x.at[IDS[:3]].set(x[:3]),
    ],
)
def test_other_scatters_are_left(function):
    assert not native_calls(forced(function), X)


@pytest.mark.parametrize(
    ("function", "shape", "op", "verdict"),
    [
        (lambda x: jnp.cumsum(x), (2**20,), "scan", "replaced"),
        (lambda x: jnp.cumsum(x), (100,), "scan", "left"),
        (
            lambda x: jax.ops.segment_sum(x, jnp.zeros(2**15, int), 99),
            (2**15, 256),
            "segments",
            "replaced",
        ),
        (lambda x: x.at[IDS].add(1.0), (2**15, 256), "segments", "left"),
        (lambda x: x[jnp.zeros(2**15, int)], (99, 256), "segments", "replaced under grad"),
    ],
)
def test_the_default_choice_on_a_cpu(function, shape, op, verdict, monkeypatch):
    monkeypatch.setattr("baracuda_jax._accelerate.transform._default_platform", lambda: "cpu")
    report, x = bj.Report(), np.ones(shape, np.float32)
    with jax.set_mesh(jax.sharding.Mesh(jax.devices("cpu")[:1], "a")):
        calls = native_calls(bj.accelerate(function, report=report), x)
    assert [(each.op, each.verdict) for each in report] == [(op, verdict)]
    assert __file__ in report[0].source
    assert bool(calls) == (verdict == "replaced")


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "verdict"),
    [
        (lambda x: jnp.cumsum(x, 1), (2**14, 1024), "float32", "replaced"),
        (lambda x: jax.lax.cumlogsumexp(x, 1), (2**22, 4), "float32", "left"),
        (
            lambda x: jax.ops.segment_sum(x, jnp.zeros(2**20, int), 2**16),
            (2**20, 64),
            "float32",
            "left",
        ),
        (
            lambda x: jax.ops.segment_sum(x, jnp.zeros(2**20, int), 2**16),
            (2**20, 64),
            "bfloat16",
            "replaced",
        ),
        (
            lambda x: jax.ops.segment_sum(x, jnp.zeros(4096, int), 512),
            (4096, 64),
            "bfloat16",
            "left",
        ),
    ],
)
def test_the_default_choice_on_a_gpu(function, shape, dtype, verdict, monkeypatch, compiler):
    monkeypatch.setattr("baracuda_jax._accelerate.transform._default_platform", lambda: "cuda")
    report = bj.Report()
    jax.eval_shape(bj.accelerate(function, report=report), jax.ShapeDtypeStruct(shape, dtype))
    assert [each.verdict for each in report] == [verdict]


@pytest.mark.parametrize("name", ["cumsum", "segment_sum", "at max"])
def test_a_sharded_program_keeps_its_collectives(name):
    function = with_gradient(PROGRAMS[name][0])
    with jax.set_mesh(make_mesh()):
        x = jax.device_put(X, jax.P("a", "b"))
        assert collectives(compiled_text(forced(function), x)) == collectives(
            compiled_text(function, x)
        )
