"""The reduction primitives in `jax.lax` operations, for platforms without native kernels.

The derivatives read only `x`, so that they can be differentiated again. The stats that the forward
pass returns here are zeros, which nothing reads.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._reduction.specs import VARIANCE_OPS, ReduceSpec


class _Rows:
    """The input, converted to the accumulator's float type. Its reductions keep their axes."""

    def __init__(self, spec: ReduceSpec, x: jax.Array) -> None:
        self.spec = spec
        self.x = x.astype(spec.float_accumulator)
        self.axes = tuple(x.ndim + axis for axis in spec.axes)
        self.count = jnp.asarray(spec.num_reduced, self.x.dtype)
        self.dof = jnp.where(self.count > spec.ddof, self.count - spec.ddof, jnp.nan)

    def sum(self, terms: jax.Array) -> jax.Array:
        return terms.sum(self.axes, keepdims=True)

    def _peak(self, values: jax.Array, low: Any, high: Any) -> jax.Array:
        peak = lax.stop_gradient(values).max(self.axes, keepdims=True, initial=-jnp.inf)
        return peak.clip(low, high)

    def extreme(self, op: str) -> jax.Array:
        """The maximum or minimum. NaN is put back, as XLA's CPU code can lose it on a long axis."""
        extreme = jnp.expand_dims(_LAX_OPS[op](self.x, self.axes), self.axes)
        return jnp.where(jnp.isnan(self.x).any(self.axes, keepdims=True), jnp.nan, extreme)

    def product(self) -> jax.Array:
        """Multiplies mantissas and adds exponents, so that no partial product overflows."""
        identity = self.x.dtype.type(1), self.x.dtype.type(0)
        mantissa, exponent = lax.reduce(factor_parts(self.x), identity, times, self.axes)
        return jnp.expand_dims(ldexp(mantissa, exponent), self.axes)

    def products_of_the_others(self) -> jax.Array:
        """For each element, the product of all the others, which is the gradient of a product.

        It never divides, so its own derivatives are right at zeros too.
        """
        last = range(self.x.ndim - len(self.axes), self.x.ndim)
        moved = jnp.moveaxis(self.x, self.axes, last)
        padding = [(0, 0)] * last[0] + [(1, 1)]
        flat = jnp.pad(lax.collapse(moved, last[0]), padding, constant_values=1)
        # Powers of two are taken out so that every running product stays near 1.
        logs = jnp.nan_to_num(jnp.log2(abs(lax.stop_gradient(flat))), posinf=0, neginf=0)
        running = lax.cumsum(logs, last[0]).round()
        exponents = running - jnp.pad(running, padding)[..., :-2]
        flat = ldexp(flat, -exponents)
        before, after = lax.cumprod(flat, last[0]), lax.cumprod(flat, last[0], reverse=True)
        others = before[..., :-2] * after[..., 2:]
        others = ldexp(others, running[..., -1:] - exponents[..., 1:-1])
        return jnp.moveaxis(others.reshape(moved.shape), last, self.axes)

    def norm(self) -> tuple[jax.Array, jax.Array]:
        """The norm and its gradient."""
        tiny = np.finfo(self.x.dtype).tiny
        unit = self._peak(abs(self.x), tiny, 1 / tiny)
        root, slope = _root(self.sum((self.x / unit) ** 2))
        return root * unit, self.x / unit * slope

    def log_sum_exp(self) -> tuple[jax.Array, jax.Array]:
        """Returns the result and its gradient.

        The largest term, which is 1, is left to `log1p`, so that small terms keep their digits.
        """
        info = np.finfo(self.x.dtype)
        x = computed_once(self.x)
        peak = self._peak(x, info.min, info.max)
        powers, is_peak = jnp.exp(x - peak), (x == peak).astype(x.dtype)
        rest = self.sum(powers - is_peak) + (self.sum(is_peak) - 1)
        return peak + jnp.log1p(rest), powers / jnp.where(rest == -1, 1, 1 + rest)

    def mean(self) -> jax.Array:
        """Where the plain sum overflows, a sum of scaled-down elements is used."""
        unit, largest = huge(self.x.dtype), np.finfo(self.x.dtype).max
        plain, scaled = self.sum(self.x), self.sum(self.x / unit) / self.count
        rescaled = jnp.where(jnp.isinf(scaled), scaled, (scaled * unit).clip(-largest, largest))
        return jnp.where(jnp.isfinite(plain), plain / self.count, rescaled)

    def deviations(self) -> tuple[jax.Array, jax.Array]:
        """Returns `(x - mean) / unit` and `unit`, a power of two near the largest magnitude."""
        tiny = np.finfo(self.x.dtype).tiny
        low, high = -self._peak(-self.x, None, None), self._peak(self.x, None, None)
        unit = binade(jnp.fmax(-low, high).clip(tiny, 1 / tiny))
        scaled = self.x / unit
        # A rough mean is subtracted first. It is clamped to the range of the elements, so that the
        # deviations of a constant are exactly 0.
        rough = self.sum(lax.stop_gradient(scaled)) / self.count
        shifted = scaled - jnp.fmin(jnp.fmax(rough, low / unit), high / unit)
        return shifted - self.sum(shifted) / self.count, unit

    def scaled_variance(self) -> tuple[jax.Array, jax.Array]:
        """Returns `variance / unit**2` and `unit`."""
        deviations, unit = self.deviations()
        return self.sum(deviations**2) / self.dof, unit

    def variance(self) -> jax.Array:
        scaled, unit = self.scaled_variance()
        return scaled * unit * unit

    def standard_deviation(self) -> jax.Array:
        scaled, unit = self.scaled_variance()
        return jnp.sqrt(scaled) * unit


def _divided_by_one(x: jax.Array) -> jax.Array:
    """XLA repeats no division. The select keeps it from dropping this one."""
    return x / jnp.where(x == x, jnp.ones_like(x), 2)


def computed_once(x: Any) -> Any:
    """For floats that are compared with their own extreme.

    XLA would compute them for each use, and may round them differently, so that none is equal.
    """
    if jax.__version_info__ < (0, 11, 2):  # on a CPU, its XLA drops barriers before it fuses
        x = jax.tree.map(
            lambda each: lax.platform_dependent(each, cpu=_divided_by_one, default=lambda x: x), x
        )
    return lax.optimization_barrier(x)


def huge(dtype: Any) -> float:
    """Returns about the square root of the largest float: `kHuge` of ffi/base/floats.h."""
    return float(2.0 ** (np.finfo(dtype).maxexp // 2))


def binade(x: jax.Array) -> jax.Array:
    """The largest power of two that is at most a positive, normal x."""
    bits = lax.bitcast_convert_type(x, np.dtype(f"int{8 * x.dtype.itemsize}"))
    fraction = np.finfo(x.dtype).nmant
    return lax.bitcast_convert_type(bits >> fraction << fraction, x.dtype)


def inverse_of_binade(unit: jax.Array) -> jax.Array:
    """Exact, which a GPU's division is not."""
    integers = np.dtype(f"int{8 * unit.dtype.itemsize}")
    two = 2 * np.ones((), unit.dtype).view(integers)
    return lax.bitcast_convert_type(two - lax.bitcast_convert_type(unit, integers), unit.dtype)


def within_range(mean: jax.Array, unit: Any) -> jax.Array:
    """A mean lies among its elements, so only rounding could make a finite one overflow."""
    largest = np.finfo(mean.dtype).max
    return jnp.where(jnp.isfinite(mean), (mean * unit).clip(-largest, largest), mean)


def factor_parts(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns mantissas and exponents, for `times`. Subnormal numbers count as 0."""
    mantissas, exponents = jnp.frexp(jnp.where(abs(x) < np.finfo(x.dtype).tiny, 0 * x, x))
    return mantissas, exponents.astype(x.dtype)


def times(a: Any, b: Any) -> Any:
    mantissa = a[0] * b[0]
    doublings = (abs(mantissa) < 0.5).astype(mantissa.dtype)
    return mantissa * (1 + doublings), a[1] + b[1] - doublings


def ldexp(x: jax.Array, times: jax.Array) -> jax.Array:
    """Returns `x * 2**times` for any whole `times`. It is linear in `x`, at 0 too."""
    limit = 2 * np.finfo(x.dtype).maxexp - 4
    times = times.clip(-limit, limit).astype(jnp.int32)
    one = jnp.ones((), x.dtype)
    return x * jnp.ldexp(one, times // 2) * jnp.ldexp(one, times - times // 2)


def _root(square: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The square root and one over it. At 0, both are 0 and have no gradient."""
    is_zero = square == 0
    root = jnp.sqrt(jnp.where(is_zero, 1, square))
    return jnp.where(is_zero, 0, root), jnp.where(is_zero, 0, 1 / root)


_FLOAT_OPS: dict[str, Callable[[_Rows], list[jax.Array]]] = {
    "sum": lambda rows: [rows.sum(rows.x)],
    "mean": lambda rows: [rows.mean()],
    "prod": lambda rows: [rows.product()],
    "max": lambda rows: [rows.extreme("max")],
    "min": lambda rows: [rows.extreme("min")],
    "norm2": lambda rows: [rows.norm()[0]],
    "logsumexp": lambda rows: [rows.log_sum_exp()[0]],
    "var": lambda rows: [rows.variance()],
    "std": lambda rows: [rows.standard_deviation()],
    "moments": lambda rows: [rows.mean(), rows.variance()],
}
_LAX_OPS: dict[str, Callable[..., jax.Array]] = {
    "sum": lax.reduce_sum,
    "prod": lax.reduce_prod,
    "max": lax.reduce_max,
    "min": lax.reduce_min,
    "and": lax.reduce_and,
    "or": lax.reduce_or,
}
_NONZERO_OPS = {"all": "and", "any": "or", "count_nonzero": "sum"}


def _results(spec: ReduceSpec, x: jax.Array) -> list[jax.Array]:
    if spec.op in _FLOAT_OPS and jnp.issubdtype(spec.output_dtype, jnp.floating):
        return _FLOAT_OPS[spec.op](_Rows(spec, x))
    axes = [x.ndim + axis for axis in spec.axes]
    if spec.op in ("argmax", "argmin"):
        flat = lax.collapse(x, axes[0], axes[-1] + 1)
        y = getattr(lax, spec.op)(flat, axes[0], spec.output_dtype)
        is_nan = jnp.isnan(flat)  # on a GPU, XLA may pick any of them
        y = lax.select(is_nan.any(axes[0]), lax.argmax(is_nan, axes[0], spec.output_dtype), y)
    else:
        x = x != x.dtype.type(0) if spec.op in _NONZERO_OPS else x
        y = _LAX_OPS[_NONZERO_OPS.get(spec.op, spec.op)](x.astype(spec.output_dtype), axes)
    return [lax.expand_dims(y, axes)]


def reduce(spec: ReduceSpec, x: jax.Array) -> list[jax.Array]:
    results = [y.astype(spec.output_dtype) for y in _results(spec, x)]
    if spec.saves_stats:
        zeros = jnp.zeros_like(results[0], spec.float_accumulator)
        results.append(jnp.stack([zeros] * spec.num_stats, -1))
    return results


def _extreme_weights(rows: _Rows, op: str) -> list[jax.Array]:
    x = computed_once(lax.stop_gradient(rows.x))
    extreme = _Rows(rows.spec, x).extreme(op)
    ties = (x == extreme).astype(x.dtype)
    return [jnp.where(jnp.isnan(extreme), jnp.nan, ties / rows.sum(ties))]


def _variance_weights(rows: _Rows) -> jax.Array:
    deviations, unit = rows.deviations()
    return 2 * (deviations / rows.dof) * unit


def _deviation_weights(rows: _Rows) -> jax.Array:
    return rows.deviations()[0] / rows.dof * _root(rows.scaled_variance()[0])[1]


# The derivative of each result with respect to each of its elements. Linear ops need none.
_WEIGHTS: dict[str, Callable[[_Rows], list[jax.Array]]] = {
    "max": lambda rows: _extreme_weights(rows, "max"),
    "min": lambda rows: _extreme_weights(rows, "min"),
    "prod": lambda rows: [rows.products_of_the_others()],
    "norm2": lambda rows: [rows.norm()[1]],
    "logsumexp": lambda rows: [rows.log_sum_exp()[1]],
    "var": lambda rows: [_variance_weights(rows)],
    "std": lambda rows: [_deviation_weights(rows)],
    "moments": lambda rows: [1 / rows.count, _variance_weights(rows)],
}


def tangent(spec: ReduceSpec, t: jax.Array, x: jax.Array, stats: jax.Array) -> list[jax.Array]:
    t, all_weights = t.astype(spec.float_accumulator), _WEIGHTS[spec.op](_Rows(spec, x))
    if spec.op in ("max", "min"):  # an element that is not the extreme may have an infinite tangent
        t = jnp.where(all_weights[0] == 0, 0, t)
    if spec.op == "prod":  # the weight of an element with no tangent may overflow
        all_weights = [jnp.where((t == 0) & jnp.isinf(all_weights[0]), 0, all_weights[0])]
    tangents = [t] * len(all_weights)
    if spec.op in VARIANCE_OPS:  # the last weights add up to 0, and would cancel
        tangents[-1] = t - t.mean(spec.axes, keepdims=True)
    sums = [each.sum(spec.axes, keepdims=True) for each in map(jnp.multiply, all_weights, tangents)]
    return [each.astype(spec.output_dtype) for each in sums]


def backward(spec: ReduceSpec, *operands: jax.Array) -> list[jax.Array]:
    dy = [each.astype(spec.float_accumulator) for each in operands[: spec.num_results]]
    if spec.num_stats:
        weights = _WEIGHTS[spec.op](_Rows(spec, operands[spec.num_results]))
        first, *others = map(jnp.multiply, dy, weights)
        dx = sum(others, first)
    else:
        per_element = dy[0] / jnp.asarray(spec.num_reduced if spec.op == "mean" else 1, dy[0].dtype)
        dx = jnp.broadcast_to(per_element, spec.input_shape(operands[0].shape))
    return [dx.astype(spec.input_dtype)]
