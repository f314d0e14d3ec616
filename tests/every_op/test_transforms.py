"""Every op under every JAX transform."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support import programs
from tests.support.compare import assert_close
from tests.support.ops import each_family, each_op, each_signature, quick_ops
from tests.support.programs import with_gradient

pytestmark = pytest.mark.cover("values", lax=0)


def native_calls(function, x):
    """Without the call that finds where segments start."""
    return [name for name in programs.native_calls(function, x) if name != "baracuda_group_v1"]


def loss_of(op):
    return lambda x: jnp.sum(jnp.sin(op.function(x)))


@each_signature
def test_the_program_holds_one_native_call_each_way(op, autodiff):
    x = op.input(2)
    assert native_calls(op.function, x) == op.targets[: op.inference]
    assert op.are_targets(native_calls(with_gradient(op.function), x))
    assert (
        native_calls(jax.vmap(jax.vmap(op.function), 1), op.input(2, 3))
        == op.targets[: op.inference]
    )


@quick_ops("avg2d", "var", "chain")
def test_options_reach_a_function_that_is_already_compiled(op):
    function, x = jax.jit(with_gradient(op.function)), op.input(2)
    native = function(x)
    with bj.options(implementation="lax"):
        assert native_calls(function, x) == []
        assert_close(function(x), native)
    assert op.are_targets(native_calls(function, x))


@each_family
def test_eager_equals_jit(op, implementation, autodiff):
    function, x = with_gradient(op.function), op.input(2)
    expected = jax.jit(function)(x)
    assert_close(function(x), expected)
    with jax.disable_jit():
        assert_close(function(x), expected)


@pytest.mark.cover("values", lax=1)
@each_signature
def test_vmap_over_any_axis(op, implementation, autodiff):
    function, x = with_gradient(op.function), op.input(2, 3)
    expected = jax.jit(function)(x)
    for axis in (1, x.ndim - 1):
        assert_close(jax.jit(jax.vmap(function, axis))(np.moveaxis(x, 0, axis)), expected)
    nested = jax.vmap(jax.vmap(function, -1), 1)
    assert_close(jax.jit(nested)(np.moveaxis(x, (0, 1), (1, -1))), expected)


@quick_ops("avg2d", "max")
def test_gradients_to_second_order(op, implementation, autodiff, x64):
    modes = ["fwd", "rev"] if autodiff == "primitive" else ["rev"]
    function = jax.jit(lambda x: jnp.sin(op.function(x)))
    check_grads(function, [jnp.asarray(op.input(2, dtype=np.float64))], order=2, modes=modes)


@each_op
def test_custom_vjp_is_really_used(op):
    with bj.options(autodiff="custom_vjp"), pytest.raises(TypeError, match="custom_vjp"):
        jax.jvp(op.function, [op.input()], [op.input()])


def _check_eulers_theorem(op, x, y, matrix, hessian):
    """It gives the derivatives of a homogeneous op along x. `hessian` is that of `loss_of(op)`."""
    degree = op.curvature or 1
    direction, slope = (np.ones(x.size), np.ones(y.size)) if op.shifts else (x.ravel(), degree * y)
    assert_close(matrix @ direction, slope)
    of_sine = matrix.T * -np.sin(y) @ matrix
    if op.curvature or op.shifts:
        assert_close((hessian - of_sine) @ direction, (degree - 1) * np.cos(y) @ matrix)
    else:
        assert_close(hessian, of_sine)


@pytest.mark.cover("values", lax=1)
@each_op
def test_jacobians_and_hessian(op, implementation, x64):
    @jax.jit
    def derivatives(x):
        jacobians = jax.jacfwd(op.function)(x), jax.jacrev(op.function)(x)
        return op.function(x).ravel(), *jacobians, jax.hessian(loss_of(op))(x)

    x = op.input(dtype=np.float64)
    y, jacobian, in_reverse, hessian = jax.device_get(derivatives(x))
    assert_close(in_reverse, jacobian)
    matrix, hessian = jacobian.reshape(y.size, x.size), hessian.reshape(x.size, x.size)
    if op.curvature is not None:
        _check_eulers_theorem(op, x, y, matrix, hessian)

    def value_and_gradient(x):
        y, jacobian, *_ = jax.device_get(derivatives(x))
        return y, np.cos(y) @ jacobian.reshape(matrix.shape)

    # Finite differences give both derivatives along any other direction.
    direction, step = np.random.default_rng(0).normal(size=x.shape), 1e-7
    ahead, behind = (value_and_gradient(x + sign * step * direction) for sign in (1, -1))
    for derivative, high, low in zip((matrix, hessian), ahead, behind, strict=True):
        assert_close(derivative @ direction.ravel(), (high - low) / (2 * step))


@each_family
def test_checkpoint_and_scan(op, implementation, autodiff):
    loss, x = loss_of(op), op.input(3)

    def scanned(x):
        return jax.lax.scan(lambda total, row: (total + loss(row), None), 0.0, x)[0]

    expected = jax.jit(jax.grad(loss))(x)
    assert_close(jax.jit(jax.grad(jax.checkpoint(loss)))(x), expected)
    assert_close(jax.jit(jax.grad(scanned))(x), expected)


@quick_ops("avg2d", "var")
def test_64_independent_calls_in_one_program(op):
    """Handlers that wait for XLA's thread pool from inside it deadlock here."""
    x = op.large_input()
    results = jax.jit(lambda xs: [op.function(x) for x in xs])([jnp.asarray(x)] * 64)
    expected = op.function(x)
    for result in results:
        assert_array_equal(result, expected)


@quick_ops("max2d", "unpool2d", "mean", "softmax")
@pytest.mark.parametrize(("mode", "value"), [(jax.debug_nans, np.nan), (jax.debug_infs, np.inf)])
def test_debug_modes_name_the_op(op, mode, value):
    x, bad = op.input(), jnp.full(op.sample, value)
    gives_nan = (
        op.name in ("var", "std", "moments", "rolling_var", "pooled_std") or "fuse" in op.calls
    )
    if op.name in ("trace", "chain", "reflected", "rolling_min") or (value == np.inf and gives_nan):
        pytest.skip("an earlier operation meets the value, or the result is NaN")
    # JAX may name a neighbour that meets the value first, such as the reshape of "min_on_axis".
    is_named = op.name not in ("cummax", "min_on_axis") and "segment" not in op.calls
    message = rf"\({value}\) encountered in baracuda_" if is_named else str(value)
    with mode(True):
        assert np.isfinite(op.function(x)).all()
        with pytest.raises(FloatingPointError, match=message):
            op.function(bad)
