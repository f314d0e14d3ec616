"""Reads and changes the references that a mutable Python object holds.

Each kind of container has a class here, and `_kind_of` picks it.
"""

import abc
import collections
import contextlib
import functools
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Entries = dict[Any, Any]

_LIBRARIES = {"baracuda_jax", "equinox", "flax", "jax", "numpy", *sys.stdlib_module_names}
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


def is_library(module_name: Any) -> bool:
    """Whether the module is a library, whose globals and classes hold nothing of a caller's."""
    return str(module_name).partition(".")[0] in _LIBRARIES


class _Global(NamedTuple):
    """A global variable that a function uses. It is set and deleted as a slot is."""

    name: str
    module: types.ModuleType | None = None  # None for the function's own module

    def _scope(self, function: types.FunctionType) -> dict[str, Any]:
        return function.__globals__ if self.module is None else vars(self.module)

    def __set__(self, function: types.FunctionType, value: Any) -> None:
        self._scope(function)[self.name] = value

    def __delete__(self, function: types.FunctionType) -> None:
        del self._scope(function)[self.name]


def _globals(function: types.FunctionType) -> Entries:
    """Returns the globals that the function names, in its own module and in those that it uses."""
    scope = function.__globals__
    if is_library(scope.get("__name__")):
        return {}
    names = set(_names(function.__code__))
    found = {_Global(name): scope[name] for name in names if name in scope}
    closed_over = (value for cell in function.__closure__ or () for value in gc.get_referents(cell))
    values = [*found.values(), *closed_over, *map(sys.modules.get, names)]
    seen = set()
    for value in values:  # the list grows meanwhile
        if type(value) is types.ModuleType and value not in seen:
            seen.add(value)
            if not is_library(vars(value).get("__name__")):
                for name in names & vars(value).keys():
                    found[_Global(name, value)] = vars(value)[name]
                    values.append(vars(value)[name])
    return found


class _Kind(abc.ABC):
    @abc.abstractmethod
    def read(self, container: Any) -> Entries: ...

    def write(self, container: Any, key: Any, value: Any) -> None:
        container[key] = value

    def restore(self, container: Any, old: Entries, new: Entries) -> None:
        for key, value in old.items():
            if key not in new or new[key] is not value:
                self.write(container, key, value)


class _Dict(_Kind):
    def read(self, container: Any) -> Entries:
        return dict.copy(container)

    def write(self, container: Any, key: Any, value: Any) -> None:
        dict.__setitem__(container, key, value)

    def restore(self, container: Any, old: Entries, new: Entries) -> None:
        container.clear()  # so that the order is restored too
        container.update(old)


class _Sequence(_Kind):
    def read(self, container: Any) -> Entries:
        return dict(enumerate(container))

    def restore(self, container: Any, old: Entries, new: Entries) -> None:
        container.clear()
        container.extend(old.values())


class _NumpyArray(_Kind):
    def read(self, container: Any) -> Entries:
        return dict(np.ndenumerate(container)) if container.dtype == object else {}


class _Class(_Kind):
    def read(self, container: Any) -> Entries:
        return dict(vars(container))

    def write(self, container: Any, key: Any, value: Any) -> None:
        setattr(container, key, value)

    def restore(self, container: Any, old: Entries, new: Entries) -> None:
        for name in new.keys() - old.keys():
            delattr(container, name)
        super().restore(container, old, new)


class _Object(_Kind):
    """Any other object, whose keys are its slots and, for a function, the globals that it uses.

    Its `__dict__` is a container of its own.
    """

    def read(self, container: Any) -> Entries:
        kind: Any = type(container)
        found = {}
        for slot in _slots(kind):
            with contextlib.suppress(AttributeError, ValueError):  # the slot is empty
                found[slot] = slot.__get__(container)
        return found | _globals(container) if kind is types.FunctionType else found

    def write(self, container: Any, key: Any, value: Any) -> None:
        key.__set__(container, value)

    def restore(self, container: Any, old: Entries, new: Entries) -> None:
        for slot in new.keys() - old.keys():
            slot.__delete__(container)
        super().restore(container, old, new)


def _kind_of(container: Any) -> _Kind:
    cls = type(container)  # `isinstance` would ask the object for its `__class__`
    if issubclass(cls, dict):
        return _Dict()
    if issubclass(cls, (list, collections.deque)):
        return _Sequence()
    if cls is np.ndarray:
        return _NumpyArray()
    return _Class() if issubclass(cls, type) else _Object()


def entries(container: Any) -> Entries:
    """Returns the references that can be changed, under keys that `set_entry` takes."""
    return _kind_of(container).read(container)


def set_entry(container: Any, key: Any, value: Any) -> None:
    _kind_of(container).write(container, key, value)


def restore_entries(container: Any, old: Entries, new: Entries) -> None:
    """Changes the entries from `new`, which they are now, back to `old`."""
    _kind_of(container).restore(container, old, new)
