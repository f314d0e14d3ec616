"""Whole networks and single nodes, bit for bit as ONNX Runtime computes them."""

import collections
import functools
import platform

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from onnxruntime.quantization import QuantType

from baracuda_jax import _native, quant
from benchmarks.int8.networks import CLASSES, INPUT, NETWORKS, Graph, draw_images
from benchmarks.int8.runtime import in_onnx_runtime, quantised, quantised_model
from examples import run_onnx_model
from examples.run_onnx_model import translate
from tests.support.manual import recipe_for
from tests.support.programs import native_calls, output_of

pytestmark = [
    pytest.mark.cover("values", lax=1),
    pytest.mark.skipif(
        platform.machine() != "x86_64" or _native.cpu_instruction_set() == "baseline",
        reason="we match ONNX Runtime's AVX2 kernels",
    ),
]
SIZE = 64
IMAGES = draw_images(3, SIZE)
BYTES = ["uint8", "int8"]


def exact_options():
    """Without VNNI, products of uint8 and int8 saturate unless this option is set."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not _native.cpu_instruction_set().endswith(("vnni", "amx")):
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


@functools.cache
def model_and_logits(network, bits):
    model = quantised_model(network, SIZE, bits)
    logits = in_onnx_runtime(model, exact_options() if bits == 8 else None)(IMAGES)
    assert len(np.unique(logits)) > 100 and np.mean(logits[0] != logits[1]) > 0.5
    return model, logits


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "plain"])
@pytest.mark.parametrize("channels_last", [True, False], ids=["last", "first"])
@pytest.mark.parametrize("bits", [7, 8])
@pytest.mark.parametrize("network", NETWORKS)
def test_every_logit_is_equal(network, bits, channels_last, packed, implementation):
    model, logits = model_and_logits(network, bits)
    run, parameters = translate(model, channels_last=channels_last, packed=packed)
    assert_array_equal(run(parameters, IMAGES), logits, strict=True)


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "plain"])
@pytest.mark.parametrize("network", NETWORKS)
def test_every_product_and_sum_is_a_native_call(network, packed):
    model, _ = model_and_logits(network, 7)
    nodes = collections.Counter(node.op_type for node in model.graph.node)
    run, parameters = translate(model, packed=packed)
    calls = collections.Counter(native_calls(run, parameters, IMAGES))
    assert calls["baracuda_conv_v1"] == nodes["QLinearConv"] + packed > 19
    assert calls["baracuda_matmul_v1"] == (not packed)
    assert calls["baracuda_apply_v1"] >= nodes["QLinearAdd"] > 7


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "plain"])
@pytest.mark.parametrize("channels_last", [True, False], ids=["last", "first"])
@pytest.mark.parametrize("per_channel", [True, False], ids=["per_channel", "per_tensor"])
@pytest.mark.parametrize("kind", [QuantType.QUInt8, QuantType.QInt8], ids=BYTES)
def test_other_types_windows_and_nodes(kind, per_channel, channels_last, packed, implementation):
    """Unsigned weights have zero points, except in a convolution with a scale per channel."""
    graph = Graph()
    w, _ = graph.weights_and_bias(12, 3, 2, 3)
    x = graph.node("Conv", INPUT, w, strides=[3, 2], auto_pad="SAME_LOWER")
    constants = graph.weights_and_bias(8, 3, 3, 3)
    x = graph.node("Conv", x, *constants, group=4, dilations=[1, 2], pads=[0, 1, 2, 3])
    x = graph.node("MaxPool", x, kernel_shape=[5, 5], strides=[5, 5], ceil_mode=1)
    w, _ = graph.weights_and_bias(8 * 5 * 7, CLASSES)
    model = graph.model(graph.node("MatMul", graph.node("Flatten", x), w), SIZE)
    model = quantised(model, SIZE, activation_type=kind, weight_type=kind, per_channel=per_channel)
    run, parameters = translate(model, channels_last=channels_last, packed=packed)
    logits = in_onnx_runtime(model, exact_options() if kind == QuantType.QUInt8 else None)(IMAGES)
    assert_array_equal(run(parameters, IMAGES), logits, strict=True)


@pytest.mark.parametrize("channels_last", [True, False], ids=["last", "first"])
def test_a_dense_layer_along_the_width_of_an_image(channels_last):
    """Channels and width have one size, so the wrong axis would pass the checks."""
    graph = Graph()
    x = graph.node("Conv", INPUT, *graph.weights_and_bias(8, 3, 8, 8), strides=[8, 8])
    w, bias = graph.weights_and_bias(8, 8)
    x = graph.node("Flatten", graph.node("Add", graph.node("MatMul", x, w), bias))
    x = graph.node("Gemm", x, *graph.weights_and_bias(CLASSES, 512), transA=0, transB=1)
    model = quantised(graph.model(x, SIZE), SIZE, reduce_range=True)
    run, parameters = translate(model, channels_last=channels_last)
    assert_array_equal(run(parameters, IMAGES), in_onnx_runtime(model)(IMAGES), strict=True)


def test_the_recipe_of_the_manual_gives_every_logit(monkeypatch):
    recipe = recipe_for("ONNX Runtime")["onnx_runtime_steps"]
    monkeypatch.setattr(run_onnx_model, "requantisation", recipe)
    model, logits = model_and_logits("resnet18", 7)
    run, parameters = translate(model)
    assert_array_equal(run(parameters, IMAGES), logits)


@pytest.mark.slow
def test_the_example_compares_a_stored_model(tmp_path):
    onnx.save(model_and_logits("mobilenet_v2", 8)[0], tmp_path / "model.onnx")
    shape = map(str, IMAGES.shape)
    output = output_of("examples/run_onnx_model.py", tmp_path / "model.onnx", "--shape", *shape)
    assert "3000 of 3000 outputs equal" in output


def test_the_example_names_the_nodes_that_it_lacks():
    graph = helper.make_graph([helper.make_node("Erf", ["x"], ["y"])], "", [], [])
    with pytest.raises(NotImplementedError, match="no translation of Erf"):
        translate(helper.make_model(graph))


def node_result(op, inputs, dtype, **attributes):
    """Of one node of ONNX Runtime's own domain."""

    def described(name, dtype):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)

    feeds = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs)}
    node = helper.make_node(op, feeds, ["y"], domain="com.microsoft", **attributes)
    sources = [described(name, value.dtype) for name, value in feeds.items()]
    graph = helper.make_graph([node], op, sources, [described("y", np.dtype(dtype))])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), exact_options())
    return session.run(None, feeds)[0]


def draw_bytes(random, shape, dtype):
    return random.integers(0, 256, shape).astype(dtype)


@pytest.mark.cover("pairs")
@pytest.mark.parametrize("dtype", BYTES)
def test_add_is_qlinear_add_for_every_pair_of_bytes(dtype, implementation):
    """Another order of its roundings changes only about one sum in a million."""
    random = np.random.default_rng(0)
    a, b = np.mgrid[:256, :256].astype(dtype)
    add = jax.jit(lambda a, b, s, z: quant.add(a, b, scales=tuple(s), zero_points=tuple(z)))
    for spread in [2.5] * 150 + [100] * 30:
        s, z = np.float32(0.02 * spread ** random.uniform(-1, 1, 3)), draw_bytes(random, 3, dtype)
        expected = node_result("QLinearAdd", [a, s[0], z[0], b, s[1], z[1], s[2], z[2]], dtype)
        assert_array_equal(add(a, b, s, z), expected, f"{s=}, {z=}", strict=True)


@pytest.mark.cover("pairs")
@pytest.mark.parametrize("channels_last", [True, False], ids=["last", "first"])
@pytest.mark.parametrize("dtype", BYTES)
def test_mean_is_qlinear_global_average_pool_for_every_total(dtype, channels_last, implementation):
    random, count = np.random.default_rng(0), 7 * 7
    totals = np.arange(255 * count + 1)[:, None]
    x = ((totals + np.arange(count)) // count + np.iinfo(dtype).min).astype(dtype)
    x, axes = (
        (x.T.reshape(1, 7, 7, -1), (1, 2)) if channels_last else (x.reshape(1, -1, 7, 7), (2, 3))
    )

    @jax.jit
    def mean(x, s, z):
        return quant.mean(x, axes, scales=tuple(s), zero_points=tuple(z), keepdims=True)

    for _ in range(200):
        s, z = np.float32(random.uniform(0.01, 0.05, 2)), draw_bytes(random, 2, dtype)
        inputs = x, s[0], z[0], s[1], z[1]
        expected = node_result(
            "QLinearGlobalAveragePool", inputs, dtype, channels_last=int(channels_last)
        )
        assert_array_equal(mean(x, s, z), expected, f"{s=}, {z=}", strict=True)


@pytest.mark.cover("pairs")
@pytest.mark.parametrize("packed", [True, False], ids=["packed", "plain"])
@pytest.mark.parametrize("has_bias", [True, False], ids=["bias", "bare"])
def test_dynamic_quantisation_is_matmul_integer_to_float(has_bias, packed, implementation):
    random = np.random.default_rng(0)
    a, b = draw_bytes(random, (37, 300), "uint8"), draw_bytes(random, (300, 70), "int8") // 2
    a_scale, b_scale = np.float32(0.0173), np.float32(random.uniform(0.01, 0.03, 70))
    zero, bias = np.uint8(117), [random.standard_normal(70, np.float32)] * has_bias
    inputs = a, b, a_scale, b_scale, zero, np.zeros(70, np.int8), *bias

    @jax.jit
    def layer(a, b, a_scale, zero):
        steps = quant.FloatScale(a_scale * b_scale), *map(quant.Add, bias)
        return quant.matmul(a, b, *steps, a_zero_point=zero, dtype=jnp.float32)

    y = layer(a, quant.pack(b) if packed else b, a_scale, zero)
    assert_array_equal(y, node_result("MatMulIntegerToFloat", inputs, "float32"), strict=True)
