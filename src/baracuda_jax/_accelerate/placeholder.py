"""The placeholder primitive, which replaces a window reduction or one of its derivatives.

It lowers either to the kernels or to the original op, as `cost_model.py` decides. That decision has
to wait for lowering, when the platform is known and `vmap` has added its axes.
"""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from baracuda_jax._accelerate import cost_model, pool_work
from baracuda_jax._core import partitioning
from baracuda_jax._core.lowering import PLATFORMS, define_lowering
from baracuda_jax._core.options import options
from baracuda_jax._core.primitive import batch_axis_first, define_evaluation
from baracuda_jax._pooling.any_axes import Geometry, input_shape, output_shape, pool_transposed
from baracuda_jax._pooling.specs import Reducer
from baracuda_jax._pooling.windows import Axis

_ORIGINALS = {"sum": (0, jax.lax.add), "max": (-np.inf, jax.lax.max), "min": (np.inf, jax.lax.min)}


class Placeholder(NamedTuple):
    """The placeholder's parameters.

    A "pool" takes `x`. A "gradient" takes `dy` and a "tangent" `dx`, followed by `x` unless `op` is
    "sum".
    """

    op: str
    geometry: Geometry
    kind: Literal["pool", "gradient", "tangent"]
    is_forced: bool
    is_trained: bool  # the program also holds the gradient of this max or min
    channels: int | None  # an axis, from the end, to move last around the kernels

    def uses_kernel(self, platform: str, shape: Sequence[Any], dtype: Any) -> bool:
        """Whether it lowers to the kernels, for an input of this shape and dtype."""
        if platform not in PLATFORMS:
            return False
        trains = self.kind != "pool" or self.is_trained
        if self.is_forced or (trains and self.op != "sum"):  # XLA's gradient would be a scatter
            return True
        work = pool_work.of_pool(self.op, self.geometry, trains, shape, dtype)
        return cost_model.is_faster(platform, "pool", *work)

    def function(self, *operands: jax.Array) -> Any:
        """Computes it with our own primitives, which `fuse` takes."""
        return _run(self, True, *operands)


def _original(spec: Placeholder, x: jax.Array) -> jax.Array:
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


def _native(spec: Placeholder, x: jax.Array) -> jax.Array:
    order = list(range(x.ndim))
    if spec.channels:
        order.append(order.pop(spec.channels))
    with options(implementation="native", autodiff="primitive"):
        return pool_transposed(order, x, spec.geometry, Reducer(spec.op), x.dtype)


def _result_types(first: Any, *_: Any, spec: Placeholder) -> list[Any]:
    shape = (input_shape if spec.kind == "gradient" else output_shape)(spec.geometry, first.shape)
    return [first.update(shape=shape)]


def _run(spec: Placeholder, is_native: bool, first: jax.Array, *x: jax.Array) -> Any:
    pool = functools.partial(_native if is_native else _original, spec)
    if spec.kind == "pool":
        # XLA merges a forward pass that saves its winners with the one that the gradient makes.
        return jax.vjp(pool, first)[0] if spec.is_trained else pool(first)
    if spec.kind == "tangent":
        return jax.jvp(pool, x, (first,))[1]
    if x:
        return jax.vjp(pool, *x)[1](first)[0]
    return jax.linear_transpose(pool, *_result_types(jax.typeof(first), spec=spec))(first)[0]


def _lower(platform: str, ctx: Any, *operands: Any, spec: Placeholder) -> Any:
    x = ctx.avals_out[0] if spec.kind == "gradient" else ctx.avals_in[0]
    is_native = spec.uses_kernel(platform, x.shape, x.dtype)
    switches = is_native and partitioning.is_partitioned(ctx)
    run = functools.partial(_run, spec, is_native and not switches)
    lower = mlir.lower_fun(run, multiple_results=False)
    if not switches:
        return lower(ctx, *operands)
    results = lower(ctx.replace(), *operands)  # a context can be used only once
    is_pooled = [axis is not None for axis in spec.geometry]
    switch = functools.partial(
        partitioning.switch_on_sharding, is_pooled, lambda _, x: [_run(spec, True, *x)]
    )
    return partitioning.lower_switch(ctx, switch, results, operands)


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, spec: Placeholder) -> Any:
    if all(dim is None for dim in dims):
        return placeholder_p.bind(*operands, spec=spec), [None]
    batched = spec._replace(geometry=(None, *spec.geometry))
    return placeholder_p.bind(*batch_axis_first(axis, operands, dims), spec=batched), [0]


def checked(y: jax.Array) -> jax.Array:
    """Adds an empty sum, because `checkify` checks only JAX's own ops for NaN. XLA removes it."""
    return jax.lax.reduce_sum(y, ())


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, spec: Placeholder) -> Any:
    (first, *x), tangent = primals, tangents[0]
    if spec.op == "sum" or x:  # linear in the first operand, and piecewise constant in `x`
        [y] = placeholder_p.bind(*primals, spec=spec)
        if isinstance(tangent, ad.Zero):
            return [y], [ad.Zero(jax.typeof(y).to_tangent_aval())]
        return [y], placeholder_p.bind(tangent, *x, spec=spec)
    is_dilated = any(axis and axis.dilation > 1 for axis in spec.geometry)  # XLA has no gradient
    if is_dilated or not partitioning.may_be_partitioned(jax.typeof(first)):
        # This keeps only the winners, where XLA's gradient would need `x`.
        return jax.jvp(lambda x: [_native(spec, x)], (first,), (tangent,))
    return (
        placeholder_p.bind(first, spec=spec._replace(is_trained=True)),
        placeholder_p.bind(tangent, first, spec=spec._replace(kind="tangent")),
    )


def _transpose(cotangents: Sequence[Any], _: Any, *x: Any, spec: Placeholder) -> Any:
    forward: Any = "tangent" if x else "pool"
    transposed = spec._replace(kind=forward if spec.kind == "gradient" else "gradient")
    [result] = placeholder_p.bind(ad.instantiate_zeros(*cotangents), *x, spec=transposed)
    return [result, None] if x else [checked(result)]


def _jet(primals: Sequence[Any], series: Sequence[Any], *, spec: Placeholder) -> Any:
    """A piecewise linear function maps each term of a series as it maps a tangent."""
    terms = [_jvp(primals, each, spec=spec)[1][0] for each in zip(*series, strict=True)]
    return placeholder_p.bind(*primals, spec=spec), [terms]


placeholder_p = Primitive("baracuda_window")
placeholder_p.multiple_results = True
define_evaluation(placeholder_p)
placeholder_p.def_abstract_eval(_result_types)
batching.fancy_primitive_batchers[placeholder_p] = _batch
ad.primitive_jvps[placeholder_p] = _jvp
ad.primitive_transposes[placeholder_p] = _transpose
jet.jet_rules[placeholder_p] = _jet  # type: ignore[assignment]
define_lowering(placeholder_p, _lower)
