"""The reduction primitives and their derivatives."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import ad

from baracuda_jax import _native
from baracuda_jax._core.autodiff import define_linear, define_transpose
from baracuda_jax._core.axis_order import Axes
from baracuda_jax._core.primitive import ResultType, define_primitive
from baracuda_jax._reduction import pieces, twin
from baracuda_jax._reduction.specs import ReduceSpec

# A GPU shares a long reduction among blocks, whose totals meet in scratch.
_BYTES_FOR_EACH_WORD = 512  # of the input, which keeps scratch under 1% of it
_TARGET = "baracuda_reduce_v1"


def _like_output(spec: ReduceSpec, x: Any, *_: Any) -> list[ResultType]:
    return [(spec.output_shape(x.shape), spec.output_dtype)] * spec.results


def _like_input(spec: ReduceSpec, dy: Any, *_: Any) -> list[ResultType]:
    return [(spec.input_shape(dy.shape), spec.input_dtype)]


def _reduce_results(spec: ReduceSpec, x: Any) -> list[ResultType]:
    results = _like_output(spec, x)
    if spec.saves_stats:
        results.append(((*spec.output_shape(x.shape), spec.stats), spec.float_accumulator))
    return results


def _kept_sharding(spec: ReduceSpec, *_: Any) -> list[Any]:
    names = enumerate(spec.partition or (), -spec.core_rank)
    return [None if axis in spec.axes else name for axis, name in names]


def _uses_scratch(spec: ReduceSpec, words: int) -> bool:
    """Whether a GPU would, for one sample. An unused buffer costs microseconds on every call."""
    x = jax.ShapeDtypeStruct(spec.sample, spec.input_dtype)
    results = [(np.dtype(dtype).name, shape) for shape, dtype in _reduce_results(spec, x)]
    buffers = [(x.dtype.name, x.shape)], [*results, ("uint32", (words,))]
    attributes = spec.attributes() | {"axes": spec.axes}
    return len(_native.plan_cuda(_TARGET, *buffers, attributes, 0)) > 1


def _scratch(spec: ReduceSpec, x: Any) -> list[ResultType]:
    """Its size bounds the pieces of a sum, so it never depends on the batch."""
    words = math.prod(spec.sample) * spec.input_dtype.itemsize // _BYTES_FOR_EACH_WORD
    if isinstance(words, int) and not _uses_scratch(spec, words):
        return []
    kept = [x.shape[axis] for axis in spec.kept_axes]
    if not isinstance(words, int):
        return [((*x.shape[: -spec.core_rank], words), np.uint32)]
    return [((*x.shape[: -spec.core_rank], *kept, words // math.prod(kept)), np.uint32)]


def _kept_axes(spec: ReduceSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    rank = operands[0].ndim
    return [tuple(rank + axis for axis in spec.kept_axes)] * (len(operands) + len(results))


def _kept_forward(spec: ReduceSpec, operands: Sequence[Any], results: Sequence[Any]) -> list[Axes]:
    kept, leading = _kept_axes(spec, operands, results), operands[0].ndim - spec.core_rank
    if len(results) > spec.results + spec.saves_stats:  # scratch has no reduced axes
        kept[-1] = tuple(range(leading, leading + len(spec.kept_axes)))
    return kept


reduce_p = define_primitive(
    "reduce",
    results=_reduce_results,
    twin=twin.reduce,
    target=_TARGET,
    cuda_scratch=_scratch,
    core_sharding=_kept_sharding,
    divide=pieces.divide_forward,
    kept_axes=_kept_forward,
)
reduce_backward_p = define_primitive(
    "reduce_backward",
    results=_like_input,
    twin=twin.backward,
    target="baracuda_reduce_backward_v1",
    core_sharding=lambda spec, *_: spec.partition or (),
    divide=pieces.divide_backward,
    kept_axes=_kept_axes,
)
# Runs only in forward mode and in higher derivatives.
reduce_tangent_p = define_primitive(
    "reduce_tangent",
    results=_like_output,
    twin=twin.tangent,
    target=None,
    core_sharding=_kept_sharding,
    divide=pieces.divide_tangent,
)


def _bind_tangent(*operands: Any, spec: ReduceSpec, native: bool) -> Any:
    """A sum or a mean is its own tangent."""
    primitive = reduce_tangent_p if spec.stats else reduce_p
    return primitive.bind(*operands, spec=spec, native=native)


def bind_backward(dy: jax.Array, *others: Any, spec: ReduceSpec, native: bool) -> Any:
    """A cotangent that nothing shards may lie on no mesh, and `dx` takes its mesh from it."""
    if spec.is_sharded and jax.typeof(dy).sharding.mesh.empty:
        dy = jax.sharding.reshard(dy, jax.NamedSharding(spec.mesh, jax.P()))
    return reduce_backward_p.bind(dy, *others, spec=spec, native=native)


def reduce_and_keep(
    x: jax.Array, *, spec: ReduceSpec, native: bool
) -> tuple[list[jax.Array], list[jax.Array]]:
    """The results of `reduce_p`, and the further operands of its derivatives."""
    results = reduce_p.bind(x, spec=spec._replace(saves_stats=spec.stats > 0), native=native)
    kept = [x, results[-1]] if spec.stats else []
    return results if spec.saves_stats else results[: spec.results], kept


def _reduce_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, spec: ReduceSpec, native: bool
) -> Any:
    """Stats have no tangent: higher derivatives come from the twin, which reads only `x`."""
    results, kept = reduce_and_keep(*primals, spec=spec, native=native)
    derivative = spec._replace(saves_stats=False)
    of_stats = [ad.Zero(jax.typeof(stats)) for stats in results[spec.results :]]
    return results, [*_bind_tangent(*tangents, *kept, spec=derivative, native=native), *of_stats]


ad.primitive_jvps[reduce_p] = _reduce_jvp
define_transpose(reduce_p, bind_backward)
define_linear(reduce_tangent_p, bind_backward, twin.tangent)
define_linear(reduce_backward_p, _bind_tangent, twin.backward, lambda spec: spec.results)
