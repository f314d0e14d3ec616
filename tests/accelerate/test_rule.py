"""What `accelerate` takes and what it leaves, on each platform. Nothing here runs."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import baracuda_jax as bj
from tests.support.programs import with_gradient
from tests.support.windows import MONOIDS, POOL, POOL_BACKWARD

LARGE, SMALL = (64, 56, 56, 64), (1, 8, 8, 4)
BOTH, GRADIENT, NEITHER = {POOL, POOL_BACKWARD}, {POOL_BACKWARD}, set()

# The calls in training on a GPU and on a CPU. A sum's forward pass is judged alone.
CASES = [
    ("max", (2, 2), 2, SMALL, "float32", BOTH, BOTH),
    ("min", (3, 3), 2, LARGE, "bfloat16", BOTH, BOTH),
    ("sum", (9, 9), 1, SMALL, "bfloat16", NEITHER, NEITHER),
    ("sum", (9, 9), 1, LARGE, "float32", BOTH, BOTH),
    ("sum", (3, 3), 1, (256, 56, 56, 64), "bfloat16", BOTH, BOTH),
    ("sum", (3, 3), 1, LARGE, "float32", NEITHER, BOTH),
    ("sum", (2, 2), 2, LARGE, "float32", NEITHER, GRADIENT),
    ("sum", (2, 2), 2, LARGE, "bfloat16", NEITHER, BOTH),
    ("sum", (8, 8), 8, LARGE, "float32", GRADIENT, GRADIENT),
    ("sum", (1, 3), 1, LARGE, "float32", NEITHER, NEITHER),
]


def pool(op, window, stride):
    geometry = (1, *window, 1), (1, stride, stride, 1), "SAME"
    return lambda x: lax.reduce_window(x, *MONOIDS[op], *geometry)


def calls(function, x, platform):
    export = jax.export.export(
        jax.jit(function), platforms=[platform], disabled_checks=bj.EXPORT_CHECKS
    )
    text = export(x).mlir_module()
    return {target for target in BOTH if f"@{target}(" in text}


@pytest.mark.parametrize(("op", "window", "stride", "shape", "dtype", "gpu", "cpu"), CASES)
def test_training(op, window, stride, shape, dtype, gpu, cpu):
    function, x = pool(op, window, stride), jax.ShapeDtypeStruct(shape, dtype)
    for step in bj.accelerate(with_gradient(function)), with_gradient(bj.accelerate(function)):
        assert [calls(step, x, name) for name in ("cuda", "cpu", "tpu")] == [gpu, cpu, NEITHER]


@pytest.mark.parametrize("platform", ["cuda", "cpu"])
def test_inference_takes_only_maxima_that_overlap(platform):
    x = jax.ShapeDtypeStruct(LARGE, "float32")
    assert calls(bj.accelerate(pool("max", (2, 2), 2)), x, platform) == NEITHER
    assert calls(bj.accelerate(pool("max", (7, 7), 1)), x, platform) == {POOL}


@pytest.mark.parametrize(
    ("shape", "window", "stride", "expected"),
    [
        ((16, 1, 20000, 1), (1, 1023), 1, {POOL}),
        ((16, 1, 20000, 1), (1, 7), 1, NEITHER),
        ((16, 1, 20000, 1), (1, 64), 16, {POOL}),
        ((16, 1, 20000, 1), (1, 64), 64, NEITHER),
        ((10000, 1, 32, 1), (1, 15), 1, NEITHER),
        ((1, 255, 255, 1), (31, 31), 1, {POOL}),
        ((1, 128, 128, 1), (3, 3), 1, {POOL}),
        ((1, 32, 32, 1), (3, 3), 1, NEITHER),
    ],
    ids=str,
)
def test_a_cpu_takes_wide_windows_on_lines_and_on_small_inputs(shape, window, stride, expected):
    function = bj.accelerate(pool("sum", window, stride))
    assert calls(function, jax.ShapeDtypeStruct(shape, "float32"), "cpu") == expected


@pytest.mark.parametrize("platform", ["cuda", "cpu"])
def test_the_size_includes_the_axes_of_vmap(platform):
    function = bj.accelerate(pool("sum", (9, 9), 1))
    assert calls(function, jnp.zeros(SMALL), platform) == NEITHER
    xs = jax.ShapeDtypeStruct((2**16, *SMALL), "float32")
    assert calls(jax.vmap(function), xs, platform) == {POOL}


@pytest.mark.parametrize(
    ("op", "window", "stride", "verdict", "reason"),
    [
        ("max", (9, 9), 1, "replaced", ""),
        ("max", (2, 2), 2, "replaced under grad", ""),
        ("sum", (8, 8), 8, "replaced under grad", ""),
        ("sum", (1, 3), 1, "left", "XLA is as fast"),
    ],
)
def test_verdicts(op, window, stride, verdict, reason):
    found = []
    function = bj.accelerate(pool(op, window, stride), report=found.append)
    jax.eval_shape(function, jax.ShapeDtypeStruct(LARGE, "float32"))
    assert [decision[:2] for decision in found] == [(verdict, reason)]
