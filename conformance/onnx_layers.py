"""ONNX's softmax, norms and loss in terms of ours. An attribute not named here is a `TypeError`."""

import jax
import jax.numpy as jnp

import baracuda_jax as bj


def _axes_from(axis, x):
    return tuple(range(axis % x.ndim, x.ndim))


def _layer_norm(x, scale, bias, *, axis=-1, epsilon=1e-5):
    """ONNX also gives the statistics."""
    axes = _axes_from(axis, x)

    def layer(x, scale, bias):
        mean, variance = bj.moments(x, axes, keepdims=True)
        y = bj.layer_norm(x, scale, bias, axis=axes, epsilon=epsilon)
        return y, mean, jax.lax.rsqrt(variance + epsilon)

    return bj.fuse(layer)(x, scale, bias)


def _rms_norm(x, scale, *, axis=-1, epsilon=1e-5):
    return bj.rms_norm(x, scale, axis=_axes_from(axis, x), epsilon=epsilon)


def _group_norm(x, scale, bias, *, num_groups, epsilon=1e-5):
    return bj.group_norm(x, num_groups, scale, bias, epsilon=epsilon)


def _instance_norm(x, scale, bias, *, epsilon=1e-5):
    return bj.group_norm(x, x.shape[1], scale, bias, epsilon=epsilon)


def _batch_norm(x, scale, bias, *running, epsilon=1e-5, momentum=0.9, training_mode=0):
    def inference(x, *vectors):
        scale, bias, mean, variance = (v.reshape(-1, *[1] * (x.ndim - 2)) for v in vectors)
        return (x - mean) * jax.lax.rsqrt(variance + epsilon) * scale + bias

    if not training_mode:  # it reduces nothing, so there is no layer for it
        return bj.fuse(inference)(x, scale, bias, *running)
    y, *stats = bj.batch_norm(x, scale, bias, epsilon=epsilon)
    pairs = zip(running, stats, strict=True)
    return y, *(momentum * old + (1 - momentum) * new for old, new in pairs)


def _cross_entropy(x, labels, weights=None, *, outputs, reduction=b"mean", ignore_index=-100):
    """ONNX weights and reduces the losses, and gives them the type of `x`."""
    weight = jnp.where(labels == ignore_index, 0, 1 if weights is None else weights[labels])
    loss = weight * bj.cross_entropy(x, labels, axis=1, ignore_index=ignore_index)
    total = loss.sum()
    loss = {b"none": loss, b"sum": total, b"mean": total / weight.sum(dtype=loss.dtype)}[reduction]
    return (loss.astype(x.dtype), bj.log_softmax(x, 1))[:outputs]


OPERATORS = {
    "Softmax": bj.softmax,
    "LogSoftmax": bj.log_softmax,
    "SoftmaxCrossEntropyLoss": _cross_entropy,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "BatchNormalization": _batch_norm,
}
