"""Binds the primitive for packed weights, once a public function has checked its arguments."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core import options
from baracuda_jax._core.sharding import align_operands
from baracuda_jax._pooling.windows import Axis
from baracuda_jax.quant import _dispatch, _split_k
from baracuda_jax.quant._channel_parts import with_channels_sharded
from baracuda_jax.quant._conv_primitive import ConvSpec, conv_p
from baracuda_jax.quant._operands import Value
from baracuda_jax.quant._packing import Layout, Packed, packed_as, signed_weights
from baracuda_jax.quant._specs import ChainSpec

_SINGLE_TAP = Axis(1, 1)


def _bind(
    spec: ConvSpec, x: jax.Array, w: Packed, zero_points: Sequence[Value], values: Sequence[Value]
) -> jax.Array:
    others = [w.data, *(each.astype(np.int32) for each in zero_points), *values]
    operands = align_operands(
        [x, *(_dispatch.with_rank(x.ndim, v) for v in others)], spec.core_rank
    )
    bind = functools.partial(conv_p.bind, spec=spec, native=options.uses_native_kernels())
    return _dispatch.differentiably(spec.chain, bind, operands)[0]


def _with_signed_weights(
    chain: ChainSpec, layout: Layout, zero_points: Sequence[Value]
) -> tuple[ChainSpec, list[Value]]:
    """Moves the weights' zero point as packing moved the weights."""
    if not layout.offset:
        return chain, list(zero_points)
    of_x, of_w = chain.zero_points
    moved = jnp.asarray(zero_points[-1] if of_w else 0, np.int32) - layout.offset
    return chain._replace(zero_points=(of_x, True)), [*zero_points[:of_x], moved]


def _packed_matmul(
    chain: ChainSpec, a: jax.Array, b: Packed, zero_points: Sequence[Value], values: Sequence[Value]
) -> jax.Array:
    chain, zero_points = _with_signed_weights(chain, b.layout, zero_points)
    is_sharded = jax.typeof(a).sharding.spec[-1]  # along the inner axis
    if is_sharded or b.layout.depth > _split_k.longest_part(chain, a, b.data):
        return _dispatch.run_matmul(chain, a, signed_weights(b.layout, b, a), zero_points, values)
    chain, values = _dispatch.with_products_computed(chain, values)
    return _bind(ConvSpec(chain, b.layout, ()), a, b, zero_points, values)


def _parts(sizes: Sequence[int], longest: int) -> list[tuple[slice, ...]]:
    """Cuts an array of these sizes into boxes of at most `longest` elements."""
    cuts = []
    for size in reversed(sizes):
        step = min(size, longest)
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        longest //= step
    return list(itertools.product(*reversed(cuts)))


def _with_split_k(
    spec: ConvSpec, x: jax.Array, w: Packed, zero_points: Sequence[Value], values: Sequence[Value]
) -> jax.Array:
    """Convolves with parts of the taps and channels, whose sums fit in int32."""
    [x] = align_operands([x], spec.core_rank)  # a sharded axis cannot be cut
    layout, groups = spec.layout, spec.layout.groups
    sizes = *(axis.window for axis in spec.axes), layout.inputs
    weights = signed_weights(layout, w, x).reshape(*sizes, layout.outputs)

    def of_part(*taps: slice, channels: slice) -> jax.Array:
        axes = tuple(
            a._replace(window=own.stop - own.start, pad_low=a.pad_low - own.start * a.dilation)
            for a, own in zip(spec.axes, taps, strict=True)
        )
        own = weights[*taps, channels]
        inputs = x.reshape(*x.shape[:-1], groups, layout.inputs)[..., channels]
        alone = ConvSpec(spec.chain.without_steps(), Layout(own.shape, "int8", groups, True), axes)
        return _conv(alone, jax.lax.collapse(inputs, -2), own, zero_points, [])

    boxes = _parts(sizes, spec.longest_part(x))
    low, high = _split_k.total(jnp.stack([of_part(*taps, channels=c) for *taps, c in boxes]))
    return _dispatch.apply_after_split_k(spec.chain, low, high, values)


def _conv(
    spec: ConvSpec,
    x: jax.Array,
    weights: Packed | jax.Array,
    zero_points: Sequence[Value],
    values: Sequence[Value],
) -> jax.Array:
    """A channels-last convolution over two axes, with the zero points of int8 weights."""
    layout = spec.layout
    w = weights if isinstance(weights, Packed) else packed_as(layout, weights)
    if spec.needs_split_k(x):
        return _with_split_k(spec, x, w, zero_points, values)
    if layout.is_depthwise and layout.outputs > x.shape[-1]:  # the kernels pair channels one to one
        [x] = align_operands([x], spec.core_rank)  # gathers it while it is small
        x = jnp.repeat(x, layout.outputs // x.shape[-1], -1)
        spec = spec._replace(layout=layout._replace(groups=layout.outputs))
    is_pointwise = all(a == Axis(a.size, a.size, dilation=a.dilation) for a in spec.axes)
    if is_pointwise and layout.groups == 1:
        spec = spec._replace(axes=())
    return _bind(spec, x, w, zero_points, values)


def _convolve(
    spec: ConvSpec,
    x: jax.Array,
    w: Packed | jax.Array,
    zero_points: Sequence[Value],
    values: Sequence[Value],
) -> jax.Array:
    """The values have their channels last. XLA cancels the transpositions between two layers."""
    layout, rank = spec.layout, len(spec.axes)
    if not layout.channels_last:
        x = jnp.moveaxis(x, -1 - rank, -1)
    if rank == 1:
        x, *values = (jnp.expand_dims(_dispatch.with_rank(x.ndim, v), -3) for v in (x, *values))
    chain, zero_points = _with_signed_weights(spec.chain, layout, zero_points)
    axes = (_SINGLE_TAP, *spec.axes)[-2:]
    y = with_channels_sharded(_conv, ConvSpec(chain, layout, axes), x, w, zero_points, values)
    y = y.squeeze(-3) if rank == 1 else y
    return y if layout.channels_last else jnp.moveaxis(y, -1, -1 - rank)


run_packed_matmul = _dispatch.compiled(_packed_matmul)
run_conv = _dispatch.compiled(_convolve)
