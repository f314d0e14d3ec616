"""Fused functions on four host devices. None may gather anything."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding

import baracuda_jax as bj
from tests.fuse.blocks import BLOCKS, of, standardized, training
from tests.support.compare import assert_close
from tests.support.covering import slow
from tests.support.meshes import AUTO, EXPLICIT, make_mesh
from tests.support.programs import collectives, compiled_text

pytestmark = pytest.mark.cover("values", lax=0)

SHAPE = 4, 68, 16
BATCH, ROWS, COLUMNS = jax.P("a"), jax.P("a", "b"), jax.P("a", None, "b")


def specs_of(block, spec):
    entries = (*spec, None, None)[:3]
    kinds = {"x": entries, "w": entries[-1:], "l": entries[:-1]}
    return [jax.P(*kinds[kind]) for kind in block.operands]


def run(function, block, mesh, spec, shape=SHAPE):
    """Checks the results, and returns the program and the size of its largest all-reduce."""
    arguments = block.arguments(shape)
    expected = jax.jit(training(block.plain))(*arguments)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(arguments, specs_of(block, spec))
        compiled = jax.jit(function).lower(*sharded).compile()
        results = compiled(*sharded)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=2e-5 * (1 + abs(wanted).max()))
    text = compiled.as_text()
    assert {kind for kind, _ in collectives(text)} <= {"all-reduce"}
    return text, max((size for _, size in collectives(text)), default=0)


@pytest.mark.cover("values", crossed=["name", "mesh"], lax=1)
@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("spec", [BATCH, ROWS], ids=str)
def test_a_sharded_batch_costs_all_reduces_of_statistics(name, spec, mesh, implementation):
    block = BLOCKS[name]
    text, largest = run(training(block.ours), block, mesh, spec)
    assert ("baracuda_fuse_v1" in text) == (implementation == "native")
    assert largest <= (SHAPE[0] * SHAPE[-1] if "w" in block.operands else 0)


@pytest.mark.cover("values", crossed=["name", "mesh"], lax=1)
@pytest.mark.parametrize(
    "name",
    ["cross_entropy", "layer_norm", "batch_norm"]
    + [slow(name) for name in ("distance", "softmax", "log_softmax", "add_rms_norm", "group_norm")],
)
def test_the_last_axis_may_be_sharded_too(name, mesh, implementation):
    block = BLOCKS[name]
    text, largest = run(training(block.ours), block, mesh, COLUMNS)
    assert largest <= SHAPE[0] * SHAPE[1]
    if implementation == "native" and (mesh.explicit_axes or name == "batch_norm"):
        assert "baracuda_fuse_v1" in text


@pytest.mark.parametrize(
    "function",
    [
        lambda x: bj.prod(1 + x / 64) * x,
        lambda x: x * bj.norm2(x) - bj.logsumexp(x) + jnp.max(x),
        lambda x: x * jnp.argmax(x, 0) * jnp.arange(len(x))[:, None, None],
    ],
)
def test_other_totals_merge_across_devices(function, mesh):
    with bj.options(implementation="lax"):
        plain = jax.jit(function)
        block = of(function)._replace(plain=plain)
    assert "baracuda_fuse_v1" in run(training(block.ours), block, mesh, ROWS, (4, 6, 5))[0]


def test_a_maximum_finds_its_element_however_xla_runs_the_passes():
    """The devices do not divide the reduced axis, so its passes could not be native."""

    def function(x):
        return jnp.tanh(3 * jax.lax.with_sharding_constraint(x, BATCH) + 0.1).max(0)

    def fused(x):
        return bj.fuse(lambda x: jnp.tanh(3 * x + 0.1).max(0))(
            jax.lax.with_sharding_constraint(x, BATCH)
        )

    x = np.random.default_rng(0).normal(0, 0.1, size=(301, 16)).astype(np.float32)
    with jax.set_mesh(make_mesh(AUTO, AUTO)):
        assert_close(jax.jit(training(fused))(x), jax.jit(training(function))(x))


def test_rows_that_the_devices_do_not_divide():
    block, mesh = BLOCKS["batch_norm"], make_mesh(AUTO, AUTO)

    def function(x, *others):
        return training(block.ours)(jax.lax.with_sharding_constraint(x, BATCH), *others)

    arguments = block.arguments((3, 5, 8))
    expected = jax.jit(training(block.plain))(*arguments)
    with jax.set_mesh(mesh):
        assert_close(jax.jit(function)(*arguments), expected)


@pytest.mark.parametrize("check_vma", [True, False])
def test_a_loss_over_a_vocabulary_in_shard_map(check_vma, mesh, autodiff):
    loss = partial(bj.cross_entropy, axis_name="b")
    specs = {"in_specs": (COLUMNS, BATCH), "out_specs": BATCH, "check_vma": check_vma}
    mapped = jax.shard_map(loss, mesh=mesh, **specs)
    text, largest = run(training(mapped), BLOCKS["cross_entropy"], mesh, COLUMNS)
    assert "baracuda_fuse_v1" in text and largest <= SHAPE[0] * SHAPE[1]


def test_a_batch_norm_in_shard_map(mesh):
    @bj.fuse
    def layer(x, r, scale, bias):
        return jnp.tanh(bj.batch_norm(x, scale, bias, channels_last=True, axis_name="a")[0] + r)

    specs = {"in_specs": (BATCH, BATCH, jax.P(), jax.P()), "out_specs": BATCH}
    mapped = jax.shard_map(layer, mesh=mesh, **specs)
    text, largest = run(training(mapped), BLOCKS["batch_norm"], mesh, BATCH)
    assert "baracuda_fuse_v1" in text and largest <= SHAPE[-1]


def test_weights_that_do_not_vary_in_shard_map(mesh, implementation):
    block = BLOCKS["layer_norm"]
    mapped = jax.shard_map(block.ours, mesh=mesh, in_specs=(ROWS, jax.P(), jax.P()), out_specs=ROWS)
    assert run(training(mapped), block, mesh, ROWS)[1] == SHAPE[-1]


def test_a_batch_norm_over_an_axis_of_vmap():
    def ours(x):
        return jax.vmap(lambda x: bj.batch_norm(x, axis_name="i")[0], axis_name="i")(x)

    x = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
    assert_close(jax.jit(training(ours))(x), training(partial(standardized, axes=(0, 1)))(x))


@pytest.mark.parametrize("name", ["layer_norm", slow("batch_norm")])
def test_explicit_and_automatic_axes_together(name):
    block, mesh = BLOCKS[name], make_mesh(EXPLICIT, AUTO)
    assert "baracuda_fuse_v1" in run(training(block.ours), block, mesh, ROWS)[0]


@pytest.mark.cover("values", crossed=["name", "mesh"])
@pytest.mark.parametrize("name", ["layer_norm", slow("batch_norm"), slow("cross_entropy")])
def test_an_exported_program_gathers_nothing(name, mesh):
    block = BLOCKS[name]
    shardings = [NamedSharding(mesh, spec) for spec in specs_of(block, ROWS)]
    function = jax.jit(training(block.ours))
    export = jax.export.export(function, platforms=["cpu"], disabled_checks=bj.EXPORT_CHECKS)
    program = export(*jax.device_put(block.arguments(SHAPE), shardings))
    text, _ = run(jax.export.deserialize(program.serialize()).call, block, mesh, ROWS)
    assert "baracuda_fuse_v1" in text or (name == "batch_norm" and not mesh.explicit_axes)


def test_the_switch_leaves_no_copy_of_a_broadcast_operand():
    block, mesh, shape = BLOCKS["layer_norm"], make_mesh(AUTO, AUTO), (64, 64, 256)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(block.arguments(shape), specs_of(block, ROWS))
        assert "f32[32,32,256]{2,1,0} broadcast(" not in compiled_text(block.ours, *sharded)


@pytest.mark.parametrize("dtype", ["bool", "int32", "uint8"])
@pytest.mark.parametrize("op", ["and", "or", "xor"])
def test_a_bitwise_reduction_along_a_sharded_axis(op, dtype, mesh):
    rare = np.random.default_rng(0).random((8, 4096)) < 0.0003
    x = (rare * np.random.default_rng(1).integers(-99, 99, rare.shape)).astype(dtype)
    x = ~x if op == "and" else x
    with jax.set_mesh(mesh):
        function = jax.jit(bj.fuse(lambda x: getattr(jax.lax, f"reduce_{op}")(x, (1,))))
        y = function(jax.device_put(x, jax.P(None, "a")))
    np.testing.assert_array_equal(y, getattr(np, f"bitwise_{op}").reduce(x, 1), strict=True)
