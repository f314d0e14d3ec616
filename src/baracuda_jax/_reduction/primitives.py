"""The reduction primitives and their derivatives."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import ad

from baracuda_jax import _native
from baracuda_jax._core.autodiff import define_linear, define_transpose
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.scratch import planned_scratch
from baracuda_jax._reduction import lax_impl, splitting
from baracuda_jax._reduction.specs import ReduceSpec

_TARGET, _TANGENT_TARGET = "baracuda_reduce_v1", "baracuda_reduce_tangent_v1"


def _like_output(spec: ReduceSpec, x: Any, *_: Any) -> list[ResultType]:
    return [(spec.output_shape(x.shape), spec.output_dtype)] * spec.num_results


def _like_input(spec: ReduceSpec, dy: Any, *_: Any) -> list[ResultType]:
    return [(spec.input_shape(dy.shape), spec.input_dtype)]


def _reduce_results(spec: ReduceSpec, x: Any) -> list[ResultType]:
    results = _like_output(spec, x)
    if spec.saves_stats:
        results.append(((*spec.output_shape(x.shape), spec.num_stats), spec.float_accumulator))
    return results


def _result_sharding(spec: ReduceSpec, *_: Any) -> list[Any]:
    names = enumerate(spec.partition or (), -spec.core_rank)
    return [None if axis in spec.axes else name for axis, name in names]


def _scratch(target: str, spec: ReduceSpec, x: Any, *residuals: Any) -> list[ResultType]:
    leading = x.shape[: -spec.core_rank]
    core_bytes = math.prod(spec.core_shape) * spec.input_dtype.itemsize
    if not isinstance(core_bytes, int):  # a symbolic size may need it, so give all that is allowed
        return [((*leading, core_bytes // _native.BYTES_PER_SCRATCH_WORD), np.uint32)]
    first_axes = (*leading, *(x.shape[axis] for axis in spec.kept_axes))
    return planned_scratch(target, spec, [x, *residuals], _reduce_results(spec, x), first_axes)


def _kept_axes(spec: ReduceSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    rank = operands[0].ndim
    return [tuple(rank + axis for axis in spec.kept_axes)] * (len(operands) + len(results))


def _kept_axes_with_scratch(
    spec: ReduceSpec, operands: Sequence[Any], results: Sequence[Any]
) -> list[Axes]:
    kept, leading = _kept_axes(spec, operands, results), operands[0].ndim - spec.core_rank
    if len(results) > spec.num_results + spec.saves_stats:  # scratch has no reduced axes
        kept[-1] = tuple(range(leading, leading + len(spec.kept_axes)))
    return kept


def _tangent_of_each_moment(bind: Function, spec: ReduceSpec, *_: Any) -> Function | None:
    """The kernel takes one sum. A variance has the same stats as the moments."""

    def tangents(t: jax.Array, *residuals: jax.Array) -> list[jax.Array]:
        [of_mean] = reduce_p.bind(t, spec=spec._replace(op="mean"), native=True)
        return [of_mean, *bind(t, *residuals, spec=spec._replace(op="var"))]

    return tangents if spec.op == "moments" else None


reduce_p = define_primitive(
    "reduce",
    results=_reduce_results,
    lax_impl=lax_impl.reduce,
    target=_TARGET,
    cuda_scratch=functools.partial(_scratch, _TARGET),
    core_sharding=_result_sharding,
    partition=splitting.partition_forward,
    kept_axes=_kept_axes_with_scratch,
)
reduce_backward_p = define_primitive(
    "reduce_backward",
    results=_like_input,
    lax_impl=lax_impl.backward,
    target="baracuda_reduce_backward_v1",
    core_sharding=lambda spec, *_: spec.partition or (),
    partition=splitting.partition_backward,
    kept_axes=_kept_axes,
)
# Runs only in forward mode and in higher derivatives.
reduce_tangent_p = define_primitive(
    "reduce_tangent",
    results=_like_output,
    lax_impl=lax_impl.tangent,
    target=_TANGENT_TARGET,
    cuda_scratch=functools.partial(_scratch, _TANGENT_TARGET),
    alternative=_tangent_of_each_moment,
    core_sharding=_result_sharding,
    partition=splitting.partition_tangent,
    kept_axes=_kept_axes_with_scratch,
)


def _bind_tangent(*operands: Any, spec: ReduceSpec, native: bool) -> Any:
    """Binds the derivative of a reduction. For a sum or a mean, that is the reduction itself."""
    primitive = reduce_tangent_p if spec.num_stats else reduce_p
    return primitive.bind(*operands, spec=spec, native=native)


def bind_backward(dy: jax.Array, *others: Any, spec: ReduceSpec, native: bool) -> Any:
    """Binds the backward primitive, after putting `dy` on the mesh of the input.

    An unsharded cotangent may have no mesh, and `dx` would take its mesh from it.
    """
    if spec.is_sharded and jax.typeof(dy).sharding.mesh.empty:
        dy = jax.sharding.reshard(dy, jax.NamedSharding(spec.mesh, jax.P()))
    return reduce_backward_p.bind(dy, *others, spec=spec, native=native)


def reduce_with_residuals(
    x: jax.Array, *, spec: ReduceSpec, native: bool
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Returns the results of `reduce_p`, and the residuals that its derivatives take."""
    results = reduce_p.bind(x, spec=spec._replace(saves_stats=spec.num_stats > 0), native=native)
    residuals = [x, results[-1]] if spec.num_stats else []
    return results if spec.saves_stats else results[: spec.num_results], residuals


def _reduce_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, spec: ReduceSpec, native: bool
) -> Any:
    """Stats get no tangent. Higher derivatives use the lax implementation, which reads only `x`."""
    results, residuals = reduce_with_residuals(*primals, spec=spec, native=native)
    derivative = spec._replace(saves_stats=False)
    of_stats = [ad.Zero(jax.typeof(stats)) for stats in results[spec.num_results :]]
    return results, [
        *_bind_tangent(*tangents, *residuals, spec=derivative, native=native),
        *of_stats,
    ]


ad.primitive_jvps[reduce_p] = _reduce_jvp
define_transpose(reduce_p, bind_backward)
define_linear(reduce_tangent_p, bind_backward, lax_impl.tangent)
define_linear(reduce_backward_p, _bind_tangent, lax_impl.backward, lambda spec: spec.num_results)
