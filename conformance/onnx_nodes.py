"""ONNX's pooling operators in terms of ours. An attribute not named here is a `TypeError`."""

import functools
import math

import jax.numpy as jnp
import numpy as np

import baracuda_jax as bj

_AUTO_PADS = {b"VALID": "VALID", b"SAME_UPPER": "SAME", b"SAME_LOWER": "SAME_LOWER"}


def _ours(name, x):
    return functools.partial(getattr(bj, f"{name}{x.ndim - 2}d"), x)


def padding_pairs(pads, rank):
    """ONNX lists every low side, then every high side."""
    return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank


def _geometry(kernel_shape, strides=1, pads=None, auto_pad=b"NOTSET", dilations=1, ceil_mode=0):
    is_explicit = auto_pad == b"NOTSET"
    return {
        "window": kernel_shape,
        "stride": strides,
        "padding": padding_pairs(pads, len(kernel_shape)) if is_explicit else _AUTO_PADS[auto_pad],
        "dilation": dilations,
        "ceil_mode": bool(ceil_mode) and is_explicit,  # it changes no size under auto_pad
    }


def _plane_starts(shape):
    """ONNX's indices run over the whole tensor, and ours over one plane."""
    planes = np.arange(shape[0] * shape[1]).reshape(*shape[:2], *[1] * len(shape[2:]))
    return planes * math.prod(shape[2:])


def _max_pool(x, *, outputs, storage_order=0, **geometry):
    pool = functools.partial(_ours("max_pool", x), **_geometry(**geometry))
    if outputs == 1:
        return pool()
    y, indices = pool(return_indices=True)
    if storage_order == 1:
        position = jnp.unravel_index(indices, x.shape[2:])
        indices = jnp.ravel_multi_index(position, x.shape[2:], mode="clip", order="F")
    return y, indices + _plane_starts(x.shape)


def _average_pool(x, *, count_include_pad=0, **geometry):
    pool = functools.partial(_ours("avg_pool", x), **_geometry(**geometry))
    if count_include_pad and geometry.get("ceil_mode"):
        # ONNX then counts the overhang too, where we and PyTorch count declared padding alone.
        return pool(divisor=math.prod(geometry["kernel_shape"]))
    return pool(count_include_pad=bool(count_include_pad))


def _lp_pool(x, *, p=2, **geometry):
    return _ours("lp_pool", x)(**_geometry(**geometry), p=p)


def _max_unpool(y, indices, output_shape=None, *, kernel_shape, strides=None, pads=None):
    if output_shape is None:
        rank = len(kernel_shape)
        sizes = (np.array(y.shape[2:]) - 1) * (strides or 1) + kernel_shape
        output_shape = [*y.shape[:2], *(sizes - np.sum(padding_pairs(pads, rank), axis=1))]
    indices = indices - _plane_starts(output_shape)
    if y.ndim - 2 <= 3:
        return _ours("max_unpool", y)(indices, output_shape[2:])
    # Indices are flat, so a plane of any rank is a line.
    lines = [array.reshape(*y.shape[:2], -1) for array in (y, indices)]
    return bj.max_unpool1d(*lines, math.prod(output_shape[2:])).reshape(output_shape)


OPERATORS = {
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda x: _ours("adaptive_avg_pool", x)(1),
    "GlobalLpPool": lambda x, p=2: _lp_pool(x, kernel_shape=x.shape[2:], p=p),
    "GlobalMaxPool": lambda x: _ours("adaptive_max_pool", x)(1),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
}
