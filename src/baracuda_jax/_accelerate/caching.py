"""Keeps what was worked out from a jaxpr."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def cached_by_jaxpr(function: Callable[..., Result]) -> Callable[..., Result]:
    """Caches a function's results for as long as its first argument, a jaxpr, lives.

    `jit` keys its cache on the identity of a jaxpr. Without this, an accelerated function would be
    compiled again on every call.
    """
    cache: weakref.WeakKeyDictionary[Any, dict[Any, Result]] = weakref.WeakKeyDictionary()

    def cached(jaxpr: Any, *others: Any) -> Result:
        known = cache.setdefault(jaxpr, {})
        if others not in known:
            known[others] = function(jaxpr, *others)
        return known[others]

    return cached
