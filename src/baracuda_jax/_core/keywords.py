"""Answers another library's keyword with ours for the same thing."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Our keywords, and those of PyTorch, Flax, Optax, TensorFlow, pandas, SciPy and Bottleneck.
_THEIRS = {
    "x": "a input inputs operand",
    "data": "x input src",
    "y": "input",
    "axis": "dim dims axes dimension dimensions normalized_shape reduction_axes",
    "keepdims": "keepdim keep_dims",
    "where": "mask",
    "ddof": "unbiased correction",
    "axis1": "dim1",
    "axis2": "dim2",
    "initial": "init init_value",
    "window": "kernel_size kernel_shape window_shape window_size window_dimensions pool_size ksize "
    "size footprint",
    "stride": "strides window_strides step",
    "padding": "pad pads pad_width origin",
    "dilation": "dilations dilation_rate window_dilation kernel_dilation rhs_dilation",
    "mode": "padding_mode boundary",
    "channels_last": "data_format channel_axis",
    "divisor": "divisor_override",
    "p": "norm_type ord",
    "output_size": "out_size kernel_size",
    "samples": "_random_samples",
    "op": "reduce reduce_fn",
    "propagate_nan": "skipna nan_policy",
    "min_periods": "min_count min_samples",
    "center": "centre centered centred",
    "segment_ids": "index",
    "num_segments": "dim_size",
    "epsilon": "eps",
    "scale": "weight gamma",
    "bias": "beta offset",
    "groups": "num_groups group feature_group_count",
    "w": "weight weights kernel filters",
    "x_zero_point": "a_zero_point zero_point",
    "w_zero_point": "b_zero_point",
    "scales": "scale",
    "zero_points": "zero_point",
    "zero_point": "zp y_zero_point",
    "labels": "target",
}
_WITH_NAN_FORMS = "sum", "prod", "mean", "max", "min", "var", "std", "argmax", "argmin"
# Where no keyword does the same.
_ADVICE = {
    "rolling": {
        "skipna": "NaN is always skipped, so set min_periods to the fewest values that you accept",
        **dict.fromkeys(
            ("step", "stride", "strides"), "slice the result, or use pool with a stride"
        ),
        "closed": "a window includes its own position, so shift the result for closed='left'",
        "win_type": "all positions in a window weigh the same",
        "mode": "use pool, which has edge modes",
    },
    **{
        name: {"skipna": f"use nan{name}", "nan_policy": f"use nan{name}"}
        for name in _WITH_NAN_FORMS
    },
    **{
        f"nan{name}": {"skipna": f"NaN is always skipped, whereas {name} keeps it"}
        for name in _WITH_NAN_FORMS
    },
    **{
        f"{op}_pool{rank}d": {"axis": "use pool, which takes any axes"}
        for op in ("avg", "max", "min")
        for rank in (1, 2, 3)
    },
    "conv": {"bias": "pass the step Add(bias)"},
    "pool": {"ddof": "a pooled variance is biased, so scale it or use rolling"},
}


def require_our_keywords(function: str, own: Any, given: Any) -> None:
    """`own` holds the names of the function's parameters, and `given` those of a call."""
    for name in given:
        if name in own:
            continue
        ours = [f"use {each}" for each in own if name in _THEIRS.get(each, "").split()]
        if advice := _ADVICE.get(function, {}).get(name) or next(iter(ours), None):
            raise TypeError(f"{function}: there is no {name}; {advice}") from None


def naming_our_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    own = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        require_our_keywords(function.__name__, own, kwargs)
        return function(*args, **kwargs)

    return checked
