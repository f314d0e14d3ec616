"""`pool`, the general window reduction."""

from __future__ import annotations  # keeps the signatures in help() short

from typing import Any, Literal, get_args

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import FLOAT_TYPES, DType, Rounding, Sizes, as_sequence
from baracuda_jax._core.keywords import naming_our_keywords
from baracuda_jax._pooling.arguments import Planes, PoolFunction
from baracuda_jax._pooling.edges import Mode
from baracuda_jax._pooling.integers import SUMMED_TYPES
from baracuda_jax._pooling.request import require_small_copy, run_on_axes, run_pool
from baracuda_jax._pooling.specs import SELECTING_OPS, Reducer
from baracuda_jax._pooling.spreads import Spread, rolled_size
from baracuda_jax._pooling.strided import Padding, strided_windows
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES, inexact
from baracuda_jax._reduction.request import one_axis

Op = Literal["sum", "mean", "var", "std", "sum_squares", "max", "min", "abs_max"]


_INPUT_TYPES = dict.fromkeys(("mean", "var", "std", "max", "min"), REDUCIBLE_TYPES)
_INPUT_TYPES["sum"] = SUMMED_TYPES


def _planes(
    function: PoolFunction, x: jax.Array, axis: Any, channels_last: Any
) -> tuple[Planes, list[int] | None]:
    """Returns the planes and their axes. With `axis`, the planes have those last, in its order."""
    if axis is None:
        return function.planes("x", x, channels_last is not None and channels_last), None
    if channels_last is not None:
        raise ValueError(
            function.argument("channels_last", channels_last).must_be(
                "left out, because axis names the pooled axes"
            )
        )
    argument, parts = function.argument("axis", axis), as_sequence(axis)
    allowed = f"{function.rank} different axes, one for each entry of window"
    axes = [
        one_axis(argument, part, x.shape, allowed) for part in ([axis] if parts is None else parts)
    ]
    if not len(axes) == len(set(axes)) == function.rank:
        raise ValueError(argument.must_be(allowed))
    shape = (*(n for i, n in enumerate(x.shape) if i not in axes), *(x.shape[i] for i in axes))
    return function.planes("x", jax.ShapeDtypeStruct(shape, x.dtype), False), axes


def _result_type(function: PoolFunction, op: str, x: jax.Array, dtype: Any, rounding: Any) -> DType:
    if x.dtype in FLOAT_TYPES or op in ("var", "std"):
        usual, allowed = inexact(x.dtype), FLOAT_TYPES
    elif x.dtype not in SUMMED_TYPES and op == "mean":
        if rounding is not None:
            raise ValueError(function.argument("rounding", rounding).must_be(f"None for {x.dtype}"))
        usual, allowed = inexact(x.dtype), FLOAT_TYPES
    elif x.dtype not in SUMMED_TYPES:
        usual, allowed = x.dtype, (*FLOAT_TYPES, x.dtype)
    else:
        of_mean = inexact(x.dtype) if rounding is None else x.dtype
        usual, allowed = {"sum": np.dtype(np.int32), "mean": of_mean}.get(op, x.dtype), SUMMED_TYPES
    if dtype is not None:
        usual = function.argument("dtype", dtype).dtype(allowed, f" for x of {x.dtype}")
    if rounding is not None and (op != "mean" or usual in FLOAT_TYPES):
        raise ValueError(
            function.argument("rounding", rounding).must_be('None, except for a "mean" in integers')
        )
    return usual


@naming_our_keywords
def pool(
    x: ArrayLike,
    op: Op,
    window: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channels_last: bool | None = None,
    dtype: DTypeLike | None = None,
    return_indices: bool = False,
    propagate_nan: bool = True,
    axis: Sizes | None = None,
    mode: Mode | None = None,
    rounding: Rounding | None = None,
) -> Any:
    """Reduces each window over any 1, 2 or 3 axes. By default they are the last `len(window)`.

    `"max"`, `"min"` and `"abs_max"` (the largest magnitude) select one element of each window.
    Among equal ones, the first in row-major order gets the whole gradient. A window that holds only
    padding gives the op's identity, index -1 and no gradient. `"mean"`, `"var"` and `"std"` do not
    count padding, and give NaN for such a window. The last two are biased.

    Args:
      x: an array of floats. `"max"`, `"min"`, `"mean"`, `"var"` and `"std"` also take bools and all
        integers. `"sum"`, and a `"mean"` in integers, take int8, uint8, int16, uint16 and int32.
      op: `"sum"`, `"mean"`, `"var"`, `"std"`, `"sum_squares"`, `"max"`, `"min"` or `"abs_max"`.
      window: the window's size on each pooled axis. It may be an int if `axis` names one axis.
      stride: the distance between windows, as an int or a sequence. By default it is `window`.
      padding: `"SAME"`, `"SAME_LOWER"`, `"VALID"`, an int for every side, or a sequence that has
        an int or a `(low, high)` pair for each axis.
      dilation: the distance between the elements of a window, as an int or a sequence.
      ceil_mode: keep a last, partial window, unless it would start past the input.
      channels_last: whether the last axis holds channels, and is not pooled.
      dtype: the result's type, cast once from the accumulator. By default it is that of `x`, except
        that integers give an int32 sum, and floats for the statistics. Integer results saturate,
        and need an integer `x`.
      return_indices: also return the index of each selected element. Indices count in row-major
        order through the pooled axes of `x`, without padding.
      propagate_nan: if False, NaN is treated as padding.
      axis: the pooled axes, one for each entry of `window`. Do not give `channels_last` too.
      mode: fill the padding as `jax.numpy.pad` does, with `"reflect"`, `"symmetric"`, `"edge"` or
        `"wrap"`. By default, padding is left out of the windows.
      rounding: makes the `"mean"` of integers an integer, and breaks ties as in `avg_pool2d`.

    Returns:
      The results; with `return_indices`, the pair `(results, indices)`.
    """
    has_one_axis = axis is not None and len(as_sequence(axis) or [axis]) == 1
    is_bare = has_one_axis and as_sequence(window) is None
    hint = ", or an int if axis names one axis"
    function = (
        PoolFunction("pool", 1) if is_bare else PoolFunction.with_rank_of("pool", window, hint)
    )
    name = function.argument("op", op).choice(get_args(Op))
    x = function.argument("x", x).array(_INPUT_TYPES.get(name, FLOAT_TYPES), f' for op "{name}"')
    planes, axes = _planes(function, x, axis, channels_last)
    windows = strided_windows(planes, window, stride, padding, dilation, ceil_mode)
    result_type = _result_type(function, name, x, dtype, rounding)
    skips_nan = not function.argument("propagate_nan", propagate_nan).flag()
    skips_nan &= x.dtype in FLOAT_TYPES
    if name in ("var", "std"):
        function.wants_indices(return_indices, name, selects=False)
        require_small_copy(function, windows, list(map(rolled_size, windows.axes)), f'op "{name}"')
        return run_on_axes(function, Spread(name, result_type, skips_nan), x, windows, axes, mode)
    selects = name in SELECTING_OPS
    return run_pool(
        function,
        x,
        windows,
        Reducer("average" if name == "mean" else name, not (skips_nan and selects)),
        dtype=result_type,
        return_indices=function.wants_indices(return_indices, name, selects),
        axes=axes,
        mode=mode,
        rounding="even" if rounding is None else rounding,
        skips_nan=skips_nan and not selects,
    )
