"""Finds the Python objects that others refer to, and changes those references in place.

A function may put a traced value anywhere: in its result, in an argument, in a variable that it
closes over. Working in place keeps the identity, the type and the order of every container.
"""

import contextlib
import functools
import gc
import queue
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from baracuda_jax._accelerate.containers import entries, is_library, restore_entries, set_entry
from baracuda_jax._accelerate.nesting import JAXPR_TYPES

_JAX_INTERNALS = (
    jax.Array,
    jax.core.Tracer,
    jax.core.Trace,
    jax.stages.Traced,
    Primitive,
    *JAXPR_TYPES,
)
# Only the garbage collector can see into these. A list or a dict inside one can still be changed.
_READ_ONLY = Iterator, threading.local, queue.SimpleQueue, set, frozenset, types.MappingProxyType


def _read_only_contents(container: Any) -> list[Any]:
    """Returns what an iterator, a set or the like holds, which cannot be replaced in it."""
    return gc.get_referents(container) if issubclass(type(container), _READ_ONLY) else []


def _fields(value: Any) -> tuple[Any, ...]:
    """Returns the references of an immutable object, in the form that `_rebuilt` takes."""
    kind = type(value)
    if kind is types.MethodType:
        return value.__func__, value.__self__
    if issubclass(kind, functools.partial):
        return value.func, value.args, value.keywords
    return tuple(value) if issubclass(kind, tuple) else ()


def _rebuilt(value: Any, fields: list[Any]) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), fields)
    if isinstance(value, types.MethodType):
        return types.MethodType(*fields)
    partial: Any = functools.partial.__new__(type(value), fields[0])
    partial.__setstate__((*fields, dict(vars(value))))
    return partial


def referents(value: Any) -> list[Any]:
    """Returns the objects that `value` refers to directly."""
    kind, found = (
        type(value),
        [*entries(value).values(), *_fields(value), *_read_only_contents(value)],
    )
    if issubclass(kind, type):
        return [*found, *value.__bases__]
    if kind.__dictoffset__:
        with contextlib.suppress(AttributeError):
            found.append(object.__getattribute__(value, "__dict__"))
    if kind is types.FunctionType:
        found += value.__closure__ or ()
    return [*found, kind]


def _is_opaque(value: Any) -> bool:
    if issubclass(type(value), type):
        return is_library(getattr(value, "__module__", "builtins"))
    return issubclass(type(value), (types.ModuleType, *_JAX_INTERNALS))


def reachable(roots: Iterable[Any], stops_at: Callable[[Any], bool] | None = None) -> list[Any]:
    """Returns the roots and all objects that they refer to, however indirectly.

    The search does not enter modules, the classes of libraries, JAX's internals, or an object for
    which `stops_at` is true.
    """
    found: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        value = waiting.pop()
        may_hold = gc.is_tracked(value) or type(value) in (dict, tuple, np.ndarray)
        if id(value) in found or not may_hold:
            continue
        found[id(value)] = value
        if not (_is_opaque(value) or (stops_at and stops_at(value))):
            waiting += referents(value)
    return list(found.values())


def _swapped(value: Any, by_id: Mapping[int, Any]) -> Any:
    if id(value) in by_id:
        return by_id[id(value)]
    old = _fields(value)
    new = [_swapped(field, by_id) for field in old]
    return value if all(a is b for a, b in zip(new, old, strict=True)) else _rebuilt(value, new)


def replace(containers: Iterable[Any], by_id: Mapping[int, Any]) -> list[Any]:
    """Replaces objects in the containers, by their ids. Returns the containers that changed."""
    changed = {}
    for container in containers:
        for key, value in () if _is_opaque(container) else entries(container).items():
            if (new := _swapped(value, by_id)) is not value:
                set_entry(container, key, new)
                changed[id(container)] = container
    return list(changed.values())


def first_read_only_container(containers: Iterable[Any], by_id: Mapping[int, Any]) -> Any:
    """Returns a container in which `replace` had to leave one of these objects, or None."""
    for container in containers:
        if any(_swapped(value, by_id) is not value for value in _read_only_contents(container)):
            return container
    return None


class Snapshot:
    """Records the contents of everything that `root` refers to, so that a call can be undone."""

    def __init__(self, root: Any) -> None:
        self.objects = reachable([root])
        self._entries = [(each, entries(each)) for each in self.objects if not _is_opaque(each)]
        self._pytrees = set(map(id, reachable([root], lambda x: jax.tree_util.all_leaves([x]))))

    def restore(self, is_invalid: Callable[[Any], bool]) -> None:
        """Restores the pytrees, and any other container that now holds something invalid.

        The rest are left alone, because other threads may use them too, as they do a logger.
        """
        known = set(map(id, self.objects))
        for container, old in self._entries:
            new = entries(container)
            if new.keys() == old.keys() and all(new[key] is old[key] for key in old):
                continue
            added = [value for value in new.values() if id(value) not in known]
            if id(container) in self._pytrees or any(
                id(each) not in known and is_invalid(each)
                for each in reachable(added, lambda value: id(value) in known)
            ):
                restore_entries(container, old, new)
