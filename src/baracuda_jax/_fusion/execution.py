"""Lowers a graph: schedules it, and makes a call of each pass."""

import collections
import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import mlir

from baracuda_jax._core import explicit, sharding
from baracuda_jax._fusion import call_primitive, lax_impl, nodes, views
from baracuda_jax._fusion.calls import Call, Encoder, Field
from baracuda_jax._fusion.definitions import defined_as
from baracuda_jax._fusion.graph import Graph
from baracuda_jax._fusion.layouts import (
    Layout,
    Shape,
    UnfusableError,
    box_shape,
    estimate,
    pitches,
    refined,
)
from baracuda_jax._fusion.nodes import Node, Stored
from baracuda_jax._fusion.overwriting import overwriting
from baracuda_jax._fusion.partitioning import on_explicit_shards
from baracuda_jax._fusion.scheduling import Pass, has_boxes, schedule
from baracuda_jax._fusion.segments import reducing
from baracuda_jax._fusion.splitting import with_reductions_split
from baracuda_jax._fusion.values import Part, Value, axes_of
from baracuda_jax._segments.specs import SegmentSpec

_COLLECTIVES: dict[str, Any] = {"sum": lax.psum, "max": lax.pmax, "min": lax.pmin}


def _grid_of(value: Value) -> Shape:
    """Keeps the value's own axes, which may be sharded, unless a cut runs across them."""
    with contextlib.suppress(UnfusableError):
        grid = value.grid(value.shape)
        for part in value.parts:
            part.box(grid)
        return grid
    return value.grid()


class _Result:
    """The buffers of one result. Each set of parts of one shape is written into it in place.

    XLA inserts any part that a native call could not address.
    """

    def __init__(self, value: Value) -> None:
        self.value, self.grid = value, _grid_of(value)
        alike = collections.defaultdict[Any, dict[Part, Layout]](dict)
        for part in value.parts:
            layout = Layout.dense(value.size).sliced(self.grid, part.box(self.grid))
            alike[layout.digits][part] = layout
        self.in_place: list[Node] = []
        self.others: dict[Part, Node] = {}
        for layouts in sorted(
            alike.values(), key=lambda own: all(x.node.op == "constant" for x in own)
        ):
            if self._can_address(layouts):
                detail = Stored(value.shape, tuple(layouts.values()), *self.in_place[-1:])
                roots = [part.node for part in layouts]
                self.in_place.append(nodes.node("stored", value.dtype, *roots, detail=detail))
            else:
                for part in layouts:
                    shape = box_shape(self.grid, part.box(self.grid))
                    self.others[part] = nodes.stored(part.node, value.dtype, shape)

    def _can_address(self, layouts: dict[Part, Layout]) -> bool:
        with contextlib.suppress(UnfusableError):
            shapes = [
                each for part, own in layouts.items() for each in (part.node.sizes, own.sizes)
            ]
            sizes = functools.reduce(refined, shapes)
            return all(views.is_box(each, sizes, self.value.size) for each in layouts.values())
        return False

    @property
    def buffers(self) -> list[Node]:
        return [*self.in_place, *self.others.values()]

    def assembled(self, arrays: dict[Field, jax.Array]) -> jax.Array:
        result = (
            arrays[self.in_place[-1], 0]
            if self.in_place
            else jnp.zeros(self.grid, self.value.dtype)
        )
        for part, buffer in self.others.items():
            box = tuple(
                slice(x.start, x.stop, x.step) if x else slice(None) for x in part.box(self.grid)
            )
            result = (
                result.reshape(self.grid)
                .at[box]
                .set(arrays[buffer, 0].reshape(buffer.detail.shape))
            )
        return result.reshape(self.value.shape)


@functools.lru_cache(256)
def passes_of(whole: Graph, operand_sizes: tuple[Any, ...]) -> list[Pass | Node]:
    """Returns the passes that a graph takes on one device."""
    buffers = [x for value in with_reductions_split(whole).results for x in _Result(value).buffers]
    return schedule(buffers, operand_sizes, is_automatic=False, is_sharded=False)


def _cut_like(layout: Layout, shape: Shape) -> Shape:
    """Returns the layout's sizes, split again where a buffer of that shape has an axis."""
    sizes: list[Any] = []
    for size, stride in layout.digits:
        for pitch in pitches(shape):
            if stride != 0 and pitch % stride == 0 and size * stride % pitch == 0:
                sizes.append(size * stride // pitch)
                size = pitch // stride
        sizes.append(size)
    return tuple(sizes)


class _Run:
    def __init__(self, whole: Graph, ctx: Any, native: bool) -> None:
        self._sizes = [aval.size for aval in ctx.avals_in]
        self._results = list(map(_Result, with_reductions_split(whole).results))
        # The explicit mesh axes of each buffer, by the number of elements that its axis spans.
        self._entries: dict[Node, dict[Any, Any]] = {}
        for i, aval in enumerate(ctx.avals_in):
            self._note(
                nodes.node("operand", aval.dtype, detail=i),
                aval.shape,
                aval.sharding.spec,
            )
        for result, aval in zip(self._results, ctx.avals_out, strict=True):
            for buffer in result.in_place:
                self._note(buffer, aval.shape, aval.sharding.spec)
        is_automatic = sharding.automatic_shards(ctx) > 1
        # XLA might run some of the passes and we the others, with other last bits.
        self._native = native and not (is_automatic and whole.compares_recomputed)
        self._is_sharded = is_automatic or any(self._entries.values())
        # Sharded rows are left to XLA, and only their reduction to the kernels.
        self._reduces_natively = native
        if self._is_sharded and any(each.op in ("gather", "segments") for each in whole.nodes()):
            self._native = False
        buffers = [each for result in self._results for each in result.buffers]
        self._passes = schedule(
            buffers, self._sizes, is_automatic=is_automatic, is_sharded=self._is_sharded
        )
        self._spent = frozenset() if self._is_sharded else whole.spent
        self._arrays: dict[Field, jax.Array] = {}

    def _note(self, buffer: Node, shape: Shape, entries: Sequence[Any]) -> None:
        axes = zip(shape, pitches(shape), entries, strict=False)
        self._entries[buffer] = {
            size * pitch: own for size, pitch, own in axes if own and size != 1
        }

    def __call__(self, *operands: jax.Array) -> list[jax.Array]:
        self._mesh = jax.typeof(operands[0]).sharding.mesh if operands else None
        for i, x in enumerate(operands):
            self._arrays[nodes.node("operand", x.dtype, detail=i), 0] = x
        wanted = {
            (each.source, each.detail.field)
            for pass_ in self._passes
            for each in nodes.loads_in(pass_.roots if isinstance(pass_, Pass) else pass_.arguments)
            if not (isinstance(pass_, Pass) and each.source in pass_.members)
        }
        for pass_ in self._passes:
            if isinstance(pass_, Pass):
                self._run_pass(pass_, wanted)
            elif pass_.op == "segments":
                self._run_segments(pass_, wanted)
            else:
                self._arrays[pass_, 0] = self._by_jax(pass_)
        arrays, self._arrays = self._arrays, {}  # no tracer may outlive its trace
        return [result.assembled(arrays) for result in self._results]

    def _array(self, buffer: Node, field: int) -> jax.Array:
        if buffer.op == "array":
            return jnp.asarray(np.frombuffer(buffer.detail, buffer.dtype))
        return self._arrays[buffer, field]

    def _by_jax(self, buffer: Node) -> jax.Array:
        if not buffer.arguments:
            op, subject, _ = buffer.detail
            return jnp.asarray(subject if op == "size" else lax.axis_index(subject), buffer.dtype)
        source = buffer.arguments[0].source
        x = self._array(source, buffer.arguments[0].detail.field)
        self._entries[buffer] = self._entries.get(source, {})
        return (
            _COLLECTIVES[buffer.detail.op](x, buffer.detail.subject)
            if buffer.op == "outside"
            else x
        )

    def _extents(self, pass_: Pass) -> Shape:
        """An axis that may be sharded must not be merged with the one before it."""
        sizes = pass_.sizes
        loads = [each for each in nodes.loads_in(pass_.roots) if each.source not in pass_.members]
        shapes = [
            (each.layout, self._array(each.source, each.detail.field).shape) for each in loads
        ]
        shapes += [(pass_.layouts(x)[0], x.detail.shape) for x in pass_.members if x.op == "stored"]
        for layout, shape in shapes * self._is_sharded:
            with contextlib.suppress(UnfusableError):
                finer = refined(sizes, _cut_like(layout, shape))
                sizes = finer if has_boxes(pass_, finer) else sizes
        uses = [(each.layout, each.source) for each in loads]
        uses += [(layout, buffer) for buffer in pass_.members for layout in pass_.layouts(buffer)]
        is_short = any(
            views.needs_last_axis(own, sizes, nodes.size_of(x, self._sizes)) for own, x in uses
        )
        return (*sizes, 1) if is_short or not sizes else sizes

    def _mesh_axes(self, call: Call, buffers: Sequence[Node]) -> Shape | None:
        """Returns the explicit mesh axes of the domain, or None if the call cannot follow them."""
        entries: list[Any] = [None] * len(call.extents)
        for number, view in sorted(
            call.views, key=lambda each: -estimate(math.prod(each[1].shape))
        ):
            spans = [
                size * pitch for size, pitch in zip(view.shape, pitches(view.shape), strict=True)
            ]
            for span, entry in (
                self._entries.get(buffers[number], {}).items() if number >= 0 else ()
            ):
                axis = next(
                    (i for i, own in enumerate(spans) if own == span and view.shape[i] != 1), None
                )
                if (
                    axis is None
                    or not call.can_split(axis)
                    or call.extents[axis] % explicit.shard_count(self._mesh, entry) != 0
                ):
                    return None
                is_free = set(explicit.mesh_axes_in(entry)).isdisjoint(
                    explicit.mesh_axes_in(*entries)
                )
                entries[axis] = entries[axis] or (entry if is_free else None)
        return tuple(entries)

    def _spent_after(self, pass_: Pass, buffers: Sequence[Node]) -> dict[int, Any]:
        """Returns the dtypes of a call's operands that nothing else reads."""
        if not self._spent:
            return {}
        later = self._passes[self._passes.index(pass_) + 1 :]
        roots = [root for each in later if isinstance(each, Pass) for root in each.roots]
        roots += [
            root for each in self._passes if isinstance(each, Node) for root in each.arguments
        ]
        read = {each.source for each in nodes.loads_in(roots)}
        return {
            i: each.dtype
            for i, each in enumerate(buffers)
            if each.op == "operand" and each.detail in self._spent
            if each not in read and buffers.count(each) == 1
        }

    def _encoded(self, pass_: Pass, wanted: set[Field]) -> tuple[Encoder, list[jax.Array]]:
        extents = self._extents(pass_)
        encoder = Encoder(pass_, extents, self._sizes, wanted, self._is_sharded)
        operands = [
            lax_impl.positions(extents, buffer.layout.strides(extents), buffer.dtype)
            if buffer.op == "iota"
            else self._array(buffer, field).reshape(shape)
            for (buffer, field), shape in encoder.operands
        ]
        return encoder, operands

    def _run_segments(self, buffer: Node, wanted: set[Field]) -> None:
        (root, load), grouped = buffer.arguments, buffer.detail
        has_stats = any(own is buffer and field > 0 for own, field in wanted)
        types = buffer.dtype, buffer.dtype
        spec = SegmentSpec(grouped.op, grouped.segments, grouped.is_sorted, *types, has_stats)
        ids = reducing.ids_of(grouped, load.layout, self._array(load.source, 0))
        rows = nodes.stored(root, buffer.dtype, grouped.domain)
        pass_ = Pass(rows.detail.size, refined(root.sizes, grouped.domain), members={rows: [root]})
        encoder, operands = self._encoded(pass_, wanted)
        row_axes = tuple(axes_of(grouped.domain, encoder.call.extents)[1])
        fused = reducing.Fused(spec, grouped.domain, encoder.call, row_axes)
        is_whole = root.op == "load" and root.layout == Layout.dense(operands[0].size)
        if is_whole and (root.source.dtype == root.dtype or nodes.is_float(root.dtype)):
            results = reducing.of_stored(fused, operands[0], ids, self._reduces_natively)
        elif self._native and fused.has_kernel:
            results = reducing.fused_segment_p.bind(ids, *operands, spec=fused)
        else:
            self._run_pass(pass_, wanted)
            results = reducing.of_stored(fused, self._arrays[rows, 0], ids, self._reduces_natively)
        self._arrays |= {(buffer, field): each for field, each in enumerate(results)}

    def _run_pass(self, pass_: Pass, wanted: set[Field]) -> None:
        encoder, operands = self._encoded(pass_, wanted)
        call, buffers = (
            encoder.call,
            [each for (each, _), _ in encoder.operands] + [x for x, _ in encoder.results],
        )
        if spent := self._spent_after(pass_, buffers[: len(operands)]):
            call = overwriting(call, len(operands), spent)
        entries = self._mesh_axes(call, buffers)
        if not self._native or entries is None:
            results = call_primitive.run_in_lax(call, *operands)
        elif any(entries):
            results = on_explicit_shards(call_primitive.run, call, self._mesh, entries, operands)
        else:
            results = call_primitive.run(call, *operands)
        for field, result in zip(encoder.results, results, strict=True):
            self._arrays[field] = result
            self._note(field[0], result.shape, entries or ())


def _with_collectives_stored(old: Node, new: Node) -> Node:
    if new.op != "outside" or not new.arguments:
        return new
    size = new.detail.size
    return new.with_arguments(
        [nodes.load(nodes.stored(new.arguments[0], new.dtype, (size,)), Layout.dense(size))]
    )


def lower(ctx: Any, whole: Graph, native: bool, operands: Sequence[Any]) -> Any:
    types = [*ctx.avals_in, *ctx.avals_out]
    is_wide = any(each.dtype.itemsize == 8 for each in (*types, *whole.nodes()))
    with jax.enable_x64(is_wide or jax.enable_x64.value):
        function = defined_as(_Run(whole.rewritten(_with_collectives_stored), ctx, native))
        mesh = next(
            (each.sharding.mesh for each in types if each.sharding.mesh.explicit_axes), None
        )
        if mesh is None:
            return mlir.lower_fun(function)(ctx, *operands)
        shardings = [jax.NamedSharding(mesh, each.sharding.spec) for each in ctx.avals_out]
        automatic = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=shardings
        )
        with jax.sharding.use_abstract_mesh(mesh):
            return mlir.lower_fun(automatic)(ctx, *operands)
