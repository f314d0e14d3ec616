"""Sorts rows by their ids, and finds where each segment starts.

This is a call of its own, so XLA shares it among all reductions over the same ids.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._core.explicit import Function
from baracuda_jax._core.lowering import ResultType
from baracuda_jax._core.primitive import define_primitive
from baracuda_jax._core.scratch import planned_scratch

_TARGET = "baracuda_group_v1"


class GroupSpec(NamedTuple):
    segments: Any
    is_sorted: bool

    @property
    def core_rank(self) -> int:
        return 1

    def attributes(self) -> dict[str, Any]:
        return {}


def _position_dtype(rows: Any) -> Any:
    return np.int64 if isinstance(rows, int) and rows >= 2**31 else np.int32


def _results(spec: GroupSpec, ids: Any, *values: Any) -> list[ResultType]:
    position = _position_dtype(ids.shape[-1])
    starts = (*ids.shape[:-1], spec.segments + 1), position
    if spec.is_sorted:
        return [starts]
    return [starts, (values[0].shape, values[0].dtype) if values else (ids.shape, position)]


def for_each_sample(function: Any, leading: int) -> Any:
    return functools.reduce(lambda inner, _: jax.vmap(inner), range(leading), function)


def _taken(values: jax.Array, order: jax.Array) -> jax.Array:
    return values.at[order].get(mode="promise_in_bounds")


def _sorted(spec: GroupSpec, ids: jax.Array, *values: jax.Array) -> list[jax.Array]:
    """Returns the sorted ids of a sample, and its sorted values or the numbers of its rows."""
    keys = jnp.minimum(ids.astype(np.uint32), jnp.asarray(spec.segments, np.uint32)).astype(
        np.int32
    )
    keys, order = lax.sort((keys, lax.iota(_position_dtype(ids.shape[0]), ids.shape[0])))
    return [keys, _taken(values[0], order) if values else order]


def _group_sample(spec: GroupSpec, ids: jax.Array, *values: jax.Array) -> list[jax.Array]:
    ids, *moved = [ids] if spec.is_sorted else _sorted(spec, ids, *values)
    return [_count_below(ids, lax.iota(ids.dtype, spec.segments + 1)), *moved]


def _count_below(ids: jax.Array, limits: jax.Array) -> jax.Array:
    """A binary search. That of `jax.numpy` takes no symbolic size."""
    [rows] = ids.shape
    counts = jnp.zeros(limits.shape, _position_dtype(rows))
    for bit in reversed(range(rows.bit_length() if isinstance(rows, int) else 31)):
        last = counts + (2**bit - 1)
        is_below = (last < rows) & (ids.at[last].get(mode="clip") < limits)
        counts = jnp.where(is_below, last + 1, counts)
    return counts


def _in_lax(spec: GroupSpec, ids: jax.Array, *values: jax.Array) -> Any:
    return for_each_sample(functools.partial(_group_sample, spec), ids.ndim - 1)(ids, *values)


def _gathering_on_cuda(bind: Function, spec: GroupSpec, on_cuda: bool, ctx: Any) -> Function | None:
    """A GPU's sort moves only one element for each row."""

    def group(ids: jax.Array, values: jax.Array) -> list[jax.Array]:
        starts, order = bind(ids, spec=spec)
        return [starts, for_each_sample(_taken, ids.ndim - 1)(values, order)]

    return group if on_cuda and any(each.shape[-1] != 1 for each in ctx.avals_in[1:]) else None


def _scratch(spec: GroupSpec, ids: Any, *values: Any) -> list[ResultType]:
    spec = spec._replace(segments=1)
    return planned_scratch(_TARGET, spec, [ids, *values], _results(spec, ids, *values), ids.shape)


# Takes ids, and perhaps a row of values for each. Returns the starts, and unless the ids are
# sorted, the sorted values or else the numbers of the sorted rows.
group_p = define_primitive(
    "group",
    results=_results,
    lax_impl=_in_lax,
    target=_TARGET,
    cuda_scratch=_scratch,
    alternative=_gathering_on_cuda,
)
