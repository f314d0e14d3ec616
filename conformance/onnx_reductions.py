"""ONNX's reductions and scans in terms of ours. An attribute not named here is a `TypeError`."""

import functools

import jax.numpy as jnp
from jax import lax

import baracuda_jax as bj


def _reduce(ours, x, *, axes=(), keepdims=1, noop_with_empty_axes=0):
    if not axes and not noop_with_empty_axes:
        axes = range(x.ndim)
    return ours(x, tuple(axis % x.ndim for axis in axes), keepdims=bool(keepdims))


def _extreme(ours, identity, x, axes, keepdims):
    """ONNX gives an empty set the identity, where we and `jax.numpy` raise an error."""
    padding = [(0, int(size == 0 and axis in axes)) for axis, size in enumerate(x.shape)]
    identity = identity > 0 if x.dtype == bool else identity
    return ours(jnp.pad(x, padding, constant_values=identity), axes, keepdims=keepdims)


def _position(ours, x, *, axis=0, keepdims=1, select_last_index=0):
    find = functools.partial(ours, axis=axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - find(jnp.flip(x, axis)) if select_last_index else find(x)


def _scan(ours, identity, x, *, axis, exclusive=0, reverse=0):
    y = ours(x, axis, reverse=bool(reverse))
    if not exclusive:
        return y
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = (-1, 1, 0) if reverse else (1, -1, 0)
    return lax.pad(y, y.dtype.type(identity), widths)


_REDUCERS = {
    "ReduceL1": lambda x, axes, keepdims: bj.sum(jnp.abs(x), axes, keepdims=keepdims),
    "ReduceL2": bj.norm2,
    "ReduceLogSum": lambda x, axes, keepdims: jnp.log(bj.sum(x, axes, keepdims=keepdims)),
    "ReduceLogSumExp": bj.logsumexp,
    "ReduceMax": functools.partial(_extreme, bj.max, -jnp.inf),
    "ReduceMean": bj.mean,
    "ReduceMin": functools.partial(_extreme, bj.min, jnp.inf),
    "ReduceProd": bj.prod,
    "ReduceSum": bj.sum,
    "ReduceSumSquare": lambda x, axes, keepdims: bj.sum(jnp.square(x), axes, keepdims=keepdims),
}

OPERATORS = {name: functools.partial(_reduce, ours) for name, ours in _REDUCERS.items()} | {
    "ArgMax": functools.partial(_position, bj.argmax),
    "ArgMin": functools.partial(_position, bj.argmin),
    "CumProd": functools.partial(_scan, bj.cumprod, 1),
    "CumSum": functools.partial(_scan, bj.cumsum, 0),
}
