"""Shows each exclusion as a skip."""

import pytest

from conformance.exclusions import EXCLUSIONS
from conformance.torch_samples import layer_samples, pooling_samples, reduction_samples


@pytest.mark.parametrize("exclusion", EXCLUSIONS, ids=lambda exclusion: exclusion.op_prefix)
def test_left_out(exclusion):
    matches = sum(map(exclusion.matches, pooling_samples() + reduction_samples() + layer_samples()))
    assert matches, "this exclusion matches no sample; remove it"
    pytest.skip(f"{matches} of the {exclusion.op_prefix} samples: {exclusion.reason}")
