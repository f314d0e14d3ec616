"""Scalers, rescaling and shifts, against known answers and exact fractions."""

import dataclasses
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_jax import quant
from baracuda_jax.quant import Scaler
from baracuda_jax.quant._tables import tables_of
from tests.support import fixed_point as exact
from tests.support.fixed_point import HIGH, LOW, POLICIES, WORDS

pytestmark = pytest.mark.cover("pairs", lax=1)


@pytest.mark.parametrize(
    ("scale", "mult", "shift"),
    [
        (0.75, 1610612736, 0),
        (0.1, 1717986944, 3),
        (3, 1610612736, -2),
        (0.25, None, 2),
        (0, 0, 0),
        (-0.75, -1610612736, 0),
        (-0.25, -(2**30), 1),
        (2.0**-149, None, 149),
        (3 * 2.0**-149, 1610612736, 147),
        (1e-60, 0, 0),
    ],
)
def test_decomposition(scale, mult, shift):
    scaler = Scaler(scale)
    assert dataclasses.astuple(scaler) == (np.float32(scale), mult, shift, "even")
    assert Scaler.from_params(mult, shift, "even") == scaler


def test_every_float32_is_decomposed_exactly():
    bits = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32)
    for scale in bits.view(np.float32)[bits << 1 < 0xFF000000]:
        scaler = Scaler(scale)
        assert exact.value_of(scaler) == Fraction(float(scale))
        assert scaler.mult is None or 2**30 <= abs(scaler.mult) < 2**31


def test_a_scaler_is_a_frozen_value():
    scaler = Scaler.from_params(np.int32(2**30 + 1), np.int64(0), "odd")
    assert dataclasses.astuple(scaler) == (0.5, 2**30 + 1, 0, "odd")
    assert len({scaler, Scaler(0.5), Scaler(np.float32(0.5)), Scaler(0.5, "odd")}) == 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        scaler.shift = 1


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("zero", [0, 1, 2, 0, -1, -2]),
        ("away", [1, 2, 3, -1, -2, -3]),
        ("minus_inf", [0, 1, 2, -1, -2, -3]),
        ("plus_inf", [1, 2, 3, 0, -1, -2]),
        ("even", [0, 2, 2, 0, -2, -2]),
        ("odd", [1, 1, 3, -1, -1, -3]),
    ],
)
def test_ties(policy, expected, implementation):
    x, half = [1, 3, 5, -1, -3, -5], Scaler(0.5, policy)
    for y in (x * half, half * x, np.array(x) * half, jnp.int32(x) * half):
        assert_array_equal(y, np.int32(expected), strict=True)
    assert jax.jit(lambda x, scaler: x * scaler)(jnp.int8(x), half).tolist() == expected
    assert quant.rounding_shift_right(x, 1, policy).tolist() == expected


@pytest.mark.parametrize("wide", [False, True], ids=["x32", "x64"])
def test_known_answers(wide, implementation):
    with jax.enable_x64(wide):
        assert [8 * Scaler(0), 8 * Scaler(-0.75), 1000 * Scaler(1e-12)] == [0, -6, 0]
        assert quant.rounding_shift_right([HIGH, LOW], 1).tolist() == [2**30, -(2**30)]
        assert 7984 * Scaler.from_params(1583594044, 9, "plus_inf") == 11
        assert 5 * Scaler.from_params(7, 10**30) == 0


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
@pytest.mark.parametrize("policy", POLICIES)
def test_random_scalers(policy, overflow, implementation):
    rng = np.random.default_rng(POLICIES.index(policy))
    for _ in range(150):
        scaler = exact.random_scaler(rng, policy)
        zero_point = int(rng.choice([0, 0, LOW, HIGH, -3]))
        x = exact.hard_inputs(rng, scaler, 67)
        expected = exact.narrowed(exact.scaled(x, scaler) + zero_point, np.int32, overflow)
        y = quant.rescale(x, scaler, zero_point=zero_point, overflow=overflow)
        assert_array_equal(y, expected, f"{scaler} + {zero_point}", strict=True)


@pytest.mark.parametrize("policy", POLICIES)
def test_scalers_that_share_a_shift(policy, implementation):
    """From 34 bits on, a CPU rounds the product's high word alone."""
    rng = np.random.default_rng(0)
    for bits in 34, 35, 47, 61, 62:
        scalers = exact.scalers_of_one_shift(rng, bits, policy)
        assert tables_of(tuple(scalers)).wrapping[1].tolist() == bits
        x = np.stack([exact.hard_inputs(rng, scaler, 48) for scaler in scalers], axis=1)
        assert_array_equal(quant.rescale(x, scalers), np.int32(exact.scaled(x, scalers)), str(bits))


@pytest.mark.parametrize("seed", range(20))
def test_each_channel_has_its_scaler_and_zero_point(seed, implementation):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 8, 21], rng.integers(1, 5)).tolist())
    axis = rng.integers(-len(shape), len(shape))
    source, dtype = WORDS[seed % 5], str(rng.choice(WORDS))
    policy, overflow = rng.choice([None, *POLICIES[:2]]), str(rng.choice(["saturate", "wrap"]))
    scalers = [exact.random_scaler(rng, policy) for _ in range(shape[axis])]
    x, zero_points = exact.draw(rng, shape, source), exact.draw(rng, shape[axis], dtype)

    def rescale(x, zero_points):
        keywords = {"axis": axis, "zero_point": zero_points, "dtype": dtype, "overflow": overflow}
        return quant.rescale(x, scalers, **keywords)

    sums = exact.scaled(np.moveaxis(x, axis, -1), scalers) + zero_points.astype(object)
    expected = np.moveaxis(exact.narrowed(sums, dtype, overflow), -1, axis)
    assert_array_equal(
        (jax.jit(rescale) if seed % 2 else rescale)(x, zero_points), expected, strict=True
    )


@pytest.mark.cover("pairs", lax=0)
@pytest.mark.parametrize("dtype", WORDS)
def test_every_shift(dtype, implementation):
    rng = np.random.default_rng(0)
    for bits in range(32):
        policy = POLICIES[bits % 6]
        scaler = Scaler(2.0**-bits, policy)
        x = exact.hard_inputs(rng, scaler, 50).astype(dtype)
        left = exact.narrowed(x.astype(object) << bits, dtype, "wrap")
        assert_array_equal(quant.shift_left(x, bits), left, strict=True)
        right = exact.scaled(x, scaler).astype(dtype)
        assert_array_equal(quant.rounding_shift_right(x, bits, policy), right, strict=True)


def gemmlowp(x, mult, shift):
    """RoundingDivideByPOT of SaturatingRoundingDoublingHighMul."""
    nudged = x * mult + (2**30 if x * mult >= 0 else 1 - 2**30)
    high = HIGH if x == mult == LOW else int(Fraction(nudged, 2**31))
    mask = 2**shift - 1
    return (high >> shift) + (high & mask > (mask >> 1) + (high < 0))


def test_gemmlowp_rounds_twice(implementation):
    def twice(x, mult, shift):
        first = quant.Scale(Scaler.from_params(mult, 0, "plus_inf"))
        return quant.apply(x, first, quant.RoundingShiftRight(shift, "away")).tolist()

    assert twice(7984, 1583594044, 9) == gemmlowp(7984, 1583594044, 9) == 12
    rng = np.random.default_rng(0)
    for mult in [LOW, HIGH, 2**30, 3 << 29, *rng.integers(2**30, HIGH, 28).tolist()]:
        shift = int(rng.integers(32))
        x = exact.hard_inputs(rng, Scaler.from_params(mult, 0), 200)
        assert twice(x, mult, shift) == [gemmlowp(each, mult, shift) for each in x.tolist()]


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64])
def test_floats_are_multiplied(dtype, implementation, x64):
    x = np.array([[1.5, -3, np.inf], [np.nan, 0.1, 7]]).astype(dtype)
    wide = x.astype(np.float64 if dtype == jnp.float64 else np.float32)
    for y, expected in (
        (x * Scaler(0.1), wide * np.float32(0.1)),
        (quant.rescale(x, [0.3, Scaler(-2)], axis=0), wide * np.float32([[0.3], [-2]])),
        (quant.shift_left(x, 3), wide * 8),
        (quant.rounding_shift_right(x, 2), wide / 4),
    ):
        assert y.dtype == dtype
        assert_array_equal(np.float64(y), np.float64(expected.astype(dtype)))
