"""Chooses which samples run, and in which implementations, types and layouts."""

import collections
import math
import os
import random
from typing import NamedTuple

# The part of each op's samples that runs; 1 takes all.
SHARE = float(os.environ.get("BARACUDA_CONFORMANCE_SHARE", "0.1"))
if not 0 < SHARE <= 1:
    raise ValueError(f"BARACUDA_CONFORMANCE_SHARE must be above 0 and at most 1; got {SHARE}")

# Max pooling has most of the samples, so a plain share would leave the other ops next to none.
_FEWEST_POOLING_SAMPLES, _FEWEST_IN_A_VARIANT = 48, 3
_FEWEST_REDUCTION_SAMPLES = 6  # of an op in one type, which has about 20


class Variant(NamedTuple):
    implementation: str
    dtype: str
    layout: str


# The part of the samples taken that each variant runs. The lax programs compile slowly.
_POOLING_VARIANTS = {
    Variant("native", "float64", "channels_first"): 1,
    Variant("native", "float64", "channels_last"): 1 / 4,
    Variant("native", "float32", "channels_first"): 1 / 4,
    Variant("native", "float32", "channels_last"): 1 / 4,
    Variant("lax", "float64", "channels_first"): 1 / 32,
    Variant("lax", "float32", "channels_last"): 1 / 32,
}
# A reduction's samples come in their own types, and have no layout.
_REDUCTION_VARIANTS = {"native": 1, "lax": 1}
_LAYER_VARIANTS = {"native": 1, "lax": 1 / 4}


def _draw(samples, share, fewest, seed):
    count = max(math.ceil(share * len(samples)), min(fewest, len(samples)))
    return random.Random(seed).sample(samples, count)


def _choose_runs(samples, group_of, fewest, variants):
    """Yields `(sample, variant)`, the same on every run, with every group in every variant."""
    groups = collections.defaultdict(list)
    for sample in samples:
        groups[group_of(sample)].append(sample)
    for group, candidates in groups.items():
        taken = _draw(candidates, SHARE, fewest, group)
        for variant, share in variants.items():
            for sample in _draw(taken, share, _FEWEST_IN_A_VARIANT, f"{group} {variant}"):
                yield sample, variant


def choose_pooling_runs(samples):
    return _choose_runs(samples, lambda each: each.op, _FEWEST_POOLING_SAMPLES, _POOLING_VARIANTS)


def _op_and_type(sample):
    return f"{sample.op} {sample.input.dtype}"


def choose_reduction_runs(samples):
    return _choose_runs(samples, _op_and_type, _FEWEST_REDUCTION_SAMPLES, _REDUCTION_VARIANTS)


def choose_layer_runs(samples):
    return _choose_runs(samples, _op_and_type, _FEWEST_REDUCTION_SAMPLES, _LAYER_VARIANTS)
