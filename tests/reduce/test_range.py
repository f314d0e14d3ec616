"""Statistics neither overflow, underflow nor cancel on the way to an answer that fits."""

import decimal
from decimal import Decimal
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from numpy.testing import assert_allclose

import baracuda_jax as bj
from tests.support.programs import native_calls

pytestmark = pytest.mark.cover("pairs", lax=1)

OPS = ["mean", "var", "std", "norm2"]


def exactly(op, values):
    """The result and its gradient, as Python floats."""
    with decimal.localcontext(prec=700):
        x = [Decimal(value) for value in values]
        count, mean = len(x), sum(x) / len(x)
        variance = sum((each - mean) ** 2 for each in x) / count
        deviation, norm = variance.sqrt(), sum(each * each for each in x).sqrt()
        y, slope = {
            "mean": (mean, lambda _: 1 / Decimal(count)),
            "var": (variance, lambda each: 2 * (each - mean) / count),
            "std": (deviation, lambda each: (each - mean) / count / (deviation or 1)),
            "norm2": (norm, lambda each: each / (norm or 1)),
        }[op]
        return float(y), [float(slope(each)) for each in x]


def check_columns(op, x, y, dx):
    """Wherever the answer is a normal number, or too large to be one."""
    info = jnp.finfo(x.dtype)
    tolerance, tiny = 16 * float(info.eps) / (8 if x.itemsize == 2 else 1), float(info.tiny)
    for column, result, gradient in zip(x.T, y, dx.T, strict=True):
        expected, slopes = exactly(op, np.float64(column).tolist())
        size = np.abs(np.float64(column)).max() * (op == "mean")
        expected = np.inf if expected > float(info.max) else expected
        assert_allclose(np.float64(result), expected, tolerance, tolerance * size + 4 * tiny)
        if np.abs(slopes).max() < float(info.max):
            bound = tolerance * np.abs(slopes).max() + 4 * tiny
            assert_allclose(np.float64(gradient), slopes, tolerance, bound)


def hard_columns(length, dtype):
    rng, info = np.random.default_rng(length), jnp.finfo(dtype)
    largest, tiny = float(info.max), float(info.tiny)
    noise, first = rng.uniform(-1, 1, length), np.arange(length) == 0
    sizes = [largest, largest**0.75, largest**0.5, 2.0**38, 1, 2.0**-24, tiny**0.5, tiny * 2**30]
    return np.stack(
        [
            *(size * noise for size in sizes),
            *(size * (0.9 + noise / 16) for size in sizes),
            np.full(length, largest),
            np.where(first, -largest, largest),
            np.where(first, largest**0.6, noise),
            np.where(first, 0, noise * tiny**0.75),
            noise * np.geomspace(tiny * 2**30, largest / 2, length),
            noise * np.geomspace(largest / 2, tiny * 2**30, length),
        ],
        axis=1,
    ).astype(jnp.dtype(dtype))


def trained(function, x):
    y, pull_back = jax.vjp(function, x)
    return y, *pull_back(jnp.ones_like(y))


@pytest.mark.cover("pairs", lax=1)
@pytest.mark.parametrize(
    ("length", "dtype"),
    [(2, "float32"), (37, "bfloat16"), (37, "float64"), (1500, "float32")],
)
@pytest.mark.parametrize("op", OPS)
def test_floats_of_every_size(op, length, dtype, implementation):
    x, function = hard_columns(length, dtype), getattr(bj, op)

    @jax.jit
    def both_ways(x):
        rows = trained(partial(function, axis=1), x.T)
        return trained(partial(function, axis=0), x), (rows[0], rows[1].T)

    with jax.enable_x64(dtype == "float64"):
        for y, dx in jax.device_get(both_ways(x)):
            check_columns(op, x, y, dx)


@pytest.mark.cover("values")
@pytest.mark.parametrize("op", OPS)
def test_floats_of_every_size_on_several_devices(op, mesh):
    x = hard_columns(12, "float32")
    placed = jax.device_put(x, NamedSharding(mesh, jax.P(("a", "b"))))
    results = jax.jit(partial(trained, partial(getattr(bj, op), axis=0)))(placed)
    check_columns(op, x, *jax.device_get(results))


@pytest.mark.parametrize("size", [3e37, 1e-30])
def test_a_row_that_is_cut_into_pieces(size):
    x = (np.random.default_rng(0).uniform(0, 1, 2**19) * size).astype(np.float32)
    x[: 2**18] /= 2**20
    assert_allclose(bj.mean(x), np.float64(x).mean(), rtol=1e-6)
    assert_allclose(bj.std(x), np.float64(x).std(), rtol=1e-6)


@pytest.mark.cover("pairs", lax=0)
def test_known_answers(implementation):
    assert_allclose(bj.std([-3e20, 3e20]), 3e20, rtol=1e-6)
    assert_allclose(bj.std([-3e-30, 3e-30]), 3e-30, rtol=1e-6)
    assert_allclose(bj.mean([3e38, 3e38]), 3e38, rtol=1e-6)
    assert_allclose(bj.moments([3e38, 3e38]), [3e38, 0], rtol=1e-6)
    assert_allclose(bj.var([-1e19, 1e19] * 500), 1e38, rtol=1e-5)
    assert_allclose(bj.logsumexp([0.0, -20.0]), 2.06115e-9, rtol=5e-6)
    assert bj.var(np.int32(1700000000) + np.int32([0, 10, 20, 30])) == 125
    assert_allclose(jax.grad(lambda x: bj.moments(x)[0])(np.float32([-3e38, 3e38, 3e38])), 1 / 3)


@pytest.mark.parametrize("length", [2, 9, 300, 2**18])
def test_logsumexp_near_zero(length, implementation):
    rng = np.random.default_rng(0)
    x = rng.uniform(-40, -30, (3, length)).astype(np.float32)
    expected = []
    for row, place in zip(x, (0, length // 2, length - 1), strict=True):
        row[place] = -np.inf
        expected.append(np.log1p(np.exp(np.float64(row)).sum()))
        row[place] = 0
    assert_allclose(bj.logsumexp(x, 1), expected, rtol=1e-5)
    assert_allclose(bj.logsumexp(x.T, 0), expected, rtol=1e-5)


def test_logsumexp_near_zero_on_several_devices(mesh):
    x = jax.device_put(np.float32([-30, -30, 0, -30]), NamedSharding(mesh, jax.P("a")))
    assert_allclose(bj.logsumexp(x), 3 * np.exp(-30.0), rtol=1e-5)


def hard_integers(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[high - 30, high - 20, high - 10, high], [low, low + 1, low + 2, low + 7]]
    return np.array([*rows, [low, high, high, low + 3], [high // 3] * 4], dtype)


def check_integers(rows, run):
    mean, variance, deviation, moments = run(
        lambda x: [op(x, 1) for op in (bj.mean, bj.var, bj.std, bj.moments)]
    )
    for op, y in zip([*OPS[:3], *OPS[:2]], [mean, variance, deviation, *moments], strict=True):
        assert y.dtype == np.dtype(f"float{8 * rows.itemsize}")
        expected = [exactly(op, row)[0] for row in rows.tolist()]
        assert_allclose(y, expected, rtol=4 * np.finfo(y.dtype).eps)


@pytest.mark.cover("pairs", lax=0)
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_large_integers(dtype, implementation):
    rows = hard_integers(dtype)
    with jax.enable_x64(rows.itemsize == 8):
        check_integers(rows, lambda function: jax.jit(function)(rows))
        check_integers(rows, lambda f: jax.tree.map(lambda y: y[0], jax.vmap(f)(rows[None])))
        assert bool(native_calls(bj.var, rows)) == (implementation == "native")


def test_large_integers_on_several_devices(mesh):
    rows = hard_integers("int32")
    placed = jax.device_put(rows, NamedSharding(mesh, jax.P("a", "b")))
    check_integers(rows, lambda function: jax.jit(function)(placed))
