"""Runs a segment reduction with its producer. The primitive exists only during lowering."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from baracuda_jax._core import sharding
from baracuda_jax._core.autodiff import Arrays
from baracuda_jax._core.compiling import compile_ahead
from baracuda_jax._core.lowering import define_lowering, runs_kernels
from baracuda_jax._core.primitive import LOWERINGS
from baracuda_jax._fusion import call_primitive, lax_impl
from baracuda_jax._fusion.call_primitive import type_like
from baracuda_jax._fusion.calls import Call, Instruction
from baracuda_jax._fusion.layouts import Layout, Shape, refined
from baracuda_jax._fusion.nodes import Grouped
from baracuda_jax._fusion.values import axes_of
from baracuda_jax._fusion.views import view_of
from baracuda_jax._segments import local
from baracuda_jax._segments.grouping import GroupSpec, group_p
from baracuda_jax._segments.primitives import segment_p
from baracuda_jax._segments.specs import SegmentSpec

_TARGET = "baracuda_fused_segment_v1"


class Fused(NamedTuple):
    """`producer` would store the rows, whose shape is `domain`. `row_axes` are among its own."""

    reduction: SegmentSpec
    domain: Shape
    producer: Call
    row_axes: tuple[int, ...]

    def rows_like(self, aval: Any) -> Any:
        return type_like(aval, self.domain, self.reduction.input_dtype)

    @property
    def _unmarked(self) -> Call:
        """The producer without its store, which comes last among its views and instructions."""
        own = self.producer
        return own._replace(views=own.views[:-1], instructions=own.instructions[:-1], results=())

    def attributes(self) -> dict[str, Any]:
        own, store = self._unmarked, self.producer.instructions[-1]
        mark = Instruction("reduce_max", store.dtype, store.arguments)
        marked = own._replace(reduced=self.row_axes, instructions=(*own.instructions, mark))
        return (
            marked.attributes() | self.reduction.attributes() | {"sorted": self.reduction.is_sorted}
        )

    @property
    def has_kernel(self) -> bool:
        """Not if an attribute or a GPU's plan would need a symbolic size, nor for rows that must be
        stored so as to be sorted.
        """
        width = self.domain[-1]
        is_static = self._unmarked.has_static_attributes and isinstance(width, int)
        return bool(
            is_static and self.row_axes and (self.reduction.is_sorted or not local.is_narrow(width))
        )


def ids_of(grouped: Grouped, layout: Layout, buffer: jax.Array) -> jax.Array:
    """Reads the ids, which `layout` broadcasts. Samples that share them get only one row."""
    extents = *refined(layout.sizes, grouped.domain), 1
    view = view_of(layout, extents, buffer.size)
    ids = lax_impl.read(buffer.reshape(view.shape), view, extents)
    of_samples, of_rows, _ = axes_of(grouped.domain, extents)
    are_shared = all(ids.shape[axis] == 1 for axis in of_samples)
    varying = of_rows if are_shared else of_samples + of_rows
    shape = [size if axis in varying else 1 for axis, size in enumerate(extents)]
    return jnp.broadcast_to(ids, shape).reshape(1 if are_shared else grouped.samples, -1, 1)


def of_stored(spec: Fused, rows: jax.Array, ids: jax.Array, native: bool) -> Arrays:
    own = spec.reduction._replace(input_dtype=rows.dtype)
    results: Arrays = segment_p.bind(rows.reshape(spec.domain), ids, spec=own, native=native)
    return results


def _result_types(ids: Any, *_: Any, spec: Fused) -> list[Any]:
    return [
        type_like(ids, *each) for each in local.forward_results(spec.reduction, spec.rows_like(ids))
    ]


def _apart(spec: Fused, ids: jax.Array, *operands: jax.Array) -> Arrays:
    [rows] = call_primitive.run_in_lax(spec.producer, *operands)
    return of_stored(spec, rows, ids, False)


def _places(spec: Fused, ids: jax.Array) -> Arrays:
    grouping = GroupSpec(spec.reduction.segments, spec.reduction.is_sorted)
    places = group_p.bind(ids[..., 0], spec=grouping, native=True)
    return [jnp.broadcast_to(each, (spec.domain[0], each.shape[-1])) for each in places]


class _Lowering:
    primitive = Primitive("baracuda_fused_segment")

    def lower(self, platform: str, ctx: Any, ids: Any, *operands: Any, spec: Fused) -> Any:
        if not runs_kernels(platform):
            return mlir.lower_fun(functools.partial(_apart, spec))(ctx, ids, *operands)
        of_ids, *others = ctx.avals_in
        group = functools.partial(_places, spec)
        types = [type_like(of_ids, x.shape, x.dtype) for x in jax.eval_shape(group, of_ids)]
        places = mlir.lower_fun(group)(ctx.replace(avals_in=[of_ids], avals_out=types), ids)
        sizes = (
            local.scratch(spec.reduction, spec.rows_like(of_ids), *types)
            if platform == "cuda"
            else []
        )
        scratch = [type_like(of_ids, shape, np.dtype(dtype)) for shape, dtype in sizes]
        own = ctx.replace(avals_in=[*types, *others], avals_out=[*ctx.avals_out, *scratch])
        if platform == "cuda":
            compile_ahead(_TARGET, own, spec.attributes())
        call = sharding.Call(_TARGET, own, [*places, *operands], spec.attributes(), 0)
        return sharding.plain_call(call)[: len(ctx.avals_out)]


fused_segment_p = _Lowering.primitive
fused_segment_p.multiple_results = True
fused_segment_p.def_abstract_eval(_result_types)
LOWERINGS.append(_Lowering())
define_lowering(fused_segment_p, LOWERINGS[-1].lower)
