"""The TFLite recipe of docs/runtimes.md, against LiteRT's reference kernels."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("ai_edge_quantizer", reason="needs `pip install ai-edge-quantizer`")

from ai_edge_litert.interpreter import Interpreter, OpResolverType

import baracuda_jax as bj
from conformance.litert.network import IMAGES, quantised_network
from conformance.litert.operators import operators_of
from tests.support.manual import recipe_for

# The quantiser's own calibration provokes this warning.
pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
PIXELS = np.random.default_rng(2).normal(0, 30, IMAGES).clip(-128, 127).astype(np.int8)


@pytest.fixture(scope="module")
def network():
    return quantised_network()


@pytest.fixture(scope="module")
def recipe():
    return recipe_for("TFLite")["tflite_steps"]


@pytest.fixture(scope="module")
def reference(network):
    """Gives any tensor by its index, as the reference kernels computed it."""
    interpreter = Interpreter(
        model_content=network,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], PIXELS)
    interpreter.invoke()
    return interpreter.get_tensor


@pytest.mark.parametrize("implementation", ["native", "lax"])
def test_every_layer_equals_the_reference_kernels(network, recipe, reference, implementation):
    x, operators = PIXELS, operators_of(network)
    assert len(operators) == 7
    for operator in operators:
        with bj.options(implementation=implementation):
            x = operator.run(x, recipe, round_once=operator.name == "FULLY_CONNECTED")
        assert_array_equal(x, reference(operator.output), operator.name, strict=True)
        assert len(np.unique(x)) > 50


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_the_other_rounding_would_be_noticed(network, recipe, reference, name):
    operator = next(each for each in operators_of(network) if each.name == name)
    y = operator.run(reference(operator.input), recipe, round_once=name != "FULLY_CONNECTED")
    assert np.abs(np.int32(y) - reference(operator.output)).max() == 1


def test_left_shifts_decide_outputs_that_are_not_clamped(network, reference):
    first = operators_of(network)[0]
    scales = first.x.scale[0] * first.w_scales / first.y.scale[0]
    y = reference(first.output)[..., scales > 1]
    assert y.shape[-1] == 2 and len(np.unique(y)) > 30
