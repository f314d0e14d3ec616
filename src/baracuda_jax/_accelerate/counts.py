"""Computes window sums of a constant in closed form.

Flax counts the taps that are not padding with such a sum. XLA would constant-fold it tap by tap,
which takes seconds of compile time.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from baracuda_jax._core.primitive import define_evaluation
from baracuda_jax._pooling.any_axes import Geometry
from baracuda_jax._pooling.windows import Axis


class Counts(NamedTuple):
    geometry: Geometry
    fill: float
    result: Any  # the result's type


def _taps_inside(axis: Axis) -> Any:
    starts = np.arange(axis.outputs) * axis.stride - axis.pad_low

    def taps_before(end: int) -> Any:
        return np.clip(-((starts - end) // axis.dilation), 0, axis.window)

    return taps_before(axis.size) - taps_before(0)


def _sums(spec: Counts) -> list[jax.Array]:
    result = spec.result
    wide = np.promote_types(result.dtype, np.float32)
    sums = jnp.ones((1,) * result.ndim, wide)
    for i, axis in enumerate(spec.geometry):
        if axis:
            shape = [-1 if j == i else 1 for j in range(result.ndim)]
            sums *= _taps_inside(axis).astype(wide).reshape(shape)
    sums = (sums * spec.fill).astype(result.dtype)
    sharding = result.sharding if any(result.sharding.spec) else None
    return [jnp.broadcast_to(sums, result.shape, out_sharding=sharding)]


counts_p = Primitive("baracuda_window_counts")
counts_p.multiple_results = True
define_evaluation(counts_p)
counts_p.def_abstract_eval(lambda *, spec: [spec.result])
mlir.register_lowering(
    counts_p, lambda ctx, *, spec: mlir.lower_fun(functools.partial(_sums, spec))(ctx)
)
