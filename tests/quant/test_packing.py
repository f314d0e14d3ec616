"""Packed weights give the bits of plain ones, wherever they have been."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.backends import everywhere, run
from tests.support.fixed_point import WORDS, draw
from tests.support.seeds import seed_count, seeds

pytestmark = pytest.mark.cover("values", lax=1)

CONV = "baracuda_conv_v1"
_rng = np.random.default_rng(0)
X, W = draw(_rng, (2, 6, 5, 5), "uint8"), draw(_rng, (6, 3, 3, 3), "uint8")


def layer(x, w, conv=quant.conv):
    return conv(x, w, quant.FloatScale(2**-13), padding=1, groups=2, dtype=np.uint8)


EXPECTED = layer(X, W, exact.convolution)


@everywhere
@pytest.mark.cover("pairs", lax=1)
@pytest.mark.parametrize("seed", seeds(seed_count(30), quick=8))
def test_random_products(seed, implementation):
    rng = np.random.default_rng(seed)
    m, k, n = (int(rng.choice(each)) for each in ([1, 5, 50], [1, 3, 64, 130], [1, 16, 17, 100]))
    shape = *rng.choice([1, 2, 3], rng.integers(3)).tolist(), m, n
    a, b = draw(rng, (*shape[:-1], k), rng.choice(WORDS[:2])), draw(rng, (k, n), WORDS[seed % 2])
    p = draw(rng, [(), (m, 1), (*shape[:-1], 1)][rng.integers(3)], a.dtype)
    q = draw(rng, [(), n, (*shape[:-2], 1, n)][rng.integers(3)], b.dtype)
    steps, overflow = exact.random_steps(rng, shape), "saturate" if seed % 3 else "wrap"

    def function(a, b, p, q, steps):
        return quant.matmul(a, b, *steps, a_zero_point=p, b_zero_point=q, overflow=overflow)

    y = run(implementation, CONV, function, a, quant.pack(b), p, q, steps)
    assert_array_equal(
        y, exact.chain(exact.product(a, b, p, q), steps, None, overflow), strict=True
    )


@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
def test_a_product_beyond_int32(overflow, implementation):
    a, steps = np.full((2, 33_026), 255, np.uint8), [quant.Scale(2**-8)]
    y = quant.matmul(a, quant.pack(a.T), *steps, overflow=overflow)
    assert_array_equal(y, exact.chain(exact.product(a, a.T), steps, None, overflow))


@pytest.mark.parametrize(("m", "k", "n"), [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
def test_empty_products(m, k, n, implementation):
    y = quant.matmul(np.ones((m, k), np.int8), quant.pack(np.ones((k, n), np.uint8)), quant.Add(5))
    assert_array_equal(y, np.full((m, n), 5, np.int32), strict=True)


@everywhere
@pytest.mark.parametrize("dtype", WORDS[:2])
@pytest.mark.parametrize(
    ("x", "w", "keywords"),
    [
        ((5, 7, 6), (17, 5, 3, 2), {}),
        ((2, 7, 6), (3, 2, 9), {"groups": 3, "channels_last": True}),
        ((4, 7), (8, 1, 3), {"groups": 4}),
        ((5, 4, 20), (3, 3, 1, 20), {"groups": 20, "channels_last": True}),
    ],
    ids=str,
)
def test_convolutions(x, w, keywords, dtype, implementation):
    rng = np.random.default_rng(0)
    x, w = draw(rng, x, "uint8"), draw(rng, w, dtype)
    packed = quant.pack(w, **keywords)
    assert (packed.shape, packed.dtype) == (w.shape, w.dtype)
    keywords = {**keywords, "padding": 1, "x_zero_point": 9, "w_zero_point": 3}
    y = run(implementation, CONV, lambda x, w: quant.conv(x, w, **keywords), x, packed)
    assert_array_equal(y, exact.convolution(x, w, **keywords))


def test_the_layout_stays_as_stored_weights_have_it():
    w = np.arange(-45, 45, dtype=np.int8).reshape(5, 18)
    [data] = map(np.asarray, jax.tree.leaves(quant.pack(w)))
    expected = np.zeros((1, 2, 16, 16, 4), np.int8)
    for (row, column), weight in np.ndenumerate(w):
        expected[0, column // 16, row // 4, column % 16, row % 4] = weight
    assert_array_equal(data[:2048], expected.ravel(), strict=True)
    assert data[2048:].view("<i4").tolist() == [*w.sum(0), 45, *[0] * 13]


def test_pickled_and_saved_weights(tmp_path):
    packed = quant.pack(W, groups=2)
    assert_array_equal(layer(X, pickle.loads(pickle.dumps(packed))), EXPECTED)

    np.savez(tmp_path / "weights.npz", *jax.tree.leaves(packed))
    like = jax.eval_shape(lambda w: quant.pack(w, groups=2), W)
    with np.load(tmp_path / "weights.npz") as saved:
        loaded = jax.tree.unflatten(jax.tree.structure(like), saved.values())
    assert_array_equal(layer(X, loaded), EXPECTED)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda p: jax.tree.map(lambda leaf: leaf.astype(np.float32), p),
        lambda p: jax.tree.map(lambda leaf: leaf[None], p),
        lambda p: dataclasses.replace(p, data=W.view(np.int8)),
        lambda p: dataclasses.replace(p, data=p.data[1:]),
    ],
)
@pytest.mark.cover("all")
def test_other_arrays_are_refused(spoil):
    with pytest.raises(
        ValueError, match=r"conv: w must hold the array that pack makes.* got \w+\["
    ):
        layer(X, spoil(quant.pack(W, groups=2)))


def test_export_with_packed_arguments_and_a_symbolic_batch(implementation):
    def function(x, w, b):
        return quant.matmul(layer(x, w), b)

    weights = quant.pack(W, groups=2), quant.pack(X[0, 0])
    x = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *X.shape[1:]), X.dtype)
    export = jax.export.export(
        jax.jit(function), platforms=["cpu", "cuda", "tpu"], disabled_checks=bj.EXPORT_CHECKS
    )
    loaded = jax.export.deserialize(export(x, *weights).serialize())
    assert (CONV in loaded.mlir_module()) == (implementation == "native")
    assert_array_equal(loaded.call(X, *weights), exact.product(EXPECTED, X[0, 0]))


def test_scan_and_vmap_over_stacked_layers(implementation):
    stacked = np.stack([W, W[::-1], ~W])
    packed = jax.vmap(lambda w: quant.pack(w, groups=2))(stacked)
    y, _ = jax.lax.scan(lambda x, w: (layer(x, w), None), X, packed)
    expected = X
    for w in stacked:
        expected = layer(expected, w, exact.convolution)
    assert_array_equal(y, expected)
    each = [layer(X, w, exact.convolution) for w in stacked]
    assert_array_equal(jax.vmap(layer, (None, 0))(X, packed), each)


@pytest.mark.usefixtures("one_device")
def test_a_call_copies_neither_packed_weights_nor_patches():
    x, w = np.ones((2, 56, 56, 64), np.uint8), np.ones((3, 3, 64, 256), np.int8)
    function = jax.jit(lambda x, w: quant.conv(x, w, padding=1, channels_last=True, dtype=x.dtype))
    program = function.lower(x, quant.pack(w, channels_last=True)).compile()
    assert program.memory_analysis().temp_size_in_bytes < w.nbytes / 8
