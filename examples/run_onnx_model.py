"""Runs a CNN that ONNX Runtime has quantised, in JAX, and compares every output with its own.

    python examples/run_onnx_model.py model.onnx --shape 1 3 224 224

The model has one input and one output, and comes from `quantize_static` with
`quant_format=QuantFormat.QOperator`. Needs onnx and onnxruntime.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import baracuda_jax as bj
from baracuda_jax import quant

# A function of a node's parameters and its activations, and those parameters.
Layer = tuple[Callable[..., jax.Array], Any]


class Layout(NamedTuple):
    channels_last: bool
    packed: bool


def window_options(pads=(0, 0, 0, 0), strides=1, dilations=1, auto_pad=b"NOTSET") -> dict[str, Any]:
    names = {b"SAME_UPPER": "SAME", b"SAME_LOWER": "SAME_LOWER", b"VALID": "VALID"}
    padding = names.get(auto_pad, [pads[::2], pads[1::2]])
    return {"stride": strides, "padding": padding, "dilation": dilations}


def requantisation(bias, x_scale, w_scale, y_scale, y_zero) -> list[Any]:
    """NumPy computes the scale, in f32 and in ONNX Runtime's order."""
    steps = [quant.FloatScale(x_scale * w_scale / y_scale), quant.Add(int(y_zero))]
    return steps if bias is None else [quant.Add(bias), *steps]


def conv(
    layout, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias=None, *, group=1, **window
) -> Layer:
    window.pop("kernel_shape", None)
    shared = {"groups": group, "channels_last": layout.channels_last}
    options = {"x_zero_point": int(x_zero), "w_zero_point": w_zero if w_zero.any() else 0}
    options |= shared | window_options(**window)
    w = w.transpose(2, 3, 1, 0) if layout.channels_last else w
    w = quant.pack(w, **shared) if layout.packed else w
    steps = requantisation(bias, x_scale, w_scale, y_scale, y_zero)
    return lambda own, x: quant.conv(x, *own, dtype=y_zero.dtype, **options), (w, *steps)


def gemm(
    layout,
    x_scale,
    x_zero,
    w,
    w_scale,
    w_zero,
    bias,
    y_scale,
    y_zero,
    *,
    transA=0,
    transB=0,
    alpha=1.0,
) -> Layer:
    if transA:
        raise NotImplementedError("no translation of a QGemm with transA")
    options = {"a_zero_point": int(x_zero), "b_zero_point": w_zero if w_zero.any() else 0}
    w = w.T if transB else w
    w = quant.pack(w) if layout.packed else w
    steps = requantisation(bias, np.float32(alpha) * x_scale, w_scale, y_scale, y_zero)

    def layer(own: Any, x: jax.Array) -> jax.Array:
        y = quant.matmul(as_in_onnx(layout, x), *own, dtype=y_zero.dtype, **options)
        return as_ours(layout, y)

    return layer, (w, *steps)


def matmul(layout, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero) -> Layer:
    return gemm(layout, x_scale, x_zero, w, w_scale, w_zero, None, y_scale, y_zero)


def add(layout, a_scale, a_zero, *others) -> Layer:
    *bias, b_scale, b_zero, y_scale, y_zero = others  # the second term may be a constant
    options = {"scales": (a_scale, b_scale, y_scale), "zero_points": (a_zero, b_zero, y_zero)}

    def layer(own: Any, *terms: jax.Array) -> jax.Array:
        if not own and terms[0].ndim == terms[1].ndim:
            return quant.add(*terms, **options)
        return as_ours(layout, quant.add(*(as_in_onnx(layout, x) for x in terms), *own, **options))

    return layer, bias


def max_pool(layout, *, kernel_shape, ceil_mode=0, storage_order=0, **window) -> Layer:
    options = {"ceil_mode": bool(ceil_mode), "channels_last": layout.channels_last}
    return lambda _, x: bj.max_pool2d(x, kernel_shape, **options, **window_options(**window)), ()


def global_pool(layout, x_scale, x_zero, y_scale, y_zero, *, channels_last=0) -> Layer:
    if channels_last:
        raise NotImplementedError("the model itself must be channels-first")
    axes = (1, 2) if layout.channels_last else (2, 3)
    options = {"scales": (x_scale, y_scale), "zero_points": (x_zero, y_zero), "keepdims": True}
    return lambda _, x: quant.mean(x, axes, **options), ()


def as_in_onnx(layout: Layout, x: jax.Array) -> jax.Array:
    return jnp.moveaxis(x, -1, 1) if layout.channels_last and x.ndim == 4 else x


def as_ours(layout: Layout, x: jax.Array) -> jax.Array:
    return jnp.moveaxis(x, 1, -1) if layout.channels_last and x.ndim == 4 else x


def flatten(layout, *, axis=1) -> Layer:
    return lambda _, x: as_in_onnx(layout, x).reshape(np.prod(x.shape[:axis], dtype=int), -1), ()


def quantize(layout, scale, zero) -> Layer:
    return lambda _, x: quant.quantize(x, scale, zero, dtype=zero.dtype), ()


def dequantize(layout, scale, zero) -> Layer:
    return lambda _, x: quant.dequantize(x, scale, zero), ()


# Each takes a node's constant inputs in order, and its attributes by name.
LAYERS: dict[str, Callable[..., Layer]] = {
    "QuantizeLinear": quantize,
    "QLinearConv": conv,
    "MaxPool": max_pool,
    "QLinearAdd": add,
    "QLinearGlobalAveragePool": global_pool,
    "Flatten": flatten,
    "QGemm": gemm,
    "QLinearMatMul": matmul,
    "DequantizeLinear": dequantize,
}


def translate(model: onnx.ModelProto, *, channels_last: bool = True, packed: bool = True) -> Layer:
    """A jitted function of (parameters, images), and the parameters. Images are NCHW either way."""
    graph, layout = model.graph, Layout(channels_last, packed)
    if unknown := {node.op_type for node in graph.node} - set(LAYERS):
        raise NotImplementedError(f"no translation of {', '.join(sorted(unknown))}")
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer} | {"": None}

    def layer(node: onnx.NodeProto) -> Layer:
        if node.input[0] in constants:
            raise NotImplementedError(f"no translation of a {node.op_type} of a constant")
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        inputs = [constants[name] for name in node.input if name in constants]
        return LAYERS[node.op_type](layout, *inputs, **attributes)

    functions, parameters = zip(*map(layer, graph.node), strict=True)

    @jax.jit
    def run(parameters: Any, images: jax.Array) -> jax.Array:
        values = {graph.input[0].name: as_ours(layout, images)}
        for node, function, own in zip(graph.node, functions, parameters, strict=True):
            inputs = [values[name] for name in node.input if name not in constants]
            values[node.output[0]] = function(own, *inputs)
        return as_in_onnx(layout, values[graph.output[0].name])

    return run, jax.device_put(parameters)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--shape", type=int, nargs=4, default=(1, 3, 224, 224))
    arguments = parser.parse_args()
    images = np.random.default_rng(0).standard_normal(arguments.shape, np.float32)

    model = onnx.load(arguments.model)
    run, parameters = translate(model)
    ours = np.asarray(run(parameters, images))

    options = onnxruntime.SessionOptions()
    if any(each.data_type == onnx.TensorProto.UINT8 for each in model.graph.initializer):
        # Otherwise its uint8 by int8 products saturate on an x86-64 processor without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(arguments.model, options)
    [theirs] = session.run(None, {session.get_inputs()[0].name: images})
    print(f"{np.sum(ours == theirs)} of {theirs.size} outputs equal ONNX Runtime's")


if __name__ == "__main__":
    main()
