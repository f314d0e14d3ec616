"""The ways in which wide windows avoid a step for each tap are taken, and agree with the oracle."""

import contextlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import baracuda_jax as bj
from tests.emulator.devices import on_cuda
from tests.support import oracle
from tests.support.compare import (
    check_max_pool_backward,
    check_pool,
    cotangent_of,
    public_function,
)
from tests.support.cpu_plans import taking_paths
from tests.support.cuda_plans import launches, native_requests
from tests.support.geometry import Geometry
from tests.support.programs import native_calls, with_gradient
from tests.support.random_cases import values_of_kind

DEVICES = pytest.mark.parametrize(
    "device", [contextlib.nullcontext, on_cuda], ids=["default", "on_cuda"]
)
DEEP = {
    "first": (
        (2, 50, 6, 7),
        Geometry((35, 3, 2), (1, 2, 1), ((17, 16), (1, 1), (0, 1)), (1, 1, 1)),
    ),
    "last": (
        (150, 5, 6, 3),
        Geometry((71, 2, 3), (2, 1, 2), ((70, 67), (0, 1), (1, 0)), (2, 1, 1), True, True),
    ),
}


def values(shape, kind, dtype):
    return values_of_kind(np.random.default_rng(0), shape, kind).astype(jnp.dtype(dtype))


@pytest.mark.cover("values")
@DEVICES
@pytest.mark.parametrize("layout", DEEP)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("op", "extra"),
    [
        ("max", {}),
        ("min", {"propagate_nan": False}),
        ("abs_max", {}),
        ("avg", {}),
        ("avg", {"count_include_pad": True}),
        ("avg", {"divisor": -2.5}),
        ("sum_squares", {}),
        *(("lp", {"p": p}) for p in (1, 2, 3)),
    ],
    ids=str,
)
def test_a_deep_window_takes_two_calls(op, extra, dtype, layout, device):
    shape, geometry = DEEP[layout]
    function = public_function(op, geometry, **extra)
    assert native_calls(function, values(shape, "smooth", dtype)) == ["baracuda_pool_v1"] * 2
    with device(), np.errstate(invalid="ignore"):
        for kind in ("smooth", "ties", "special")[: 1 if op == "lp" else 3]:
            check_pool(op, values(shape, kind, dtype), geometry, **extra)


@pytest.mark.parametrize("layout", DEEP)
@pytest.mark.parametrize("op", ["avg", "lp"])
def test_both_calls_slide_across_the_planes(op, layout):
    shape, geometry = DEEP[layout]
    function = with_gradient(public_function(op, geometry))
    x = values(shape, "smooth", "float32")
    assert native_calls(function, x).count("baracuda_pool_backward_v1") == 2
    kernels = [each.facts["kernel"] for each in launches(public_function(op, geometry), shape)]
    assert kernels.count("sliding") >= 2
    across = Geometry((40, 1, 1), (1, 1, 1), ((0, 0),) * 3, (1, 1, 1))
    with taking_paths({"slides_down": True}, {"slides_down": True}):
        check_pool(op, values((90, 12, 25), "smooth", "float32"), across)


@DEVICES
def test_a_plane_of_nan_loses_to_a_later_infinity(device):
    shape, geometry = DEEP["first"]
    x = np.full(shape, np.nan, np.float32)
    x[0, 17] = -np.inf
    with device():
        check_pool("max", x, geometry, propagate_nan=False)


def targets_on_cuda(function, *arguments):
    return {target for target, *_ in native_requests(function, *arguments)}


SORTED = {
    "a volume": ((2, 14, 15, 13), Geometry.cubic(3, 9, 1, 4)),
    "a stride and a dilation": ((3100, 2), Geometry.cubic(1, 1000, 2, 1400, 3, channels_last=True)),
}


@pytest.mark.parametrize(
    ("case", "op", "dtype"),
    [("a volume", "max", "bfloat16"), ("a stride and a dilation", "abs_max", "float32")],
)
def test_winners_that_cannot_be_routed_are_sorted_on_cuda(case, op, dtype):
    shape, geometry = SORTED[case]
    function = with_gradient(public_function(op, geometry))
    assert "baracuda_segment_v1" in targets_on_cuda(function, values(shape, "ties", dtype))
    with on_cuda(), np.errstate(invalid="ignore"):
        for kind in ("smooth", "special"):
            check_pool(op, values(shape, kind, dtype), geometry)


@pytest.mark.parametrize(
    ("shape", "geometry"),
    [((2, 30, 33), Geometry.cubic(2, 21, 1, 10)), SORTED["a stride and a dilation"]],
    ids=["first", "last"],
)
def test_the_indices_of_wide_windows_are_sorted_on_cuda(shape, geometry):
    """Some indices are outside their windows, or outside the plane."""
    pooled = oracle.pool(values(shape, "smooth", "float32"), geometry, "max")
    sizes = oracle.Planes(shape, geometry.rank, geometry.channels_last).sizes
    rng, dy = np.random.default_rng(0), cotangent_of(pooled.y, jnp.bfloat16)
    others = rng.integers(-50, np.prod(sizes) + 50, dy.shape)
    indices = np.where(rng.random(dy.shape) < 0.5, pooled.indices, others).astype(np.int32)
    backward = partial(bj.max_pool_backward, input_size=sizes, **vars(geometry))
    assert "baracuda_segment_v1" in targets_on_cuda(backward, dy, indices)
    with on_cuda():
        check_max_pool_backward(dy, indices, shape, geometry, np.dtype("float32"))


@pytest.mark.parametrize(
    ("p", "kernel"), [(0.5, "lines"), (2, "lines"), (3, "lines"), (17, "tiles")]
)
def test_the_gradient_of_a_norm_is_separable_unless_its_order_is_extreme(p, kernel):
    x = values((2, 40, 50), "ties", "float32")
    with taking_paths({}, {"kernel": kernel}):
        check_pool("lp", x, Geometry.cubic(2, 9, 1), p=p)


@DEVICES
@pytest.mark.parametrize(("p", "channels"), [(0.5, 1), (2, 1), (2, 8), (7, 8)])
def test_overlapping_norms_of_any_size_keep_their_gradient(p, channels, device):
    """The separate factors of these gradients overflow or underflow, but their products fit."""
    geometry = Geometry((7, 7), (1, 1), ((3, 3),) * 2, (1, 1), channels_last=True)
    x = values((6, 9, 12, channels), "smooth", "float64")
    sizes, cotangents = [1e30, 1e-30, 1e30, 1e-30, 1, 1e-8], [1e-20, 1e20, 1, 1, 1, 1]
    x = ((x + np.sign(x)) * np.reshape(sizes, (-1, 1, 1, 1))).astype(np.float32)
    expected = oracle.pool(x, geometry, "lp", p=p)
    dy = abs(cotangent_of(x, np.float32)) * np.float32(cotangents).reshape(-1, 1, 1, 1)
    pool = public_function("lp", geometry, p=p)
    assert launches(pool, x.shape, "float32")[-1].facts["kernel"] == "sliding"
    with device():
        [dx] = jax.jit(lambda x, dy: jax.vjp(pool, x)[1](dy))(x, dy)
    assert_allclose(dx, expected.backward(dy), rtol=5e-5)
