"""Rewrites `x[arange(rows), labels]` and its gradient as `take_along_axis` writes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

# The fields of the dimension numbers: the indexed axes, those dropped, and the batch axes.
_FIELDS = {
    "gather": (
        "start_index_map",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
    ),
    "scatter-add": (
        "scatter_dims_to_operand_dims",
        "inserted_window_dims",
        "operand_batching_dims",
        "scatter_indices_batching_dims",
    ),
}


def _maker(atom: Any, makers: dict[Var, JaxprEqn], name: str) -> Any:
    eqn = makers.get(atom) if isinstance(atom, Var) else None
    return eqn if eqn and eqn.primitive.name == name else None


def _counted_axis(atom: Any, makers: dict[Var, JaxprEqn]) -> int | None:
    """Returns the axis along which an array of indices is 0, 1, 2 and so on, if it is."""
    if np.iinfo(atom.aval.dtype).max < max(atom.aval.shape, default=0):
        return None
    if eqn := _maker(atom, makers, "iota"):
        return int(eqn.params["dimension"])
    if eqn := _maker(atom, makers, "broadcast_in_dim"):
        [x], axis = eqn.invars, _counted_axis(eqn.invars[0], makers)
        new = None if axis is None else int(eqn.params["broadcast_dimensions"][axis])
        return new if new is not None and atom.aval.shape[new] == x.aval.shape[axis] else None
    if eqn := _maker(atom, makers, "convert_element_type"):
        is_integer = eqn.invars[0].aval.dtype.kind in "iu"
        return _counted_axis(eqn.invars[0], makers) if is_integer else None
    if eqn := _maker(atom, makers, "select_n"):  # which wraps negative indices
        test = _maker(eqn.invars[0], makers, "lt")
        is_sign = test and isinstance(test.invars[1], Literal) and not np.any(test.invars[1].val)
        if is_sign and test.invars[0] is eqn.invars[1]:
            return _counted_axis(eqn.invars[1], makers)
    return None


def _batched(eqn: Any, makers: dict[Var, JaxprEqn]) -> Any:
    fields = _FIELDS.get(eqn.primitive.name)
    joined = fields and _maker(eqn.invars[1], makers, "concatenate")
    if not (fields and joined):
        return eqn
    (x, indices, *updates), numbers = eqn.invars, eqn.params["dimension_numbers"]
    indexed, dropped, batch, partners = (tuple(getattr(numbers, each)) for each in fields)
    *rows, labels = joined.invars
    shape = indices.aval.shape
    if (joined.params["dimension"], len(rows) + 1) != (len(shape) - 1, len(indexed)):
        return eqn
    if not all(isinstance(size, int) for size in shape):
        return eqn
    for axis, each in zip(indexed, rows, strict=False):
        own = _counted_axis(each, makers)
        is_free = own is not None and own not in (*partners, len(shape) - 1)
        if not (is_free and axis in dropped and shape[own] == x.aval.shape[axis]):
            return eqn
        batch, partners = (*batch, axis), (*partners, own)
    batch, partners = zip(*sorted(zip(batch, partners, strict=True)), strict=True)
    new = indexed[-1:], tuple(axis for axis in dropped if axis not in batch), batch, partners
    numbers = numbers._replace(**dict(zip(fields, new, strict=True)))
    params = eqn.params | {"dimension_numbers": numbers, "indices_are_sorted": False}
    return eqn.replace(invars=[x, labels, *updates], params=params)


def with_rows_batched(eqns: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    makers = {each: eqn for eqn in eqns for each in eqn.outvars}
    return [_batched(eqn, makers) for eqn in eqns]
