"""Segment reductions under `vmap`, sharding and export."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import baracuda_jax as bj
from tests.scan.compare import values_for
from tests.segment.compare import OPS, TARGET, draw_ids
from tests.support.meshes import explicit_only
from tests.support.programs import collectives, compiled_text

pytestmark = pytest.mark.cover("values", lax=2)
SEGMENTS = 3


def training(op, segments=SEGMENTS):
    def both(x, ids):
        y, vjp = jax.vjp(lambda x: getattr(bj, f"segment_{op}")(x, ids, segments), x)
        return y, *vjp(jnp.where(y > 0.5, 1, -2).astype(y.dtype))

    return both


def assert_all_close(results, expected):
    for y, exact in zip(results, expected, strict=True):
        assert_allclose(y, exact, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("op", ["sum", "max", "var", "softmax"])
@pytest.mark.parametrize("axes", [(1, None), (None, 1), (2, 0)], ids=str)
@pytest.mark.parametrize("width", [2, 6])
def test_vmap_over_data_ids_or_both(op, axes, width, implementation):
    pairs = [(values_for(op, (9, width), "float32", i), draw_ids(9, 3, seed=i)) for i in (0, 1)]
    pairs[1] = [pairs[axis is not None][i] for i, axis in enumerate(axes)]
    mapped = [
        each[0] if axis is None else np.stack(each, axis)
        for axis, *each in zip(axes, *pairs, strict=True)
    ]
    expected = zip(*(jax.jit(training(op))(*each) for each in pairs), strict=True)
    assert_all_close(jax.jit(jax.vmap(training(op), axes))(*mapped), list(expected))


def test_a_gradient_around_a_vmap_over_ids(implementation):
    x, ids = (
        values_for("sum", (9, 6), "float32"),
        np.stack([draw_ids(9, 3, seed=i) for i in (0, 1)]),
    )

    def loss(module, x):
        return (jax.vmap(lambda own: module.segment_sum(x, own, 3))(ids) ** 2).sum()

    assert_all_close(*([jax.grad(partial(loss, each))(x)] for each in (bj, jax.ops)))


def run_sharded(function, mesh, x, ids, x_spec, ids_spec):
    expected = jax.jit(function)(x, ids)
    with jax.set_mesh(mesh):
        arrays = jax.device_put(x, x_spec), jax.device_put(ids, ids_spec)
        assert_all_close(jax.jit(function)(*arrays), expected)
        return compiled_text(function, *arrays)


@pytest.mark.cover("values", crossed=["op", "mesh"], lax=2)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("spec", [jax.P("a"), jax.P(("a", "b")), jax.P("b", "a")], ids=str)
def test_sharded_rows_cost_all_reduces_of_the_result(op, spec, mesh, implementation):
    x, ids = values_for(op, (64, 6), "float32"), draw_ids(64, SEGMENTS)
    text = run_sharded(training(op), mesh, x, ids, spec, jax.P(spec[0]))
    kinds, sizes = zip(*collectives(text), strict=True)
    assert set(kinds) == {"all-reduce"} and max(sizes) <= SEGMENTS * 6
    assert (TARGET in text) == (implementation == "native")


@pytest.mark.cover("values", crossed=["spec", "mesh"], lax=2)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("spec", [jax.P(None, "a"), jax.P(None, ("a", "b")), jax.P()], ids=str)
def test_sharded_features_cost_nothing(op, spec, mesh, implementation):
    x, ids = values_for(op, (16, 8, 3), "float32"), draw_ids(16, SEGMENTS)
    text = run_sharded(training(op), mesh, x, ids, spec, jax.P())
    assert not collectives(text)
    assert (TARGET in text) == (implementation == "native")


@explicit_only
def test_a_later_axis_of_features_may_be_sharded(mesh):
    x, ids = values_for("sum", (16, 3, 4), "float32"), draw_ids(16, SEGMENTS)
    assert not collectives(
        run_sharded(training("mean"), mesh, x, ids, jax.P(None, None, "b"), jax.P())
    )


@pytest.mark.parametrize("op", ["mean", "std", "prod", "softmax"])
@pytest.mark.parametrize("spec", [jax.P("a"), jax.P("a", "b")], ids=str)
def test_without_a_current_mesh(op, spec, mesh, implementation):
    x, ids = values_for(op, (16, 6), "float32"), draw_ids(16, SEGMENTS)
    function = jax.jit(training(op))
    assert_all_close(
        function(jax.device_put(x, jax.NamedSharding(mesh, spec)), ids), function(x, ids)
    )


def test_only_the_ids_are_sharded(mesh):
    x, ids = values_for("sum", (16, 6), "float32"), draw_ids(16, SEGMENTS)
    assert TARGET in run_sharded(training("sum"), mesh, x, ids, jax.P(), jax.P("a"))


def test_a_nan_survives_the_all_reduce(mesh):
    x = np.float32([1, 2, np.nan, 4, 5, 6, 7, 8])
    function = partial(bj.segment_max, num_segments=1)
    run_sharded(
        lambda *arrays: [function(*arrays)],
        mesh,
        x,
        np.zeros(8, np.int32),
        *[jax.P(("a", "b"))] * 2,
    )
    assert np.isnan(function(x, np.zeros(8, np.int32)))


@pytest.mark.parametrize("op", OPS)
def test_symbolic_rows_and_segments(op, implementation):
    def function(x, ids, nodes):
        return training(op, nodes.shape[0])(x, ids)

    arrays = values_for(op, (21, 6), "float32"), draw_ids(21, 4), np.zeros(4, np.float32)
    export = jax.export.export(jax.jit(function), disabled_checks=bj.EXPORT_CHECKS)
    program = export(*jax.export.symbolic_args_specs(arrays, ["e, _", "e", "n"]))
    assert_all_close(program.call(*arrays), jax.jit(function)(*arrays))


@pytest.mark.parametrize("width", [1, 6])
@pytest.mark.parametrize("op", ["max", "softmax"])
def test_symbolic_rows_and_segments_are_exported_for_a_gpu(op, width, compiler):
    def function(x, ids, nodes):
        count = nodes.shape[0]
        return training(op, count)(x, ids), getattr(bj, f"segment_{op}")(x + 1, ids, count)

    arrays = np.zeros((21, width), np.float32), np.zeros(21, np.int32), np.zeros(4, np.float32)
    export = jax.export.export(
        jax.jit(function), platforms=["cuda"], disabled_checks=bj.EXPORT_CHECKS
    )
    program = export(*jax.export.symbolic_args_specs(arrays, ["e, _", "e", "n"]))
    target = "segment_softmax" if (op, width) == ("softmax", 6) else "segment"
    assert f"@baracuda_{target}_v1" in program.mlir_module()


def test_symbolic_rows_get_scratch_on_a_gpu():
    export = jax.export.export(
        jax.jit(training("sum")), platforms=["cuda"], disabled_checks=bj.EXPORT_CHECKS
    )
    arrays = np.zeros((21, 6), np.float32), np.zeros(21, np.int32)
    program = export(*jax.export.symbolic_args_specs(arrays, ["e, _", "e"]))
    assert "tensor<?x12xui32>" in program.mlir_module()


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("width", [1, 8])
def test_rows_past_the_integers_of_int32(width, platform):
    shapes = ((2**31 + 8, width), "bfloat16"), ((2**31 + 8,), "int32")
    traced = jax.jit(training("max")).trace(*(jax.ShapeDtypeStruct(*each) for each in shapes))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert re.search(rf"@baracuda_segment_v1.*tensor<{SEGMENTS + 1}xi64>", text)
