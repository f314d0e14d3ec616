"""Keeps the channels of a convolution sharded, by making parts of them the last leading axes.

Each part is a smaller convolution. Explicit mesh axes say how many parts there are. Automatic ones
may not shard the channels at all, so there the parts are only the fallback of a switch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core import options, partitioning
from baracuda_jax._core.explicit import mesh_axes_in, mesh_of, shard_count
from baracuda_jax._core.last_axis import unless_last_axis_is_sharded
from baracuda_jax.quant import _dispatch
from baracuda_jax.quant._conv_primitive import ConvSpec
from baracuda_jax.quant._operands import Value
from baracuda_jax.quant._packing import Layout, Packed, packed_as, signed_weights

# Takes the spec, a channels-last x, the weights, the zero points and the steps' values.
Convolve = Callable[..., jax.Array]


class _Cut(NamedTuple):
    """Equal parts of some channels. `entry` names the explicit mesh axes that shard them."""

    parts: int = 1
    entry: Any = None
    mesh: Any = None

    def split(self, x: jax.Array, axis: int, to: int) -> jax.Array:
        """Puts the parts of `axis`, which counts from the end, on the new axis `to`."""
        if self.parts == 1 or x.shape[axis] == 1:
            return jnp.expand_dims(x, to)
        if self.entry or _spec_of(x)[axis]:
            spec = [None if _overlap(self.entry, each) else each for each in _spec_of(x)]
            spec[axis] = self.entry
            mesh = self.mesh if self.entry else jax.typeof(x).sharding.mesh
            x = jax.sharding.reshard(x, jax.NamedSharding(mesh, jax.P(*spec)))
        shape = *x.shape[:axis], self.parts, x.shape[axis] // self.parts, *x.shape[axis:][1:]
        return jnp.moveaxis(x.reshape(shape), axis - 1, to)


def _spec_of(x: Any) -> tuple[Any, ...]:
    return tuple(jax.typeof(x).sharding.spec)


def _overlap(*entries: Any) -> bool:
    names = mesh_axes_in(*entries)
    return len(set(names)) < len(names)


def _in_parts(
    convolve: Convolve,
    spec: ConvSpec,
    outputs: _Cut,
    inputs: _Cut,
    x: jax.Array,
    w: Packed | jax.Array,
    zero_points: Sequence[Value],
    values: Sequence[Value],
) -> jax.Array:
    """Cutting the outputs cuts the groups too. If the inputs are cut, the steps follow a sum."""
    rank, groups = x.ndim, spec.layout.groups

    def split(each: Value) -> jax.Array:
        return jnp.expand_dims(outputs.split(_dispatch.with_rank(rank, each), -1, -4), -4)

    x = split(x) if groups > 1 else jnp.expand_dims(inputs.split(x, -1, -4), -5)
    weights = inputs.split(outputs.split(signed_weights(spec.layout, w, x), -1, 0), -2, 1)
    layout = Layout(weights.shape[2:], "int8", max(groups // outputs.parts, 1), True)
    data = jax.vmap(jax.vmap(functools.partial(packed_as, layout)))(weights).data
    operands = x, Packed(jnp.expand_dims(data, (2, 3)), layout), list(map(split, zero_points))
    if inputs.parts == 1:
        y = convolve(ConvSpec(spec.chain, layout, spec.axes), *operands, list(map(split, values)))
        return _joined(y.squeeze(-4))
    sums = convolve(ConvSpec(spec.chain.without_steps(), layout, spec.axes), *operands, [])
    return _dispatch.run_apply(spec.chain, _joined(sums.sum(-4, np.int32)), values)


def _joined(parts: jax.Array) -> jax.Array:
    return jax.lax.collapse(jnp.moveaxis(parts, -4, -2), -2)


def _explicit_cuts(
    layout: Layout, x: jax.Array, w: Packed | jax.Array, others: Sequence[jax.Array]
) -> tuple[_Cut, _Cut]:
    """A mesh axis goes to the other axes first, then to the outputs, and last to the inputs."""
    types = [jax.typeof(each) for each in jax.tree.leaves([x, w, others])]
    taken = set(mesh_axes_in(*(_spec_of(each)[:-1] for each in (x, *others))))

    def first_free(size: int, *entries: Any) -> _Cut:
        for entry in filter(None, entries):
            mesh, names = mesh_of(types), mesh_axes_in(entry)
            if size % shard_count(mesh, entry) == 0 and taken.isdisjoint(names):
                taken.update(names)
                return _Cut(shard_count(mesh, entry), entry, mesh)
        return _Cut()

    of_x, of_w = _spec_of(x)[-1], (None, None) if isinstance(w, Packed) else _spec_of(w)
    of_outputs, of_inputs = (of_w[::-1] if layout.has_outputs_last else of_w)[:2]
    of_others = [_spec_of(each)[-1] for each in others if each.ndim]
    if layout.groups > 1:
        return first_free(layout.groups, of_x, of_outputs, *of_others), _Cut()
    outputs = first_free(layout.outputs, of_outputs, *of_others)
    return outputs, first_free(layout.inputs, of_x, of_inputs)


def with_channels_sharded(
    convolve: Convolve,
    spec: ConvSpec,
    x: jax.Array,
    w: Packed | jax.Array,
    *others: Sequence[Value],
) -> jax.Array:
    """Runs `convolve`, on parts of the channels if they are sharded."""
    layout = spec.layout
    is_symbolic = not all(isinstance(size, int) for size in x.shape)
    if is_symbolic or 0 in layout.shape or spec.needs_split_k(x):
        return convolve(spec, x, w, *others)
    outputs, inputs = _explicit_cuts(layout, x, w, jax.tree.leaves(others))
    if outputs.parts * inputs.parts > 1:
        return _in_parts(convolve, spec, outputs, inputs, x, w, *others)
    y = convolve(spec, x, w, *others)
    has_nothing_to_shard = isinstance(w, Packed) and layout.groups == 1
    if has_nothing_to_shard or not partitioning.may_be_partitioned(jax.typeof(y)):
        return y

    def fallback(count: int, *operands: Any) -> jax.Array:
        return _in_parts(convolve, spec, _Cut(count), _Cut(), *operands)

    parts = layout.groups if layout.groups > 1 else layout.outputs
    return unless_last_axis_is_sharded(y, parts, options.as_now(fallback), x, w, *others)
