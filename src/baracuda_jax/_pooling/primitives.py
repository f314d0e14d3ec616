"""The window primitives and their derivatives."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import ad

from baracuda_jax._core.autodiff import define_linear, define_transpose
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.primitive import ResultType, define_primitive
from baracuda_jax._pooling.specs import PoolSpec
from baracuda_jax._pooling.twin import derivatives, forward

# A GPU shares a huge window among blocks, each of which leaves a partial result in scratch.
_PIECE_ELEMENTS = 2**15
_PIECE_CHANNELS = 64  # that one block takes at once
_WHOLE_TAPS = 2**12  # a second launch would cost more than such a window
_MOST_PIECES = 1024  # over the windows of a plane
_PARTIAL_WORDS = 4


def _like_output(spec: PoolSpec, x: Any, *_: Any) -> list[ResultType]:
    return [(spec.windows.spread(spec.windows.outputs, x.shape), spec.output_dtype)]


def _like_input(spec: PoolSpec, dy: Any, *_: Any) -> list[ResultType]:
    return [(spec.windows.spread(spec.windows.sizes, dy.shape), spec.input_dtype)]


def _pool_results(spec: PoolSpec, x: Any, *_: Any) -> list[ResultType]:
    [y] = _like_output(spec, x)
    if spec.saved is None:
        return [y]
    return [y, (y[0], spec.offset_dtype if spec.reducer.selects else spec.float_accumulator)]


def _partials(spec: PoolSpec, x: Any, *_: Any) -> list[ResultType]:
    """The number of pieces fixes the order of a sum, so it never depends on the batch."""
    windows = spec.windows
    channels = x.shape[-1] if windows.channels_last and isinstance(x.shape[-1], int) else 1
    outputs = math.prod(windows.outputs)
    taps = min(windows.taps, math.prod(windows.sizes) // outputs)
    pieces = min(taps * min(channels, _PIECE_CHANNELS) // _PIECE_ELEMENTS, _MOST_PIECES // outputs)
    if pieces < 2 or taps <= _WHOLE_TAPS:
        return []
    shape = windows.spread(windows.outputs, x.shape)
    return [((*shape, 2 ** int(math.log2(pieces)), _PARTIAL_WORDS), np.uint32)]


def _kept_axes(spec: PoolSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    first, last = operands[0].ndim - spec.core_rank, operands[0].ndim - 1
    axes = (*(first + i for i in spec.windows.untouched), *[last] * spec.channels_last)
    kept: list[Axes] = [axes] * (len(operands) + len(results))
    if axes and spec.windows.placement == "fractional":  # the samples have their channels first
        kept[len(operands) - 1] = (first,)
    return kept


pool_p = define_primitive(
    "pool",
    results=_pool_results,
    twin=forward.pool,
    target="baracuda_pool_v1",
    cuda_scratch=_partials,
    kept_axes=_kept_axes,
)
pool_backward_p = define_primitive(
    "pool_backward",
    results=_like_input,
    twin=derivatives.backward,
    target="baracuda_pool_backward_v1",
    kept_axes=_kept_axes,
)
# Runs only in forward mode and in higher derivatives.
pool_tangent_p = define_primitive(
    "pool_tangent", results=_like_output, twin=derivatives.tangent, target=None
)


def bind_tangent(*operands: Any, spec: PoolSpec, native: bool) -> Any:
    """A linear pool is its own tangent."""
    primitive = pool_p if spec.reducer.is_linear else pool_tangent_p
    return primitive.bind(*operands, spec=spec, native=native)


def to_derivative(spec: PoolSpec) -> PoolSpec:
    if spec.reducer.selects:
        return spec._replace(saved="offsets")
    return spec._replace(saved="norms" if spec.reducer.needs_norms else None)


def pool_and_keep(
    x: jax.Array, *samples: jax.Array, spec: PoolSpec, native: bool
) -> tuple[list[jax.Array], list[jax.Array]]:
    """The results of `pool_p`, and the further operands of its derivatives."""
    y_is_norms = spec.reducer.needs_norms and spec.output_dtype == spec.float_accumulator
    saving = spec if y_is_norms else to_derivative(spec)
    results = pool_p.bind(x, *samples, spec=saving, native=native)
    saved = results[:1] if y_is_norms else results[1:]
    kept = [*saved, *[x] * spec.reducer.needs_input, *samples]
    return results if spec.saved else results[:1], kept


def _pool_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, spec: PoolSpec, native: bool
) -> Any:
    results, kept = pool_and_keep(*primals, spec=spec, native=native)

    def tangent_of(result: jax.Array) -> Any:
        aval = jax.typeof(result).to_tangent_aval()
        if aval.dtype == jax.float0 or isinstance(tangents[0], ad.Zero):
            return ad.Zero(aval)
        derivative = to_derivative(spec)._replace(output_dtype=result.dtype)
        return bind_tangent(tangents[0], *kept, spec=derivative, native=native)[0]

    return results, [tangent_of(result) for result in results]


ad.primitive_jvps[pool_p] = _pool_jvp
define_transpose(pool_p, pool_backward_p.bind)
define_linear(pool_tangent_p, pool_backward_p.bind, derivatives.tangent)
define_linear(pool_backward_p, bind_tangent, derivatives.backward)
