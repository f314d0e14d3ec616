"""PyTorch's samples for its pooling ops: values, indices and gradients."""

import jax
import pytest
from numpy.testing import assert_array_equal

from conformance.exclusions import gradient_elements_left_out, is_left_out
from conformance.rounding import assert_within_rounding
from conformance.selection import choose_pooling_runs
from conformance.torch_comparison import run_ours, run_pytorch
from conformance.torch_functions import OPS
from conformance.torch_samples import pooling_samples

RUNS = list(choose_pooling_runs(each for each in pooling_samples() if not is_left_out(each)))


def only_copies_values(op):
    return "max" in op and not op.endswith("backward")


def test_every_op_runs():
    assert {sample.op for sample, _ in RUNS} == OPS


@pytest.mark.parametrize(
    ("sample", "variant"), RUNS, ids=["-".join([sample.name, *variant]) for sample, variant in RUNS]
)
def test_sample(sample, variant):
    x, dy, expected = run_pytorch(sample, variant.dtype)
    with jax.enable_x64(variant.dtype == "float64"):
        actual = run_ours(sample, variant, x, dy)

    assert (actual.values.dtype, actual.values.shape) == (x.dtype, expected.values.shape)
    if only_copies_values(sample.op):
        assert_array_equal(actual.values, expected.values)
    else:
        assert_within_rounding(actual.values, expected.values, x)

    assert_array_equal(actual.indices, expected.indices)

    assert (actual.gradient.dtype, actual.gradient.shape) == (x.dtype, x.shape)
    compared = ~gradient_elements_left_out(sample)
    assert_within_rounding(actual.gradient[compared], expected.gradient[compared], dy)
