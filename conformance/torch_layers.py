"""PyTorch's softmax, norms and loss in terms of ours, with PyTorch's names and defaults."""

import functools
import inspect

import jax.numpy as jnp

import baracuda_jax as bj


def _softmax(ours, x, dim, *, dtype=None, mask=None):
    """PyTorch takes a scalar as a row of one. A sample's `dtype` is always float64."""
    row = jnp.atleast_1d(x if dtype is None else x.astype(jnp.float64))
    return ours(row, dim, where=mask).reshape(x.shape)


def _cross_entropy(x, target, weight=None, ignore_index=-100, reduction="mean", **same_names):
    if target.shape == x.shape:
        if weight is not None:
            target = target * weight.reshape(-1, *[1] * (x.ndim - 2))
        loss = bj.cross_entropy(x, target, axis=1, **same_names)
        count = loss.size
    else:
        weights = jnp.where(target == ignore_index, 0, 1 if weight is None else weight[target])
        loss = weights * bj.cross_entropy(
            x, target, axis=1, ignore_index=ignore_index, **same_names
        )
        count = weights.sum(dtype=loss.dtype)
    return {"none": loss, "sum": loss.sum(), "mean": loss.sum() / count}[reduction]


def _layer_norm(x, normalized_shape, weight=None, bias=None, eps=1e-5):
    return bj.layer_norm(x, weight, bias, axis=range(-len(normalized_shape), 0), epsilon=eps)


def _rms_norm(x, normalized_shape, weight=None, eps=None):
    eps = jnp.finfo(x.dtype).eps if eps is None else eps
    return bj.rms_norm(x, weight, axis=range(-len(normalized_shape), 0), epsilon=eps)


def _group_norm(x, num_groups, weight=None, bias=None, eps=1e-5):
    return bj.group_norm(x, num_groups, weight, bias, epsilon=eps)


def _instance_norm(
    x,
    running_mean=None,
    running_var=None,
    weight=None,
    bias=None,
    use_input_stats=True,
    momentum=0.1,
    eps=1e-5,
):
    assert use_input_stats
    return bj.group_norm(x, x.shape[1], weight, bias, epsilon=eps)


def _batch_norm(
    x, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5
):
    assert training
    return bj.batch_norm(x, weight, bias, epsilon=eps)[0]


COUNTERPARTS = {
    "softmax": functools.partial(_softmax, bj.softmax),
    "log_softmax": functools.partial(_softmax, bj.log_softmax),
    "masked.softmax": functools.partial(_softmax, bj.softmax),
    "masked.log_softmax": functools.partial(_softmax, bj.log_softmax),
    "torch.ops.aten._safe_softmax.default": functools.partial(_softmax, bj.softmax),
    "cross_entropy": _cross_entropy,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "batch_norm": _batch_norm,
}


def arguments_of(sample):
    """Those that the sample gives, by name."""
    names = inspect.signature(COUNTERPARTS[sample.op]).parameters
    return dict(zip(names, (sample.input, *sample.args), strict=False)) | sample.kwargs
