"""Defines gathers, scatters and the gradients of segment reductions by just two primitives: a
segment reduction, and the *spread* that gives each row its segment's value.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.sharding import align_operands
from baracuda_jax._fusion import picking
from baracuda_jax._fusion.layouts import UnfusableError
from baracuda_jax._fusion.nodes import is_float
from baracuda_jax._segments import definitions, softmax
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.monoids import COMBINE, SCATTERS, Monoid
from baracuda_jax._segments.primitives import segments_of
from baracuda_jax._segments.request import narrowed_ids
from baracuda_jax._segments.specs import SegmentSpec

ADVICE = (
    "each index must name one whole row. Write x[:, :n][senders] for x[senders, :n], use jnp.take "
    "inside vmap, and leave out bucket_size"
)


def is_segment_reduction(eqn: Any) -> bool:
    name = eqn.primitive.name
    if name == "baracuda_fuse":
        return bool(eqn.params["spec"].has_segments)
    is_pick = name == "scatter-add" and picking.is_one_of_each_row(eqn)
    # Any scatter counts, so that one which cannot be fused is blamed, and not a gather before it.
    return name.startswith(("scatter", "baracuda_segment")) and not is_pick


def _sharded_like(aval: Any, x: jax.Array) -> Any:
    return jax.sharding.reshard(x, aval.sharding) if aval.sharding.mesh.explicit_axes else x


def _unsharded(x: jax.Array) -> Any:
    """Only its type is. The reshapes here would need to be told their shardings."""
    aval = jax.typeof(x)
    return _sharded_like(aval.update(sharding=aval.sharding.update(spec=jax.P())), x)


class _Rows:
    """The axes of a gather, or of the scatter that is its transpose.

    The *table* is taken as (samples, segments, features), and the *rows* as (samples, rows,
    features). Each axis of the table but the indexed one is a sample's or a feature's.
    """

    def __init__(self, table: Any, indices: Any, rows: Any, numbers: Sequence[Any]) -> None:
        window, dropped, indexed, of_table, of_indices = numbers
        whole = [axis for axis in range(len(table)) if axis not in (*dropped, *of_table)]
        outer = [axis for axis in range(len(rows)) if axis not in window]  # by axis of the indices
        paired = dict(zip(of_table, of_indices, strict=True))
        place = dict(zip(whole, window, strict=True)) | {a: outer[i] for a, i in paired.items()}
        if len(indexed) != 1 or any(
            rows[own] != (1 if axis in indexed else table[axis]) for axis, own in place.items()
        ):
            raise UnfusableError(ADVICE)
        [axis] = indexed
        before = [own for own in range(len(table)) if own < axis or own in paired]
        after = [own for own in range(axis + 1, len(table)) if own not in paired]
        kept = [place[own] for own in (*before, *after)]
        free = [own for own in range(len(rows)) if own not in kept]
        self.table = table, (*before, axis, *after)
        self.rows = rows, (*kept[: len(before)], *free, *kept[len(before) :])
        self._samples = tuple(table[own] for own in before)
        self._features = math.prod(table[own] for own in after)
        self.segments = table[axis]

        self._index_order = [paired[own] for own in before if own in paired]
        self._index_order += [own for own in range(len(indices) - 1) if own not in of_indices]
        self._index_samples = tuple(table[own] if own in paired else 1 for own in before)

    def flat(self, x: jax.Array, order: Sequence[int]) -> jax.Array:
        return _unsharded(x).transpose(order).reshape(*self._samples, -1, self._features)  # type: ignore[no-any-return]

    def ids(self, indices: jax.Array) -> Any:
        own = narrowed_ids(_unsharded(indices)[..., 0])
        return own.transpose(self._index_order).reshape(*self._index_samples, -1, 1)

    def last(self) -> jax.Array:
        return jnp.asarray(self.segments - 1, np.int32)

    def run(self, body: Any, x: jax.Array, ids: jax.Array, is_sorted: bool) -> Any:
        x, ids = align_operands([x, ids], 2)
        spec = SegmentSpec("sum", self.segments, is_sorted, x.dtype, x.dtype)
        return body(segments_of(spec, ids, True), x)


def _restored(x: jax.Array, shape: Sequence[Any], order: Sequence[int]) -> jax.Array:
    return x.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _gather(result: Any, x: jax.Array, indices: jax.Array, **params: Any) -> Any:
    own, mode = (
        _Rows(x.shape, indices.shape, result.shape, params["dimension_numbers"]),
        params["mode"],
    )
    table, ids = own.flat(x, own.table[1]), own.ids(indices)
    fills, is_inside = mode == lax.GatherScatterMode.FILL_OR_DROP, (ids >= 0) & (ids <= own.last())
    y = own.run(
        Segments.spread,
        table,
        ids if fills else ids.clip(0, own.last()),
        params["indices_are_sorted"],
    )
    if fills:
        y = jnp.where(is_inside, y, np.asarray(params["fill_value"], x.dtype))
    elif mode == lax.GatherScatterMode.PROMISE_IN_BOUNDS and is_float(x.dtype):
        y = jnp.where(is_inside, y, lax.stop_gradient(y))  # JAX clamps, and drops the gradient
    return _sharded_like(result, _restored(y, *own.rows))


def _scatter(op: str, x: jax.Array, indices: jax.Array, updates: jax.Array, **params: Any) -> Any:
    own = _Rows(x.shape, indices.shape, updates.shape, params["dimension_numbers"])
    ids = own.ids(indices)
    if params["mode"] == lax.GatherScatterMode.CLIP:
        ids = ids.clip(0, own.last())
    y = own.run(Monoid(op), own.flat(updates, own.rows[1]), ids, params["indices_are_sorted"])
    return COMBINE[op](x, _sharded_like(jax.typeof(x), _restored(y, *own.table)))


def _backward(spec: SegmentSpec, dy: jax.Array, ids: jax.Array, *residuals: jax.Array) -> Any:
    """It reads the stats where that saves reducing the rows again."""
    own, dy = segments_of(spec, ids, True), dy.astype(spec.accumulator)
    if spec.op == "mean":
        return own.spread(dy / own.counts()).astype(spec.input_dtype)
    if spec.op == "logsumexp":
        x, peak, *weight = residuals
        return definitions.weighted_powers(own, math.prod(weight, start=dy), x, peak)
    if spec.op in ("max", "min"):
        x, extreme, ties = residuals
        share = own.spread(dy / ties)  # it is not finite if no row ties, because one is NaN
        is_tied = x.astype(extreme.dtype) == own.spread(extreme)
        return jnp.where(is_tied, share, share - share).astype(spec.input_dtype)
    return definitions.backward(own, dy, *residuals)


def definition(eqn: Any) -> Callable[..., Any] | None:
    """For an equation of a function that has a segment reduction."""
    name, params = eqn.primitive.name, eqn.params
    if name == "baracuda_segment_backward" and params["spec"].op != "sum":
        return functools.partial(_backward, params["spec"])
    if eqn.primitive in (softmax.softmax_p, softmax.gradient_p):
        return functools.partial(softmax.definition, params["spec"], params["native"])
    if name == "gather" and not picking.is_one_of_each_row(eqn):
        return functools.partial(_gather, eqn.outvars[0].aval, **params)
    if name in SCATTERS and is_segment_reduction(eqn):
        return functools.partial(_scatter, SCATTERS[name], **params)
    if name == "scatter-sub":
        return lambda x, indices, updates: _scatter("sum", x, indices, -updates, **params)
    return None
