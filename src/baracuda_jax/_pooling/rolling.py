"""`rolling`, which is pandas' rolling window."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
import math
from typing import Any, Literal, SupportsIndex, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from baracuda_jax._core import options
from baracuda_jax._core.arguments import FLOAT_TYPES, MAX_SIZE, Argument
from baracuda_jax._core.autodiff import differentiable_in_all
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._pooling.any_axes import in_kernel_layout, with_whole_axes
from baracuda_jax._pooling.dispatch import pool_by_spec
from baracuda_jax._pooling.specs import PoolSpec, Reducer
from baracuda_jax._pooling.windows import MAX_TAPS, Axis, Windows
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES, inexact
from baracuda_jax._reduction.integers import exact_parts
from baracuda_jax._reduction.request import one_axis
from baracuda_jax._rolling import statistics
from baracuda_jax._rolling.primitives import rolling_p
from baracuda_jax._rolling.specs import Reach, RollingSpec

RollingOp = Literal["sum", "mean", "min", "max", "var", "std"]

_MOST_COUNTED = 2**24  # exactly, in float32


def _pooled(spec: RollingSpec, x: jax.Array) -> jax.Array:
    """The extreme as a pool, which knows each window's winner."""
    length = x.shape[spec.reach.axis]
    if jax.export.is_symbolic_dim(length):
        raise ValueError(
            f'rolling: x must have a constant size along axis for the derivative of "{spec.op}"; '
            f"got shape {x.shape}"
        )
    _, before, after, _ = spec.reach.within(length)
    own = Axis(length, length, before + after + 1, pad_low=before, pad_high=after)
    geometry = tuple(own if i == spec.reach.axis else None for i in range(-x.ndim, 0))

    def run(x: jax.Array, windows: Windows) -> Any:
        return pool_by_spec(PoolSpec(windows, Reducer(spec.op, False), x.dtype, x.dtype), x)

    y: jax.Array = in_kernel_layout(run, x, geometry)
    return y


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _extreme(spec: RollingSpec, native: bool, x: jax.Array) -> jax.Array:
    y: jax.Array = rolling_p.bind(x, spec=spec, native=native)[0]
    return y


@_extreme.defjvp
def _extreme_jvp(spec: RollingSpec, native: bool, primals: Any, tangents: Any) -> Any:
    y = _extreme(spec, native, *primals)
    with options.options(implementation="native" if native else "lax", autodiff="primitive"):
        tangent = jax.jvp(functools.partial(_pooled, spec), primals, tangents)[1]
    return y, jnp.where(jnp.isnan(y), 0, tangent)


def _of_parts(spec: RollingSpec, native: bool, *parts: jax.Array) -> list[jax.Array]:
    spec = spec._replace(dtype=statistics.result_type(parts[0], spec.dtype))
    if spec.op == "spread":
        return [statistics.spread_of_parts(spec, (spec.reach,), native, parts)]
    if spec.op in ("max", "min"):
        return [_extreme(spec, native, *parts)]
    if len(parts) == 1:
        return list(statistics.sum_or_mean(spec, native, *parts))
    sums = spec._replace(op="sum", results=2)
    (high, count), (low, _) = (statistics.sum_or_mean(sums, native, each) for each in parts)
    return [(high + low) / count if spec.op == "mean" else high + low]


@functools.partial(jax.jit, static_argnums=0)
def _roll(spec: RollingSpec, x: jax.Array) -> jax.Array:
    if x.size == 0:
        return x.astype(spec.dtype)
    sharding, run = jax.typeof(x).sharding, options.uses_native_kernels()
    x = with_whole_axes(x, [i == spec.reach.axis for i in range(-x.ndim, 0)])
    with jax.enable_x64(x.dtype not in FLOAT_TYPES or jax.enable_x64.value):
        parts = [x.astype(spec.dtype)] if spec.op in ("max", "min") else exact_parts(x)
        [y] = differentiable_in_all(parts, functools.partial(_of_parts, spec, run))
        y = y.astype(spec.dtype)
    return jax.sharding.reshard(y, sharding) if sharding.spec[spec.reach.axis] else y


def _fewest_values(min_periods: Any, window: int, x: jax.Array, axis: int) -> int:
    argument = Argument("rolling", "min_periods", window if min_periods is None else min_periods)
    fewest, length = argument.bounded(0, window), x.shape[axis]
    is_reached = jax.export.is_symbolic_dim(length) or fewest <= length
    if fewest > _MOST_COUNTED and is_reached and inexact(x.dtype) != np.float64:
        raise ValueError(
            argument.must_be(f"at most 2**24 for x of {x.dtype}. It defaults to window")
        )
    return fewest if is_reached else 2 * MAX_SIZE


@naming_our_keywords
def rolling(
    x: ArrayLike,
    op: RollingOp,
    window: SupportsIndex,
    *,
    axis: SupportsIndex = -1,
    center: bool = False,
    min_periods: SupportsIndex | None = None,
    ddof: float = 0,
) -> jax.Array:
    """Takes a statistic of the window that ends at each position, like pandas' `rolling`.

    NaN is skipped, and infinities are numbers. A value that has left the window leaves no trace,
    and the time does not grow with the window. A NaN result, or a `"std"` of 0, sends no gradient.

    Args:
      x: floats, or integers or bools, which give floats.
      op: `"sum"`, `"mean"`, `"min"`, `"max"`, `"var"` or `"std"`.
      window: the number of positions in a window. It may be longer than the axis.
      axis: the axis along which the window rolls.
      center: put each result in the middle of its window. An even window then has one more
        position before the result than after it.
      min_periods: a window with fewer values gives NaN. By default it is `window`.
      ddof: a variance divides by the number of values minus this. The default in pandas is 1.

    Returns:
      An array with the shape of `x`.
    """
    x = Argument("rolling", "x", x).array(REDUCIBLE_TYPES)
    name = Argument("rolling", "op", op).choice(get_args(RollingOp))
    if x.ndim == 0:
        raise ValueError("rolling: x must have at least one axis; got shape ()")
    width = Argument("rolling", "window", window).bounded(1, MAX_TAPS)
    own = one_axis(Argument("rolling", "axis", axis), axis, x.shape) - x.ndim
    after = (width - 1) // 2 if Argument("rolling", "center", center).flag() else 0
    fewest = max(_fewest_values(min_periods, width, x, own), int(name != "sum"))
    spec = RollingSpec(name, Reach(own, width - 1 - after, after), inexact(x.dtype), 1, fewest)

    argument = Argument("rolling", "ddof", ddof)
    correction = argument.finite()
    if name in ("var", "std"):
        fewest = max(fewest, math.floor(min(correction, 2 * MAX_SIZE)) + 1)
        spec = spec._replace(op="spread", min_count=fewest, ddof=correction, root=name == "std")
    elif correction != 0:
        raise ValueError(argument.must_be(f'0 for op "{name}", because only a variance has one'))
    y: jax.Array = _roll(spec, x)
    return y
