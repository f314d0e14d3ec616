"""Draws small models: reductions and their neighbours, between operations that no region takes."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from tests.fuse.random_functions import BINARY, UNARY

AXES = [(2,), (2,), (2,), (1,), (0, 1), (1, 2), (0, 2)]


def _standardised(x, axes):
    mean = x.mean(axes, keepdims=True)
    variance = jnp.maximum(0, (x * x).mean(axes, keepdims=True) - mean * mean)
    return (x - mean) * lax.rsqrt(variance + 0.1)


def _in_groups(x, _):
    groups = x.reshape(*x.shape[:2], 4, -1)
    return jax.nn.standardize(groups, (1, 3), epsilon=0.1).reshape(x.shape)


NORMS = {
    "standardised": _standardised,
    "two_passes": lambda x, a: (x - x.mean(a, keepdims=True)) / (x.std(a, keepdims=True) + 0.3),
    "rms": lambda x, a: x * lax.rsqrt((x * x).mean(a, keepdims=True) + 0.1),
    "groups": _in_groups,
    "softmax": lambda x, a: 4 * jax.nn.softmax(x, a) - x / 2,
    "masked": lambda x, a: x + jax.nn.softmax(x, a, where=jnp.arange(x.shape[2]) % 3 > 0),
    "log_softmax": lambda x, a: jax.nn.log_softmax(x, a) / 3 + 1,
    "peak": lambda x, a: x / (0.5 + abs(x * 1.1).max(a, keepdims=True)),
    "frozen": lambda x, a: x - lax.stop_gradient(x.mean(a, keepdims=True)),
}
LOSSES = {
    "optax": optax.softmax_cross_entropy_with_integer_labels,
    "one_hot": lambda x, y: optax.softmax_cross_entropy(x, jax.nn.one_hot(y, x.shape[2])),
    "take": lambda x, y: -jnp.take_along_axis(jax.nn.log_softmax(x), y[..., None], -1),
    "indexed": lambda x, y: (
        -jax.nn.log_softmax(x)[jnp.arange(len(x))[:, None], jnp.arange(x.shape[1]), y]
    ),
    "shifted": lambda x, y: optax.softmax_cross_entropy_with_integer_labels(x[:, :-1], y[:, 1:]),
    "squares": lambda x, y: ((x - y[..., None] / x.shape[2]) ** 2).mean(-1),
}
# Each takes a weight matrix. None moves data along the batch.
OPAQUE = {
    "product": lambda x, w: x @ w,
    "gated": lambda x, w: jax.nn.glu(x @ jnp.concatenate([w, w.T], 1)),
    "transposed": lambda x, w: (x.swapaxes(1, 2) * w[:, :1] + x.swapaxes(1, 2)).swapaxes(1, 2),
    "reversed": lambda x, w: x[..., ::-1] + w[0],
    "attention": lambda x, w: jax.nn.softmax(x @ w @ x.swapaxes(1, 2) / x.shape[2]) @ x + x,
}
TRANSFORMS = {
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "scan": lambda f: lambda x, w: lax.scan(lambda x, _: (f(x, w), None), x, length=2)[0],
    "cond": lambda f: lambda x, w: lax.cond(w[0][0, 0] < 9, f, lambda x, _: x, x, w),
    "vmap": lambda f: jax.vmap(lambda x, w: f(x[None], w)[0], (0, None)),
}


class RandomProgram:
    """`program(weights, x, labels)` gives a loss, and the statistics of a layer."""

    def __init__(self, seed, *, is_oracle=False):
        # XLA may round a value in two ways, and then lose the gradient of its maximum. It does
        # not merge operations across a select.
        self._settled = lambda x: jnp.where(x == x, x, jnp.nan) if is_oracle else x
        draw, numbers = random.Random(seed), np.random.default_rng(seed)
        shape = draw.choice([4, 8]), draw.choice([4, 6, 20]), draw.choice([8, 24, 64])
        self.names = []
        self._layers = [self._layer(draw) for _ in range(draw.randint(1, 3))]
        self._loss = self._choose(draw, LOSSES)
        width = shape[2]
        weights = [
            [numbers.normal(size=(width, width)) / width**0.5, *numbers.normal(size=(2, width))]
            for _ in self._layers
        ]
        floats = jax.tree.map(lambda a: a.astype(np.float32), (weights, numbers.normal(size=shape)))
        self.arguments = *floats, numbers.integers(width, size=shape[:2], dtype=np.int32)

    def _choose(self, draw, table):
        self.names.append(draw.choice(list(table)))
        return table[self.names[-1]]

    def _layer(self, draw):
        before, norm, after, opaque, residual = (
            self._choose(draw, each) for each in (UNARY, NORMS, UNARY, OPAQUE, BINARY)
        )
        axes, is_first = draw.choice(AXES), draw.random() < 0.5

        def layer(x, weights):
            matrix, scale, bias = weights
            y = x if is_first else opaque(x, matrix)
            y = after(norm(self._settled(before(y) + 1.25 * y), axes) * (1 + scale / 4) + bias / 4)
            return residual(x, opaque(y, matrix) if is_first else y)

        return self._choose(draw, TRANSFORMS)(layer) if draw.random() < 0.3 else layer

    def __call__(self, weights, x, labels):
        for layer, own in zip(self._layers, weights, strict=True):
            x = layer(x, own)
        return self._loss(x, labels).mean(), x.var((0, 1))
