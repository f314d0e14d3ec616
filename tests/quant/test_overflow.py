"""What chains do at the ends of int32, and past them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.fixed_point import HIGH, LOW, draw
from tests.support.programs import collectives, compiled_text, native_calls
from tests.support.seeds import seed_count, seeds

pytestmark = pytest.mark.cover("pairs", lax=1)

ENDS = np.int32([HIGH, LOW])


def test_a_zero_point_after_a_saturated_scale(implementation):
    assert quant.apply([2**30], quant.Scale(4.0), quant.Add(3), dtype=np.int8).tolist() == [127]


@pytest.mark.cover("pairs", lax=2)
@pytest.mark.parametrize(
    ("steps", "saturated", "wrapped"),
    [
        ([quant.Add(1)], [HIGH, LOW + 1], [LOW, LOW + 1]),
        ([quant.Sub(1)], [HIGH - 1, LOW], [HIGH - 1, HIGH]),
        ([quant.SubFrom(0)], [-HIGH, HIGH], [-HIGH, LOW]),
        ([quant.Mul(-1)], [-HIGH, HIGH], [-HIGH, LOW]),
        ([quant.ShiftLeft(1)], [HIGH, LOW], [-2, 0]),
        ([quant.ShiftLeft(31)], [HIGH, LOW], [LOW, 0]),
        ([quant.Scale(-2)], [LOW, HIGH], [2, 0]),
        ([quant.Add(5), quant.Sub(5)], [HIGH, LOW], [HIGH, LOW]),
        ([quant.Add(1), quant.Mul(-1)], [LOW, HIGH], [LOW, HIGH]),
        ([quant.Add(ENDS), quant.RoundingShiftRight(2)], [2**30, -(2**30)], [0, 0]),
        ([quant.Min(HIGH), quant.Add(5), quant.Sub(5)], [HIGH - 5, LOW], [HIGH, LOW]),
        ([quant.AddOuter(LOW, LOW), quant.Scale(2.0**-61)], [2, 2], [0, 0]),
        ([*[quant.AddOuter(LOW, LOW)] * 3], [HIGH, HIGH], [HIGH, LOW]),
        ([*[quant.AddOuter(LOW, HIGH)] * 3, quant.SubFrom(0)], [HIGH, HIGH], [1, 0]),
    ],
)
def test_steps_at_the_ends(steps, saturated, wrapped, implementation):
    assert quant.apply(ENDS, *steps).tolist() == saturated
    assert quant.apply(ENDS, *steps, overflow="wrap").tolist() == wrapped


def test_the_narrowing(implementation):
    assert quant.apply([300, -1], dtype=np.uint8).tolist() == [255, 0]
    assert quant.apply([300, -1], dtype=np.uint8, overflow="wrap").tolist() == [44, 255]


@pytest.mark.parametrize("seed", seeds(seed_count(12), quick=6))
def test_the_step_after_an_exact_sum_takes_all_its_bits(seed, implementation):
    rng = np.random.default_rng(seed)
    shape, bits = (37, 41), [0, 8, 31][seed % 3]
    acc, bias = rng.integers(LOW, HIGH, shape, np.int32), rng.integers(LOW, HIGH, 41, np.int32)
    rows = rng.integers(-(2**bits), 2**bits, 37, np.int32) >> rng.integers(0, 9, 37, np.int32)
    scalers = [exact.random_scaler(rng) for _ in range(20)] + [
        quant.Scaler.from_params(mult, int(rng.integers(bits + 6)), str(rng.choice(exact.POLICIES)))
        for mult in [2**30] * 5 + rng.integers(LOW, HIGH, 16).tolist()
    ]
    last = quant.Mul(rng.integers(-2, 3, 41)) if seed % 4 == 3 else quant.Scale(scalers)
    steps = quant.Add(bias), quant.AddOuter(rows, bias[::-1]), last, quant.Sub(7)
    assert_array_equal(quant.apply(acc, *steps), exact.chain(acc, steps))


def test_one_overflow_among_many_elements(implementation):
    rng = np.random.default_rng(0)
    acc, bias = rng.integers(-(2**20), 2**20, (300, 70), np.int32), np.arange(70, dtype=np.int32)
    acc[[0, 150, 299], [69, 1, 69]] = HIGH
    steps = quant.Add(bias), quant.Scale(0.001), quant.Max(0)
    assert_array_equal(quant.apply(acc, *steps), exact.chain(acc, steps))


def test_traced_values_past_int32_saturate(implementation):
    def add(v, overflow):
        return quant.apply([-1], quant.Add(v), overflow=overflow)

    run = jax.jit(add, static_argnums=1)
    assert run(np.uint32(2**32 - 1), "saturate").tolist() == [HIGH - 1]
    assert run(np.uint32(2**32 - 1), "wrap").tolist() == [-2]


def test_a_product_just_past_int32(implementation):
    a, scale = np.full((1, 33026), 255, np.uint8), quant.Scale(2**-24)
    assert quant.matmul(a, a.T, scale).tolist() == [[128]]
    assert quant.matmul(a, a.T).tolist() == [[HIGH]]
    assert quant.matmul(a, a.T, scale, overflow="wrap").tolist() == [[-128]]


def deep_factors(depth):
    rng = np.random.default_rng(0)
    a, b = draw(rng, (2, 6, depth), "uint8"), draw(rng, (depth, 4), "int8")
    a[0, 0], b[:, 0], b[:, 1] = 255, -128, 127
    return a, b


def deep_layer(a, b):
    steps = quant.Sub(ENDS.repeat(2)), quant.AddMatMul(a, b), quant.Scale([1e-3, 1e-9, 1, 0.5])
    return quant.matmul(a, b, *steps, a_zero_point=np.arange(6), b_zero_point=100), steps


def check_deep_layer(y, a, b):
    source = exact.product(a, b, np.arange(6)[:, None], 100)
    assert_array_equal(y, exact.chain(source, deep_layer(a, b)[1]))


@pytest.mark.cover("pairs", lax=0)
@pytest.mark.parametrize("depth", [33025, 70001, 140000])
def test_deep_products_are_exact(depth, implementation):
    a, b = deep_factors(depth)
    check_deep_layer(deep_layer(a, b)[0], a, b)
    assert bool(native_calls(lambda a, b: deep_layer(a, b)[0], a, b)) == (implementation != "lax")


@pytest.mark.cover("values", lax=0)
@pytest.mark.parametrize(
    "of_b", [jax.P("b"), jax.P(None, "b"), jax.P(None, None)], ids=["inner", "columns", "rows"]
)
def test_deep_products_on_several_devices(of_b, mesh, implementation):
    a, b = deep_factors(140000)
    function = jax.jit(lambda a, b: deep_layer(a, b)[0])
    with jax.set_mesh(mesh):
        sharded = jax.device_put(a, jax.P("a")), jax.device_put(b, of_b)
        y, moved = function(*sharded), collectives(compiled_text(function, *sharded))
    check_deep_layer(y, a, b)
    if mesh.explicit_axes or not of_b[0]:
        assert all(kind == "all-reduce" and size <= y.size for kind, size in moved)


def test_a_symbolic_depth_may_turn_out_deep():
    [depth] = jax.export.symbolic_shape("depth")
    types = jax.ShapeDtypeStruct((2, 6, depth), np.uint8), jax.ShapeDtypeStruct((depth, 4), np.int8)
    export = jax.export.export(
        jax.jit(lambda a, b: deep_layer(a, b)[0]), disabled_checks=bj.EXPORT_CHECKS
    )
    program = export(*types)
    for a, b in deep_factors(3), deep_factors(70001):
        check_deep_layer(program.call(a, b), a, b)


def test_refusals():
    with pytest.raises(ValueError, match='apply: overflow must be "saturate" or "wrap"'):
        quant.apply([1], overflow="clip")
    for function in quant.apply, lambda x, **overflow: quant.rescale(x, 2, **overflow):
        with pytest.raises(ValueError, match="floats, which cannot wrap"):
            function([1.0], overflow="wrap")
    a = jax.ShapeDtypeStruct((1, 2**31), jnp.int8)
    with pytest.raises(ValueError, match=r"matmul: a must have at most 2\*\*31 - 1 columns"):
        jax.eval_shape(lambda a: quant.matmul(a, a.T), a)
