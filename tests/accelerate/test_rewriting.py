"""What `accelerate` finds and replaces, and how it composes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas
from jax.test_util import check_grads
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.compare import assert_close
from tests.support.covering import quick
from tests.support.programs import compiled_text, native_calls, with_gradient
from tests.support.seeds import seed_count, seeds
from tests.support.windows import MONOIDS, POOL, POOL_BACKWARD, random_windows, small_numbers

X = np.random.default_rng(0).normal(size=(4, 6, 6, 2)).astype(np.float32)
forced = functools.partial(bj.accelerate, force=True)


def pool(x, op="max", strides=(1, 1, 1, 1)):
    return lax.reduce_window(x, *MONOIDS[op], (1, 3, 3, 1), strides, "SAME")


def assert_all_native(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    assert "custom_call @baracuda_" in text
    assert "stablehlo.reduce_window" not in text and "stablehlo.select_and_scatter" not in text


def decisions(function, *arguments, **keywords):
    found = []
    jax.eval_shape(bj.accelerate(function, report=found.append, **keywords), *arguments)
    return found


@jax.custom_jvp
def with_custom_jvp(x):
    return pool(x)


with_custom_jvp.defjvp(lambda xs, ts: (pool(*xs), 3 * pool(*ts, "sum")))


@jax.custom_vjp
def with_custom_vjp(x):
    return pool(x)


with_custom_vjp.defvjp(lambda x: (pool(x), x), lambda x, dy: jax.vjp(pool, x)[1](5 * dy))

NESTINGS = {
    "plain": pool,
    "jit": jax.jit(lambda x: jax.jit(pool)(2 * x)),
    "scan": lambda x: lax.scan(lambda x, _: (pool(x) - x, None), x, length=2)[0],
    "cond": lambda x: lax.cond(x.sum() > 0, pool, lambda x: pool(x, "min"), x),
    "switch": lambda x: lax.switch(x.argmax() % 2, [lambda x: pool(x, "sum"), pool], x),
    "checkpoint": jax.checkpoint(lambda x: jnp.sin(pool(x))),
    "custom_jvp": with_custom_jvp,
    "custom_vjp": with_custom_vjp,
    "all": jax.jit(lambda x: lax.map(jax.checkpoint(with_custom_vjp), jnp.stack([x, -x])).sum(0)),
}


@pytest.mark.cover("values")
@pytest.mark.parametrize(
    "name", quick(NESTINGS, "jit", "scan", "cond", "checkpoint", "custom_jvp", "custom_vjp")
)
def test_nested_programs_with_the_gradient_inside_or_outside(name, autodiff):
    function = NESTINGS[name]
    y, dx = jax.jit(with_gradient(function))(X)
    for ours, expected in (
        (forced(function), y),
        (with_gradient(forced(function)), (y, dx)),
        (forced(with_gradient(function)), (y, dx)),
    ):
        assert_all_native(ours, X)
        for result in jax.jit(ours)(X), ours(X):
            jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), result, expected)


def test_a_while_loop():
    def function(x):
        return lax.while_loop(lambda x: pool(x, "min").max() < 4, lambda x: pool(x) + 1, x)

    assert_all_native(forced(function), X)
    assert_array_equal(forced(function)(X), function(X))


def test_a_linear_solve():
    def function(x):
        solve = functools.partial(jax.scipy.sparse.linalg.cg, maxiter=3)
        return solve(lambda v: 20 * v + pool(v, "sum"), x)[0]

    assert_all_native(forced(function), X)
    assert_close(forced(function)(X), function(X))


def test_a_pallas_kernel_is_not_entered():
    def kernel(x, y):
        y[...] = pool(x[...])

    function = pallas.pallas_call(kernel, jax.ShapeDtypeStruct(X.shape, X.dtype), interpret=True)
    assert native_calls(forced(function), X) == []
    assert_array_equal(forced(function)(X), pool(X))


@pytest.mark.parametrize("seed", seeds(seed_count(24), quick=4))
def test_random_windows_and_their_gradients(seed):
    rng = np.random.default_rng(seed)
    op = rng.choice(["sum", *MONOIDS])
    shape, *geometry = random_windows(rng, dilates=op == "sum")
    function = with_gradient(lambda x: lax.reduce_window(x, *MONOIDS[op], *geometry))
    x = small_numbers(shape, "float32", seed)
    assert_all_native(forced(function), x)
    jax.tree.map(assert_array_equal, jax.jit(forced(function))(x), jax.jit(function)(x))


@pytest.mark.parametrize("seed", seeds(seed_count(8), quick=4))
def test_random_sums_of_one_number(seed):
    shape, *geometry = random_windows(np.random.default_rng(seed), most_axes=4, dilates=True)
    dtype = ["float32", "bfloat16"][seed % 2]

    def function():
        return lax.reduce_window(jnp.full(shape, -0.5, dtype), *MONOIDS["sum"], *geometry)

    assert "stablehlo.reduce_window" not in jax.jit(bj.accelerate(function)).lower().as_text()
    assert_array_equal(bj.accelerate(function)(), function(), strict=True)


@pytest.mark.parametrize("op", ["max", "sum"])
def test_a_whole_step_makes_one_call_each_way(op):
    step = with_gradient(jax.jit(lambda x: pool(x, op, (1, 2, 2, 1))))
    assert native_calls(forced(step), X) == [POOL, POOL_BACKWARD]
    assert " pad(" not in compiled_text(forced(step), X)


@pytest.mark.cover("values")
@pytest.mark.parametrize("force", quick([False, True], True))
@pytest.mark.parametrize("op", quick(["max", "sum"], "max"))
def test_vmap_and_higher_derivatives(op, force, x64):
    def function(x):
        return jnp.sin(pool(x, op, (1, 2, 2, 1)))

    step, xs = with_gradient(function), np.stack([X, -X, 2 * X], 2).astype(np.float64)
    assert_close(jax.vmap(bj.accelerate(step, force=force), 2)(xs), jax.jit(jax.vmap(step, 2))(xs))
    x = jnp.asarray(xs[:1, :, 0])
    check_grads(jax.jit(bj.accelerate(function, force=force)), [x], order=2)
    gradient = bj.accelerate(jax.grad(lambda x: function(x).sum()), force=force)
    check_grads(jax.jit(gradient), [x], order=1)


def test_transposing_a_gradient():
    pull_back = forced(lambda dy: jax.vjp(pool, X)[1](dy)[0])
    assert_close(jax.linear_transpose(pull_back, X)(-X)[0], jax.jvp(pool, [X], [-X])[1])


def test_arguments_and_results_need_not_be_arrays():
    def function(tree, count, *, op, train=False):
        x = tree["x"]
        for _ in range(count):
            x = pool(x, op) if train else x
        return {"y": x, "op": op, "count": count, "same": tree["x"], "nothing": None}

    result = forced(function)({"x": X, "f": print}, 2, op="min", train=True)
    assert_array_equal(result.pop("y"), pool(pool(X, "min"), "min"))
    assert result.pop("same") is X
    assert result == {"op": "min", "count": 2, "nothing": None}


def test_effects_and_named_axes_survive(capsys):
    def function(x):
        jax.debug.print("ran", ordered=True)
        return pool(x) - lax.pmean(x, "batch")

    xs = np.stack([X, 3 * X])
    assert_close(jax.vmap(forced(function), axis_name="batch")(xs)[0], pool(X) - 2 * X)
    jax.effects_barrier()
    assert capsys.readouterr().out == "ran\n"


def test_a_jitted_function_compiles_once(caplog):
    function = bj.accelerate(jax.jit(with_gradient(lambda x: pool(jax.nn.relu(x)))))
    with jax.log_compiles():
        for expected in True, False:
            caplog.clear()
            function(X)
            assert ("Compiling" in caplog.text) == expected


def test_the_general_form_of_reduce_window():
    def function(x, init=-np.inf):
        return lax.reduce_window(x, np.float32(init), jnp.maximum, (1, 2, 2, 1))

    assert_all_native(forced(function), X)
    assert_array_equal(forced(function)(X), function(X))
    assert native_calls(forced(lambda x: function(x, 0)), X) == []


def test_the_report():
    def function(x):
        counts = pool(jnp.ones((1, 6, 6, 1)), "sum")
        return pool(x) / counts + lax.reduce_window(x, 1.0, lax.mul, (1, 1, 1, 2))

    constant, maximum, product = decisions(function, X, force=True)
    assert constant[:3] == ("folded", "", "sum")
    assert product[:3] == ("left", "no kernel takes it", "other")
    assert str(maximum).startswith(
        f"replaced: max, window (1, 3, 3, 1), of float32[4, 6, 6, 2] at {__file__}:"
    )


def test_the_lax_option_leaves_the_function_as_it_is():
    with bj.options(implementation="lax"):
        assert str(jax.make_jaxpr(forced(pool))(X)) == str(jax.make_jaxpr(pool)(X))


def test_bad_arguments():
    with pytest.raises(TypeError, match="accelerate: fn must be callable; got 3"):
        bj.accelerate(3)
    with pytest.raises(TypeError, match="accelerate: report must be callable; got True"):
        bj.accelerate(pool, report=True)


@pytest.mark.parametrize("fill", [0.0, 2.0])
def test_a_pad_before_a_sum_keeps_its_value(fill):
    """With zeros, this is how JAX writes the gradient of a sum."""

    def function(x):
        padded = lax.pad(x, np.float32(fill), [(0, 0, 0), (2, 2, 1), (2, 2, 1), (0, 0, 0)])
        return lax.reduce_window(padded, 0.0, lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "VALID")

    assert_close(jax.jit(forced(function))(X), function(X))
    assert native_calls(forced(function), X) == [POOL if fill else POOL_BACKWARD]
