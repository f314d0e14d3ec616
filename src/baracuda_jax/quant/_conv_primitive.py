"""The primitive that runs a chain on a product with packed weights.

It is a channels-last convolution over two axes, or over none, which is a matrix product.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from baracuda_jax._core import explicit, sharding
from baracuda_jax._core.autodiff import Arrays
from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._pooling.windows import Axis
from baracuda_jax.quant import _lax_impl, _split_k
from baracuda_jax.quant._packing import Layout, signed_matrix
from baracuda_jax.quant._primitives import jvp_of_steps
from baracuda_jax.quant._specs import ChainSpec


class ConvSpec(NamedTuple):
    chain: ChainSpec
    layout: Layout
    axes: tuple[Axis, ...]

    @property
    def core_rank(self) -> int:
        return len(self.axes) + 1

    def longest_part(self, x: Any) -> int:
        return _split_k.longest_part(self.chain, x, np.int8(0))

    def needs_split_k(self, x: Any) -> bool:
        return not self.chain.wrap and self.layout.depth > self.longest_part(x)

    def attributes(self) -> dict[str, Any]:
        per_axis = "window", "stride", "dilation", "pad_low"
        return {
            **self.chain.attributes(),
            **{key: np.array([getattr(a, key) for a in self.axes], np.int64) for key in per_axis},
            "groups": np.int64(self.layout.groups),
        }


def _results(spec: ConvSpec, *operands: Any) -> list[ResultType]:
    leading = sharding.leading_shape(operands, spec.core_rank)
    return [((*leading, *(a.outputs for a in spec.axes), spec.layout.outputs), spec.chain.dtype)]


def _places(axis: Axis, tap: Any) -> jax.Array:
    """Where one tap of each window lies. Padding lies just past the end."""
    firsts = np.arange(axis.window, dtype=np.int64) * axis.dilation - axis.pad_low
    # For each tap, the outputs that have it inside. Only their places need fit in int32.
    bounds = [(-((firsts - end) // axis.stride)).clip(0, axis.outputs) for end in (0, axis.size)]
    first, begin, end = (jnp.asarray(each.astype(np.int32))[tap] for each in (firsts, *bounds))
    outputs = jnp.arange(axis.outputs, dtype=np.int32)
    return jnp.where((begin <= outputs) & (outputs < end), first + outputs * axis.stride, axis.size)


def _sums(spec: ConvSpec, x: jax.Array, packed: jax.Array, q: jax.Array) -> jax.Array:
    """The product of one sample, from which its zero point has been subtracted."""
    layout, groups = spec.layout, spec.layout.groups
    matrix = signed_matrix(layout, packed.ravel(), x).astype(np.int32)
    window = tuple(axis.window for axis in spec.axes)
    weights = (matrix - q.reshape(1, -1)).reshape(
        *window, x.shape[-1] // groups, groups, layout.outputs // groups
    )

    def times(x: jax.Array, w: jax.Array) -> jax.Array:
        grouped = x.reshape(*x.shape[:-1], groups, len(w))
        return jnp.einsum("...gi,igo->...go", grouped, w).reshape(*x.shape[:-1], layout.outputs)

    if not spec.axes:
        return times(x, weights)
    padded = jnp.pad(x, [(0, 1), (0, 1), (0, 0)])

    def of_tap(tap: Any) -> jax.Array:
        i, j = divmod(tap, window[1])
        rows, columns = map(_places, spec.axes, (i, j))
        return times(padded[rows][:, columns], weights[i, j])

    total: jax.Array = jax.lax.fori_loop(
        1, window[0] * window[1], lambda tap, acc: acc + of_tap(tap), of_tap(0)
    )
    return total


def _in_lax(spec: ConvSpec, x: jax.Array, packed: jax.Array, *others: jax.Array) -> Arrays:
    rest, zero = list(others), jnp.zeros([1] * x.ndim, np.int32)
    p, q = (rest.pop(0) if is_given else zero for is_given in spec.chain.zero_points)
    arrays = x.astype(np.int32) - p, packed, q
    function: Any = functools.partial(_sums, spec)
    leading = x.ndim - spec.core_rank
    for axis in reversed(range(leading)):  # vmap takes an operand of size 1 as unmapped
        function = functools.partial(_map_first_axis, function, [a.shape[axis] for a in arrays])
    return _lax_impl.apply(spec.chain, function(*arrays), *rest)


def _map_first_axis(function: Any, sizes: Sequence[Any], *arrays: jax.Array) -> Any:
    own = [array[0] if size == 1 else array for array, size in zip(arrays, sizes, strict=True)]
    in_axes = [None if size == 1 else 0 for size in sizes]
    return jax.vmap(function, in_axes)(*own) if 0 in in_axes else function(*own)[None]


def _partition(bind: Function, spec: ConvSpec, has_kernel: bool, ctx: Any) -> Function | None:
    """Runs on each shard, where explicit mesh axes shard more than XLA could split a call along."""
    [result] = ctx.avals_out
    is_explicit = explicit.mesh_axes_in(*result.sharding.spec)
    if is_explicit and not (has_kernel and sharding.splits_every_leading_axis(ctx, spec.core_rank)):
        on_shard = functools.partial(bind, spec=spec)
        return explicit.on_each_shard(on_shard, ctx.avals_in, [result.sharding.spec])
    return None


# All operands have the rank of x. The packed weights lie along the last axis.
conv_p = define_primitive(
    "conv",
    results=_results,
    lax_impl=_in_lax,
    target="baracuda_conv_v1",
    broadcasts=True,
    partition=_partition,
)


def _jvp(primals: Arrays, tangents: Sequence[Any], *, spec: ConvSpec, native: bool) -> Any:
    count = spec.chain.first_value
    alone = spec._replace(chain=spec.chain.without_steps())
    [acc] = conv_p.bind(*primals[:count], spec=alone, native=native)
    return jvp_of_steps(spec.chain, native, acc, primals[count:], tangents[count:])


ad.primitive_jvps[conv_p] = _jvp
