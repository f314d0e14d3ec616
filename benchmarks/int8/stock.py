"""A float network of `networks` in stock JAX, in bfloat16 and channels-last."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import lax
from onnx import helper, numpy_helper

from benchmarks.int8.networks import INPUT


def _conv(
    x: jax.Array, w: jax.Array, bias: jax.Array, strides: Any, pads: Any, group: int, **_: Any
) -> jax.Array:
    options = {"dimension_numbers": ("NHWC", "OHWI", "NHWC"), "feature_group_count": group}
    return lax.conv_general_dilated(x, w, strides, [pads[::2], pads[1::2]], **options) + bias


def _max_pool(x: jax.Array, kernel_shape: Any, strides: Any, pads: Any) -> jax.Array:
    padding = [(0, 0), pads[::2], pads[1::2], (0, 0)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, *kernel_shape, 1), (1, *strides, 1), padding)


_OPS: dict[str, Callable[..., jax.Array]] = {
    "Conv": _conv,
    "MaxPool": _max_pool,
    "Relu": jax.nn.relu,
    "Clip": jnp.clip,
    "Add": jnp.add,
    "GlobalAveragePool": lambda x: x.mean((1, 2)),
    "Flatten": lambda x: x,
    "Gemm": lambda x, w, bias, transB: x @ w.T + bias,
}


def in_bfloat16(model: onnx.ModelProto) -> tuple[Callable[..., jax.Array], Any]:
    """A jitted function of (parameters, images), and the parameters."""
    graph = model.graph

    @jax.jit
    def run(parameters: dict[str, jax.Array], images: jax.Array) -> jax.Array:
        values = parameters | {INPUT: jnp.moveaxis(images, 1, -1).astype(jnp.bfloat16)}
        for node in graph.node:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            values[node.output[0]] = _OPS[node.op_type](*map(values.get, node.input), **attributes)
        return values[graph.output[0].name].astype(jnp.float32)

    def parameter(tensor: onnx.TensorProto) -> jax.Array:
        array = numpy_helper.to_array(tensor)
        return jnp.asarray(np.moveaxis(array, 1, -1) if array.ndim == 4 else array, jnp.bfloat16)

    return run, {each.name: parameter(each) for each in graph.initializer}
