"""Fixed-point ops and matmul under JAX's transforms. A float chain is in tests/every_op."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.covering import quick
from tests.support.meshes import explicit_only
from tests.support.programs import COLLECTIVE, compiled_text, native_calls

pytestmark = pytest.mark.cover("values", lax=0)

APPLY, MATMUL = "baracuda_apply_v1", "baracuda_matmul_v1"
SCALERS = [quant.Scaler(scale / 999, "away") for scale in range(1, 7)]


def layer(a, b, bias, zero_point):
    steps = quant.Add(bias), quant.Scale(SCALERS)
    return quant.matmul(a, b, *steps, dtype=np.int8, a_zero_point=zero_point)


def expected_layer(a, b, bias, zero_point):
    steps = quant.Add(bias), quant.Scale(SCALERS)
    return exact.chain(exact.product(a, b, zero_point), steps, np.int8)


def layer_operands(*batches):
    rng = np.random.default_rng(0)
    kinds = ((8, 5), "uint8"), ((5, 6), "int8"), ((6,), "int16"), ((), "uint8")
    return [
        exact.draw(rng, (*batch, *shape), dtype)
        for batch, (shape, dtype) in itertools.zip_longest(batches, kinds, fillvalue=())
    ]


def test_each_op_is_one_native_call(implementation):
    x, native = np.arange(12, dtype=np.int32).reshape(2, 6), implementation == "native"
    for function in (
        lambda x: quant.rescale(x, SCALERS, zero_point=1, dtype=np.int8),
        lambda x: quant.shift_left(x, 1),
        lambda x: quant.rounding_shift_right(x, 1),
        lambda x: quant.apply(x, quant.Add(x), quant.Scale(3), quant.Max(0)),
    ):
        assert native_calls(function, x) == native_calls(jax.vmap(function), x) == [APPLY] * native
    assert native_calls(layer, *layer_operands()) == [MATMUL] * native


@pytest.mark.cover("all")
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_gpu_leaves_only_float_products_to_xla(dtype):
    a = jax.ShapeDtypeStruct((256, 256), dtype)
    traced = jax.jit(lambda a, b: quant.matmul(a, b, quant.Max(0))).trace(a, a)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert (f"@{MATMUL}" in text) == ("dot_general" not in text) == (dtype == "int8")
    assert f"@{APPLY}" not in text


@pytest.mark.parametrize(
    ("a", "b", "dtype", "target"),
    [
        ((256, 256), (256, 256), "float32", MATMUL),
        ((256, 256), (256, 256), "bfloat16", APPLY),
        ((1, 256), (256, 256), "bfloat16", MATMUL),
        ((256, 256), (256, 8), "float32", APPLY),
        ((256, 256), (256, 8), "int8", MATMUL),
        ((32, 9000), (9000, 32), "float32", APPLY),
    ],
)
def test_a_cpu_leaves_some_float_products_to_xla(a, b, dtype, target):
    traced = jax.jit(quant.matmul).trace(*(jax.ShapeDtypeStruct(shape, dtype) for shape in (a, b)))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    assert f"@{target}" in text
    assert ("dot_general" in text) == (target == APPLY)


def test_a_cpu_holds_no_whole_accumulator_and_no_copy_of_the_weights():
    def two_products(a, b):
        return quant.matmul(a, b, quant.AddMatMul(a, b), dtype=np.int8, a_zero_point=1)

    a, b = (
        jax.device_put(np.ones(s, np.int8), jax.devices("cpu")[0])
        for s in ((9, 99, 512), (512, 512))
    )
    program = jax.jit(jax.vmap(two_products, (0, None))).lower(a, b).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4096


@pytest.mark.parametrize("mapped", list(itertools.product([False, True], repeat=4))[1:], ids=str)
def test_vmap_over_any_operands(mapped, implementation):
    operands = layer_operands(*[(3,) * each for each in mapped])
    samples = [
        [x[i] if each else x for x, each in zip(operands, mapped, strict=True)] for i in range(3)
    ]
    function = jax.vmap(layer, [-1 if each else None for each in mapped])
    moved = [np.moveaxis(x, 0, -1) if each else x for x, each in zip(operands, mapped, strict=True)]
    assert_array_equal(jax.jit(function)(*moved), [expected_layer(*each) for each in samples])
    assert len(native_calls(function, *moved)) == (implementation == "native")


def test_nested_vmaps_of_a_value_alone(implementation):
    def outer_sum(p, q):
        return quant.apply(np.int32([1, 2]), quant.Add(p), quant.Mul(q))

    p, q = np.int32([10, 20, 30]), np.int32([[1, 2], [3, 4]])
    y = jax.vmap(jax.vmap(outer_sum, (None, 0)), (0, None))(p, q)
    assert_array_equal(y, (p[:, None, None] + [1, 2]) * q)


def float_steps(rng):
    def normal(*shape):
        return jnp.asarray(rng.normal(size=shape))

    return [
        quant.Add(normal(4)),
        quant.Mul(normal(3, 1)),
        quant.Max(normal()),
        quant.AddOuter(normal(3), normal(4)),
        quant.Scale([0.5, 2, -1, 3]),
        quant.SubFrom(normal(3, 4)),
        quant.AddMatMul(normal(3, 2), normal(2, 4)),
        quant.Min(normal(2, 1, 4)),
        quant.Sub(normal(1)),
        quant.ShiftLeft(2),
        quant.RoundingShiftRight(3),
    ]


@pytest.mark.parametrize("order", quick([1, 2], 1))
@pytest.mark.parametrize("function", [quant.matmul, quant.apply])
def test_gradients_in_operands_and_values(function, order, implementation, autodiff, x64):
    rng = np.random.default_rng(0)
    shapes = [(2, 3, 5), (5, 4)] if function is quant.matmul else [(2, 3, 4)]
    arguments = [*(jnp.asarray(rng.normal(size=shape)) for shape in shapes), *float_steps(rng)]
    modes = ["fwd", "rev"] if autodiff == "primitive" else ["rev"]
    check_grads(jax.jit(function), tuple(arguments), order, modes, eps=1e-6)


def test_gradients_of_halves_round_once(implementation, autodiff):
    def total(a, b, bias):
        return quant.matmul(a, b, quant.Add(bias), dtype=np.float32).sum()

    operands = (jnp.ones(shape, jnp.bfloat16) for shape in ((4096, 2), (2, 3), (3,)))
    gradients = jax.jit(jax.grad(total, (0, 1, 2)))(*operands)
    for gradient, expected in zip(gradients, (3, 4096, 4096), strict=True):
        assert gradient.dtype == jnp.bfloat16
        assert (np.float32(gradient) == expected).all()


def test_an_integer_chain_is_a_constant_of_a_float_program(implementation, autodiff):
    def total(x):
        return (x * quant.rescale(x.astype(np.int32), 2.5)).sum()

    assert jax.grad(total)(np.float32([1, 2])).tolist() == [2, 5]


def test_scan_and_checkpoint_of_a_matmul(implementation, autodiff):
    def through(product):
        def total(x, weights):
            body = jax.checkpoint(lambda x, b: (product(x, b), None))
            return jax.lax.scan(body, x, weights)[0].sum()

        rng = np.random.default_rng(0)
        x, weights = (exact.draw(rng, shape, "float32") for shape in ((2, 4), (3, 4, 4)))
        return jax.jit(jax.grad(total, 1))(x, weights)

    ours = through(lambda x, b: quant.matmul(x, b, quant.Max(0)))
    stock = through(lambda x, b: jnp.maximum(jnp.matmul(x, b, precision="highest"), 0))
    assert_allclose(ours, stock, atol=1e-5)


@pytest.mark.parametrize("transform", ["jit", "vmap", "shard_map"])
@pytest.mark.parametrize("spec", [jax.P("a", "b"), jax.P(("a", "b")), jax.P(None, "a")], ids=str)
def test_batches_and_rows_stay_sharded(spec, transform, mesh, implementation):
    function = {
        "jit": layer,
        "vmap": jax.vmap(layer, (0, None, None, None)),
        "shard_map": jax.shard_map(
            layer, mesh=mesh, in_specs=(spec, *[jax.P()] * 3), out_specs=spec
        ),
    }[transform]
    a, *shared = layer_operands((4,))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(a, spec)
        y, text = jax.jit(function)(sharded, *shared), compiled_text(function, sharded, *shared)
    assert_array_equal(y, expected_layer(a, *shared))
    assert not COLLECTIVE.search(text)
    assert (MATMUL in text) == (implementation == "native")


@pytest.mark.parametrize("spec", [jax.P("a", "b"), jax.P(None, "b", "a")], ids=str)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_rescale_leaves_every_axis_sharded(axis, spec, mesh, implementation):
    def function(x):
        return quant.rescale(x, SCALERS, axis=axis, zero_point=list(range(6)), dtype=np.int16)

    x = exact.draw(np.random.default_rng(0), (6, 6, 6), "int16")
    sharded = jax.device_put(x, NamedSharding(mesh, spec))
    y = function(sharded)
    expected = exact.scaled(np.moveaxis(x, axis, -1), SCALERS) + range(6)
    assert_array_equal(np.moveaxis(y, axis, -1), expected)
    assert y.sharding.is_equivalent_to(sharded.sharding, 3)
    assert not COLLECTIVE.search(compiled_text(function, sharded))


@pytest.mark.parametrize("of_b", [jax.P(), jax.P("b"), jax.P(None, "b")], ids=str)
def test_gradients_of_shared_operands_sum_over_shards(of_b, mesh, implementation, autodiff):
    def total(a, b, bias):
        return quant.matmul(a, b, quant.Add(bias), quant.Max(0)).sum()

    rng = np.random.default_rng(0)
    a, b, bias = (exact.draw(rng, shape, "float32") for shape in ((8, 4), (4, 6), (6,)))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(a, jax.P("a")), jax.device_put(b, of_b)
        gradients = jax.jit(jax.grad(total, (0, 1, 2)))(*sharded, bias)
    dy = np.float32(a @ b + bias > 0)
    for gradient, expected in zip(gradients, (dy @ b.T, a.T @ dy, dy.sum(0)), strict=True):
        assert_allclose(gradient, expected, atol=1e-5)


@explicit_only
@pytest.mark.parametrize(
    ("of_a", "of_b", "kinds", "mapped"),
    [
        (jax.P("a"), jax.P(None, "b"), set(), False),
        (jax.P("a"), jax.P(None, "b"), set(), True),
        (jax.P("a", None, "b"), jax.P("b"), {"all-reduce"}, False),
        (jax.P("a", None, "b"), jax.P(), {"all-reduce"}, True),
        (jax.P(), jax.P("a", "b"), {"all-reduce"}, False),
        (jax.P("a"), jax.P("a"), {"all-gather"}, False),
    ],
    ids=str,
)
def test_columns_and_the_inner_axis_stay_sharded(of_a, of_b, kinds, mapped, mesh, implementation):
    rng = np.random.default_rng(0)
    a, b = exact.draw(rng, (2, 3, 8), "uint8"), exact.draw(rng, (8, 6), "int8")
    of_rows, of_columns = np.arange(3), np.arange(6) - 2

    def function(a, b):
        step = quant.Scale(SCALERS)
        return quant.matmul(a, b, step, a_zero_point=of_rows, b_zero_point=of_columns)

    function = jax.vmap(function, (0, None)) if mapped else function
    with jax.set_mesh(mesh):
        sharded = jax.device_put(a, of_a), jax.device_put(b, of_b)
        y, text = jax.jit(function)(*sharded), compiled_text(function, *sharded)
    assert_array_equal(y, exact.scaled((a - of_rows[:, None]) @ (b - of_columns), SCALERS))
    assert set(COLLECTIVE.findall(text)) == kinds


@pytest.mark.parametrize("spec", [jax.P(None, "b"), jax.P(None, ("a", "b"))], ids=str)
def test_columns_stay_sharded_under_any_mesh_axes(spec, mesh):
    rng = np.random.default_rng(0)
    a, b = exact.draw(rng, (2, 3, 8), "uint8"), exact.draw(rng, (8, 12), "int8")

    def steps(b):
        return quant.AddMatMul(a, b), quant.Add(np.arange(3)[:, None]), quant.Scale(SCALERS * 2)

    def function(a, b):
        return quant.matmul(a, b, *steps(b), a_zero_point=7, b_zero_point=np.arange(12))

    with jax.set_mesh(mesh):
        sharded = jax.device_put(b, spec)
        y, text = jax.jit(function)(a, sharded), compiled_text(function, a, sharded)
    assert_array_equal(y, exact.chain(exact.product(a, b, 7, np.arange(12)), steps(b)))
    assert MATMUL in text and not COLLECTIVE.search(text)


def test_a_large_value_that_several_sharded_axes_share(mesh):
    acc, value = np.ones((4, 4, 2**17), np.int32), np.arange(2**17, dtype=np.int32)
    function = jax.jit(lambda acc: quant.apply(acc, quant.Add(value)))
    sharded = jax.device_put(acc, NamedSharding(mesh, jax.P("a", "b")))
    assert_array_equal(function(sharded), acc + value)
    assert not COLLECTIVE.search(compiled_text(function, sharded))


def test_large_weights_are_copied_once_for_each_device(mesh):
    a, b = np.ones((4, 4, 4, 4, 1024), np.int8), np.ones((1024, 1024), np.int8)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(a, jax.P(("a", "b")))
        program = jax.jit(quant.matmul).lower(sharded, b).compile()
        assert program.memory_analysis().temp_size_in_bytes < 2 * b.nbytes
        assert not COLLECTIVE.search(program.as_text())
        assert_array_equal(quant.matmul(jax.device_put(a, jax.P("a", "b")), b), exact.product(a, b))


@pytest.mark.parametrize("spec", [jax.P("a"), jax.P(None, "a"), jax.P("a", "b")], ids=str)
def test_rows_stay_sharded_beside_large_weights(spec, mesh):
    rng = np.random.default_rng(0)
    a, b = (exact.draw(rng, shape, "int8") for shape in ((4, 4, 1024), (1024, 1024)))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(a, spec)
        assert_array_equal(jax.jit(quant.matmul)(sharded, b), a @ np.int32(b))
        text = compiled_text(quant.matmul, sharded, b)
    assert not COLLECTIVE.search(text)
    assert "baracuda_matmul_v1" in text or not (mesh.explicit_axes or spec == jax.P("a"))


def test_a_large_product_of_xla_stays_sharded(mesh):
    with jax.set_mesh(mesh), bj.options(implementation="lax"):
        a = jax.ShapeDtypeStruct((4, 512, 2048), np.uint8, sharding=jax.P("a", "b"))
        text = compiled_text(quant.matmul, a, jax.ShapeDtypeStruct((2048, 1025), np.int8))
    assert not COLLECTIVE.search(text)


def test_a_program_exported_for_one_device_is_right_on_many():
    a, *shared = layer_operands((4,))
    export = jax.export.export(jax.jit(layer), platforms=["cpu"], disabled_checks=bj.EXPORT_CHECKS)
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ["a"])
    y = jax.jit(export(a, *shared).call)(
        jax.device_put(a, NamedSharding(mesh, jax.P("a"))), *shared
    )
    assert_array_equal(y, expected_layer(a, *shared))


def test_export_with_symbolic_sizes(implementation):
    a, b, *others = layer_operands((3,))
    batch, rows, depth = jax.export.symbolic_shape("batch, rows, depth")
    types = (
        jax.ShapeDtypeStruct((batch, rows, depth), a.dtype),
        jax.ShapeDtypeStruct((depth, 6), b.dtype),
    )
    platforms = ["cpu", "cuda", "tpu"]
    export = jax.export.export(
        jax.jit(layer), platforms=platforms, disabled_checks=bj.EXPORT_CHECKS
    )
    exported = export(*types, *others)
    for target in MATMUL, APPLY:
        assert (target in exported.mlir_module()) == (implementation == "native")
    loaded = jax.export.deserialize(exported.serialize())
    assert_array_equal(loaded.call(a, b, *others), expected_layer(a, b, *others))


def test_the_lax_implementation_has_no_wide_integers_and_no_custom_call():
    text = jax.jit(layer).trace(*layer_operands()).lower(lowering_platforms=("tpu",)).as_text()
    assert "baracuda_" not in text.replace("baracuda_jax", "")
    assert "xi64>" not in text and "xui64>" not in text


def test_64_independent_matmuls_in_one_program():
    rng = np.random.default_rng(0)
    a, b = exact.draw(rng, (300, 256), "int8"), exact.draw(rng, (256, 300), "int8")
    for y in jax.jit(lambda each: [quant.matmul(a, b) for a in each])([jnp.asarray(a)] * 64):
        assert_array_equal(y, exact.product(a, b))
