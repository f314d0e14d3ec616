"""The table of ops behind the transform, sharding, export and determinism tests."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.support.covering import quick


class Op(NamedTuple):
    name: str
    function: Callable
    sample: tuple  # the shape of one sample; tests put batch axes in front
    calls: tuple = ("pool", "pool_backward")  # the FFI targets, forward and then backward
    # The degree to which it is homogeneous, or None. It is 0, not 1, where it is piecewise linear.
    curvature: int | None = 0
    shifts: bool = False  # not homogeneous, but adding to x adds as much to y
    inference: int = 1  # how many of the calls it makes without a gradient
    in_any_order: bool = False  # its calls do not all depend on each other

    def are_targets(self, calls):
        order = sorted if self.in_any_order else list
        return order(calls) == order(self.targets)

    @property
    def targets(self):
        return [f"baracuda_{name}_v1" for name in self.calls]

    def input(self, *batch, dtype=np.float32, seed=0):
        """Values and magnitudes far enough from each other, and from 0, for finite differences."""
        shape = (*batch, *self.sample)
        size = int(np.prod(shape))
        ranks = np.random.default_rng(seed).permutation(size).reshape(shape)
        return (4 * (ranks + 0.3) / size - 2).astype(dtype)

    def large_input(self, dtype=np.float32):
        """A batch that the CPU kernels split among threads."""
        return self.input(600_000 // int(np.prod(self.sample)), dtype=dtype)


LAST = {"channels_last": True}


def _in_every_sample(x, sample_rank, array):
    return jnp.broadcast_to(array, x.shape[: x.ndim - sample_rank] + array.shape)


def _fractional(x):
    samples = _in_every_sample(x, 3, np.float32([[0.1, 0.9], [0.6, 0.3]]))
    return bj.fractional_max_pool2d(x, 2, (3, 4), samples=samples, **LAST)


def _unpool(y):
    indices = _in_every_sample(y, 2, np.int32([[5, 1, 5], [-1, 19, 20]]))
    return bj.max_unpool2d(y, indices, (4, 5))


def _max_pool_backward(dy):
    indices = _in_every_sample(dy, 1, np.int32([2, 2, 0, 8, -1]))
    return bj.max_pool_backward(dy, indices, 11, [3], 2)


def _reduction(name, sample, function=None, curvature=0, shifts=False, **keywords):
    function = function or partial(getattr(bj, name), **keywords)
    return Op(name, function, sample, ("reduce", "reduce_backward"), curvature, shifts)


def _mean_times_variance(x):
    mean, variance = bj.moments(x, -2)
    return mean * variance


def _fused(name, function, sample):
    return Op(name, function, sample, ("fuse", "fuse"), curvature=None)


def _norm_and_activation(x):
    return jax.nn.silu(bj.layer_norm(x, np.linspace(1, 2, 12, dtype=np.float32)))


def _gated_distance(x):
    gate, value = jnp.split(x, 2, -1)
    return jnp.sqrt(jnp.sum((jnp.tanh(gate) * value) ** 2, -1))


def _loss(x):
    return bj.cross_entropy(
        x, _in_every_sample(x, 2, np.int32([4, -100, 0])), label_smoothing=0.125
    )


def _scan(name, sample, curvature=0, shifts=False, **keywords):
    calls = "scan", "scan" if name == "cumsum" else "scan_backward"
    return Op(name, partial(getattr(bj, name), **keywords), sample, calls, curvature, shifts)


def _rolling(op, sample, window, curvature=0, **keywords):
    function = partial(bj.rolling, op=op, window=window, min_periods=1, **keywords)
    calls = ("rolling", "pool", "pool_backward") if op in ("min", "max") else ("rolling", "rolling")
    return Op(f"rolling_{op}", function, sample, calls, curvature, in_any_order="pool" in calls)


def _segments(name, width, ids, curvature=0, shifts=False, **keywords):
    function = partial(getattr(bj, name), segment_ids=np.int32(ids), num_segments=3, **keywords)
    function = jnp.vectorize(lambda x, f=function: f(x), signature="(n,w)->(s,w)")
    return Op(name, function, (len(ids), width), ("segment", "segment_backward"), curvature, shifts)


def _chain(x):
    by_row = bj.quant.Mul(np.float32([[2], [-1], [0.5]]))
    return bj.quant.apply(x, by_row, bj.quant.Max(0), bj.quant.Scale([0.75, 3, -1, 0.1, 7]))


OPS = [
    Op("max1d", partial(bj.max_pool1d, window=3, stride=2, dilation=2, ceil_mode=True), (13,)),
    Op("max2d", partial(bj.max_pool2d, window=3, stride=2, padding=1, **LAST), (6, 5, 4)),
    Op("max3d", partial(bj.max_pool3d, window=(2, 3, 2), stride=1, padding="same"), (3, 4, 4)),
    Op("avg1d", partial(bj.avg_pool1d, window=67, stride=3, padding=30, **LAST), (21, 3)),
    Op("avg2d", partial(bj.avg_pool2d, window=3, stride=1, padding=1), (5, 8)),
    Op("wide_max2d", partial(bj.max_pool2d, window=(3, 5), stride=1, padding="same"), (5, 7)),
    Op("avg3d", partial(bj.avg_pool3d, window=2, divisor=3, **LAST), (2, 4, 5, 2)),
    Op("adaptive_avg2d", partial(bj.adaptive_avg_pool2d, output_size=(3, 7)), (8, 5)),
    Op("adaptive_max3d", partial(bj.adaptive_max_pool3d, output_size=2, **LAST), (3, 2, 5, 2)),
    Op("fractional2d", _fractional, (5, 7, 2)),
    Op("l2_2d", partial(bj.lp_pool2d, window=3, stride=2, padding=1), (5, 6), curvature=1),
    Op(
        "l3_1d",
        partial(bj.lp_pool1d, window=70, stride=9, padding=30, p=3, **LAST),
        (21, 2),
        curvature=1,
    ),
    Op("abs_max", partial(bj.pool, op="abs_max", window=[3], stride=2), (13,)),
    Op("sum_squares", partial(bj.pool, op="sum_squares", window=[2], stride=1), (7,), curvature=2),
    Op("unpool2d", _unpool, (2, 3), ("unpool", "unpool_backward")),
    Op("max_pool_backward", _max_pool_backward, (5,), ("pool_backward", "pool_tangent")),
    _reduction("sum", (3, 4, 5), axis=(-3, -1)),
    _reduction("mean", (5, 4), axis=-2, keepdims=True),
    _reduction("prod", (3, 5), curvature=3, axis=-2),
    _reduction("max", (3, 11), axis=-1),
    _reduction("min", (4, 3, 2), axis=(-3, -2)),
    _reduction("norm2", (13,), curvature=1, axis=-1, keepdims=True),
    _reduction("logsumexp", (2, 19), shifts=True, axis=-1),
    _reduction("var", (4, 3, 3), curvature=2, axis=(-3, -1), ddof=1),
    _reduction("std", (9, 3), curvature=1, axis=-2),
    _reduction("moments", (6, 4), _mean_times_variance, curvature=3),
    _reduction("trace", (4, 2, 5), offset=1, axis1=-3, axis2=-1),
    _reduction("reduce_to", (5, 3), lambda x: bj.reduce_to(x, (*x.shape[:-2], 1, 3), "max")),
    _scan("cumsum", (7, 3), axis=-2, reverse=True),
    _scan("cummax", (2, 9), axis=-1),
    _scan("cumlogsumexp", (6, 2), shifts=True, axis=-2),
    _rolling("mean", (9, 2), 4, axis=-2, center=True),
    _rolling("min", (2, 7), 3),
    _rolling("var", (7, 3), 3, curvature=2, axis=-2),
    Op(
        "pooled_std",
        partial(bj.pool, op="std", window=[2, 3], stride=[1, 2], padding=[0, 1], axis=(-3, -1)),
        (3, 2, 6),
        ("rolling",) * 4,
        curvature=1,
        inference=2,
    ),
    Op("reflected", partial(bj.avg_pool2d, window=3, stride=2, padding=2, mode="reflect"), (4, 5)),
    Op("min_on_axis", partial(bj.pool, op="min", window=2, axis=-3, mode="wrap"), (5, 2, 3)),
    _segments("segment_sum", 5, [2, 0, -1, 2, 3, 2]),
    _segments("segment_min", 2, [0, 0, 1, 2, 2], indices_are_sorted=True),
    _segments("segment_logsumexp", 1, [1, 2, 0, 1, 1, 9, 0], shifts=True),
    _fused("layer_norm", bj.fuse(_norm_and_activation), (2, 12)),
    _fused("softmax", partial(bj.softmax, axis=-2), (5, 3)),
    _fused("log_softmax", bj.log_softmax, (2, 11)),
    _fused("cross_entropy", _loss, (3, 7)),
    _fused("rms_norm", partial(bj.rms_norm, axis=(-2, -1)), (3, 4)),
    _fused("gated", bj.fuse(_gated_distance), (3, 8)),
    Op("chain", _chain, (3, 5), ("apply",)),
]


def quick_ops(*names, ops=OPS):
    """Every op in the long sweep, and the named ones in the quick suite."""
    by_name = {op.name: op for op in ops}
    cases = quick(ops, *(by_name[name] for name in names))
    return pytest.mark.parametrize("op", cases, ids=lambda op: op.name)


each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
# For what depends only on the family, and for what depends on a call's operands and results too.
FAMILIES = "max2d", "unpool2d", "var", "chain", "layer_norm"
SIGNATURES = *FAMILIES, "avg1d", "fractional2d", "l2_2d", "max_pool_backward", "mean", "moments"
SIGNATURES += "cross_entropy", "gated", "cumlogsumexp", "segment_sum", "rolling_var"
each_family = quick_ops(*FAMILIES)
each_signature = quick_ops(*SIGNATURES)
