"""`conv` and packed weights, where a mesh shards the channels."""

import re

import jax
import numpy as np
import pytest
from jax import P
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.meshes import AUTO, EXPLICIT, explicit_only, make_mesh
from tests.support.programs import collectives, compiled_text

pytestmark = pytest.mark.cover("values", lax=1)

CONV, CHANNELS = "baracuda_conv_v1", 8


def layer(x, w, scale, zero_point, conv=quant.conv, dtype=np.int16):
    keywords = {"x_zero_point": 7, "w_zero_point": zero_point, "groups": CHANNELS // w.shape[1]}
    return conv(x, w, quant.FloatScale(scale), padding="SAME", dtype=dtype, **keywords)


def operands_of(groups, outputs=16, window=(3, 3), dtype="int8"):
    rng = np.random.default_rng(0)
    x = exact.draw(rng, (20, CHANNELS, 6, 5)[: 2 + len(window)], "uint8")
    w = exact.draw(rng, (outputs, CHANNELS // groups, *window), dtype)
    return [x, w, exact.draw(rng, outputs, "float32") / 64, exact.draw(rng, outputs, dtype)]


def run(function, operands, specs, mesh):
    with jax.set_mesh(mesh):
        sharded = jax.device_put(operands, specs)
        program = jax.jit(function).lower(*sharded).compile()
        return program(*sharded), program.as_text()


@pytest.mark.parametrize("transform", ["jit", "vmap"])
@pytest.mark.parametrize(("window", "dtype"), [((3, 3), "int8"), ((1, 1), "uint8"), ((2,), "int8")])
@pytest.mark.parametrize(("groups", "outputs"), [(1, 16), (1, 2), (2, 16), (8, 8), (8, 16)])
def test_output_channels_stay_sharded(
    groups, outputs, window, dtype, transform, mesh, implementation
):
    operands = operands_of(groups, outputs, window, dtype)
    specs = [P("a", "b" if groups > 1 else None), *[P("b")] * 3]
    function = layer if transform == "jit" else jax.vmap(layer, (0, None, None, None))
    y, text = run(function, operands, specs, mesh)
    assert_array_equal(y, layer(*operands, exact.convolution))
    assert y.sharding.spec[:2] == ("a", "b")
    assert not collectives(text)
    assert text.count(f'"{CONV}"') == (implementation == "native")


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize(
    ("batch", "channels"), [("b", "a"), (None, "b"), (None, ("b", "a"))], ids=str
)
def test_the_order_of_mesh_axes_does_not_matter(batch, channels, groups, mesh):
    operands, specs = operands_of(groups), [P(batch, channels if groups > 1 else None)]
    y, text = run(layer, operands, [*specs, *[P(channels)] * 3], mesh)
    assert_array_equal(y, layer(*operands, exact.convolution))
    assert not collectives(text)


@pytest.mark.parametrize("types", [(AUTO, EXPLICIT), (EXPLICIT, AUTO)], ids=str)
@pytest.mark.parametrize("groups", [1, 8])
def test_a_mesh_with_both_kinds_of_axis(groups, types):
    operands, specs = operands_of(groups), [P("a", "b" if groups > 1 else None), *[P("b")] * 3]
    y, text = run(layer, operands, specs, make_mesh(*types))
    assert_array_equal(y, layer(*operands, exact.convolution))
    assert not collectives(text)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("groups", [4, 8])
def test_groups_stay_sharded_beside_packed_weights(groups, dtype, mesh):
    x, w, *others = operands_of(groups, dtype=dtype)
    packed = jax.device_get(quant.pack(w, groups=groups))
    y, text = run(layer, [x, packed, *others], [P(None, ("a", "b")), P(), P(), P()], mesh)
    assert_array_equal(y, layer(x, w, *others, exact.convolution))
    assert CONV in text and not collectives(text)


def test_a_packed_layer_may_feed_one_with_sharded_channels(mesh):
    rng = np.random.default_rng(0)
    shapes = (8, 96, 14, 14), (576, 96, 1, 1), (576, 1, 3, 3)
    x, dense, depthwise = (exact.draw(rng, shape, "int8") // 8 for shape in shapes)

    def block(x, dense, depthwise, conv=quant.conv):
        return conv(conv(x, dense, quant.FloatScale(0.1), dtype=np.int8), depthwise, groups=576)

    operands = [x, jax.device_get(quant.pack(dense)), depthwise]
    y, text = run(block, operands, [P("a"), P(), P("b")], mesh)
    assert_array_equal(y, block(x, dense, depthwise, exact.convolution))
    assert not collectives(text)


@explicit_only
@pytest.mark.parametrize(
    ("of_x", "of_w", "size"),
    [(P("a", "b"), P(), 10 * 16), (P(), P(None, "b"), 20 * 16), (P(None, "a"), P("b"), 20 * 8)],
    ids=str,
)
def test_input_channels_cost_one_all_reduce(of_x, of_w, size, mesh, implementation):
    operands = operands_of(1, dtype="uint8")
    y, text = run(layer, operands, [of_x, of_w, P(), P()], mesh)
    assert_array_equal(y, layer(*operands, exact.convolution))
    assert collectives(text) == [("all-reduce", size * 6 * 5)]


@explicit_only
def test_the_inner_axis_beside_packed_weights_costs_one_all_reduce(mesh):
    a, b = exact.draw(np.random.default_rng(0), (2, 6, 6), "uint8")
    y, text = run(quant.matmul, [a, jax.device_get(quant.pack(b))], [P("a", "b"), P()], mesh)
    assert_array_equal(y, exact.product(a, b))
    assert collectives(text) == [("all-reduce", 3 * 6)]


@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize(
    ("of_x", "of_w"),
    [(P("a", "b"), P("b")), (P("a", None, "b"), P()), (P("a"), P("a")), (P("a"), P(("a", "b")))],
    ids=str,
)
def test_the_batch_stays_sharded_where_another_axis_is_gathered(of_x, of_w, groups, mesh):
    operands = operands_of(groups, 8)
    y, text = run(layer, operands, [of_x, of_w, of_w, P()], mesh)
    assert_array_equal(y, layer(*operands, exact.convolution))
    assert y.sharding.spec[0] == "a"
    assert "[10," in text and not re.search(r"\[20,\d+,\d", text)


@pytest.mark.parametrize("types", [(EXPLICIT, EXPLICIT), (EXPLICIT, AUTO), (AUTO, AUTO)], ids=str)
def test_pixels_keep_a_mesh_axis_that_the_weights_share(types):
    operands = operands_of(1, window=(1, 1))
    y, _ = run(layer, operands, [P(None, None, "a"), *[P("a")] * 3], make_mesh(*types))
    assert_array_equal(y, layer(*operands, exact.convolution))


def test_sharded_channels_whose_sums_leave_int32(mesh):
    x = np.full((2, 34_000, 1), 255, np.uint8)
    with jax.set_mesh(mesh):
        y = quant.conv(jax.device_put(x, P("a", "b")), x, quant.RoundingShiftRight(4))
    assert_array_equal(y, np.full((2, 2, 1), 34_000 * 255 * 255 // 16))


@pytest.mark.parametrize("specs", [[P(), *[P("b")] * 3], [P("a", "b"), *[P()] * 3]], ids=str)
def test_the_gradient_of_the_scales(specs, mesh, autodiff):
    operands = operands_of(1)
    gradient = jax.grad(lambda *each: layer(*each, dtype=np.float32).sum(), 2)
    dscale, _ = run(gradient, operands, specs, mesh)
    sums = layer(*operands[:2], 1, operands[3], exact.convolution, np.int32)
    assert_allclose(dscale, sums.sum((0, 2, 3)), rtol=1e-5)


@pytest.mark.parametrize("disables_jit", [False, True])
def test_a_call_outside_jit_needs_no_current_mesh(disables_jit, mesh):
    operands = operands_of(8)
    with jax.disable_jit(disables_jit):
        y = layer(jax.device_put(operands[0], jax.NamedSharding(mesh, P("a", "b"))), *operands[1:])
    assert_array_equal(y, layer(*operands, exact.convolution))
    assert y.sharding.spec[:2] == ("a", "b")


def test_a_program_for_one_device_holds_no_parts():
    operands = operands_of(8)
    assert jax.jit(layer).lower(*operands).as_text().count(f"@{CONV}") == 1
    assert compiled_text(layer, *operands).count(f'"{CONV}"') == 1


@pytest.mark.parametrize("batch", ["20", "2 * n"])
def test_export(batch, mesh):
    operands, [size] = operands_of(8), jax.export.symbolic_shape(batch)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(operands, [P("a", "b"), *[P("b")] * 3])
        x = jax.ShapeDtypeStruct((size, CHANNELS, 6, 5), np.uint8, sharding=sharded[0].sharding)
        export = jax.export.export(
            jax.jit(layer), platforms=["cpu"], disabled_checks=bj.EXPORT_CHECKS
        )
        exported = export(x, *sharded[1:])
        assert exported.out_avals[0].shape == (size, 16, 6, 5)
        # JAX 0.10.2 can call no program that computes a size under explicit mesh axes.
        if size == 20 or not mesh.explicit_axes:
            assert_array_equal(exported.call(*sharded), layer(*operands, exact.convolution))
