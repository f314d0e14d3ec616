"""Turns a segment reduction and a spread into values. Both take (samples, rows, features)."""

import math
from typing import Any

from baracuda_jax._fusion import nodes, values
from baracuda_jax._fusion.elementwise import narrowed
from baracuda_jax._fusion.layouts import Layout, Shape, pitches, refined
from baracuda_jax._fusion.nodes import INT32, Gather, Grouped, Load, Node
from baracuda_jax._fusion.pools import cotangents
from baracuda_jax._fusion.values import Value
from baracuda_jax._segments.specs import SegmentSpec

_GIVEN = "operand", "array"


def _root(x: Value) -> Node:
    """The gradient of a slice has several parts, which are first put together in memory."""
    return x.node if len(x.parts) == 1 else cotangents.in_one_buffer(x).node


def _ids_for(shape: Shape, ids: Value) -> Node:
    """Returns a load of the ids, broadcast along the features."""
    root = ids.node
    if not (root.op == "load" and root.source.op in _GIVEN and root.source.dtype == INT32):
        ids = Value.in_buffer(ids.shape, nodes.stored(root, INT32, ids.shape))
    return values.broadcast(ids, shape).node


def reduced(spec: SegmentSpec, x: Value, ids: Value) -> list[Value]:
    """Returns the result, and then the stats."""
    *samples, rows, width = x.shape
    detail = Grouped(spec.op, math.prod(samples), rows, width, spec.segments, spec.is_sorted)
    root = _root(x)
    buffer = nodes.node("segments", root.dtype, root, _ids_for(x.shape, ids), detail=detail)
    refined(buffer.sizes, detail.domain)  # it refuses an expression that mixes those axes
    count = 1 + spec.num_stats * spec.saves_stats
    y, *stats = (Value.in_buffer((*samples, spec.segments, width), buffer, i) for i in range(count))
    # An extreme stays as its rows are, so that they can be compared with it.
    own = y.node if spec.op in ("max", "min") else narrowed(y.node, spec.output_dtype)
    return [Value.of(y.shape, spec.output_dtype, own), *stats]


def table_of(y: Value) -> Node:
    """Returns a buffer that holds the value."""
    root = _root(y)
    if root.op == "load" and root.source.op in _GIVEN and root.layout == Layout.dense(y.size):
        return root.source
    return nodes.stored(root, root.dtype, y.shape)


def spread(table: Node, of_table: Shape, ids: Value, count: Node) -> Node:
    """`count` is the number of segments. A row whose id is out of range gets 0."""
    *samples, segments, width = of_table
    shape, strides = (*samples, ids.shape[-2], width), (*pitches(of_table)[:-2], 0, 1)
    word, index = nodes.word_type(table.dtype), _ids_for(shape, ids)
    first = Load(Layout.of(zip(shape, strides, strict=True)), is_table=True)
    rows = nodes.node(
        "gather",
        word,
        nodes.node("load", word, table, detail=first),
        index,
        detail=Gather(width, segments),
    )
    zero: Any = nodes.constant(0, INT32)
    is_kept = nodes.apply(
        "and", nodes.apply("less_or_equal", zero, index), nodes.apply("less", index, count)
    )
    return nodes.apply("select", is_kept, rows, nodes.constant(0, word))
