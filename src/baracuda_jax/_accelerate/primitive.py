"""The primitive that stands in for a window reduction, or for its gradient.

It is lowered to the kernels or to the original, by `rule.py`. That waits until the platform is
known and `vmap` has added its axes. A derivative of a max or a min always takes the kernels.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from baracuda_jax._accelerate import rule
from baracuda_jax._core.autodiff import nonzero, partial_jvp
from baracuda_jax._core.options import options
from baracuda_jax._core.primitive import (
    PLATFORMS,
    define_evaluation,
    define_lowering,
    mapped_at_front,
)
from baracuda_jax._pooling.folding import Geometry, input_shape, output_shape, pool_transposed
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.windows import Axis

_ORIGINALS = {"sum": (0, jax.lax.add), "max": (-np.inf, jax.lax.max), "min": (np.inf, jax.lax.min)}


class StandIn(NamedTuple):
    op: str
    geometry: Geometry
    is_gradient: bool
    is_forced: bool
    is_trained: bool  # the program also holds the gradient of this max or min
    channels: int | None  # an axis, from the end, to move last around the kernels

    def pays(self, platform: str, shape: Sequence[Any], dtype: Any) -> bool:
        """For an input of this shape and type."""
        if platform not in PLATFORMS:
            return False
        trains = self.is_gradient or self.is_trained
        return self.is_forced or rule.pays(platform, self.op, self.geometry, trains, shape, dtype)


def _original(spec: StandIn, x: jax.Array) -> jax.Array:
    axes = [axis or Axis(1, 1) for axis in spec.geometry]
    y: jax.Array = jax.lax.reduce_window(
        x,
        *_ORIGINALS[spec.op],
        [axis.window for axis in axes],
        [axis.stride for axis in axes],
        [(axis.pad_low, axis.pad_high) for axis in axes],
        window_dilation=[axis.dilation for axis in axes],
    )
    return y


def _native(spec: StandIn, x: jax.Array) -> jax.Array:
    order = list(range(x.ndim))
    if spec.channels:
        order.append(order.pop(spec.channels))
    with options(implementation="native", autodiff="primitive"):
        return pool_transposed(order, x, spec.geometry, Reducer(spec.op), x.dtype)


def _result_types(first: Any, *_: Any, spec: StandIn) -> list[Any]:
    shape = (input_shape if spec.is_gradient else output_shape)(spec.geometry, first.shape)
    return [first.update(shape=shape)]


def _run(spec: StandIn, is_native: bool, *operands: jax.Array) -> list[jax.Array]:
    pool = functools.partial(_native if is_native else _original, spec)
    if not spec.is_gradient:
        # XLA merges a forward pass that saves its winners with the one that the gradient makes.
        return [jax.vjp(pool, *operands)[0] if spec.is_trained else pool(*operands)]
    dy, *x = operands
    if x:
        return list(jax.vjp(pool, *x)[1](dy))
    return list(jax.linear_transpose(pool, *_result_types(jax.typeof(dy), spec=spec))(dy))


def _lower(platform: str, ctx: Any, *operands: Any, spec: StandIn) -> Any:
    [x] = ctx.avals_out if spec.is_gradient else ctx.avals_in
    run = functools.partial(_run, spec, spec.pays(platform, x.shape, x.dtype))
    return mlir.lower_fun(run)(ctx, *operands)


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, spec: StandIn) -> Any:
    if all(dim is None for dim in dims):
        return stand_in_p.bind(*operands, spec=spec), [None]
    batched = spec._replace(geometry=(None, *spec.geometry))
    return stand_in_p.bind(*mapped_at_front(axis, operands, dims), spec=batched), [0]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, spec: StandIn) -> Any:
    if spec.op == "sum":
        return stand_in_p.bind(*primals, spec=spec), stand_in_p.bind(*tangents, spec=spec)
    run = functools.partial(_run, spec._replace(is_trained=False), True)
    return partial_jvp(run, primals, nonzero(tangents))


def _transpose(cotangents: Sequence[Any], _: Any, *x: Any, spec: StandIn) -> Any:
    """Of a sum, or of a gradient, which is linear in `dy`."""
    cotangent = ad.instantiate_zeros(*cotangents)
    if x:
        return [jax.jvp(functools.partial(_native, spec), x, (cotangent,))[1], None]
    return stand_in_p.bind(cotangent, spec=spec._replace(is_gradient=not spec.is_gradient))


stand_in_p = Primitive("baracuda_window")
stand_in_p.multiple_results = True
define_evaluation(stand_in_p)
stand_in_p.def_abstract_eval(_result_types)
batching.fancy_primitive_batchers[stand_in_p] = _batch
ad.primitive_jvps[stand_in_p] = _jvp
ad.primitive_transposes[stand_in_p] = _transpose
define_lowering(stand_in_p, _lower)
