"""What the reductions accept, and how they refuse the rest."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.support.reductions import DISCRETE, SMOOTH

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "axis",
    [
        (0, 2),
        [2, 0],
        {2, 0},
        (-1, np.int8(0)),
        np.array([0, -1]),
        jnp.array([0, 2]),
        range(0, 3, 2),
    ],
)
def test_axes_as_people_type_them(axis):
    assert jax.jit(lambda x: bj.sum(x, axis))(X).tolist() == [60, 92, 124]


def test_inputs_as_people_type_them():
    assert bj.sum([[1, 2], [3, 4]], np.int64(1), keepdims=np.True_).tolist() == [[3], [7]]
    assert (bj.mean(3), bj.argmax(2.5), bj.any(True), bj.var([1, 3], ddof=np.int32(1))) == (
        3,
        0,
        1,
        2,
    )
    assert bj.argmax(X, 1, keepdims=None).shape == bj.sum(X, 1, keepdims=None).shape == (2, 4)
    assert bj.sum(X, dtype=int).dtype == bj.prod([True], dtype="int32").dtype == np.int32
    assert (
        bj.reduce_to(X, 4).tolist() == bj.reduce_to(X, np.array([4])).tolist() == [60, 66, 72, 78]
    )


@pytest.mark.parametrize("op", SMOOTH + DISCRETE)
def test_every_reduction_checks_what_they_share(op):
    function = getattr(bj, op)
    for error, arguments, message in [
        (ValueError, {"axis": 3}, r"axis must be from -3 to 2, for x of shape \(2, 3, 4\); got 3"),
        (ValueError, {"axis": -4}, "axis must be from -3 to 2.*got -4"),
        (TypeError, {"axis": 1.0}, "axis must be None.*int.*got 1.0"),
        (TypeError, {"axis": True}, "axis must be None.*got True"),
        (TypeError, {"keepdims": "no"}, "keepdims must be True or False; got 'no'"),
        (TypeError, {"x": jax.random.key(0)}, "x must have dtype float16.*bool; got key"),
        (TypeError, {"x": "text"}, "x must be an array"),
        (ValueError, {"x": 1.0, "axis": 0}, r"axis must be None, for x of shape \(\)"),
    ]:
        with pytest.raises(error, match=f"^{op}: {message}"):
            function(**{"x": X, **arguments})
    with pytest.raises(TypeError, match=f"{op}: axis must be known while tracing"):
        jax.jit(function)(X, 1)


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [
        (ValueError, lambda: bj.sum(X, (0, -3)), r"sum: axis must be free of duplicate.*\(0, -3\)"),
        (TypeError, lambda: bj.argmax(X, (0, 1)), "argmax: axis must be None or one int"),
        (ValueError, lambda: bj.max(X[:, :0], 1), r"max: x must not be empty.*\(2, 0, 4\)"),
        (ValueError, lambda: bj.argmin(X[:0]), "argmin: x must not be empty"),
        (TypeError, lambda: bj.sum(X, dtype="wide"), "sum: dtype must be float16"),
        (TypeError, lambda: bj.sum(X, out=X), "sum: out must be None"),
        (TypeError, lambda: bj.sum(X, dim=1), "sum: there is no dim; use axis"),
        (TypeError, lambda: bj.max(X, keepdim=True), "max: there is no keepdim; use keepdims"),
        (TypeError, lambda: bj.var(X, unbiased=True), "var: there is no unbiased; use ddof"),
        (TypeError, lambda: bj.mean(X, skipna=True), "mean: there is no skipna; use nanmean"),
        (ValueError, lambda: bj.sum(X, where=X), "sum: where must be None or bools; got float32"),
        (ValueError, lambda: bj.any(X, where=[True] * 3), r"any: where must broadcast.*\(3,\)"),
        (ValueError, lambda: bj.sum(X[0], where=X > 1), "sum: where must have at most the 2 axes"),
        (ValueError, lambda: bj.min(X, where=X > 1), "min: initial must be given with where"),
        (ValueError, lambda: bj.prod(X, initial=[1]), r"prod: initial must have shape \(\)"),
        (ValueError, lambda: bj.std(X, ddof=1, correction=1), "std: ddof and correction can't"),
        (ValueError, lambda: bj.std(X, dtype=int), "std: dtype must be inexact"),
        (ValueError, lambda: bj.nanargmax(X[:0]), "nanargmax: x must not be empty"),
        (TypeError, lambda: bj.mean(X, dtype=bool), "mean: dtype must be float16"),
        (TypeError, lambda: bj.var(X, ddof="1"), "var: ddof must be a real number; got '1'"),
        (ValueError, lambda: bj.moments(X, ddof=np.nan), "moments: ddof must be finite; got nan"),
        (ValueError, lambda: bj.trace(X[0, 0]), "trace: x must have at least 2 axes"),
        (ValueError, lambda: bj.trace(X, 0, 1, -2), "trace: axis2 must be another axis"),
        (ValueError, lambda: bj.trace(X, 0, 5), "trace: axis1 must be from -3 to 2"),
        (TypeError, lambda: bj.trace(X, 0.5), "trace: offset must be an int; got 0.5"),
        (
            ValueError,
            lambda: bj.reduce_to(X, (3, 2)),
            r"shape must be a shape that broadcasts.*3, 2",
        ),
        (
            ValueError,
            lambda: bj.reduce_to(X, (1, 2, 3, 4)),
            "reduce_to: shape must be a shape that",
        ),
        (ValueError, lambda: bj.reduce_to(X, (-1, 4)), "reduce_to: shape must be a shape that"),
        (
            TypeError,
            lambda: bj.reduce_to(X, (4.0,)),
            "reduce_to: shape must be an int or a sequence",
        ),
        (ValueError, lambda: bj.reduce_to(X, 4, "mean"), 'op must be "sum".*"prod"; got \'mean\''),
        (ValueError, lambda: bj.reduce_to(X[:0], 4, "max"), "reduce_to: x must not be empty"),
    ],
)
def test_refusal(error, call, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("function", "most"), [(bj.argmax, 2**31), (bj.count_nonzero, 2**31 - 1)])
def test_an_index_or_count_must_fit(function, most):
    def result_type(length):
        return jax.eval_shape(function, jax.ShapeDtypeStruct((length,), np.float16)).dtype

    assert result_type(most) == np.int32
    with pytest.raises(ValueError, match="must fit in int32, and int64 needs jax_enable_x64"):
        result_type(most + 1)
    with jax.enable_x64(True):
        assert result_type(most + 1) == np.int64


@pytest.mark.cover("pairs", lax=0)
@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_a_reduced_axis_may_be_symbolic(platform, implementation):
    def loss(x):
        shaped = bj.reduce_to(x, (x.shape[0], 1)).sum() + bj.trace(x, -1) + bj.trace(x, 3)
        return bj.mean(x) + bj.sum(bj.var(x, 0)) + bj.prod(x, 0).sum() + shaped

    function = jax.jit(jax.value_and_grad(loss))
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 12"), np.float32)
    exported = jax.export.export(function, platforms=[platform], disabled_checks=bj.EXPORT_CHECKS)(
        x
    )
    assert ("@baracuda_reduce_backward_v1" in exported.mlir_module()) == (
        implementation == "native"
    )
    if (platform == "cuda") == (jax.default_backend() == "gpu"):
        for batch in (1, 2, 9001):
            x = np.random.default_rng(0).random((batch, 12), np.float32)
            for actual, expected in zip(exported.call(x), function(x), strict=True):
                np.testing.assert_allclose(actual, expected, rtol=1e-5)
