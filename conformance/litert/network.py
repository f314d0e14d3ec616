"""A small float network in TFLite's format, which LiteRT's own quantiser turns into int8."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import quantizer, recipe

IMAGES = 64, 32, 32, 3
SIGNATURE = "main"


class Graph:
    """A chain of operators. Each takes the result of the one before."""

    def __init__(self):
        self.subgraph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.subgraph], buffers=[schema.BufferT()]
        )
        self.subgraph.inputs = self.subgraph.outputs = [self.tensor(IMAGES)]

    def tensor(self, shape, buffer=0):
        tensors = self.subgraph.tensors
        tensors.append(schema.TensorT(shape=shape, buffer=buffer, name=f"tensor_{len(tensors)}"))
        return len(tensors) - 1

    def constant(self, value):
        self.model.buffers.append(schema.BufferT(data=np.float32(value).ravel().view(np.uint8)))
        return self.tensor(value.shape, len(self.model.buffers) - 1)

    def append(self, name, options, shape, *constants):
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
        operator = schema.OperatorT(
            opcodeIndex=len(self.subgraph.operators),
            inputs=[*self.subgraph.outputs, *map(self.constant, constants)],
            outputs=[self.tensor((IMAGES[0], *shape))],
            builtinOptionsType=getattr(schema.BuiltinOptions, type(options).__name__[:-1]),
            builtinOptions=options,
        )
        self.subgraph.operators.append(operator)
        self.subgraph.outputs = operator.outputs

    def serialised(self):
        ends = [
            [schema.TensorMapT(name, index)]
            for name, [index] in (("x", self.subgraph.inputs), ("y", self.subgraph.outputs))
        ]
        self.model.signatureDefs = [schema.SignatureDefT(*ends, SIGNATURE)]
        return flatbuffer_utils.convert_object_to_bytearray(self.model)


def float_network():
    graph, random = Graph(), np.random.default_rng(0)
    same, valid = schema.Padding.SAME, schema.Padding.VALID
    relu, relu6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6

    def constants(*shape, axis=0):
        """Weights whose size varies along `axis`, and a bias."""
        weights = np.moveaxis(random.normal(size=shape), axis, -1)
        weights *= random.uniform(0.3, 1.5, shape[axis]) / np.sqrt(weights[..., 0].size)
        return np.moveaxis(weights, -1, axis), random.normal(0, 0.1, shape[axis])

    weights, bias = constants(16, 3, 3, 3)
    # RELU6 keeps the output's scale small, so huge weights give these channels left shifts.
    weights[:2] *= np.reshape([400, 1000], (2, 1, 1, 1))
    graph.append("CONV_2D", schema.Conv2DOptionsT(same, 2, 2, relu6), (16, 16, 16), weights, bias)
    depthwise = schema.DepthwiseConv2DOptionsT(same, 1, 1, 2, relu)
    graph.append("DEPTHWISE_CONV_2D", depthwise, (16, 16, 32), *constants(1, 3, 3, 32, axis=3))
    graph.append("MAX_POOL_2D", schema.Pool2DOptionsT(valid, 2, 2, 2, 2), (8, 8, 32))
    dilated = schema.Conv2DOptionsT(same, 1, 1, dilationWFactor=2, dilationHFactor=2)
    graph.append("CONV_2D", dilated, (8, 8, 24), *constants(24, 3, 3, 32))
    graph.append("AVERAGE_POOL_2D", schema.Pool2DOptionsT(same, 2, 2, 3, 3), (4, 4, 24))
    graph.append("CONV_2D", schema.Conv2DOptionsT(valid, 1, 1), (1, 1, 8), *constants(8, 4, 4, 24))
    graph.append("FULLY_CONNECTED", schema.FullyConnectedOptionsT(), (100,), *constants(100, 8))
    return graph.serialised()


def quantised_network():
    images = np.random.default_rng(1).standard_normal(IMAGES, np.float32)
    tool = quantizer.Quantizer(float_network(), recipe.static_wi8_ai8())
    ranges = tool.calibrate({SIGNATURE: [{"x": images}]}, num_threads=1)
    return bytes(tool.quantize(ranges, enable_progress_report=False).quantized_model)
