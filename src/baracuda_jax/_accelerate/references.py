"""Finds the Python objects that others refer to, and changes those references in place.

A function may put a traced value anywhere: in its result, in an argument, in a variable that it
closes over. Working in place keeps the identity, the type and the order of every container.
"""

import collections
import contextlib
import functools
import gc
import queue
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from baracuda_jax._accelerate.nesting import JAXPR_TYPES

_MACHINERY = jax.Array, jax.core.Tracer, jax.core.Trace, jax.stages.Traced, Primitive, *JAXPR_TYPES
_LIBRARIES = {"baracuda_jax", "equinox", "flax", "jax", "numpy", *sys.stdlib_module_names}
_SEQUENCES = list, collections.deque
# Only the garbage collector sees what these hold. It can be changed if it is in a container.
_SEALED = Iterator, threading.local, queue.SimpleQueue, set, frozenset, types.MappingProxyType
_BUILT_IN_SLOTS = {
    types.CellType: ("cell_contents",),
    types.FunctionType: ("__defaults__", "__kwdefaults__"),
}


@functools.lru_cache(1024)
def _slots(kind: Any) -> list[Any]:
    if kind in _BUILT_IN_SLOTS:
        return [vars(kind)[name] for name in _BUILT_IN_SLOTS[kind]]
    members = (m for base in kind.__mro__ if "__slots__" in vars(base) for m in vars(base).values())
    return [member for member in members if isinstance(member, types.MemberDescriptorType)]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_library(module_name: Any) -> bool:
    """Their globals and classes hold nothing of a caller's."""
    return str(module_name).partition(".")[0] in _LIBRARIES


def _globals(function: types.FunctionType) -> dict[Any, Any]:
    """Those that it names: its own by name, and another module's by module and name."""
    scope = function.__globals__
    if _is_library(scope.get("__name__")):
        return {}
    names = set(_names(function.__code__))
    found: dict[Any, Any] = {name: scope[name] for name in names if name in scope}
    closed_over = (value for cell in function.__closure__ or () for value in gc.get_referents(cell))
    values = [*found.values(), *closed_over, *map(sys.modules.get, names)]
    seen = set()
    for value in values:  # which grows
        if type(value) is types.ModuleType and value not in seen:
            seen.add(value)
            if not _is_library(vars(value).get("__name__")):
                named = {(value, name): vars(value)[name] for name in names & vars(value).keys()}
                found |= named
                values += named.values()
    return found


def _entries(holder: Any) -> dict[Any, Any]:
    """The references that can change, by key, index, slot, or name in a class or among the
    globals that a function uses."""
    kind: Any = type(holder)
    if issubclass(kind, dict):
        return dict.copy(holder)
    if issubclass(kind, _SEQUENCES):
        return dict(enumerate(holder))
    if kind is np.ndarray:
        return dict(np.ndenumerate(holder)) if holder.dtype == object else {}
    if issubclass(kind, type):
        return dict(vars(holder))
    entries = {}
    for slot in _slots(kind):
        with contextlib.suppress(AttributeError, ValueError):  # it is empty
            entries[slot] = slot.__get__(holder)
    return entries | _globals(holder) if kind is types.FunctionType else entries


def _write(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, dict):
        dict.__setitem__(holder, key, value)
    elif isinstance(holder, (*_SEQUENCES, np.ndarray)):
        holder[key] = value
    elif isinstance(holder, type):
        setattr(holder, key, value)
    elif isinstance(key, str):
        holder.__globals__[key] = value
    elif isinstance(key, tuple):
        setattr(key[0], key[1], value)
    else:
        key.__set__(holder, value)


def _sealed_in(holder: Any) -> list[Any]:
    return gc.get_referents(holder) if issubclass(type(holder), _SEALED) else []


def _fields(value: Any) -> tuple[Any, ...]:
    """The references of an immutable object, which `_rebuilt` takes."""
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
    kind, found = type(value), [*_entries(value).values(), *_fields(value), *_sealed_in(value)]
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
        return _is_library(getattr(value, "__module__", "builtins"))
    return issubclass(type(value), (types.ModuleType, *_MACHINERY))


def reachable(roots: Iterable[Any], stops_at: Callable[[Any], bool] | None = None) -> list[Any]:
    """The roots and all that they lead to, short of modules and the insides of libraries."""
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


def replace(holders: Iterable[Any], by_id: Mapping[int, Any]) -> list[Any]:
    """Swaps the objects with these ids wherever a holder has one. Returns those that had."""
    changed = {}
    for holder in holders:
        for key, value in () if _is_opaque(holder) else _entries(holder).items():
            if (new := _swapped(value, by_id)) is not value:
                _write(holder, key, new)
                changed[id(holder)] = holder
    return list(changed.values())


def first_holding(holders: Iterable[Any], by_id: Mapping[int, Any]) -> Any:
    """After `replace`: a holder in which it could not swap one of these objects, or None."""
    for holder in holders:
        if any(_swapped(value, by_id) is not value for value in _sealed_in(holder)):
            return holder
    return None


class Snapshot:
    """What the objects that `root` leads to hold now."""

    def __init__(self, root: Any) -> None:
        self.objects = reachable([root])
        self._entries = [(each, _entries(each)) for each in self.objects if not _is_opaque(each)]
        self._pytrees = set(map(id, reachable([root], lambda x: jax.tree_util.all_leaves([x]))))

    def restore(self, is_invalid: Callable[[Any], bool]) -> None:
        """Restores the pytrees, and whatever else has come to hold something invalid.

        The rest may be shared with other threads, as a logger is.
        """
        known = set(map(id, self.objects))
        for holder, old in self._entries:
            new = _entries(holder)
            if new.keys() == old.keys() and all(new[key] is old[key] for key in old):
                continue
            added = [value for value in new.values() if id(value) not in known]
            if id(holder) in self._pytrees or any(
                id(each) not in known and is_invalid(each)
                for each in reachable(added, lambda value: id(value) in known)
            ):
                _reset(holder, old, new)


def _reset(holder: Any, old: dict[Any, Any], new: dict[Any, Any]) -> None:
    if isinstance(holder, dict):
        holder.clear()
        holder.update(old)
    elif isinstance(holder, _SEQUENCES):
        holder.clear()
        holder.extend(old.values())
    else:
        for key in new.keys() - old.keys():
            if isinstance(holder, type):
                delattr(holder, key)
            elif isinstance(key, str):
                del holder.__globals__[key]
            elif isinstance(key, tuple):
                delattr(*key)
            else:
                key.__delete__(holder)
        for key, value in old.items():
            if key not in new or new[key] is not value:
                _write(holder, key, value)
