"""Checks what a public function asks beyond its windows, and picks the way to compute it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core.arguments import FLOAT_TYPES, DType, Rounding, checked_rounding
from baracuda_jax._core.channel_order import innermost_axis, mark_transposed
from baracuda_jax._pooling import integers
from baracuda_jax._pooling.any_axes import Geometry, geometry_of, in_kernel_layout
from baracuda_jax._pooling.arguments import PoolFunction
from baracuda_jax._pooling.dispatch import pool_by_spec
from baracuda_jax._pooling.edges import Mode, Run, padded_axis, pool_with_edges
from baracuda_jax._pooling.positions import largest_index
from baracuda_jax._pooling.specs import PoolSpec, Reducer
from baracuda_jax._pooling.windows import Windows
from baracuda_jax._reduction.dtypes import float_accumulator
from baracuda_jax._reduction.integers import exact_parts


@dataclasses.dataclass(frozen=True)
class Pool:
    """A pool that the pooling kernels run.

    With `skips_nan`, NaN is replaced before a sum. The selecting reducers skip it themselves.
    """

    reducer: Reducer
    dtype: DType
    with_indices: bool
    rounding: Rounding
    ceil_mode: bool
    skips_nan: bool

    def over(self, x: jax.Array, windows: Windows, *samples: jax.Array) -> Any:
        channels = -1 - len(windows.axes)
        is_exact = self.dtype not in FLOAT_TYPES  # so both layouts give the same bits
        if (
            is_exact
            and not (windows.channels_last or self.with_indices)
            and innermost_axis(x) == channels
        ):
            y = self.over(
                jnp.moveaxis(x, channels, -1), windows._replace(channels_last=True), *samples
            )
            return mark_transposed(jnp.moveaxis(y, -1, channels), channels)
        windows = windows._replace(ceil_mode=self.ceil_mode)
        spec = PoolSpec(
            windows, self.reducer, x.dtype, self.dtype, "winners" if self.with_indices else None
        )
        is_float_mean = self.reducer.op == "average" and self.dtype in FLOAT_TYPES
        if is_float_mean and (self.skips_nan or x.dtype not in FLOAT_TYPES):
            return _counted_mean(spec, x)
        if x.dtype not in integers.SUMMED_TYPES:
            return integers.extremes_of_other_types(spec, x, *samples)
        if self.rounding != "even":
            return integers.rounded_average(spec, self.rounding, x)
        return pool_by_spec(spec, jnp.where(jnp.isnan(x), 0, x) if self.skips_nan else x, *samples)

    def __call__(self, x: jax.Array, geometry: Geometry) -> Any:
        return in_kernel_layout(self.over, x, geometry, keeps_planes=self.with_indices)


def _counted_mean(spec: PoolSpec, x: jax.Array) -> jax.Array:
    """Divides each window's sum, as a float, by the number of its elements that are not NaN."""
    has_kernel, is_known = x.dtype in integers.SUMMED_TYPES, ~jnp.isnan(x)
    with jax.enable_x64(not has_kernel or jax.enable_x64.value):
        parts = [jnp.where(is_known, x, x.dtype.type(0))] if has_kernel else exact_parts(x)
        dtype = np.promote_types(*map(float_accumulator, (spec.output_dtype, parts[0].dtype)))
        ones = is_known.astype(x.dtype if x.dtype in FLOAT_TYPES else np.uint8)  # floats can fuse
        counts, *sums = (
            pool_by_spec(PoolSpec(spec.windows, Reducer("sum"), each.dtype, dtype), each)
            for each in (ones, *parts)
        )
        means = sum(sums[1:], sums[0]) / jnp.maximum(counts, 1)
        return jnp.where(counts == 0, jnp.nan, means).astype(spec.output_dtype)


def require_small_copy(function: PoolFunction, windows: Windows, sizes: Any, cause: str) -> None:
    """Keeps memory from growing with the window, for a pool that needs planes of those sizes."""
    most = max(2**24, 32 * (math.prod(windows.sizes) + math.prod(windows.outputs)))
    if math.prod(sizes) > most:
        raise ValueError(
            f"{function.name}: padding and dilation must be small enough for {cause}, which "
            f"allows a padded plane of {most} elements here; got one of shape {tuple(sizes)}"
        )


def run_on_axes(
    function: PoolFunction, run: Run, x: jax.Array, windows: Windows, axes: Any, mode: Any
) -> Any:
    """`axes` names the axis of each of `windows`, or is None if they lie as a kernel takes them."""
    if mode is not None:
        argument = function.argument("mode", mode)
        if mode in ("constant", "zeros"):
            raise ValueError(
                argument.must_be("None for zeros, which an average counts with count_include_pad")
            )
        if mode in ("mirror", "nearest", "replicate", "circular"):
            raise ValueError(
                argument.must_be(
                    'None, or a name from jnp.pad: "reflect" (SciPy\'s "mirror"), "symmetric" '
                    '(SciPy\'s "reflect"), "edge" ("nearest", "replicate") or "wrap" ("circular")'
                )
            )
        argument.choice(get_args(Mode))
        if 0 in windows.sizes:
            raise ValueError(argument.must_be(f"None for x of shape {x.shape}, which has no edge"))
        sizes = [padded_axis(axis).size for axis in windows.axes]
        require_small_copy(function, windows, sizes, f'mode "{mode}"')
    return pool_with_edges(run, geometry_of(windows, x.ndim, axes), mode, x)


def run_pool(
    function: PoolFunction,
    x: jax.Array,
    windows: Windows,
    reducer: Reducer,
    *samples: jax.Array,
    dtype: DType | None = None,
    return_indices: bool = False,
    axes: Sequence[int] | None = None,
    mode: Mode | None = None,
    rounding: Rounding = "even",
    skips_nan: bool = False,
) -> Any:
    with_indices = function.argument("return_indices", return_indices).flag()
    sizes = windows.sizes if mode is None else [padded_axis(axis).size for axis in windows.axes]
    if with_indices and math.prod(sizes) > largest_index():
        raise ValueError(
            f"{function.name}: return_indices needs a plane of at most {largest_index()} "
            f"elements, or jax_enable_x64; got shape {x.shape}"
        )
    dtype = x.dtype if dtype is None else dtype
    if checked_rounding(function.name, rounding) != "even" and dtype in FLOAT_TYPES:
        raise ValueError(
            function.argument("rounding", rounding).must_be(f'"even" for a result of {dtype}')
        )
    if mode is not None:  # the copy holds all padding but the overhang, which never counts
        reducer = reducer._replace(count_include_pad=False)
    pool = Pool(reducer, dtype, with_indices, rounding, windows.ceil_mode and not mode, skips_nan)
    if axes is None and mode is None:
        return pool.over(x, windows, *samples)
    return run_on_axes(function, pool, x, windows, axes, mode)
