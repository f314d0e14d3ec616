"""The variance and the standard deviation of each window of a pool."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core import options
from baracuda_jax._core.arguments import FLOAT_TYPES, DType
from baracuda_jax._core.autodiff import differentiable_in_all
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._pooling.any_axes import Geometry, with_whole_axes
from baracuda_jax._pooling.windows import Axis
from baracuda_jax._reduction.dispatch import run_reduction
from baracuda_jax._reduction.integers import exact_parts
from baracuda_jax._rolling.specs import Reach, RollingSpec
from baracuda_jax._rolling.statistics import result_type, spread_of_parts


def _span(axis: Axis) -> int:
    return (axis.outputs - 1) * axis.stride + 1


def rolled_size(axis: Axis) -> int:
    """A bound on the size of the arrays that are rolled along this axis."""
    return max(axis.size, _span(axis)) + 2 * (axis.dilation - 1)


def _tiles(axis: Axis) -> bool:
    is_inside = axis.pad_low == 0 and axis.outputs * axis.window <= axis.size
    return is_inside and axis.dilation == 1 and (axis.stride == axis.window or axis.outputs == 1)


def _keeps(axis: Axis) -> bool:
    return axis.window == 1 and axis.outputs == axis.size and _tiles(axis)


def _split(x: jax.Array, dimension: int, inner: int) -> jax.Array:
    outer = x.shape[dimension] // inner
    return x.reshape(*x.shape[:dimension], outer, inner, *x.shape[dimension + 1 :])


def _in_phases(x: jax.Array, dimension: int, axis: Axis) -> jax.Array:
    """Splits a dilated axis, so that a window's taps are neighbours along the first part."""
    low = axis.pad_low % axis.dilation
    widths = [(0, 0, 0)] * x.ndim
    widths[dimension] = low, -(low + axis.size) % axis.dilation, 0
    return _split(lax.pad(x, x.dtype.type(np.nan), widths), dimension, axis.dilation)


@dataclasses.dataclass(frozen=True)
class Spread:
    """`op` is "var" or "std"."""

    op: str
    dtype: DType
    skips_nan: bool

    def __call__(self, x: jax.Array, geometry: Geometry) -> jax.Array:
        axes = {i: axis for i, axis in enumerate(geometry) if axis}
        axes = {i: axis for i, axis in axes.items() if not _keeps(axis)} or axes
        x = with_whole_axes(x, [i in axes for i in range(x.ndim)])
        if all(map(_tiles, axes.values())) and not self.skips_nan:
            return self._by_reduction(x, axes)
        is_integer = x.dtype not in FLOAT_TYPES
        with jax.enable_x64(is_integer or jax.enable_x64.value):
            if not (is_integer or self.skips_nan):  # it is not skipped, and makes a spread NaN
                x = jnp.where(jnp.isnan(x), jnp.inf, x)
            parts = exact_parts(x)
            if self.dtype == np.float64:
                parts = [each.astype(self.dtype) for each in parts]
            return checked_for_nan(self._by_rolling(parts, axes).astype(self.dtype))

    def _by_reduction(self, x: jax.Array, axes: dict[int, Axis]) -> jax.Array:
        for i, axis in reversed(axes.items()):
            x = _split(lax.slice_in_dim(x, 0, axis.outputs * axis.window, axis=i), i, axis.window)
        taps = tuple(i + number + 1 for number, i in enumerate(axes))
        y: jax.Array = run_reduction(x, self.op, taps, self.dtype)[0]
        return y

    def _by_rolling(self, parts: list[jax.Array], axes: dict[int, Axis]) -> jax.Array:
        """Rolls along each axis at stride 1, and then keeps the windows that were asked for."""
        reaches = []
        for i, axis in reversed(axes.items()):
            if axis.dilation > 1:
                parts = [_in_phases(each, i, axis) for each in parts]
            before, rows = axis.pad_low // axis.dilation, -(-_span(axis) // axis.dilation)
            growth = rows - parts[0].shape[i]
            reaches.append(Reach(i - parts[0].ndim, before, axis.window - 1 - before, growth))
        dtype, native = result_type(parts[0], self.dtype), options.uses_native_kernels()
        last = RollingSpec("spread", reaches[-1], dtype, min_count=1, root=self.op == "std")
        [y] = differentiable_in_all(
            parts, lambda *own: [spread_of_parts(last, tuple(reaches), native, own)]
        )
        for i, axis in axes.items():
            if axis.dilation > 1:
                y = lax.collapse(y, i, i + 2)
            y = lax.slice_in_dim(y, 0, _span(axis), axis.stride, i)
        return y
