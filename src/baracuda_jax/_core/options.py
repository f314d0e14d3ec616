"""Settings that change how ops are traced. `jit` keys its cache on them."""

from __future__ import annotations  # keeps the signatures in help() short

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args

import jax

Implementation = Literal["native", "lax"]
Autodiff = Literal["primitive", "custom_vjp"]

_implementation = jax.make_user_context("native")
_autodiff = jax.make_user_context("primitive")


def uses_native_kernels() -> bool:
    return bool(_implementation.value == "native")


def uses_custom_vjp() -> bool:
    return bool(_autodiff.value == "custom_vjp")


def as_now(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a derivative rule, which JAX may trace later, and which needs forward mode."""
    implementation = _implementation.value

    def with_options(*arguments: Any) -> Any:
        with options(implementation=implementation, autodiff="primitive"):
            return function(*arguments)

    return with_options


@contextlib.contextmanager
def options(
    *, implementation: Implementation | None = None, autodiff: Autodiff | None = None
) -> Iterator[None]:
    """Sets options for the ops that this thread traces inside a `with` block.

    Args:
      implementation: `"native"` (the default) runs the kernels on CPU and CUDA, and `jax.lax`
        operations elsewhere. `"lax"` uses `jax.lax` everywhere.
      autodiff: `"primitive"` (the default) supports forward and reverse mode. `"custom_vjp"` wraps
        the same kernels in `jax.custom_vjp`, which has reverse mode only.

    An option that is left out keeps its current value.
    """
    with contextlib.ExitStack() as stack:
        for name, value, allowed, context in (
            ("implementation", implementation, get_args(Implementation), _implementation),
            ("autodiff", autodiff, get_args(Autodiff), _autodiff),
        ):
            if value is None:
                continue
            if value not in allowed:
                raise ValueError(f"options: {name} must be one of {allowed}; got {value!r}")
            stack.enter_context(context(value))
        yield
