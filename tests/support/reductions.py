"""An oracle for reductions in NumPy's widest floats, and a check of both passes against it."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.backends import run, tangent_of
from tests.support.compare import assert_rounded_once, cotangent_of

SMOOTH = ["sum", "mean", "prod", "max", "min", "norm2", "logsumexp", "var", "std", "moments"]
DISCRETE = ["argmax", "argmin", "any", "all", "count_nonzero"]
WHOLE = [f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)]
STOCK = {
    **{op: getattr(jnp, op, None) for op in SMOOTH + DISCRETE},
    "norm2": jnp.linalg.vector_norm,
    "logsumexp": jax.nn.logsumexp,
    "moments": lambda x, **keywords: (jnp.mean(x, **keywords), jnp.var(x, **keywords)),
}


def _products_of_the_others(rows):
    ones = np.ones_like(rows[..., :1])
    before = np.cumprod(np.concatenate([ones, rows[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([ones, rows[..., :0:-1]], -1), -1)
    return before * after[..., ::-1]


def _widest(x):
    return x.astype(np.float64).astype(np.longdouble)


def _as_rows(x, axes):
    moved = np.moveaxis(np.asarray(x), axes, range(-len(axes), 0))
    return np.ascontiguousarray(moved).reshape(*moved.shape[: x.ndim - len(axes)], -1)


@np.errstate(invalid="ignore", divide="ignore")
def _outcomes(op, rows):
    """For each result: its value, its derivative, and the sizes that their errors scale with."""
    count = rows.shape[-1]

    def total(terms):
        return terms.sum(-1, keepdims=True)

    if op in ("sum", "mean"):
        weights = np.ones_like(rows) / (count if op == "mean" else 1)
        return [(total(rows * weights), weights, total(abs(rows) * weights), weights)]
    if op == "prod":
        y, weights = rows.prod(-1, keepdims=True), _products_of_the_others(rows)
        return [(y, weights, y * count**0.5, weights * count**0.5)]
    if op in ("max", "min"):
        y = getattr(rows, op)(-1, keepdims=True)
        weights = (rows == y) / total(rows == y)
        return [(y, weights, 0 * y, weights)]
    if op == "norm2":
        y = np.sqrt(total(rows**2))
        weights = np.where(y == 0, 0, rows / y)
        return [(y, weights, y, weights)]
    if op == "logsumexp":
        peak = rows.max(-1, keepdims=True)
        powers = np.exp(rows - peak)
        y, weights = peak + np.log(total(powers)), powers / total(powers)
        return [(y, weights, 1 + abs(y), weights * (1 + peak - rows))]
    deviations = rows - total(rows) / count
    deviations -= total(deviations) / count
    variance = total(deviations**2) / count
    spread = np.sqrt(variance)
    sizes = (abs(deviations) + spread) / count
    if op == "std":
        slope = np.where(spread == 0, 0, 1 / spread)
        return [(spread, deviations * slope / count, spread, sizes * slope)]
    of_variance = (variance, 2 * deviations / count, variance, 2 * sizes)
    return [*_outcomes("mean", rows), of_variance] if op == "moments" else [of_variance]


def values_for(op, rng, shape, dtype, kind="smooth"):
    """Finite values whose results fit in any float type."""
    x = rng.integers(-2, 3, shape) if kind == "ties" else rng.normal(size=shape)
    if op == "prod":
        return np.asarray(np.sign(x + 0.5) * np.exp(x / math.prod(shape) ** 0.5)).astype(dtype)
    if op in ("any", "all", "count_nonzero"):
        x = np.where(rng.random(shape) < rng.choice([0.001, 0.5, 0.999]), x + 3, 0)
    return np.asarray(x + 100 * (kind == "offset")).astype(dtype)


def check_reduction(op, x, axes):
    """Checks inference and training on finite floats. `axes` is a tuple."""
    function = functools.partial(getattr(bj, op), axis=axes)
    if op in DISCRETE:
        axis = axes if "arg" not in op else axes[0] if len(axes) == 1 else None
        expected = getattr(np, op)(x.astype(np.float64), axis)
        return assert_array_equal(function(x, axis=axis), expected)

    rows = _as_rows(_widest(x), axes)
    kept, outcomes = rows.shape[:-1], _outcomes(op, rows)
    cotangents = [
        np.asarray(np.random.default_rng(seed).normal(size=kept)).astype(x.dtype)
        for seed in range(len(outcomes))
    ]

    @jax.jit
    def passes(x, cotangents):
        trained, vjp = jax.vjp(lambda x: jax.tree.leaves(function(x)), x)
        return jax.tree.leaves(function(x)), trained, *vjp(cotangents)

    inferred, trained, dx = passes(x, cotangents)
    exact, size = 0, 0
    for i, (y, weights, y_size, weight_sizes) in enumerate(outcomes):
        for actual in (inferred[i], trained[i]):
            assert actual.shape == kept
            bounds = (np.float64(each).reshape(-1) for each in (y, y_size))
            assert_rounded_once(np.asarray(actual).reshape(-1), *bounds, x.dtype)
        dy = cotangents[i].astype(np.float64)[..., None]
        exact, size = exact + dy * weights, size + abs(dy * weight_sizes)
    assert dx.shape == x.shape
    assert_rounded_once(_as_rows(dx, axes), np.float64(exact), np.float64(size), x.dtype)


def check_reduction_tangent(op, x, axes, implementation="native"):
    t, function = cotangent_of(x, x.dtype), functools.partial(getattr(bj, op), axis=axes)
    tangents = run(implementation, "baracuda_reduce_tangent", tangent_of(function), x, t)
    rows, of_t = (_as_rows(_widest(each), axes) for each in (x, t))
    for actual, (_, weights, _, sizes) in zip(
        jax.tree.leaves(tangents), _outcomes(op, rows), strict=True
    ):
        bounds = (np.float64(terms.sum(-1)) for terms in (of_t * weights, abs(of_t * sizes)))
        assert_rounded_once(actual, *map(np.asarray, bounds), x.dtype)
