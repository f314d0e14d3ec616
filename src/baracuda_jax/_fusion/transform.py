"""`fuse`."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax._core import options
from baracuda_jax._core.arguments import Argument
from baracuda_jax._core.autodiff import differentiable_in_all
from baracuda_jax._core.checks import checked_for_nan
from baracuda_jax._fusion.definitions import called, opened
from baracuda_jax._fusion.primitive import fuse_p
from baracuda_jax._fusion.region import region_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_WIDE_TYPES = np.float64, np.int64, np.uint64


def _array_types(closed: Any) -> Iterator[Any]:
    jaxpr = opened(closed)[0]
    variables = [*jaxpr.constvars, *jaxpr.invars, *(y for eqn in jaxpr.eqns for y in eqn.outvars)]
    yield from (each.aval for each in variables if hasattr(each.aval, "shape"))
    for inner in filter(None, (called(eqn, with_rules=True) for eqn in jaxpr.eqns)):
        yield from _array_types(inner)


def _is_array(leaf: Any) -> bool:
    """A NumPy scalar may be an axis, so it stays as it is."""
    return hasattr(leaf, "dtype") and hasattr(leaf, "shape") and not isinstance(leaf, np.generic)


def _traced(fn: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any, list[Any]]:
    """Returns the jaxpr, the structure of the results, and the arrays that the jaxpr takes."""
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {i: leaf for i, leaf in enumerate(leaves) if _is_array(leaf)}

    def of_arrays(*traced: Any) -> Any:
        own = dict(zip(arrays, traced, strict=True))
        given = [own.get(*each) for each in enumerate(leaves)]
        args, kwargs = jax.tree.unflatten(structure, given)
        results = fn(*args, **kwargs)
        if list(map(id, jax.tree.leaves((args, kwargs)))) != list(map(id, given)):
            raise ValueError(
                "fuse: fn must not change its arguments, because the change would be lost. "
                "Return the new values, and store them outside."
            )
        return results

    of_arrays.__name__ = getattr(fn, "__name__", "fn")  # for JAX's own messages
    with options.options(autodiff="primitive"):
        jaxpr, shapes = jax.make_jaxpr(of_arrays, return_shape=True)(*arrays.values())
    return jaxpr, jax.tree.structure(shapes), list(arrays.values())


def _call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


def fuse(fn: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Runs a function of reductions and elementwise operations as few passes over memory.

    The result is that of `fn`, up to rounding. Neither it nor its gradient writes an array of the
    input's size, other than their results. `docs/fuse.md` lists what `fn` may contain.

    Args:
      fn: a JAX function from pytrees of arrays to a pytree. It may close over arrays. Arguments
        that are not arrays reach it as they are, and it must not change any. If it is a pytree of
        weights itself, such as a module, so is the result.

    Raises:
      ValueError: while tracing, if `fn` holds an operation that cannot be fused.
    """
    if not callable(fn):
        raise TypeError(Argument("fuse", "fn", fn).must_be("a function"))

    if any(map(_is_array, jax.tree.leaves(fn))):
        return jax.tree_util.Partial(_fused_call, fn)  # so that `grad` and optimisers find them

    @functools.wraps(fn, updated=())
    def fused(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        jaxpr, structure, arrays = _traced(fn, args, kwargs)
        inner, constants = opened(jaxpr)
        types = list(_array_types(jaxpr))
        if any(jax.core.min_dim(size, 1) != 1 for each in types for size in each.shape):
            # There is no memory to pass over. Parts of `fn` may have been traced with x64 enabled.
            arrays = list(map(jnp.asarray, arrays))
            is_wide = any(each.dtype in _WIDE_TYPES for each in types)
            with jax.enable_x64(is_wide or jax.enable_x64.value):
                results = jax.core.eval_jaxpr(inner, constants, *arrays)
        else:
            region = region_of(jaxpr, native=options.uses_native_kernels())
            primal = functools.partial(fuse_p.bind, spec=region)
            results = (
                list(differentiable_in_all([*constants, *arrays], primal)) if region.types else []
            )
        checked = [y if jax.typeof(y).weak_type else checked_for_nan(y) for y in results]
        result: Result = jax.tree.unflatten(structure, checked)
        return result

    return fused


_fused_call = fuse(_call)
