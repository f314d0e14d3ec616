"""Wraps the `__call__` of an Equinox or Flax module, and keeps everything else about it."""

import contextlib
import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax

Call = Callable[..., Any]  # takes the function to call, then its arguments

# A class is part of a pytree's structure, so equal requests must get the same one.
_subclasses: weakref.WeakValueDictionary[Any, type] = weakref.WeakValueDictionary()


def _library_of(kind: type) -> str | None:
    for name in "equinox", "flax.linen", "flax.nnx":
        # Whoever holds such an object has imported its library.
        if name in sys.modules and issubclass(kind, sys.modules[name].Module):
            return name
    return None


def is_module(value: Any) -> bool:
    return _library_of(type(value)) is not None


@contextlib.contextmanager
def linen_modules_called() -> Iterator[list[Any]]:
    """Collects the Linen modules that are called in a `with` block.

    A layer that is made inside a compact method keeps its variables in the caller's scope.
    """
    called: list[Any] = []

    def note(method: Call, args: Any, kwargs: Any, context: Any) -> Any:
        called.append(context.module)
        return method(*args, **kwargs)

    linen = sys.modules.get("flax.linen")
    with linen.intercept_methods(note) if linen else contextlib.nullcontext():
        yield called


def _subclass(base: Any, call: Call) -> type:
    @functools.wraps(base.__call__, updated=())
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(lambda *a, **k: super(kind, self).__call__(*a, **k), *args, **kwargs)

    def __reduce__(self: Any) -> Any:
        return _empty, (base, call), self.__getstate__()

    members = {"__call__": __call__, "__reduce__": __reduce__, "__module__": base.__module__}
    keywords = {}
    match _library_of(base):
        case "equinox":  # it would hash the weights, and `jax.jit` hashes what it is given
            members["__hash__"] = object.__hash__
        case "flax.linen":  # it has wrapped the method of `base` already
            members["__call__"] = sys.modules["flax.linen"].nowrap(__call__)
        case "flax.nnx":
            keywords["pytree"] = not jax.tree_util.all_leaves([object.__new__(base)])
    kind: Any = types.new_class(base.__name__, (base,), keywords, lambda body: body.update(members))
    return kind  # type: ignore[no-any-return]


def _empty(base: type, call: Call) -> Any:
    kind = _subclasses.get((base, call))
    return object.__new__(kind or _subclasses.setdefault((base, call), _subclass(base, call)))


def called_through(module: Any, call: Call) -> Any:
    """A view of `module`, which shares its attributes and whose class is a subclass."""
    view = _empty(type(module), call)
    object.__setattr__(view, "__dict__", vars(module))
    return view
