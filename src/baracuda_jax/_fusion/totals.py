"""The totals of reductions, in `jax.numpy`. ffi/expression/reducers.h describes their fields.

`merged` is the one formula for each. It merges the totals of devices, of the two levels of a split
reduction, and in the lax implementation those of single elements.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from baracuda_jax._core.arguments import DType
from baracuda_jax._fusion.layouts import estimate
from baracuda_jax._fusion.nodes import is_float
from baracuda_jax._reduction.lax_impl import binade, computed_once, inverse_of_binade

Fields = Sequence[jax.Array]

_FEW = 32  # so many moments merge in two rounds of all-reduces, and lose at most 3 bits by it


class Along(NamedTuple):
    """Reduces along some axes, which it keeps, and across the devices of a named axis."""

    axes: tuple[int, ...]
    axis_name: Any = None

    def _reduce(self, local: Callable[..., Any], collective: Any, x: jax.Array) -> jax.Array:
        y: jax.Array = lax.expand_dims(local(x, self.axes), self.axes) if self.axes else x
        return y if self.axis_name is None else collective(y, self.axis_name)

    def sum(self, x: jax.Array) -> jax.Array:
        return self._reduce(lax.reduce_sum, lax.psum, x)

    def max(self, x: jax.Array) -> jax.Array:
        return self._reduce(lax.reduce_max, lax.pmax, x)

    def min(self, x: jax.Array) -> jax.Array:
        return self._reduce(lax.reduce_min, lax.pmin, x)

    def count(self, x: jax.Array) -> Any:
        devices = 1 if self.axis_name is None else lax.axis_size(self.axis_name)
        return devices * math.prod(x.shape[axis] for axis in self.axes)

    def mean(self, x: jax.Array) -> jax.Array:
        return self.sum(x) / jnp.asarray(self.count(x), x.dtype)

    def totals(self, op: str, x: jax.Array) -> Fields:
        """Returns the fields of a reduction of floats. They have no derivative."""
        fields: Fields = totals_p.bind(lax.stop_gradient(x), op=op, axes=self.axes)
        return fields if self.axis_name is None else merged(op, fields, self._replace(axes=()))


def field_count(op: str, dtype: DType) -> int:
    counts = {"squares": 2, "moments": 4, "nan_moments": 5, "exponentials": 2}
    return 5 if op == "product" and is_float(dtype) else counts.get(op, 1)


def split_float(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the mantissa, from 1 to 2 in magnitude, and the exponent, of the bits of `x`."""
    info, integers = np.finfo(x.dtype), np.dtype(f"int{8 * x.dtype.itemsize}")
    bits, bias = lax.bitcast_convert_type(x, integers), info.maxexp - 1
    exponent = (bits >> info.nmant & 2 * bias + 1) - bias
    return lax.bitcast_convert_type(bits - (exponent << info.nmant), x.dtype), exponent.astype(
        x.dtype
    )


def of_elements(op: str, x: jax.Array) -> Fields:
    """Returns the total of each element on its own."""
    if field_count(op, x.dtype) == 1:
        return [x]
    info, zeros = np.finfo(x.dtype), jnp.zeros_like(x)
    if op == "product":
        kinds = abs(x) < info.tiny, jnp.isinf(x), jnp.isnan(x)
        return [*split_float(x), *(kind.astype(x.dtype) for kind in kinds)]
    finite = jnp.where(jnp.isfinite(x), x, 0)
    if op == "exponentials":
        peak = jnp.where(jnp.isnan(x), 0, x.clip(info.min, info.max))
        return [peak, jnp.where(jnp.isfinite(x), 0, jnp.maximum(x, -1))]
    unit = binade(abs(finite).clip(info.tiny, 1 / info.tiny))
    if op == "squares":
        return [unit, jnp.square(x * inverse_of_binade(unit))]
    centre = finite * inverse_of_binade(unit)
    if op == "moments":
        return [unit, centre, x - finite, zeros]
    spread = jnp.where(jnp.isinf(x), jnp.nan, zeros)
    return [unit, centre, spread, spread, (~jnp.isnan(x)).astype(x.dtype)]


def _merged_product(fields: Fields, along: Along) -> Fields:
    def times(a: Any, b: Any) -> Any:
        mantissa, carry = split_float(a[0] * b[0])
        return mantissa, a[1] + b[1] + carry

    counts, number = list(map(along.sum, fields[2:])), fields[0].dtype.type
    if estimate(along.count(fields[0])) < 128:  # it cannot overflow, and XLA can all-reduce it
        mantissa, carry = split_float(
            lax.expand_dims(lax.reduce_prod(fields[0], along.axes), along.axes)
        )
        return [mantissa, along.sum(fields[1]) + carry, *counts]
    parts = lax.reduce(tuple(fields[:2]), (number(1), number(0)), times, along.axes)
    return [*(lax.expand_dims(each, along.axes) for each in parts), *counts]


def _merged_exponentials(fields: Fields, along: Along) -> Fields:
    peaks, rests = fields
    peak = jnp.maximum(along.max(peaks), np.finfo(peaks.dtype).min)
    is_peak = peaks == peak
    terms = jnp.where(is_peak, rests, (rests + 1) * jnp.exp(peaks - peak))
    return [peak, along.sum(terms) + (along.sum(is_peak.astype(peak.dtype)) - 1)]


def _merged_moments(fields: Fields, along: Along) -> Fields:
    """Each total must have as many elements as the others."""
    unit, is_few = along.max(fields[0]), estimate(along.count(fields[0])) <= _FEW
    scale = inverse_of_binade(unit)
    ratio = fields[0] * scale
    centres = fields[1] * ratio
    if is_few:  # this waits for no other reduction, and is near enough to the mean
        largest = np.finfo(unit.dtype).max
        unscaled = (fields[1] * fields[0]).clip(-largest, largest)
        low, high = -along.max(-unscaled), along.max(unscaled)
        centre = low * scale * 0.5 + high * scale * 0.5
    else:  # the clamp makes the deviations of a constant exactly 0
        centre = along.mean(centres).clip(along.min(centres), along.max(centres))
    # An infinite remainder must outlast a ratio of 0.
    offsets = (centres - centre) + jnp.where(jnp.isinf(fields[2]), fields[2], fields[2] * ratio)
    remainder, variances = along.mean(offsets), fields[3] * ratio * ratio
    if is_few:
        variance = jnp.maximum(along.mean(variances + offsets * offsets) - remainder * remainder, 0)
    else:
        variance = along.mean(variances + jnp.square(offsets - remainder))
    return [unit, centre, remainder, variance]


def _merged_nan_moments(fields: Fields, along: Along) -> Fields:
    unit, counts, count = along.max(fields[0]), fields[4], along.sum(fields[4])
    ratio = fields[0] * inverse_of_binade(unit)

    def mean(x: jax.Array) -> jax.Array:
        return along.sum(counts * x) / jnp.maximum(count, 1)

    centres = fields[1] * ratio
    low, high = (along.max(jnp.where(counts > 0, sign * centres, -jnp.inf)) for sign in (-1, 1))
    centre = jnp.where(count > 0, mean(centres).clip(-low, high), 0)  # exact for a constant
    offsets = (centres - centre) + fields[2] * ratio
    remainder = mean(offsets)
    variance = mean(fields[3] * ratio * ratio + jnp.square(offsets - remainder))
    return [unit, centre, remainder, variance, count]


def merged(op: str, fields: Fields, along: Along) -> Fields:
    x = fields[0]
    if op == "squares":
        unit = along.max(x)
        ratio = x * inverse_of_binade(unit)
        return [unit, along.sum(fields[1] * ratio * ratio)]
    if len(fields) > 1:
        merge = {
            "product": _merged_product,
            "exponentials": _merged_exponentials,
            "moments": _merged_moments,
            "nan_moments": _merged_nan_moments,
        }
        return merge[op](fields, along)
    if op in ("sum", "max", "min"):
        return [getattr(along, op)(x)]
    reduce = getattr(lax, "reduce_prod" if op == "product" else f"reduce_{op}")
    return [lax.expand_dims(reduce(x, along.axes), along.axes)]


def _merged_bit_by_bit(op: str, x: jax.Array, along: Along) -> jax.Array:
    """XLA has no collective for a bitwise op of integers."""
    places = lax.expand_dims(jnp.arange(8 * x.dtype.itemsize, dtype=x.dtype), range(x.ndim))
    bits = getattr(along, {"and": "min", "or": "max", "xor": "sum"}[op])(x[..., None] >> places & 1)
    y: jax.Array = ((bits & 1) << places).sum(-1, x.dtype)
    return y


def merged_by_xla(op: str, fields: Fields, along: Along) -> Fields:
    """As `merged`. It puts back the NaN that XLA's CPU code can lose from an extreme."""
    if op in ("and", "or", "xor") and fields[0].dtype != bool:
        return [_merged_bit_by_bit(op, fields[0], along)]
    results = merged(op, fields, along)
    if op in ("max", "min") and is_float(fields[0].dtype):
        return [jnp.where(jnp.isnan(fields[0]).any(along.axes, keepdims=True), jnp.nan, *results)]
    return results


def repeated(op: str, fields: Fields, shape: Sequence[int], axes: Sequence[int]) -> Fields:
    """Returns several totals along `axes`, which merge to the given ones."""
    if op in ("max", "min", "and", "or", "moments"):
        return [jnp.broadcast_to(field, shape) for field in fields]
    empty: list[Any] = [op == "product", 0, 0, 0, 0]
    if op in ("squares", "nan_moments", "exponentials"):
        info = np.finfo(fields[0].dtype)
        empty[:2] = [info.min, -1] if op == "exponentials" else [info.tiny, 0]
    is_first = sum(lax.broadcasted_iota(np.int32, tuple(shape), axis) for axis in axes) == 0
    return [
        jnp.broadcast_to(jnp.where(is_first, field, field.dtype.type(own)), shape)
        for field, own in zip(fields, empty, strict=False)
    ]


def _totals(x: jax.Array, *, op: str, axes: tuple[int, ...]) -> Fields:
    with jax.enable_x64(x.dtype.itemsize == 8 or jax.enable_x64.value):
        x = computed_once(x) if op == "exponentials" else x
        return merged_by_xla(op, of_elements(op, x), Along(axes))


def _abstract_totals(x: Any, *, op: str, axes: tuple[int, ...]) -> list[Any]:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    spec = [None if axis in axes else entry for axis, entry in enumerate(x.sharding.spec)]
    sharding = x.sharding.update(spec=jax.P(*spec))
    return [x.update(shape=tuple(shape), weak_type=False, sharding=sharding)] * field_count(
        op, x.dtype
    )


def _batched_totals(operands: Any, dims: Any, *, op: str, axes: tuple[int, ...]) -> Any:
    x = jnp.moveaxis(operands[0], dims[0], 0)
    fields = totals_p.bind(x, op=op, axes=tuple(axis + 1 for axis in axes))
    return fields, [0] * len(fields)


# It marks a reduction for `fuse`, and runs on its own only in forward mode and higher derivatives.
totals_p = Primitive("baracuda_totals")
totals_p.multiple_results = True
totals_p.def_impl(_totals)
totals_p.def_abstract_eval(_abstract_totals)
batching.primitive_batchers[totals_p] = _batched_totals
mlir.register_lowering(totals_p, mlir.lower_fun(_totals))
