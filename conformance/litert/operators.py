"""TFLite's int8 operators, as docs/runtimes.md translates them."""

import jax.numpy as jnp
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

import baracuda_jax as bj
from baracuda_jax import quant


class Operator:
    def __init__(self, model, operator):
        self.name = flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex)
        self.options = operator.builtinOptions
        self.input, self.output = operator.inputs[0], operator.outputs[0]
        tensors = model.subgraphs[0].tensors
        self.x, self.y = (tensors[i].quantization for i in (self.input, self.output))
        if len(operator.inputs) == 3:
            w, bias = (tensors[i] for i in operator.inputs[1:])
            self.w = np.frombuffer(model.buffers[w.buffer].data, np.int8).reshape(w.shape)
            self.bias = np.frombuffer(model.buffers[bias.buffer].data, np.int32)
            self.w_scales = np.float32(w.quantization.scale)

    def steps(self, recipe, round_once):
        [x_scale], [y_scale], [zero] = self.x.scale, self.y.scale, map(int, self.y.zeroPoint)
        clamp = {
            schema.ActivationFunctionType.NONE: [],
            schema.ActivationFunctionType.RELU: [quant.Max(zero)],
            schema.ActivationFunctionType.RELU6: [
                quant.Max(zero),
                quant.Min(zero + round(6 / y_scale)),
            ],
        }[self.options.fusedActivationFunction]
        return *recipe(self.bias, x_scale, self.w_scales, y_scale, zero, round_once), *clamp

    def run(self, x, recipe, round_once):
        options, zero = self.options, int(self.x.zeroPoint[0])
        if self.name == "FULLY_CONNECTED":
            x, steps = x.reshape(-1, self.w.shape[1]), self.steps(recipe, round_once)
            return quant.matmul(x, self.w.T, *steps, a_zero_point=zero, dtype=jnp.int8)
        geometry = {
            "stride": (options.strideH, options.strideW),
            "padding": "SAME" if options.padding == schema.Padding.SAME else "VALID",
            "channels_last": True,
        }
        if self.name == "MAX_POOL_2D":
            return bj.max_pool2d(x, (options.filterHeight, options.filterWidth), **geometry)
        if self.name == "AVERAGE_POOL_2D":
            window = options.filterHeight, options.filterWidth
            return bj.avg_pool2d(x, window, rounding="away", **geometry)
        order, groups = {
            "CONV_2D": ((1, 2, 3, 0), 1),
            "DEPTHWISE_CONV_2D": ((1, 2, 0, 3), x.shape[-1]),
        }[self.name]
        return quant.conv(
            x,
            self.w.transpose(order),
            *self.steps(recipe, round_once),
            dilation=(options.dilationHFactor, options.dilationWFactor),
            groups=groups,
            x_zero_point=zero,
            dtype=jnp.int8,
            **geometry,
        )


def operators_of(content):
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    return [Operator(model, operator) for operator in model.subgraphs[0].operators]
