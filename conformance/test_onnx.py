"""ONNX's node cases, against their stored outputs. None is left out."""

import functools
import warnings

import jax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.backend.test.case.node import collect_testcases
from onnx.helper import get_attribute_value

from conformance.execution import run_on
from conformance.onnx_nodes import OPERATORS


def operator_of(case):
    return case.model.graph.node[0].op_type


def pooling_cases():
    # ONNX builds the cases of every operator; some overflow on purpose or use deprecated NumPy.
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases() if "pool" in operator_of(case).lower()]


CASES = pooling_cases()


def test_every_operator_has_cases():
    assert {operator_of(case) for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("implementation", ["native", "lax"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.removeprefix("test_"))
def test_node(case, implementation):
    (node,) = case.model.graph.node
    ((inputs, stored),) = case.data_sets
    attributes = {each.name: get_attribute_value(each) for each in node.attribute}
    if node.op_type == "MaxPool":
        attributes["outputs"] = len(node.output)
    if len(inputs) == 3:  # MaxUnpool's third input is a shape, which JAX must know while tracing
        attributes["output_shape"] = inputs[2].tolist()

    with jax.enable_x64(True):  # ONNX's indices are int64
        operator = functools.partial(OPERATORS[node.op_type], **attributes)
        results = run_on(implementation, operator, *inputs[:2])

    for actual, expected in zip(jax.tree.leaves(results), stored, strict=True):
        if "Max" in node.op_type:
            assert_array_equal(actual, expected, strict=True)
        else:
            assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol, strict=True)
