"""`accelerate` under `jet` and `checkify`, around closures of rules, and with JAX's newer flags."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, jet
from numpy.testing import assert_allclose

import baracuda_jax as bj
from tests.support.covering import quick
from tests.support.programs import native_calls, with_gradient
from tests.support.windows import MONOIDS, POOL, POOL_BACKWARD

X = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
forced = functools.partial(bj.accelerate, force=True)


def pool(x, op="max"):
    return lax.reduce_window(x, *MONOIDS[op], (1, 3), (1, 1), "SAME")


def assert_close(actual, expected):
    jax.tree.map(functools.partial(assert_allclose, rtol=1e-4, atol=1e-5), actual, expected)


@pytest.mark.parametrize("op", ["sum", "max"])
def test_jet(op):
    def function(x):
        return jnp.sin(jax.jit(pool, static_argnums=1)(pool(x**2, op), "sum"))

    def along_a_curve(t):
        return function(X + t * X**2 + t**2 / 2 * X)

    def series(x):
        return jet.jet(forced(function), [x], [[x**2, x]])

    first = jax.jacfwd(along_a_curve)
    expected = jax.jit(lambda t: (function(X), [first(t), jax.jacfwd(first)(t)]))(0.0)
    assert_close(series(jnp.asarray(X)), expected)
    assert POOL in native_calls(series, X)


def pull_back(function):
    return lambda dy: jax.vjp(function, jnp.zeros_like(dy))[1](dy)


CHECKED = {
    "sum": lambda wrap: wrap(lambda x: pool(x, "sum")),
    "jitted": lambda wrap: wrap(jax.jit(lambda x: pool(x, "sum"))),
    "average": lambda wrap: wrap(lambda x: pool(x, "sum") / 3),
    "gradient inside": lambda wrap: wrap(pull_back(lambda x: pool(x, "sum"))),
    "gradient outside": lambda wrap: pull_back(wrap(lambda x: pool(x, "sum"))),
}


@pytest.mark.parametrize("name", CHECKED)
def test_checkify_finds_the_nan_of_a_sum(name):
    ours, stock = (
        jax.jit(checkify.checkify(CHECKED[name](wrap), checkify.float_checks))
        for wrap in (forced, lambda function: function)
    )
    bad, good = np.float32([[np.inf, -np.inf]]), np.float32([[np.inf, 1]])
    assert "nan" in stock(bad)[0].get() and "nan" in ours(bad)[0].get()
    assert ours(good)[0].get() is None
    assert native_calls(ours, bad)


def test_checkify_keeps_the_checks_inside():
    def function(x):
        y, dx = with_gradient(pool)(x)
        checkify.check(y.max() < 10, "{} is too large", y.max())
        return dx

    ours = checkify.checkify(forced(function), checkify.all_checks)
    error, dx = ours(X)
    assert error.get() is None
    assert_close(dx, with_gradient(pool)(X)[1])
    assert "20.0 is too large" in ours(np.full_like(X, 20))[0].get()


def with_jvp(scale):
    function = jax.custom_jvp(lambda x: pool(x))
    function.defjvp(lambda xs, ts: (pool(*xs), scale * pool(*ts, "sum")))
    return function


def with_vjp(scale):
    function = jax.custom_vjp(lambda x: pool(x))
    function.defvjp(lambda x: (pool(x), x * scale), lambda x, dy: (pool(x * dy, "sum") + scale,))
    return function


def in_a_scan(function):
    return lambda x: lax.scan(lambda x, _: (function(x), None), x, length=2)[0]


@pytest.fixture(params=["", "jax_remat3", "jax_custom_vjp3", "jax_custom_jvp3", "jax_scan3"])
def flag(request):
    name = request.param
    if not name:
        yield name
        return
    if name not in jax.config.values:
        pytest.skip(f"this JAX has no {name}")
    before = jax.config.values[name]
    jax.config.update(name, True)
    yield name
    jax.config.update(name, before)


@pytest.mark.cover("values")
@pytest.mark.parametrize(
    ("make", "flag"),
    [(with_jvp, ""), (with_vjp, ""), (with_jvp, "jax_custom_jvp3"), (with_vjp, "jax_custom_vjp3")],
    indirect=["flag"],
)
@pytest.mark.parametrize("around", [lambda function: function, jax.jit], ids=["plain", "jit"])
def test_a_rule_that_closes_over_a_value(make, around, flag):
    def loss(x, w):
        return around(make(jnp.cos(w)))(2 * x).sum()

    ours, expected = jax.grad(forced(loss)), jax.grad(loss)(X, X[0])
    assert_close(ours(X, X[0]), expected)
    if around is not jax.jit:  # there JAX itself takes only a concrete value
        assert_close(jax.jit(ours)(X, X[0]), expected)
        assert_close(forced(jax.grad(loss))(X, X[0]), expected)
        assert native_calls(ours, X, X[0])


FLAGGED = {
    "jax_remat3": lambda: jax.checkpoint(lambda x: jnp.sin(pool(x))),
    "jax_custom_vjp3": lambda: with_vjp(2.0),
    "jax_custom_jvp3": lambda: with_jvp(2.0),
    "jax_scan3": lambda: lambda x: lax.map(pool, jnp.stack([x, -x])),
}


@pytest.mark.parametrize("flag", FLAGGED, indirect=True)
def test_pools_are_found_under_a_flag(flag):
    function, found = FLAGGED[flag](), []
    jax.eval_shape(forced(function, report=found.append), X)
    assert [(each.verdict, each.op) for each in found] == [("replaced", "max")]
    assert native_calls(forced(function), X) == [POOL]


@pytest.mark.parametrize("flag", quick(FLAGGED, "jax_custom_vjp3"), indirect=True)
def test_transforms_under_a_flag(flag):
    function, transforms = FLAGGED[flag](), [lambda function: function]
    if flag != "jax_scan3":  # which JAX cannot map or transpose yet
        transforms += [with_gradient, lambda f: with_gradient(lambda x: jax.vmap(f)(x[None]))]
    for transform in transforms:
        for ours in transform(forced(function)), forced(transform(function)):
            text = jax.jit(ours).lower(X).as_text()
            assert "@baracuda_" in text
            assert "stablehlo.reduce_window" not in text and "select_and_scatter" not in text
            assert_close([jax.jit(ours)(X), ours(X)], [jax.jit(transform(function))(X)] * 2)


def test_a_max_in_a_scan_keeps_only_its_winners_on_one_device():
    mesh = jax.make_mesh((1,), ("a",), (jax.sharding.AxisType.Auto,))
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.P()))
    assert native_calls(with_gradient(forced(in_a_scan(pool))), x) == [POOL, POOL_BACKWARD]
