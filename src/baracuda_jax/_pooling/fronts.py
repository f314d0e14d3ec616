"""Names and documents the 1-D, 2-D and 3-D functions that are made from one definition."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_WINDOW_ARGUMENTS = """\
x: a float16, bfloat16, float32 or float64 array of shape `(..., {axes})`, or with
    `channels_last`, `(..., {axes}, C)`.
  window: the window's size. An int stands for every axis, here and below.
  stride: the step between windows; by default, `window`.
  padding: an int, one int or `(low, high)` pair for each axis, `"SAME"`, `"SAME_LOWER"` or
    `"VALID"`.
  dilation: the step between a window's taps.
  ceil_mode: keep a last, partial window, unless it would start past the input.
  channels_last: leave the last axis unpooled."""


def as_public(function: Function, name: str, rank: int) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__module__ = "baracuda_jax"  # where pickle looks for it
    shared = _WINDOW_ARGUMENTS.format(axes=", ".join("DHW"[-rank:]))
    function.__doc__ = (inspect.getdoc(function) or "").format(rank=rank, window_arguments=shared)
    return function
