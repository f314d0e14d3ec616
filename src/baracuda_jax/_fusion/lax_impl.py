"""A native call in `jax.lax` operations, for platforms without kernels."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._fusion.calls import Call, Gathered, Instruction
from baracuda_jax._fusion.layouts import Layout, Shape, pitches
from baracuda_jax._fusion.nodes import is_float
from baracuda_jax._fusion.totals import Along, merged_by_xla, of_elements
from baracuda_jax._fusion.views import View
from baracuda_jax._reduction.lax_impl import computed_once

_COMPARING = "equal", "reduce_max", "reduce_min", "reduce_exponentials"


def _shift_right(x: jax.Array, count: jax.Array) -> jax.Array:
    is_signed = x.dtype.kind == "i"
    return (lax.shift_right_arithmetic if is_signed else lax.shift_right_logical)(x, count)


def _rounded(x: jax.Array) -> jax.Array:
    """XLA would contract or simplify an operation with the next in some fusions and not in others,
    so that a value might not equal its own maximum. It does neither across a select.
    """
    return jnp.where(x == x, x, jnp.nan) if is_float(x.dtype) else x


# The other operations have the same name in `jax.lax`.
_FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    "select": jnp.where,
    "negate": lax.neg,
    "absolute": jnp.abs,
    "subtract": lax.sub,
    "multiply": lax.mul,
    "divide": lax.div,
    "remainder": lax.rem,
    "multiply_add": lambda a, b, c: _rounded(a * b) + c,
    "maximum": lax.max,
    "minimum": lax.min,
    "equal": lax.eq,
    "not_equal": lax.ne,
    "less": lax.lt,
    "less_or_equal": lax.le,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_right": _shift_right,
    "count_ones": lax.population_count,
    "leading_zeros": lax.clz,
    "round_even": jnp.rint,
}


def positions(extents: Shape, strides: Shape, dtype: Any) -> jax.Array:
    """Returns the offset of each point. It has size 1 along the axes whose stride is 0."""
    shape = tuple(1 if stride == 0 else size for size, stride in zip(extents, strides, strict=True))
    terms = [
        lax.broadcasted_iota(dtype, shape, axis) * jnp.asarray(stride, dtype)
        for axis, stride in enumerate(strides)
        if stride != 0
    ]
    return sum(terms, jnp.zeros(shape, dtype))


def _box(view: View, extents: Shape) -> list[tuple[Any, Any, Any]]:
    axes = zip(view.starts, view.steps, extents, strict=True)
    return [(start, start + (extent - 1) * step + 1, step or 1) for start, step, extent in axes]


def _offsets(view: View, extents: Shape, dtype: Any) -> Any:
    own = pitches(view.shape)
    start = sum(map(operator.mul, view.starts, own))
    return jnp.asarray(start, dtype) + positions(
        extents, tuple(map(operator.mul, view.steps, own)), dtype
    )


def _read_taps(array: jax.Array, view: View, extents: Shape) -> jax.Array:
    """The first axes stay apart, so that they may stay sharded."""
    kept = view.axes_before_pool(extents)
    spans = array.reshape(*view.shape[:kept], -1)
    unshifted = view._replace(starts=(0,) * array.ndim)
    if unshifted.is_box(extents):  # a slice is faster than a gather
        start = sum(map(operator.mul, view.starts, pitches(view.shape)))
        return read(jnp.roll(spans, -start, -1).reshape(view.shape), unshifted, extents)
    inner = View(view.shape[kept:], view.starts[kept:], view.steps[kept:])
    return jnp.take(spans, _offsets(inner, extents[kept:], int), -1, mode="clip")


def read(array: jax.Array, view: View, extents: Shape) -> jax.Array:
    if view.is_box(extents):
        return lax.slice(array, *zip(*_box(view, extents), strict=True))
    if view.span:
        return _read_taps(array, view, extents)
    gathered: jax.Array = jnp.take(array, _offsets(view, extents, int), mode="clip")
    return gathered


def _gathered(call: Call, buffers: Sequence[jax.Array], gather: Gathered) -> jax.Array:
    (table, view), (indices, of_indices) = call.views[gather.table], call.views[gather.indices]
    index, (pitch, count) = read(buffers[indices], of_indices, call.extents), gather.rows
    sizes = [size if step != 0 else 1 for size, step in zip(call.extents, view.steps, strict=True)]
    layout = Layout.of(zip(sizes, map(operator.mul, view.steps, pitches(view.shape)), strict=True))
    # If it takes whole rows, XLA can keep the samples and the features sharded.
    for split in range(len(sizes) + 1):
        samples, shape = math.prod(sizes[:split]), (*sizes[:split], count, *sizes[split:])
        strides = [own for axis, own in enumerate(pitches(shape)) if axis != split]
        is_row = math.prod(sizes[split:]) == pitch and math.prod(index.shape[split:]) == 1
        is_dense = layout == Layout.of(zip(sizes, strides, strict=True))
        if not (is_row and is_dense and math.prod(shape) == buffers[table].size):
            continue
        first = max((axis + 1 for axis in range(split) if sizes[axis] != 1), default=0)
        outer = *sizes[:first], *index.shape[first:split]
        if jnp.broadcast_shapes(outer, index.shape[:split]) != outer:
            continue
        ids = jnp.broadcast_to(index.reshape(index.shape[:split]), outer).reshape(samples, -1, 1)
        rows = buffers[table].reshape(samples, count, pitch)
        return jnp.take_along_axis(rows, ids, 1, mode="clip").reshape(*outer, *sizes[split:])
    offsets = _offsets(view, call.extents, int) + index.astype(int) * pitch
    return jnp.take(buffers[table], offsets, mode="clip")


def _written(result: jax.Array, value: jax.Array, view: View, extents: Shape) -> jax.Array:
    box = _box(view, extents)
    value = jnp.broadcast_to(
        value, [size if step else 1 for size, step in zip(extents, view.steps, strict=True)]
    )
    if math.prod(value.shape) == math.prod(result.shape):
        return value.astype(result.dtype)
    return result.at[tuple(slice(*each) for each in box)].set(value.astype(result.dtype))


def _narrowed(x: jax.Array, dtype: Any) -> jax.Array:
    narrow: jax.Array = lax.optimization_barrier(x.astype(dtype))  # or XLA would skip the rounding
    return narrow.astype(x.dtype)


def _computed(call: Call, each: Instruction, arguments: list[Any]) -> Any:
    if each.op == "constant":
        return jnp.asarray(np.frombuffer(each.detail, each.dtype)).reshape((1,) * len(call.extents))
    if each.op == "iota":
        return _offsets(call.views[each.detail][1], call.extents, each.dtype)
    has_constant = any(call.instructions[number].op == "constant" for number in each.arguments)
    if each.op in _COMPARING and is_float(arguments[0].dtype) and not has_constant:
        # Selects are not enough on a GPU, where XLA has two compilers for reductions.
        arguments = computed_once(arguments)
    x = arguments[0]
    if each.op in ("convert", "bitcast"):
        return (lax.convert_element_type if each.op == "convert" else lax.bitcast_convert_type)(
            x, each.dtype
        )
    if each.op == "narrow":
        return _narrowed(x, each.detail)
    if each.op == "field":
        return x[each.detail]
    if each.op == "sum_across":
        return Along(call.across).sum(jnp.broadcast_to(x, call.extents))
    if each.op.startswith("reduce_"):
        op, x = each.op.removeprefix("reduce_"), jnp.broadcast_to(x, call.extents)
        return merged_by_xla(op, of_elements(op, x), Along(call.reduced))
    function = _FUNCTIONS.get(each.op) or getattr(lax, each.op)
    return _rounded(function(*jnp.broadcast_arrays(*arguments)))


def run(call: Call, *operands: jax.Array) -> Sequence[jax.Array]:
    buffers = [*operands, *(jnp.zeros(*each) for each in call.results)]
    for operand, result in call.aliases:
        buffers[len(operands) + result] = operands[operand]
    values: list[Any] = []
    for each in call.instructions:
        arguments = [values[number] for number in each.arguments]
        if each.op == "load_gathered":
            values.append(_gathered(call, buffers, each.detail).astype(each.dtype))
            continue
        is_load = each.op.startswith("load")
        buffer, view = call.views[each.detail if is_load or each.op == "store" else 0]
        if is_load:
            values.append(read(buffers[buffer], view, call.extents).astype(each.dtype))
        elif each.op == "store":
            buffers[buffer] = _written(buffers[buffer], arguments[0], view, call.extents)
            values.append(None)
        else:
            values.append(_computed(call, each, arguments))
    return buffers[len(operands) :]
