"""Every family of ops through `jax.export`."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding

import baracuda_jax as bj
from tests.support.compare import assert_close
from tests.support.ops import FAMILIES, OPS, SIGNATURES, Op, each_op, quick_ops
from tests.support.programs import COLLECTIVE, compiled_text, with_gradient
from tests.support.windows import MONOIDS

pytestmark = pytest.mark.cover("values", lax=1)


def _pools(module, x):
    def pool(op):
        return module.reduce_window(x, *MONOIDS[op], (1, 3, 2, 1), (1, 2, 1, 1), "SAME")

    return pool("max") + pool("sum")


WEIGHTS = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
OTHERS = [
    Op("matmul", lambda x: bj.quant.matmul(x, WEIGHTS, bj.quant.Max(0)), (2, 3)),
    Op("flax", partial(bj.flax.avg_pool, window_shape=(2, 2)), (4, 5, 3)),
    Op("lax", partial(_pools, bj.lax), (4, 5, 3)),
    Op("accelerate", bj.accelerate(partial(_pools, jax.lax), force=True), (4, 5, 3)),
]
each_family, each_signature = (
    quick_ops(*names, *(op.name for op in OTHERS), ops=OPS + OTHERS)
    for names in (FAMILIES, SIGNATURES)
)


def exported(function, argument, **keywords):
    export = jax.export.export(jax.jit(function), disabled_checks=bj.EXPORT_CHECKS, **keywords)
    return export(argument)


def symbolic_batch(op):
    return jax.ShapeDtypeStruct((*jax.export.symbolic_shape("b"), *op.sample), np.float32)


@each_signature
def test_a_gradient_with_a_symbolic_batch(op, implementation):
    function, x = jax.jit(with_gradient(op.function)), op.input(3)
    program = exported(function, symbolic_batch(op))
    assert ("@baracuda_" in program.mlir_module()) == (implementation == "native")
    assert_close(jax.export.deserialize(program.serialize()).call(x), function(x))


@each_family
def test_a_loaded_program_can_be_differentiated(op):
    stored = exported(op.function, symbolic_batch(op)).serialize(vjp_order=1)
    loaded, x = jax.export.deserialize(stored), op.input(3)
    assert_close(jax.jit(with_gradient(loaded.call))(x), jax.jit(with_gradient(op.function))(x))


@each_signature
def test_an_export_for_tpu_needs_no_custom_call(op):
    export = jax.export.export(jax.jit(with_gradient(op.function)), platforms=["tpu"])
    assert "@baracuda_" not in export(symbolic_batch(op)).mlir_module()


@each_op
@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_any_host_exports_for_both_platforms(op, platform):
    program = exported(with_gradient(op.function), op.input(2), platforms=[platform])
    assert len(re.findall("custom_call @baracuda_(?!group)", program.mlir_module())) == len(
        op.calls
    )


def test_a_sharded_program(mesh):
    def function(x):
        return bj.var(bj.max_pool2d(x, 2, channels_last=True), (0, 1, 2))

    x = np.random.default_rng(0).normal(size=(4, 6, 6, 2)).astype(np.float32)
    sharded = jax.device_put(x, NamedSharding(mesh, jax.P("a")))
    stored = exported(with_gradient(function), sharded, platforms=["cpu"]).serialize()
    loaded = jax.export.deserialize(stored)
    with jax.set_mesh(mesh):
        results, text = jax.jit(loaded.call)(sharded), compiled_text(loaded.call, sharded)
    assert_close(results, jax.jit(with_gradient(function))(x))
    assert set(COLLECTIVE.findall(text)) == {"all-reduce"}
