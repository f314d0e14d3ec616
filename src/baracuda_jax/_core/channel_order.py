"""Remembers which traced arrays a kernel wrote with their channels last.

A channels-first `conv` transposes around its kernel, and XLA cancels that between two layers. An
`add` or a pool between them would keep the transpositions, unless it transposes in the same way.
This is only a hint: no result depends on it.
"""

import weakref

import jax

_TRANSPOSED: weakref.WeakValueDictionary[tuple[int, int], jax.Array] = weakref.WeakValueDictionary()
_CHANNEL_AXES = -3, -2


def mark_transposed(y: jax.Array, channel_axis: int) -> jax.Array:
    if isinstance(y, jax.core.Tracer) and channel_axis in _CHANNEL_AXES:
        _TRANSPOSED[id(y), channel_axis] = y
    return y


def innermost_axis(*arrays: jax.Array) -> int:
    """The axis that one of the arrays had last in memory, counted from the end."""
    marked = (axis for x in arrays for axis in _CHANNEL_AXES if (id(x), axis) in _TRANSPOSED)
    return next(marked, -1)
