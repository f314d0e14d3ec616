"""The reduction targets, called directly. Exported programs rely on these names and attributes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

X = np.float32([[1, 5, 5, 1]])
Y = np.float32([[2]])


def stats(*values):
    return np.float32([[values]])


def call(target, results, *operands, **changes):
    attributes = {"op": "max", "axes": [-1], "ddof": np.float64(0), "stats": False} | changes
    attributes["axes"] = np.array(attributes["axes"], np.int64)
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    outputs = jax.ffi.ffi_call(f"baracuda_{target}_v1", types)(*operands, **attributes)
    return [np.asarray(output).ravel() for output in outputs]


@pytest.mark.parametrize(
    ("op", "y", "saved", "dx"),
    [
        ("max", 5, (5, 2), [0, 1, 1, 0]),
        ("prod", 25, (1.5625, 4, 0, 0, 0), [50, 10, 10, 50]),
        ("norm2", 52**0.5, (52**0.5,), X[0] / 13**0.5),
        ("logsumexp", 5.711297, (5, 0.4910069), [0.01798621, 0.9820138, 0.9820138, 0.01798621]),
        ("var", 4, (3, 0), [-2, 2, 2, -2]),
        ("std", 2, (3, 0, 0.125), [-0.5, 0.5, 0.5, -0.5]),
    ],
)
def test_each_op_keeps_its_stats(op, y, saved, dx):
    results = call("reduce", [Y, stats(*saved)], X, op=op, stats=True)
    assert_allclose(np.concatenate(results), [y, *saved], rtol=1e-6)
    assert_allclose(*call("reduce_backward", [X], Y, X, stats(*saved), op=op), dx, rtol=1e-6)
    tangent = call("reduce_tangent", [Y], np.float32([[0, 2, 0, 0]]), X, stats(*saved), op=op)
    assert_allclose(*tangent, dx[1], rtol=1e-6)


@pytest.mark.parametrize("words", [0, 1, 7, 100_000])
@pytest.mark.parametrize("shape", [(1, 300_000), (100_000, 3)])
def test_scratch_may_have_any_size(shape, words):
    axis = int(np.argmax(shape))
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = x.var(axis, np.float64, keepdims=True)
    results = [np.float32(expected), np.zeros(words, np.uint32)]
    variance, _ = call("reduce", results, x, op="var", axes=[axis - 2])
    assert_allclose(variance, expected.ravel(), rtol=1e-5)


INDEX, HALVES = np.int32([[0]]), np.float16(Y)


@pytest.mark.parametrize(
    ("target", "results", "operands", "changes", "message"),
    [
        ("reduce", [Y], [X], {"op": "median"}, "unknown op 'median'"),
        ("reduce", [Y], [X], {"axes": [1]}, "axes must count back from the end"),
        ("reduce", [Y], [X], {"axes": [-3]}, "axes must count back from the end"),
        ("reduce", [Y], [X], {"axes": [-1, -1]}, "axes must be distinct"),
        ("reduce", [X], [X], {}, r"the output the shape \(1, 1\)"),
        ("reduce", [Y], [X[:, :0]], {}, "a reduced axis must not be empty"),
        ("reduce", [Y], [X, X], {}, "wrong number of operands or results"),
        ("reduce", [Y], [X], {"op": "moments"}, "wrong number of operands or results"),
        ("reduce", [Y, HALVES], [X], {"op": "moments"}, "both outputs must have one"),
        ("reduce", [HALVES], [X], {}, "the same element type"),
        ("reduce", [INDEX], [X], {"op": "sum"}, "the output must be a float"),
        ("reduce", [INDEX], [np.int32(X)], {"op": "var"}, "the output must be a float"),
        ("reduce", [Y], [X], {"op": "argmax"}, "indices and counts must be i32 or i64"),
        ("reduce", [Y], [X], {"op": "any"}, "must be bool"),
        ("reduce", [Y], [X], {"op": "and"}, "bitwise ops take no floats"),
        ("reduce", [Y], [X], {"op": "var", "ddof": np.float64("nan")}, "ddof must be finite"),
        ("reduce", [Y, stats(0)], [X], {"stats": True}, r"the stats the shape \(1, 1, 2\)"),
        ("reduce", [Y, np.float16(stats(0, 0))], [X], {"stats": True}, "the accumulator's type"),
        ("reduce", [Y, stats(0)], [X], {"op": "sum", "stats": True}, "has no stats"),
        ("reduce", [Y, Y], [X], {}, "scratch must be u32"),
        (
            "reduce",
            [np.zeros((1, 2, 1), np.int32)],
            [np.zeros((2, 2, 2), np.float32)],
            {"op": "argmax", "axes": [-3, -1]},
            "an index needs neighbouring axes",
        ),
        ("reduce_tangent", [Y], [X, X], {}, "wrong number of operands or results"),
        ("reduce_tangent", [Y], [X, X, stats(0)], {"op": "sum"}, "has no stats"),
        ("reduce_tangent", [Y], [X, X, stats(0)], {"op": "argmax"}, "has no stats"),
        ("reduce_tangent", [Y], [X, X, stats(0, 0)], {"op": "moments"}, "has no tangent call"),
        ("reduce_tangent", [Y], [X, Y, stats(0, 0)], {}, "the input the shape"),
        ("reduce_tangent", [Y], [X, X, stats(0)], {}, "the stats the shape"),
        ("reduce_backward", [X], [Y], {}, "wrong number of operands or results"),
        ("reduce_backward", [X], [X], {"op": "sum"}, "the output the shape"),
        ("reduce_backward", [X], [INDEX], {"op": "argmax"}, "has no gradient"),
        ("reduce_backward", [X], [Y, Y, stats(0, 0)], {}, "the input the shape"),
        ("reduce_backward", [X], [Y, np.float16(X), stats(0, 0)], {}, "the same element type"),
    ],
)
def test_buffers_must_agree_with_the_attributes(target, results, operands, changes, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        call(target, results, *operands, **changes)
