"""Everything that is left out, and why. Each entry shows as a skip, and must match a sample."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from conformance.torch_layers import arguments_of


@dataclasses.dataclass(frozen=True)
class Exclusion:
    """Leaves out a whole sample, or only the `gradient_elements` of it."""

    op_prefix: str
    reason: str
    condition: Callable
    gradient_elements: Callable | None = None

    def matches(self, sample):
        return sample.op.startswith(self.op_prefix) and bool(self.condition(sample))


def _signs_change_the_norm(sample):
    p = sample.args[0]
    return p % 2 != 0 and (sample.input < 0).any() and not sample.label.startswith("magnitudes")


def _draw_is_out_of_range(sample):
    draw = sample.kwargs["_random_samples"]
    return ((draw < 0) | (draw >= 1)).any()


def _overwritten(sample):
    """Marks each element whose index comes again later in its plane."""
    indices = sample.args[0].numpy()
    planes = indices.reshape(-1, math.prod(indices.shape[-sample.rank :]))
    same = planes[:, :, None] == planes[:, None, :]
    return np.triu(same, 1).any(axis=-1).reshape(indices.shape)


def _has_a_row_all_masked(sample):
    mask = sample.kwargs["mask"]
    if mask is None or not sample.input.numel():
        return False
    return not mask.expand(sample.input.shape).any(*sample.args).all()


EXCLUSIONS = [
    Exclusion(
        "lp_pool",
        "PyTorch raises negative numbers to the power p, where a norm takes magnitudes; "
        "the 'magnitudes' samples cover the same inputs",
        _signs_change_the_norm,
    ),
    Exclusion(
        "fractional_max_pool",
        "random samples are defined in [0, 1); PyTorch uses others as they are, and we clamp them",
        _draw_is_out_of_range,
    ),
    Exclusion(
        "max_unpool",
        "only the gradient of overwritten elements: PyTorch gives one to every duplicate of an "
        "index, though the result depends on the last alone",
        lambda sample: _overwritten(sample).any(),
        gradient_elements=_overwritten,
    ),
    Exclusion(
        "linalg.vector_norm",
        "norm2 is the norm of order 2, and we have no other",
        lambda sample: sample.kwargs["ord"] != 2,
    ),
    Exclusion(
        "sum_to_size",
        "with no axis to reduce, PyTorch returns narrow integers and bools as they are, "
        "where jax.numpy's sum and ours widen them",
        lambda sample: sample.oracle(sample.input, *sample.args).element_size() < 4,
    ),
    Exclusion(
        "masked.",
        "PyTorch gives NaN for a row that is all masked, where our softmax gives zeros",
        _has_a_row_all_masked,
    ),
    *(
        Exclusion(
            norm,
            "a negative epsilon can make the root NaN, and we refuse it",
            lambda sample: sample.kwargs.get("eps", 0) < 0,
        )
        for norm in ("layer_norm", "rms_norm", "group_norm")
    ),
    Exclusion(
        "batch_norm",
        "inference uses running statistics and reduces nothing, so we have no layer for it",
        lambda sample: not arguments_of(sample).get("training"),
    ),
    Exclusion(
        "batch_norm",
        "PyTorch lets an empty input have no axis of channels",
        lambda sample: sample.input.ndim < 2,
    ),
]


def is_left_out(sample):
    return any(each.matches(sample) and not each.gradient_elements for each in EXCLUSIONS)


def gradient_elements_left_out(sample):
    mask = np.zeros(sample.input.shape, bool)
    for each in EXCLUSIONS:
        if each.gradient_elements and each.matches(sample):
            mask |= each.gradient_elements(sample)
    return mask
