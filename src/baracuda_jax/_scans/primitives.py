"""The scan primitives and their derivatives.

A sum is linear, and its transpose is a sum in the other direction. The other ops have residuals:

- `max` and `min`: whether each element sets a new extreme
- `logsumexp`: `x`, and the stats of the reduction so far. `y` would not do, because its rounding
  error grows with its size.
- `prod`: `x`
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.interpreters import ad

from baracuda_jax._core.autodiff import define_linear, define_transpose
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.scratch import planned_scratch
from baracuda_jax._scans import lax_impl, products
from baracuda_jax._scans.specs import ScanSpec

_FORWARD, _BACKWARD = "baracuda_scan_v1", "baracuda_scan_backward_v1"
_POSITIONS_PER_WORD = 16  # of scratch. With too little, a GPU does not split the axis.


def _like_output(spec: ScanSpec, x: Any, *_: Any) -> list[ResultType]:
    stats = [spec.output_dtype, spec.float_accumulator] * spec.saves_stats
    return [(x.shape, dtype) for dtype in (spec.output_dtype, *stats)]


def _like_input(spec: ScanSpec, dy: Any, *_: Any) -> list[ResultType]:
    return [(dy.shape, spec.input_dtype)]


def _scratch(target: str, results: Any, spec: ScanSpec, *operands: Any) -> list[ResultType]:
    others = list(operands[0].shape)
    if jax.export.is_symbolic_dim(length := others.pop(spec.axis)):  # it may be long
        return [((*others, length // _POSITIONS_PER_WORD), np.uint32)]
    return planned_scratch(target, spec, operands, results(spec, *operands), others)


def _kept_axes(spec: ScanSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    rank = operands[0].ndim
    arrays = len(operands) + 1 + 2 * spec.saves_stats
    kept = [tuple(range(rank + spec.axis + 1, rank))] * arrays
    of_scratch = tuple(range(rank + spec.axis, rank - 1))
    return kept + [of_scratch] * (len(operands) + len(results) - arrays)


def _binding_scans(native: bool) -> Function:
    return functools.partial(scan_p.bind, native=native)


def _in_lax(of_products: Any, of_others: Any, spec: ScanSpec, *operands: jax.Array) -> Any:
    if spec.op == "prod":
        return of_products(_binding_scans(False), spec, *operands)
    return of_others(spec, *operands)


def _by_other_scans(bind: Function, spec: ScanSpec, *_: Any) -> Function | None:
    if spec.op != "prod":
        return None
    return functools.partial(products.backward, _binding_scans(True), spec)


scan_p = define_primitive(
    "scan",
    results=_like_output,
    lax_impl=lax_impl.scan,
    target=_FORWARD,
    cuda_scratch=functools.partial(_scratch, _FORWARD, _like_output),
    kept_axes=_kept_axes,
)
scan_backward_p = define_primitive(
    "scan_backward",
    results=_like_input,
    lax_impl=functools.partial(_in_lax, products.backward, lax_impl.backward),
    target=_BACKWARD,
    cuda_scratch=functools.partial(_scratch, _BACKWARD, _like_input),
    alternative=_by_other_scans,
    kept_axes=_kept_axes,
)
# Runs only in forward mode and in higher derivatives.
scan_tangent_p = define_primitive(
    "scan_tangent",
    results=_like_output,
    lax_impl=functools.partial(_in_lax, products.tangent, lax_impl.tangent),
    target=None,
)


def _sets_new_extreme(spec: ScanSpec, y: jax.Array) -> jax.Array:
    axis, length = y.ndim + spec.axis, y.shape[spec.axis]
    head, tail = (lax.slice_in_dim(y, i, length - 1 + i, axis=axis) for i in (0, 1))
    earlier = tail if spec.reverse else head
    widths = [(0, 0, 0)] * y.ndim
    widths[axis] = (0, 1, 0) if spec.reverse else (1, 0, 0)
    return lax.pad((head != tail) & (earlier == earlier), True, widths)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, spec: ScanSpec, native: bool) -> Any:
    [x], bind = primals, _binding_scans(native)
    if spec.op == "sum":
        return bind(x, spec=spec), bind(*tangents, spec=spec)
    y, *stats = bind(x, spec=spec._replace(saves_stats=spec.op == "logsumexp"))
    selects = spec.op in ("max", "min")
    residuals = [_sets_new_extreme(spec, lax.stop_gradient(y))] if selects else [x, *stats]
    plain, stats = spec._replace(saves_stats=False), stats * spec.saves_stats
    [tangent] = scan_tangent_p.bind(*tangents, *residuals, spec=plain, native=native)
    return [y, *stats], [tangent, *(ad.Zero(jax.typeof(each)) for each in stats)]


def _transposed_sum(dy: jax.Array, *, spec: ScanSpec, native: bool) -> Any:
    turned = ScanSpec("sum", spec.axis, not spec.reverse, spec.output_dtype, spec.input_dtype)
    return scan_p.bind(dy, spec=turned, native=native)


ad.primitive_jvps[scan_p] = _jvp
define_transpose(scan_p, _transposed_sum)
define_linear(scan_tangent_p, scan_backward_p.bind, lax_impl.tangent)
define_linear(scan_backward_p, scan_tangent_p.bind, lax_impl.backward)
