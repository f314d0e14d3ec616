"""Makes a public reduction take what its namesake in `jax.numpy` takes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp

from baracuda_jax._core.arguments import Argument, as_sequence
from baracuda_jax._core.keywords import require_our_keywords
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SHARED_DOCS = {
    "x": "x: an array. Types that have no kernel, such as complex numbers, go to `jax.numpy`.",
    "axis": "axis: an axis, a sequence of axes, or None for all.",
    "out": "out: must be None, as in `jax.numpy`.",
    "keepdims": "keepdims: whether reduced axes stay, with size 1.",
    "where": "where: bools that broadcast to `x`. An element where they are False has no effect "
    "and a zero\n        gradient, even if it is NaN.",
}
_ARRAYS = "x", "b", "mean"


def _has_no_kernel(name: str, value: Any) -> bool:
    if name == "axis":  # a name stands for an axis of `vmap` or of a mesh
        return any(isinstance(part, str) for part in as_sequence(value) or [value])
    if value is None or name not in (*_ARRAYS, "dtype"):
        return False
    try:
        dtype = jnp.dtype(value) if name == "dtype" else jnp.result_type(*jax.tree.leaves(value))
    except (TypeError, ValueError):
        return False  # our own check names the cause
    return dtype not in REDUCIBLE_TYPES and jnp.issubdtype(dtype, jnp.number)


def like(
    namesake: Callable[..., Any],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Passes on to `namesake` what no kernel takes, and the keywords that only it has.

    `x` may also be given as `a`. The names in `_SHARED_DOCS` are filled into the docstring.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        own, name = inspect.signature(function).parameters, function.__name__
        only_theirs = set(inspect.signature(namesake).parameters) - {"a", "ord", *own}

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            if "a" in kwargs and "x" not in kwargs:
                kwargs["x"] = kwargs.pop("a")
            extra = {key: kwargs.pop(key) for key in only_theirs & set(kwargs)}
            extra = {key: value for key, value in extra.items() if value is not None}
            require_our_keywords(name, own, kwargs)
            given = dict(zip(own, args, strict=False)) | kwargs
            if given.get("out") is not None:
                raise TypeError(Argument(name, "out", given["out"]).must_be("None"))
            if not (extra or any(_has_no_kernel(*each) for each in given.items())):
                return function(*args, **kwargs)
            inspect.signature(function).bind(*args, **kwargs)
            return namesake(jnp.asarray(given.pop("x")), **given, **extra)

        public.__doc__ = (function.__doc__ or "").format(**_SHARED_DOCS)
        return public

    return decorate


def initial_value(function: str, initial: Any) -> jax.Array | None:
    if initial is None:
        return None
    argument = Argument(function, "initial", initial)
    value = argument.array(REDUCIBLE_TYPES)
    argument.require_shape(value, (), "because it is a scalar")
    return value


def broadcast_shape(argument: Argument, array: jax.Array, shape: Sequence[Any]) -> tuple[Any, ...]:
    try:
        return jnp.broadcast_shapes(array.shape, tuple(shape))
    except (TypeError, ValueError):
        raise ValueError(
            f"{argument.function}: {argument.name} must broadcast to the shape {shape} of x; "
            f"got shape {array.shape}"
        ) from None
