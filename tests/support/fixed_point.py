"""An exact oracle for fixed-point arithmetic and chains of steps, and random chains."""

import functools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np

from baracuda_jax import quant

POLICIES = ["zero", "away", "minus_inf", "plus_inf", "even", "odd"]
WORDS = ["int8", "uint8", "int16", "uint16", "int32"]
ADDITIONS = quant.Add, quant.Sub, quant.SubFrom, quant.AddOuter, quant.AddMatMul
LOW, HIGH = -(2**31), 2**31 - 1


def value_of(scaler):
    if scaler.mult is None:
        return Fraction(2) ** -scaler.shift
    return scaler.mult * Fraction(2) ** -(31 + scaler.shift)


def rounded(value, policy):
    below = math.floor(value)
    if value - below != Fraction(1, 2):
        return round(value)
    preference = {
        "zero": abs,
        "away": lambda n: -abs(n),
        "minus_inf": lambda n: n,
        "plus_inf": lambda n: -n,
        "even": lambda n: n % 2,
        "odd": lambda n: 1 - n % 2,
    }[policy]
    return min(below, below + 1, key=preference)


def narrowed(numbers, dtype, overflow="saturate"):
    """Python integers, of any size."""
    numbers, limits = np.asarray(numbers, object), np.iinfo(dtype)
    if overflow == "wrap":
        return np.asarray((numbers - limits.min) % 2**limits.bits + limits.min).astype(dtype)
    return np.asarray(np.clip(numbers, limits.min, limits.max)).astype(dtype)


def scaled(x, scalers):
    """Python integers. `scalers` is one, or an array that broadcasts."""
    one = np.frompyfunc(lambda x, s: rounded(int(x) * value_of(s), s.rounding), 2, 1)
    return one(np.asarray(x), np.asarray(scalers, object))


def random_scaler(rng, policy=None):
    policy = policy or str(rng.choice(POLICIES))
    sign = int(rng.choice([1, 1, -1]))
    kind = rng.integers(5)
    if kind == 0:  # few bits, and so many ties
        scale = sign * int(rng.integers(16)) * 2.0 ** -int(rng.integers(-2, 12))
        return quant.Scaler(scale, policy)
    if kind == 1:
        return quant.Scaler(sign * 2.0 ** rng.uniform(-36, 36), policy)
    if kind == 2:
        return quant.Scaler(sign * 2.0 ** int(rng.integers(-34, 35)), policy)
    mult = rng.choice([LOW, HIGH, LOW + 1, 1, 3, rng.integers(LOW, HIGH), rng.integers(LOW, HIGH)])
    return quant.Scaler.from_params(mult, rng.integers(-36, 36), policy)


def scalers_of_one_shift(rng, bits, policy):
    """Multiples of 2**-bits. Those that end in zeros have ties."""
    drawn = [int(rng.integers(LOW, HIGH)) >> zeros << zeros for zeros in range(30)]
    mults = [0, 1, -1, HIGH, LOW, 2**30, -(2**30), *drawn]
    return [quant.Scaler.from_params(mult, bits - 31, policy) for mult in mults]


def hard_inputs(rng, scaler, count):
    """The ends of int32, ties and their neighbours, and numbers of every size."""
    tie = value_of(scaler).denominator // 2
    ties = [odd * tie + step for odd in range(-7, 8, 2) for step in (-1, 0, 1)]
    special = [x for x in (LOW, LOW + 1, HIGH, -2, -1, 0, 1, 2, *ties) if LOW <= x <= HIGH]
    drawn = rng.integers(LOW, HIGH, count) >> rng.integers(0, 31, count)
    return np.int32([*special, *drawn][:count])


def is_float(array):
    return jnp.issubdtype(np.asarray(array).dtype, jnp.floating)


def wide(array):
    return np.asarray(array).astype(np.float64 if is_float(array) else np.int64)


def unbounded(array):
    """Python's integers, or float64."""
    return wide(array) if is_float(array) else np.asarray(array).astype(object)


def _after(step, acc):
    def times(scalers):
        if is_float(acc):
            return acc * np.vectorize(lambda s: s.scale)(np.asarray(scalers, object))
        return scaled(acc, scalers)

    match step:
        case quant.Add(v):
            return acc + unbounded(v)
        case quant.Sub(v):
            return acc - unbounded(v)
        case quant.SubFrom(v):
            return unbounded(v) - acc
        case quant.Mul(v):
            return acc * unbounded(v)
        case quant.Min(v):
            return np.minimum(acc, unbounded(v))
        case quant.Max(v):
            return np.maximum(acc, unbounded(v))
        case quant.AddOuter(rows, cols):
            return acc + np.outer(unbounded(rows), unbounded(cols))
        case quant.AddMatMul(a, b):
            return acc + unbounded(product(a, b))
        case quant.ShiftLeft(bits):
            return acc * 2**bits
        case quant.RoundingShiftRight(bits, rounding):
            return times(quant.Scaler(2.0**-bits, rounding))
        case quant.Scale(scaler):
            return times(scaler)


def product(a, b, a_zero_point=0, b_zero_point=0):
    """Doubles hold every sum of these bytes exactly, and NumPy multiplies them far faster."""
    exact = np.float64(wide(a) - a_zero_point) @ np.float64(wide(b) - b_zero_point)
    return exact if is_float(a) else exact.astype(np.int64)


def chain(acc, steps, dtype=None, overflow="saturate"):
    """In float64, or in `dtype` for integers."""
    if is_float(acc):
        return functools.reduce(lambda acc, step: _after(step, acc), steps, wide(acc))
    acc, is_exact = unbounded(acc), overflow == "saturate"
    for step in steps:
        if overflow == "wrap":
            acc = unbounded(narrowed(acc, np.int32, overflow))
        acc = np.asarray(_after(step, acc), object)
        is_exact = is_exact and isinstance(step, ADDITIONS)
        if not is_exact:
            acc = unbounded(narrowed(acc, np.int32, overflow))
    return narrowed(acc, dtype or np.int32, overflow)


def draw(rng, shape, dtype):
    if jnp.issubdtype(dtype, jnp.floating):
        return rng.normal(size=shape).astype(jnp.dtype(dtype))
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.asarray(values >> rng.integers(0, 24) if limits.bits == 32 else values, dtype)


def random_steps(rng, shape, floats=None):
    """For a result of that shape. `floats` lists the values' types, if they are not integers."""
    *_, m, n = shape

    def array(shape, types=WORDS):
        return draw(rng, shape, str(rng.choice(floats or types)))

    def value():
        some = tuple(size if rng.random() < 0.5 else 1 for size in shape)
        return array([(), (m, 1), (n,), (m, n), shape, some][rng.integers(6)])

    def scaler(policy):
        return quant.Scaler(rng.normal()) if floats else random_scaler(rng, policy)

    def step():
        kind, k, bits = rng.integers(13), rng.integers(1, 70), rng.integers(4 if floats else 32)
        policy = rng.choice([None, *POLICIES])
        if kind < 6:
            kinds = [quant.Add, quant.Sub, quant.SubFrom, quant.Mul, quant.Min, quant.Max]
            return kinds[kind](value())
        if kind == 6:
            return quant.AddOuter(array((m,)), array((n,)))
        if kind == 7:
            batch = shape[:-2] if rng.random() < 0.3 else ()
            return quant.AddMatMul(array((m, k), WORDS[:2]), array((*batch, k, n), WORDS[:2]))
        if kind == 8:
            return quant.ShiftLeft(bits)
        if kind == 9:
            return quant.RoundingShiftRight(bits, policy or "even")
        return quant.Scale(scaler(policy) if kind == 10 else [scaler(policy) for _ in range(n)])

    return [step() for _ in range(rng.integers(7))]
