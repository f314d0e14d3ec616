"""The pooling primitives and their derivative rules."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import ad

from baracuda_jax._core.autodiff import define_linear, define_transpose
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.scratch import planned_scratch
from baracuda_jax._pooling.deep_windows import (
    backward_in_stages,
    forward_in_stages,
    tangent_in_stages,
)
from baracuda_jax._pooling.lax_impl import derivatives, forward
from baracuda_jax._pooling.positions import offsets_from_indices
from baracuda_jax._pooling.sorted_winners import backward_by_sorting
from baracuda_jax._pooling.specs import PoolSpec

_TARGET, _TANGENT_TARGET = "baracuda_pool_v1", "baracuda_pool_tangent_v1"


def _like_output(spec: PoolSpec, x: Any, *_: Any) -> list[ResultType]:
    return [(spec.windows.with_pooled(spec.windows.outputs, x.shape), spec.output_dtype)]


def _like_input(spec: PoolSpec, dy: Any, *_: Any) -> list[ResultType]:
    return [(spec.windows.with_pooled(spec.windows.sizes, dy.shape), spec.input_dtype)]


def _pool_results(spec: PoolSpec, x: Any, *_: Any) -> list[ResultType]:
    [y] = _like_output(spec, x)
    if spec.saved is None:
        return [y]
    return [y, (y[0], spec.offset_dtype if spec.reducer.selects else spec.float_accumulator)]


def _scratch(spec: PoolSpec, *operands: Any) -> list[ResultType]:
    results = _pool_results(spec, *operands)
    return planned_scratch(_TARGET, spec, operands, results, first_axes=results[0][0])


def _tangent_scratch(spec: PoolSpec, *operands: Any) -> list[ResultType]:
    results = _like_output(spec, *operands)
    return planned_scratch(_TANGENT_TARGET, spec, operands, results, first_axes=results[0][0])


def _kept_axes(spec: PoolSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    first, last = operands[0].ndim - spec.core_rank, operands[0].ndim - 1
    axes = (*(first + i for i in spec.windows.kept_axes), *[last] * spec.channels_last)
    kept: list[Axes] = [axes] * (len(operands) + len(results))
    if axes and spec.windows.placement == "fractional":  # the samples have their channels first
        kept[len(operands) - 1] = (first,)
    return kept


def _other_backward(bind: Function, spec: PoolSpec, on_cuda: bool, _: Any) -> Function | None:
    pool = functools.partial(pool_p.bind, native=True)
    return backward_in_stages(pool, bind, spec, on_cuda) or backward_by_sorting(spec, on_cuda)


def _other_tangent(bind: Function, spec: PoolSpec, on_cuda: bool, _: Any) -> Function | None:
    """The kernel of a selection reads offsets, and converts no element."""

    def in_own_type(t: jax.Array, saved: jax.Array, *others: jax.Array) -> list[jax.Array]:
        offsets = offsets_from_indices(spec, saved) if spec.saved == "indices" else saved
        return [bind(t, offsets, *others, spec=plain)[0].astype(spec.output_dtype)]

    plain = spec._replace(saved="winners", output_dtype=spec.input_dtype)
    if spec.reducer.selects:
        return None if spec == plain else in_own_type
    pool, tangent = (functools.partial(f, native=True) for f in (pool_p.bind, bind_tangent))
    return tangent_in_stages(pool, tangent, spec, on_cuda)


pool_p = define_primitive(
    "pool",
    results=_pool_results,
    lax_impl=forward.pool,
    target=_TARGET,
    cuda_scratch=_scratch,
    alternative=lambda bind, spec, on_cuda, _: forward_in_stages(bind, spec, on_cuda),
    kept_axes=_kept_axes,
)
pool_backward_p = define_primitive(
    "pool_backward",
    results=_like_input,
    lax_impl=derivatives.backward,
    target="baracuda_pool_backward_v1",
    alternative=_other_backward,
    kept_axes=_kept_axes,
)
# Runs only in forward mode and in higher derivatives.
pool_tangent_p = define_primitive(
    "pool_tangent",
    results=_like_output,
    lax_impl=derivatives.tangent,
    target=_TANGENT_TARGET,
    cuda_scratch=_tangent_scratch,
    alternative=_other_tangent,
    kept_axes=_kept_axes,
)


def bind_tangent(*operands: Any, spec: PoolSpec, native: bool) -> Any:
    """Binds the derivative of a pool. For a linear pool, that is the pool itself."""
    primitive = pool_p if spec.reducer.is_linear else pool_tangent_p
    return primitive.bind(*operands, spec=spec, native=native)


def derivative_spec(spec: PoolSpec) -> PoolSpec:
    """Returns `spec` with `saved` set to what the derivatives read."""
    if spec.reducer.selects:
        return spec._replace(saved="winners")
    return spec._replace(saved="norms" if spec.reducer.needs_norms else None)


def pool_with_residuals(
    x: jax.Array, *samples: jax.Array, spec: PoolSpec, native: bool
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Returns the results of `pool_p`, and the residuals that its derivatives take."""
    y_is_norms = spec.reducer.needs_norms and spec.output_dtype == spec.float_accumulator
    saving = spec if y_is_norms else derivative_spec(spec)
    results = pool_p.bind(x, *samples, spec=saving, native=native)
    saved = results[:1] if y_is_norms else results[1:]
    residuals = [*saved, *[x] * spec.reducer.needs_input, *samples]
    return results if spec.saved else results[:1], residuals


def _pool_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, spec: PoolSpec, native: bool
) -> Any:
    results, residuals = pool_with_residuals(*primals, spec=spec, native=native)

    def tangent_of(result: jax.Array) -> Any:
        aval = jax.typeof(result).to_tangent_aval()
        if aval.dtype == jax.float0 or isinstance(tangents[0], ad.Zero):
            return ad.Zero(aval)
        derivative = derivative_spec(spec)._replace(output_dtype=result.dtype)
        return bind_tangent(tangents[0], *residuals, spec=derivative, native=native)[0]

    return results, [tangent_of(result) for result in results]


ad.primitive_jvps[pool_p] = _pool_jvp
define_transpose(pool_p, pool_backward_p.bind)
define_linear(pool_tangent_p, pool_backward_p.bind, derivatives.tangent)
define_linear(pool_backward_p, bind_tangent, derivatives.backward)
