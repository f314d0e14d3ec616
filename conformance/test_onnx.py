"""ONNX's node cases, against their stored outputs.

None is left out, except for conversions to and from 8-bit floats and types of fewer bits.
"""

import functools
import re
import warnings

import jax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.helper import get_attribute_value

from conformance import onnx_layers, onnx_nodes, onnx_quant, onnx_reductions
from conformance.execution import run_on

OPERATORS = onnx_nodes.OPERATORS | onnx_reductions.OPERATORS | onnx_quant.OPERATORS
OPERATORS |= onnx_layers.OPERATORS
INTEGERS = TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16


def operator_of(case):
    return case.model.graph.node[0].op_type


def is_ours(case):
    """An "expanded" case repeats another one as a graph of simpler operators."""
    is_one_node = len(case.model.graph.node) == 1
    if is_one_node and operator_of(case) in onnx_quant.CONVERSIONS:
        ends = case.model.graph.input[0], case.model.graph.output[0]
        return any(each.type.tensor_type.elem_type in INTEGERS for each in ends)
    names = "[Pp]ool|^Reduce|^Arg|^Cum|^QLinear|Integer$|Softmax"
    names += "|(Layer|RMS|Group|Instance|Batch)Normalization"
    return is_one_node and re.search(names, operator_of(case))


def our_cases():
    # ONNX builds the cases of every operator; some overflow on purpose or use deprecated NumPy.
    with warnings.catch_warnings(action="ignore"):
        return list(filter(is_ours, collect_testcases()))


CASES = our_cases()


def test_every_operator_has_cases():
    assert {operator_of(case) for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("implementation", ["native", "lax"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.removeprefix("test_"))
def test_node(case, implementation):
    (node,) = case.model.graph.node
    ((inputs, stored),) = case.data_sets
    attributes = {each.name: get_attribute_value(each) for each in node.attribute}
    if node.op_type in ("MaxPool", "SoftmaxCrossEntropyLoss"):
        attributes["outputs"] = len(node.output)
    # JAX must know a shape or axes while tracing.
    if node.op_type == "MaxUnpool" and len(inputs) == 3:
        inputs, attributes["output_shape"] = inputs[:2], inputs[2].tolist()
    if node.op_type.startswith("Reduce") and len(inputs) == 2:
        inputs, attributes["axes"] = inputs[:1], inputs[1].tolist()
    if node.op_type.startswith("Cum"):
        inputs, attributes["axis"] = inputs[:1], inputs[1].item()
    # An empty input needs no kernel, and conversions are plain JAX.
    kernels = 1 if inputs[0].size and node.op_type not in onnx_quant.CONVERSIONS else 0

    with jax.enable_x64(True):  # ONNX's indices are int64
        operator = functools.partial(OPERATORS[node.op_type], **attributes)
        results = run_on(implementation, operator, *inputs, kernels=kernels)

    for actual, expected in zip(jax.tree.leaves(results), stored, strict=True):
        if isinstance(expected, TensorProto):
            expected = numpy_helper.to_array(expected)
        if re.search("Max|Min", node.op_type) or node.op_type in onnx_quant.OPERATORS:
            assert_array_equal(actual, expected, strict=True)
        else:
            assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol, strict=True)
