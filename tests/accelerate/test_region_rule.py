"""Which regions `accelerate` takes by default, and what it reports. Nothing here runs."""

import jax
import jax.numpy as jnp
import pytest
from flax import linen

import baracuda_jax as bj

LARGE = 64, 128, 512
on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a CPU's cost model")


def norm(x):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True))).astype(x.dtype)


def trained(function):
    return lambda x: (y := jax.vjp(function, x))[1](jax.lax.optimization_barrier(y[0]))


def decisions(function, shape, dtype, **keywords):
    report = bj.Report()
    x = jax.ShapeDtypeStruct(shape, dtype)
    jax.eval_shape(bj.accelerate(function, report=report, **keywords), x)
    return report


def has_kernels(function, dtype, platform):
    export = jax.export.export(
        jax.jit(function), platforms=[platform], disabled_checks=bj.EXPORT_CHECKS
    )
    return "@baracuda_fuse_v1(" in export(jax.ShapeDtypeStruct(LARGE, dtype)).mlir_module()


@on_a_cpu
@pytest.mark.parametrize(
    ("function", "shape", "dtype", "verdict", "reason"),
    [
        (norm, LARGE, "bfloat16", "replaced", ""),
        (norm, (4, 512), "bfloat16", "left", "it is small"),
        (lambda x: jax.nn.softmax(x), LARGE, "bfloat16", "replaced under grad", ""),
        (lambda x: (x * x).sum(), LARGE, "float32", "left", "XLA is about as fast"),
    ],
)
def test_verdicts(function, shape, dtype, verdict, reason):
    [found] = decisions(function, shape, dtype)
    assert found[:5] == (verdict, reason, "region", False, shape)
    assert (found.bytes_saved > 0) == (verdict == "replaced")
    assert "test_region_rule.py" in found.source


@on_a_cpu
def test_a_region_that_waits_for_a_gradient():
    function = bj.accelerate(jax.nn.softmax)
    assert not has_kernels(function, "bfloat16", "cpu")
    assert has_kernels(trained(function), "bfloat16", "cpu")


@on_a_cpu
@pytest.mark.parametrize(("force", "platforms"), [(False, ["cpu"]), (True, ["cpu", "cuda"])])
def test_other_platforms_get_the_function_as_it_was(force, platforms):
    for step in (
        bj.accelerate(trained(norm), force=force),
        trained(bj.accelerate(norm, force=force)),
    ):
        found = [name for name in ("cpu", "cuda", "tpu") if has_kernels(step, "bfloat16", name)]
        assert found == platforms


def test_a_call_outside_jit_is_left():
    report = bj.Report()
    bj.accelerate(norm, report=report)(jnp.ones((4, 4)))
    assert [each[:2] for each in report] == [("left", "it is not inside a jit")]


def test_a_small_reduction_on_its_own_is_no_region():
    assert decisions(lambda x: x.sum(-1), (4, 4), "float32", force=True) == []


def test_a_symbolic_size_is_left():
    shape = jax.export.symbolic_shape("n, 512")
    assert decisions(norm, shape, "bfloat16", force=True) == []


def test_the_source_is_the_line_that_called_a_library():
    def model(x):
        return linen.LayerNorm().init_with_output(jax.random.key(0), x)[0]

    [found] = decisions(model, LARGE, "float32")
    assert found.source.startswith(f"{__file__}:{model.__code__.co_firstlineno + 1} (")


def test_the_summary():
    def model(x):
        for _ in range(3):
            x = jax.lax.optimization_barrier(norm(x))
        return x

    report = decisions(trained(model), LARGE, "bfloat16", force=True)
    assert [each.is_gradient for each in report] == [False] * 3 + [True] * 3
    # XLA reads `x` for the squares and again for the result.
    assert report[0].bytes_saved == pytest.approx(2 * 64 * 128 * 512, rel=0.02)
    first, backward, forward = str(report).splitlines()
    total = sum(each.bytes_saved for each in report) / 1e6
    assert first == f"accelerate: 6 replaced. The program moves about {total:.1f} MB less."
    assert backward.startswith("    3 x replaced (saves ") and "gradient of region" in backward
    assert "): region of float32[64, 128, 512] at " in forward
    small = decisions(model, (4, 4), "float32")
    assert repr(small) == "accelerate: 3 left.\n    3 x region, left because it is small"
    assert str(bj.Report()) == "accelerate: no pool or region."
