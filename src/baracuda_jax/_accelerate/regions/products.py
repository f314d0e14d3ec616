"""Pads a long, odd axis of a product, such as a vocabulary of 50,257 words.

A GPU's fastest products need rows that start at multiples of 16 bytes. The large array is never
copied for that, because the region beside the product takes in its slice or its padding.
"""

import collections
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from baracuda_jax._accelerate.regions.equations import (
    Kind,
    has_plain_arrays,
    kind_of,
    size,
    variables,
)
from baracuda_jax._core.partitioning import may_be_partitioned
from baracuda_jax._fusion.definitions import call_of
from baracuda_jax._fusion.nodes import is_float

_ALIGNED_BYTES, _MULTIPLE = 16, 64
_SHORTEST = 4096  # so that the padding adds little work
_LARGER = 4  # times as large as the other arrays with that axis, which are copied

Axes = dict[int, int]  # the axis to pad, by the number of an array: lhs, rhs or the result


def _same_axis(eqn: Any, array: int) -> Axes:
    """Finds the last axis of one array in the others. A batch axis gives nothing."""
    contracted, batch = eqn.params["dimension_numbers"]
    free = [
        (side, axis)
        for side, x in enumerate(eqn.invars)
        for axis in range(x.aval.ndim)
        if axis not in (*contracted[side], *batch[side])
    ]
    every = [dict(enumerate(pair)) for pair in zip(*contracted, strict=True)]
    every += [{side: axis, 2: place} for place, (side, axis) in enumerate(free, len(batch[0]))]
    last = (*eqn.invars, *eqn.outvars)[array].aval.ndim - 1
    return next((axes for axes in every if axes.get(array) == last), {})


def _axes_to_pad(eqn: Any, fused: set[Any]) -> Axes:
    if eqn.primitive.name != "dot_general" or not has_plain_arrays(eqn):
        return {}
    arrays = *eqn.invars, *eqn.outvars
    if may_be_partitioned(eqn.outvars[0].aval) or not all(is_float(x.aval.dtype) for x in arrays):
        return {}
    number = max(range(3), key=lambda i: size(arrays[i]))
    large, axes = arrays[number], _same_axis(eqn, number)
    if not (axes and isinstance(large, Var) and (large, number == 2) in fused):
        return {}
    length = arrays[number].aval.shape[-1]
    is_odd = length >= _SHORTEST and length * arrays[number].aval.dtype.itemsize % _ALIGNED_BYTES
    is_larger = all(i == number or _LARGER * size(arrays[i]) <= size(large) for i in axes)
    is_whole = not any(arrays[i].aval.sharding.spec[axis] for i, axis in axes.items())
    return axes if is_odd and is_larger and is_whole else {}


def _padded(axis: int, x: jax.Array) -> jax.Array:
    widths = [(0, -n % _MULTIPLE * (i == axis), 0) for i, n in enumerate(x.shape)]
    return lax.pad(x, np.zeros((), x.dtype), widths)


def _product(eqn: Any, *operands: jax.Array) -> jax.Array:
    y, shape = eqn.primitive.bind(*operands, **eqn.params), eqn.outvars[0].aval.shape
    return lax.slice(y, [0] * len(shape), shape)


def _fused_values(eqns: Sequence[JaxprEqn], results: Sequence[Any]) -> set[Any]:
    """Returns (value, False) for those that a loop computes, and (value, True) for those that only
    loops read.
    """
    kinds = {eqn: kind_of(eqn) for eqn in eqns}
    computed, is_copied = set[Any](), collections.defaultdict[Any, bool](bool)
    for eqn in eqns:
        is_view = kinds[eqn] == Kind.VIEW and not computed.isdisjoint(variables(eqn.invars))
        if is_view or kinds[eqn] in (Kind.MAP, Kind.REDUCTION):
            computed.update(eqn.outvars)
    is_copied.update(dict.fromkeys(variables(results), True))
    for eqn in reversed(eqns):
        is_view = kinds[eqn] == Kind.VIEW and is_copied[eqn.outvars[0]]
        if is_view or kinds[eqn] == Kind.OPAQUE:
            is_copied.update(dict.fromkeys(variables(eqn.invars), True))
    read = {(y, True) for eqn in eqns for y in eqn.outvars if not is_copied[y]}
    return read | {(each, False) for each in computed}


def padded_products(
    eqns: Sequence[JaxprEqn], results: Sequence[Any]
) -> dict[JaxprEqn, list[JaxprEqn]]:
    """Returns the calls that take the place of each such product."""
    fused, padded = _fused_values(eqns, results), dict[tuple[int, int], Any]()
    changed: dict[JaxprEqn, list[JaxprEqn]] = {}
    for eqn in eqns:
        if not (axes := _axes_to_pad(eqn, fused)):
            continue
        calls, operands = [], list(eqn.invars)
        for side in axes.keys() - {2}:
            key = id(operands[side]), axes[side]
            if key not in padded:
                calls.append(call_of(functools.partial(_padded, axes[side]), [operands[side]], eqn))
                [padded[key]] = calls[-1].outvars
            operands[side] = padded[key]
        product = call_of(functools.partial(_product, eqn), operands, eqn)
        changed[eqn] = [*calls, product.replace(outvars=eqn.outvars)]
    return changed
