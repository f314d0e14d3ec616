"""`conv`, packed weights and a whole small network under JAX's transforms."""

import itertools

import jax
import numpy as np
import pytest
from jax.experimental import checkify
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.fixed_point import draw
from tests.support.programs import COLLECTIVE, collectives, compiled_text, native_calls

pytestmark = pytest.mark.cover("values", lax=1)

F, CONV = np.float32, "baracuda_conv_v1"
each_grouping = pytest.mark.parametrize("groups", [1, 4])


def layer(x, w, scale, x_zero_point, w_zero_point, conv=quant.conv, dtype=np.int16):
    keywords = {"x_zero_point": x_zero_point, "w_zero_point": w_zero_point, "dtype": dtype}
    return conv(x, w, quant.FloatScale(scale), padding=1, groups=4 // w.shape[1], **keywords)


def layer_operands(groups, *batches):
    rng = np.random.default_rng(0)
    kinds = [((4, 6, 6), "uint8"), ((8, 4 // groups, 3, 3), "int8"), ((8,), "float32")]
    kinds += [((), "uint8"), ((8,), "int8")]
    x, w, scale, *zero_points = (
        draw(rng, (*batch, *shape), dtype)
        for batch, (shape, dtype) in itertools.zip_longest(batches, kinds, fillvalue=())
    )
    return [x, w, scale / 64, *zero_points]


def network(x, w, head):
    """From floats to floats, through each function that a residual network needs."""
    q = quant.quantize(quant.fake_quantize(x, 0.01), 0.02, 128, dtype=np.uint8)
    steps = quant.FloatScale(1e-3), quant.Add(100)
    y = quant.conv(q, w, *steps, padding=1, x_zero_point=128, dtype=np.uint8)
    y = quant.add(y, q, scales=(0.03, 0.02, 0.04), zero_points=(100, 128, 90))
    y = quant.mean(y, (-2, -1), scales=(0.04, 0.01), zero_points=(90, 120))
    return quant.dequantize(quant.matmul(y[..., None, :], head, a_zero_point=120), 0.5)


@pytest.fixture(scope="module")
def inputs():
    rng = np.random.default_rng(0)
    weights = (quant.pack(draw(rng, shape, "int8")) for shape in ((4, 4, 3, 3), (4, 3)))
    return draw(rng, (4, 4, 6, 6), "float32"), *jax.device_get(list(weights))


@pytest.fixture(scope="module")
def logits(inputs):
    """Other files check each function alone."""
    return np.asarray(jax.jit(network)(*inputs))


def test_a_network_is_four_native_calls(inputs, logits, implementation, strict_promotion):
    calls = [CONV, "baracuda_apply_v1", "baracuda_apply_v1", CONV] * (implementation == "native")
    assert native_calls(network, *inputs) == calls
    assert_array_equal(network(*inputs), logits)
    assert_array_equal(jax.vmap(network, (0, None, None))(*inputs), logits)


@each_grouping
@pytest.mark.parametrize("mapped", [*np.eye(5, dtype=int).tolist(), [1] * 5], ids=str)
def test_vmap_over_any_operand(mapped, groups, implementation):
    operands = layer_operands(groups, *[(3,) * each for each in mapped])
    pairs = list(zip(operands, mapped, strict=True))
    samples = [[x[i] if each else x for x, each in pairs] for i in range(3)]
    function = jax.vmap(layer, [-1 if each else None for each in mapped])
    moved = [np.moveaxis(x, 0, -1) if each else x for x, each in pairs]
    expected = [layer(*each, exact.convolution) for each in samples]
    assert_array_equal(jax.jit(function)(*moved), expected)
    assert native_calls(function, *moved) == [CONV] * (implementation == "native")


@pytest.mark.parametrize("window", [1, 3])
def test_nested_vmaps_over_weights_and_samples(window, implementation):
    x, w, *_ = layer_operands(1, (3, 2), (2,))
    w = w[..., :window, :window]
    function = jax.vmap(jax.vmap(quant.conv, (None, 0)), (0, None))
    expected = np.stack([exact.convolution(x, each) for each in w], 1)
    assert_array_equal(jax.jit(function)(x, w), expected)


@each_grouping
@pytest.mark.parametrize("transform", ["jit", "vmap", "shard_map"])
@pytest.mark.parametrize("spec", [jax.P("a", "b"), jax.P(("a", "b")), jax.P(None, "a")], ids=str)
def test_leading_axes_stay_sharded(spec, transform, groups, mesh, implementation):
    function = {
        "jit": layer,
        "vmap": jax.vmap(layer, (0, *[None] * 4)),
        "shard_map": jax.shard_map(
            layer, mesh=mesh, in_specs=(spec, *[jax.P()] * 4), out_specs=spec
        ),
    }[transform]
    x, *shared = layer_operands(groups, (4, 2))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(x, spec)
        y, text = jax.jit(function)(sharded, *shared), compiled_text(function, sharded, *shared)
    assert_array_equal(y, layer(x, *shared, exact.convolution))
    assert not COLLECTIVE.search(text)
    assert (CONV in text) == (implementation == "native")


@pytest.mark.parametrize("specs", [(jax.P(), jax.P("a")), (jax.P("a"), jax.P(None, "b"))], ids=str)
def test_a_sum_is_sharded_as_either_term_is(specs, mesh):
    terms = list(draw(np.random.default_rng(0), (2, 8, 6), "int8") // 2)

    def add(a, b):
        return quant.add(a, b, scales=(1, 1, 1))

    with jax.set_mesh(mesh):
        sharded = jax.device_put(terms, list(specs))
        assert_array_equal(jax.jit(add)(*sharded), terms[0] + terms[1])
        assert "all-gather" not in compiled_text(add, *sharded)


@pytest.mark.parametrize("spec", [jax.P("a"), jax.P(None, "a"), jax.P("a", "b")], ids=str)
def test_rows_stay_sharded_beside_large_packed_weights(spec, mesh):
    rng = np.random.default_rng(0)
    a, b = draw(rng, (4, 4, 1024), "int8"), draw(rng, (1024, 1100), "int8")
    with jax.set_mesh(mesh):
        operands = jax.device_put(a, spec), quant.pack(b)
        y, text = jax.jit(quant.matmul)(*operands), compiled_text(quant.matmul, *operands)
    assert_array_equal(y, exact.product(a, b))
    assert not COLLECTIVE.search(text)
    assert CONV in text or not (mesh.explicit_axes or spec == jax.P("a"))


@pytest.mark.parametrize("spec", [jax.P("a"), jax.P(None, "a")], ids=str)
def test_samples_stay_sharded_where_a_convolution_is_a_matrix_product(spec, mesh):
    rng = np.random.default_rng(0)
    x, w = draw(rng, (2, 2, 3, 3, 1024), "int8"), draw(rng, (1, 1, 1024, 512), "int8")
    function = jax.jit(lambda x, w: quant.conv(x, w, channels_last=True))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(x, spec)
        y, text = function(sharded, w), compiled_text(function, sharded, w)
    assert_array_equal(y, exact.product(x, w[0, 0]))
    assert not COLLECTIVE.search(text)
    assert CONV in text or not (mesh.explicit_axes or spec == jax.P("a"))


@pytest.mark.parametrize("transform", ["jit", "shard_map"])
def test_a_network_exchanges_nothing(transform, inputs, logits, mesh, implementation):
    spec, (x, *weights) = jax.P(("a", "b")), inputs
    on_shards = jax.shard_map(network, mesh=mesh, in_specs=(spec, jax.P(), jax.P()), out_specs=spec)
    with jax.set_mesh(mesh):
        arguments = jax.device_put(x, spec), *weights
        program = jax.jit(network if transform == "jit" else on_shards).lower(*arguments).compile()
        assert_array_equal(program(*arguments), logits)
    assert not COLLECTIVE.search(program.as_text())


def test_conversions_and_sums_leave_every_axis_sharded(mesh):
    def function(x, scales):
        q = quant.quantize(x, scales, np.arange(4))
        y = quant.dequantize(quant.add(q, q[0], scales=(1, 1, 2)), scales)
        return y, jax.grad(lambda x: quant.fake_quantize(x, scales, axis=0).sum())(x)

    x, scales = draw(np.random.default_rng(0), (4, 4, 4), "float32"), F([0.01, 0.02, 0.03, 0.04])
    with jax.set_mesh(mesh):
        sharded = jax.device_put((x, scales), (jax.P(None, "a", "b"), jax.P()))
        program = jax.jit(function).lower(*sharded).compile()
        results = program(*sharded)
    assert_array_equal(results, jax.jit(function)(x, scales))
    assert not COLLECTIVE.search(program.as_text())


def test_a_mean_along_a_sharded_axis_exchanges_only_sums(mesh):
    x = draw(np.random.default_rng(0), (4, 64), "uint8")
    function = jax.jit(lambda x: quant.mean(x, 1, scales=(1, 1)))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(x, jax.P("a", "b"))
        assert_array_equal(function(sharded), np.rint(x.mean(1)))
        assert collectives(compiled_text(function, sharded)) == [("all-reduce", 2)]


@pytest.mark.parametrize("transform", ["jit", "shard_map"])
def test_the_gradient_of_a_shared_scale_sums_over_shards(transform, mesh, implementation, autodiff):
    x, w, scale, *zero_points = layer_operands(1, (4,))

    def function(x, scale):
        y = layer(x, w, scale, *zero_points, dtype=F)
        return y + quant.fake_quantize(y + 1e9, abs(scale), axis=1)  # always clamped, to 127

    if transform == "shard_map":
        specs = {"in_specs": (jax.P("a"), jax.P()), "out_specs": jax.P("a")}
        function = jax.shard_map(function, mesh=mesh, **specs)
    with jax.set_mesh(mesh):
        gradient = jax.grad(lambda x, scale: jax.checkpoint(function)(x, scale).sum(), 1)
        dscale = jax.jit(gradient)(jax.device_put(x, jax.P("a")), scale)
    sums = layer(x, w, 1, *zero_points, exact.convolution, np.int32)
    assert_allclose(dscale, sums.sum((0, 2, 3)) + 127 * 4 * 36 * np.sign(scale), rtol=1e-5)


def test_checkify_passes_a_network(inputs, logits, implementation):
    error, y = jax.jit(checkify.checkify(network, checkify.all_checks))(*inputs)
    assert error.get() is None
    assert_array_equal(y, logits)


def test_checkify_sees_a_nan_in_a_float_result(implementation):
    def function(scale):
        ones = np.ones((1, 1, 1), np.int8)
        return quant.conv(0 * ones, ones, quant.FloatScale(scale), dtype=F)

    checked = jax.jit(checkify.checkify(function, checkify.float_checks))
    assert "nan" in checked(F(np.inf))[0].get()
    assert checked(F(1))[0].get() is None


def test_export_of_a_network_with_a_symbolic_batch(inputs, logits, implementation):
    x, *weights = inputs
    symbolic = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *x.shape[1:]), x.dtype)
    export = jax.export.export(jax.jit(network), disabled_checks=bj.EXPORT_CHECKS)
    loaded = jax.export.deserialize(export(symbolic, *weights).serialize())
    assert_array_equal(loaded.call(x[1:], *weights), logits[1:])


def test_export_of_a_mean_along_a_symbolic_axis():
    function = jax.jit(lambda x: quant.mean(x, 0, scales=(1, 1), zero_points=(1, 0)))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.int8)
    exported = jax.export.export(function, disabled_checks=bj.EXPORT_CHECKS)(symbolic)
    assert exported.call(np.int8([1, 2, 9])) == 3
