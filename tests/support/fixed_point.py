"""An exact oracle for fixed-point arithmetic and chains of steps, and random chains."""

import functools
import itertools
import math
from fractions import Fraction

import jax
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


def as_float32(integers):
    """Rounds once. NumPy would round an integer beyond 2**53 to float64 first."""

    def one(n):
        unit = 2 ** max(n.bit_length() - 24, 0)
        return float(round(Fraction(n, unit)) * unit)

    return np.asarray(np.frompyfunc(one, 1, 1)(unbounded(integers))).astype(np.float32)


def _float_scaled(acc, scale):
    with np.errstate(over="ignore", invalid="ignore"):
        return as_float32(acc) * np.asarray(scale, np.float32)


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
            return acc * (2 ** np.asarray(bits, np.int64)).astype(acc.dtype)
        case quant.RoundingShiftRight(bits, rounding):
            return times(np.frompyfunc(lambda n: quant.Scaler(2.0**-n, rounding), 1, 1)(bits))
        case quant.Scale(scaler):
            return times(scaler)
        case quant.FloatScale(scale) if is_float(acc):
            return acc * np.asarray(scale, np.float32)
        case quant.FloatScale(scale):  # NaN gives 0, and infinity the largest float32
            return np.frompyfunc(round, 1, 1)(wide(np.nan_to_num(_float_scaled(acc, scale))))


def _after_in_float32(step, acc):
    """Rounding a sum or a product to float64 first does not change its nearest float32."""
    step = jax.tree.map(np.float32, step)
    if isinstance(step, quant.AddOuter):
        step = quant.Add(np.outer(step.rows, step.cols))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(_after(step, wide(acc))).astype(np.float32)


def product(a, b, a_zero_point=0, b_zero_point=0):
    """Doubles hold every sum of these bytes exactly, and NumPy multiplies them far faster."""
    exact = np.float64(wide(a) - a_zero_point) @ np.float64(wide(b) - b_zero_point)
    return exact if is_float(a) else exact.astype(np.int64)


def chain(acc, steps, dtype=None, overflow="saturate"):
    """In float64 for floats. Integers give `dtype`, by way of float32 if that is a float."""
    if is_float(acc):
        return functools.reduce(lambda acc, step: _after(step, acc), steps, wide(acc))
    acc, is_exact = unbounded(acc), overflow == "saturate"
    for place, step in enumerate(steps):
        if overflow == "wrap":
            acc = unbounded(narrowed(acc, np.int32, overflow))
        if isinstance(step, quant.FloatScale) and jnp.issubdtype(dtype or np.int32, jnp.floating):
            floats = _float_scaled(acc, step.scale)
            for later in steps[place + 1 :]:
                floats = _after_in_float32(later, floats)
            with np.errstate(over="ignore"):
                return floats.astype(jnp.dtype(dtype))
        acc = np.asarray(_after(step, acc), object)
        is_exact = is_exact and isinstance(step, ADDITIONS)
        if not is_exact:
            acc = unbounded(narrowed(acc, np.int32, overflow))
    return narrowed(acc, dtype or np.int32, overflow)


def _margins(padding, size, span, stride):
    if not isinstance(padding, str):
        return np.broadcast_to(padding, 2).tolist()
    total = 0 if padding == "VALID" else max((-(-size // stride) - 1) * stride + span - size, 0)
    halves = [total // 2, total - total // 2]
    return halves[::-1] if padding == "SAME_LOWER" else halves


def _places(size, window, stride, padding, dilation):
    """The index of each tap (the rows) of each window (the columns), or `size` in the padding."""
    span = (window - 1) * dilation + 1
    low, high = _margins(padding, size, span, stride)
    starts = np.arange(-low, size + high - span + 1, stride)
    places = np.add.outer(np.arange(window) * dilation, starts)
    return np.where((places >= 0) & (places < size), places, size)


def convolution(
    x,
    w,
    *steps,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    channels_last=False,
    x_zero_point=0,
    w_zero_point=0,
    dtype=None,
    overflow="saturate",
):
    """Takes the arguments of `quant.conv`, with plain weights."""
    rank = np.ndim(w) - 2
    if not channels_last:
        x, w = np.moveaxis(x, -1 - rank, -1), np.moveaxis(w, (0, 1), (-1, -2))
    x = np.pad(
        wide(x) - wide(x_zero_point), [(0, 0)] * (x.ndim - rank - 1) + [(0, 1)] * rank + [(0, 0)]
    )
    w = wide(w) - wide(w_zero_point)
    *window, inputs, outputs = w.shape
    settings = (
        [each] * rank if np.isscalar(each) else each for each in (stride, padding, dilation)
    )
    places = list(map(_places, [size - 1 for size in x.shape[-1 - rank : -1]], window, *settings))
    acc = np.zeros((*x.shape[: -1 - rank], *(each.shape[1] for each in places), outputs), np.int64)
    for tap in itertools.product(*map(range, window)):
        under = x[..., *np.ix_(*(each[i] for each, i in zip(places, tap, strict=True))), :]
        grouped = under.reshape(*under.shape[:-1], groups, inputs)
        weights = w[tap].reshape(inputs, groups, outputs // groups)
        acc += np.einsum("...gi,igo->...go", grouped, weights).reshape(acc.shape)
    if channels_last:
        return chain(acc, steps, dtype, overflow)

    def with_channels_last(v):
        if np.ndim(v) <= 1:
            return v
        return np.moveaxis(np.expand_dims(v, tuple(range(acc.ndim - np.ndim(v)))), -1 - rank, -1)

    y = chain(acc, jax.tree.map(with_channels_last, steps), dtype, overflow)
    return np.moveaxis(y, -1, -1 - rank)


def draw(rng, shape, dtype):
    if jnp.issubdtype(dtype, jnp.floating):
        return rng.normal(size=shape).astype(jnp.dtype(dtype))
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.asarray(values >> rng.integers(0, 24) if limits.bits == 32 else values, dtype)


def random_scales(rng, shape):
    """Float32 of either sign. Those with few bits give many ties."""
    digits = rng.choice([1, 3, rng.uniform(1, 2), rng.uniform(-2, 2)], shape)
    return np.asarray(digits * 2.0 ** rng.integers(-14, 2, shape), np.float32)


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
        kind, k = rng.integers(15), rng.integers(1, 70)
        bits = rng.integers(4 if floats else 32, size=rng.choice([None, n]))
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
        if kind >= 13:
            return quant.FloatScale(random_scales(rng, value().shape))
        return quant.Scale(scaler(policy) if kind == 10 else [scaler(policy) for _ in range(n)])

    return [step() for _ in range(rng.integers(7))]
