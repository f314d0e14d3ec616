"""`fuse` around a segment reduction, against stock JAX in float64."""

import types
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.emulator.devices import on_cuda
from tests.segment.compare import draw_ids
from tests.support.backends import everywhere, run
from tests.support.cuda_plans import assert_compiles, launches_of
from tests.support.programs import collectives, compiled_text

TARGET = "baracuda_fused_segment"


def _mean(x, ids, count):
    rows = jax.ops.segment_sum(jnp.ones_like(x), ids, count)
    return jax.ops.segment_sum(x, ids, count) / jnp.maximum(rows, 1)


def _spread(y, ids):
    return y.at[ids].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _softmax(x, ids, count):
    powers = jnp.exp(x) * _spread(jnp.ones((count, 1), x.dtype), ids)
    return powers / (_spread(jax.ops.segment_sum(powers, ids, count) - 1, ids) + 1)


STOCK = types.SimpleNamespace(
    segment_sum=jax.ops.segment_sum,
    segment_max=jax.ops.segment_max,
    segment_min=jax.ops.segment_min,
    segment_mean=_mean,
    segment_var=lambda x, ids, n: _mean((x - _spread(_mean(x, ids, n), ids)) ** 2, ids, n),
    segment_logsumexp=lambda x, ids, n: jnp.log(jax.ops.segment_sum(jnp.exp(x), ids, n) + 1e-300),
    segment_softmax=_softmax,
)


def _attention(ops, x, edges, weights, scale, senders, ids):
    scores = jnp.sum(x[senders] * edges, -1, keepdims=True) / x.shape[1]
    return ops.segment_sum(ops.segment_softmax(scores, ids, len(x)) * x[senders], ids, len(x))


def _gated(ops, x, edges, weights, scale, senders, ids):
    half = x.shape[1] // 2 or 1
    own = x[senders] + edges
    return ops.segment_sum(own[:, :half] * jax.nn.sigmoid(own[:, -half:]), ids, len(x))


# Each takes the ops, node features, edge features, edge weights, a scale, the senders and the ids.
FUNCTIONS = {
    "convolution": lambda ops, x, e, w, s, i, j: ops.segment_sum(x[i] * w[:, None], j, len(x)),
    "edges alone": lambda ops, x, e, w, s, i, j: ops.segment_sum(jnp.tanh(e * s), j, len(x)),
    "both ends": lambda ops, x, e, w, s, i, j: jnp.tanh(
        x + ops.segment_mean(jax.nn.silu(x[i] - _spread(x, j) + e) * s, j, len(x))
    ),
    "max": lambda ops, x, e, w, s, i, j: jnp.maximum(ops.segment_max(x[i] * e, j, len(x)), -9),
    "stock min": lambda _, x, e, w, s, i, j: jnp.minimum(
        jax.ops.segment_min(jnp.take(x, i, 0, fill_value=1) * e, j, len(x)), 9
    ),
    "update": lambda _, x, e, w, s, i, j: x.at[j].add(jnp.take(x * s, i, 0, mode="clip") * e),
    "variance": lambda ops, x, e, w, s, i, j: ops.segment_var(x[i] + e, j, len(x)),
    "logsumexp": lambda ops, x, e, w, s, i, j: jnp.maximum(
        ops.segment_logsumexp(x[i] + e, j, len(x)), -99
    ),
    "degrees": lambda ops, x, e, w, s, i, j: ops.segment_sum(x[:, 0][i] * w, j, len(x)),
    "positions": lambda ops, x, e, w, s, i, j: ops.segment_sum(
        e * (lax.broadcasted_iota(jnp.int32, e.shape, 0) % 7).astype(e.dtype), j, len(x)
    ),
    "subtraction": lambda _, x, e, w, s, i, j: x.at[j].subtract(x[i] * e),
    "heads": lambda ops, x, e, w, s, i, j: jax.vmap(
        lambda x, e: ops.segment_sum(x[i] * e, j, len(x)), 1, 1
    )(
        x[:, None] * jnp.arange(1, 3, dtype=x.dtype)[:, None],
        e[:, None] + jnp.zeros((2, 1), e.dtype),
    ),
    "attention": _attention,
    "gated": _gated,
}
SIZES = {  # nodes, edges, width and skew
    "scalars": (50, 3000, 1, 6),
    "narrow": (37, 400, 10, 3),
    "wide": (21, 700, 72, 5),
}


def graph(nodes, edges, width, skew, dtype="float32", seed=0):
    """Some senders are negative or too large, and some ids are out of range."""
    random = np.random.default_rng(seed)
    shapes = (nodes, width), (edges, width), (edges,), (width,)
    floats = [random.normal(size=shape).astype(dtype) for shape in shapes]
    senders = random.integers(-2, nodes + 1, edges, np.int32)
    return floats, senders, draw_ids(edges, nodes, skew, seed=seed)


def both_passes(function, floats, *indices):
    y, pull_back = jax.vjp(lambda *own: function(*own, *indices), *floats)
    dy = np.random.default_rng(1).integers(-4, 5, y.shape).astype(y.dtype)
    return y, *pull_back(dy)


def check(implementation, function, floats, *indices, wrap=lambda function: function):
    ours = partial(both_passes, wrap(bj.fuse(partial(function, bj))))
    is_narrow = floats[0].shape[-1] <= 4 or function is FUNCTIONS["degrees"]
    actual = run(
        implementation, "baracuda_segment" if is_narrow else TARGET, ours, floats, *indices
    )
    with jax.enable_x64(True), jax.default_device("cpu"):
        wide = [each.astype(np.float64) for each in floats]
        expected = jax.jit(partial(both_passes, wrap(partial(function, STOCK))))(wide, *indices)
    tolerance = {2: 2e-2, 4: 2e-5, 8: 1e-12}[floats[0].dtype.itemsize]
    for own, exact in zip(actual, map(np.asarray, expected), strict=True):
        assert own.dtype == floats[0].dtype
        assert_allclose(own.astype(float), exact, 0, tolerance * abs(exact).max())


@pytest.mark.cover("values")
@everywhere
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_both_passes_are_right(name, size, dtype, implementation):
    check(implementation, FUNCTIONS[name], *graph(*SIZES[size], dtype))


@pytest.mark.cover("all")
@pytest.mark.parametrize(
    ("name", "size", "dtype"),
    [
        ("convolution", "wide", "bfloat16"),
        ("max", "narrow", "float32"),
        ("degrees", "scalars", "float32"),
    ],
)
def test_the_kernels_are_right_on_cuda(name, size, dtype):
    check("on_cuda", FUNCTIONS[name], *graph(*SIZES[size], dtype))


@pytest.mark.parametrize("size", [(3, 9000, 40, 9), (5, 300, 1100, 1), (900, 70_000, 5, 9)])
def test_long_segments_and_wide_rows(size):
    check("native", FUNCTIONS["both ends"], *graph(*size))


@pytest.mark.cover("values")
@everywhere
@pytest.mark.parametrize("width", [1, 3])
def test_narrow_rows_with_sorted_ids(width, implementation):
    (x, edges, *_), senders, ids = graph(40, 40_000, width, 9)
    x, edges, ids = np.round(x), np.round(edges), np.sort(ids)

    def function(ops, x, edges, senders, ids):
        return ops.segment_sum(x[senders] * edges, ids, len(x), True)

    arrays = jnp.asarray(x), edges, senders, ids
    actual = run(implementation, TARGET, bj.fuse(partial(function, bj)), *arrays)
    assert_array_equal(actual, function(jax.ops, *arrays))


def test_the_kernels_compile(compiler):
    function = partial(both_passes, bj.fuse(partial(FUNCTIONS["both ends"], bj)))
    assert_compiles(launches_of(function, *graph(*SIZES["wide"])), 90)


@pytest.mark.parametrize("name", ["convolution", "both ends", "max", "variance", "attention"])
def test_no_message_is_written(name):
    floats, senders, ids = graph(64, 4096, 128, 1)

    def of_nodes(x, edges, *others):
        return FUNCTIONS[name](bj, x, lax.stop_gradient(edges), *others)

    def gradients(x, edges, weights, scale):
        own = lambda x, w, s: (bj.fuse(of_nodes)(x, edges, w, s, senders, ids) ** 2).sum()  # noqa: E731
        return jax.grad(own, (0, 1, 2))(x, weights, scale)

    program = jax.jit(gradients).lower(*floats).compile()
    assert program.memory_analysis().temp_size_in_bytes < floats[1].nbytes / 4


@pytest.mark.cover("values")
@everywhere
@pytest.mark.parametrize("mapped", ["features", "graphs", "both"])
@pytest.mark.parametrize("name", ["convolution", "stock min", "attention"])
def test_vmap(name, mapped, implementation):
    samples = [jax.tree.leaves(graph(*SIZES["narrow"], seed=seed)) for seed in range(3)]
    axes = {"features": (0,) * 4 + (None,) * 2, "graphs": (None,) * 4 + (0, 0), "both": (0,) * 6}[
        mapped
    ]
    *floats, senders, ids = (
        own[0] if axis is None else np.stack(own)
        for axis, own in zip(axes, zip(*samples, strict=True), strict=True)
    )
    wrap = partial(jax.vmap, in_axes=axes)
    check(implementation, FUNCTIONS[name], floats, senders, ids, wrap=wrap)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("dtype", ["int32", "int8", "bool"])
def test_integers(dtype, is_sorted):
    (x, *_), senders, ids = graph(*SIZES["narrow"])
    x, ids = (x * 50).astype(np.int32).astype(dtype), np.sort(ids) if is_sorted else ids

    def function(ops, x, senders, ids):
        return ops.segment_max(~x[senders], ids, len(x), is_sorted)

    actual = run("native", TARGET, bj.fuse(partial(function, bj)), x, senders, ids)
    assert_array_equal(actual, function(jax.ops, jnp.asarray(x), senders, ids), strict=True)


@pytest.mark.parametrize("backend", [lambda: jax.default_device("cpu"), on_cuda])
def test_a_segment_keeps_its_bits_among_other_rows(backend):
    (x, _, weights, _), senders, ids = graph(*SIZES["wide"])
    function = bj.fuse(lambda x, w, i, j: bj.segment_sum(x[i] * w[:, None], j, len(x)))
    own = ids == 0
    with backend():
        alone = function(x, weights[own], senders[own], ids[own])
        assert function(x, weights, senders, ids)[0].tobytes() == alone[0].tobytes()


def test_forward_mode_and_second_derivatives():
    (x, *floats), senders, ids = graph(7, 30, 3, 1)

    def derivatives(function):
        loss = lambda x: (function(x, *floats, senders, ids) ** 2).sum()  # noqa: E731
        return jax.jit(lambda x: (jax.jacfwd(loss)(x), jax.hessian(loss)(x)))(x)

    ours, stock = (
        bj.fuse(partial(FUNCTIONS["both ends"], bj)),
        partial(FUNCTIONS["both ends"], STOCK),
    )
    for own, exact in zip(derivatives(ours), derivatives(stock), strict=True):
        assert_allclose(own, exact, 1e-3, 1e-4)


def test_export_with_symbolic_sizes():
    nodes, edges = jax.export.symbolic_shape("nodes, edges")

    def function(x, w, i, j):
        return bj.segment_sum(x[i] * w[:, None], j, x.shape[0])

    shapes = [((nodes, 10), "f4"), ((edges,), "f4"), ((edges,), "i4"), ((edges,), "i4")]
    exported = jax.export.export(
        jax.jit(bj.fuse(function)), platforms=["cpu", "cuda"], disabled_checks=bj.EXPORT_CHECKS
    )(*(jax.ShapeDtypeStruct(*each) for each in shapes))
    assert TARGET in exported.mlir_module()
    (x, _, weights, _), senders, ids = graph(*SIZES["narrow"])
    expected = jax.ops.segment_sum(jnp.asarray(x)[senders] * weights[:, None], ids, len(x))
    assert_allclose(exported.call(x, weights, senders, ids), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("sharded", ["edges", "features"])
def test_sharding_gathers_nothing(sharded, mesh):
    (x, edges, *_), senders, ids = graph(12, 400, 8, 1)
    senders = senders.clip(0, 11)
    rows, columns = (mesh.axis_names[0], None) if sharded == "edges" else (None, mesh.axis_names[0])
    specs = jax.P(None, columns), jax.P(rows, columns), jax.P(rows), jax.P(rows)
    keywords = {"out_sharding": specs[1]} if mesh.explicit_axes else {}

    def function(ops, keywords, x, edges, senders, ids):
        return ops.segment_sum(x.at[senders].get(**keywords) * edges, ids, 12)

    ours = partial(both_passes, bj.fuse(partial(function, bj, keywords)))
    expected = both_passes(partial(function, jax.ops, {}), [jnp.asarray(x), edges], senders, ids)
    with jax.set_mesh(mesh):
        *floats, senders, ids = map(jax.device_put, (x, edges, senders, ids), specs)
        found = collectives(compiled_text(ours, floats, senders, ids))
        actual = jax.jit(ours)(floats, senders, ids)
    assert {kind for kind, _ in found} == ({"all-reduce"} if sharded == "edges" else set())
    for own, exact in zip(actual, expected, strict=True):
        assert_allclose(own, exact, 1e-5, 1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, i: x[i] * 2, "whole rows only beside a segment reduction"),
        (lambda x, i: bj.segment_sum(x[i, :2], i, 4), "one whole row"),
        (lambda x, i: x.at[i].set(x[i]), "cannot fuse scatter"),
        (
            lambda x, i: bj.segment_sum(
                jax.vmap(lambda own: lax.dynamic_slice_in_dim(x[0], own, 2))(i), i, 4
            ),
            "one whole row",
        ),
        (lambda x, i: bj.segment_sum(bj.max_pool1d(x, 2)[i], i, 4), "not both"),
        (
            lambda x, i: bj.segment_sum(sum((x + n)[i] for n in range(9)), i, 4),
            "more than 8 arrays",
        ),
    ],
)
def test_refusals(function, message):
    with pytest.raises(ValueError, match=message):
        bj.fuse(function)(jnp.ones((4, 6)), jnp.arange(5))
