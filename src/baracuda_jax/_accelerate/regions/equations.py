"""Sorts the equations of a jaxpr by what a region can do with them."""

import enum
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from baracuda_jax._fusion import definitions, picking, special
from baracuda_jax._fusion.elementwise import elementwise
from baracuda_jax._fusion.graph import ROUGH
from baracuda_jax._fusion.nodes import is_float
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES


class Kind(enum.IntEnum):
    """A call is of the highest kind that it holds."""

    VIEW = 0  # costs nothing to repeat, so its result is never stored
    MAP = 1
    REDUCTION = 2
    POOL = 3
    OPAQUE = 4  # no region takes it


_VIEWS = "broadcast_in_dim", "reshape", "squeeze", "stop_gradient", "copy", "copy_p", "pvary"
_EXTREMES = "reduce_max", "reduce_min", "argmax", "argmin"
_REDUCTIONS = *_EXTREMES, "reduce_sum", "reduce_and", "reduce_or"
_OURS = "baracuda_reduce", "baracuda_fuse"
_POOLS = "baracuda_window", "baracuda_pool", "baracuda_pool_backward"
# A change in the last bit of an operand may change the result of these by much.
_STEPS = "floor", "ceil", "round", "rem"
_COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
_EXACT = *_VIEWS, "reshard", "select_n", "neg", "abs", "max", "min", "clamp"


def variables(atoms: Iterable[Any]) -> list[Any]:
    return [each for each in atoms if isinstance(each, Var)]


def size(atom: Any) -> int:
    return int(atom.aval.size)


def largest_size(eqn: JaxprEqn) -> int:
    return max(map(size, (*eqn.invars, *eqn.outvars)))


def byte_count(atom: Any) -> int:
    return size(atom) * int(atom.aval.dtype.itemsize)


def has_placement(eqn: JaxprEqn) -> bool:
    """Whether `compute_on` or `set_xla_metadata` applies to it. A region would lose that."""
    if eqn.primitive.name in ("compute_on", "xla_metadata_call"):
        return True
    return bool(getattr(eqn.ctx, "compute_type", None) or eqn.ctx.xla_metadata)  # before JAX 0.12


def is_plain_call(eqn: JaxprEqn) -> bool:
    """Whether it is a `jit` that says nothing of how its body is compiled."""
    params = eqn.params
    if eqn.primitive.name != "jit" or eqn.effects or has_placement(eqn):
        return False
    shardings = *params["in_shardings"], *params["out_shardings"]
    return not (
        definitions.opened(params["jaxpr"])[1]
        or any(isinstance(each, jax.sharding.Sharding) for each in shardings)
        or any(each is not None for each in (*params["in_layouts"], *params["out_layouts"]))
        or params["compiler_options_kvs"]
    )


def _is_plain_array(aval: Any) -> bool:
    return (
        hasattr(aval, "weak_type")
        and not hasattr(aval, "inner_aval")  # a `Ref`
        and aval.dtype in REDUCIBLE_TYPES
        and all(isinstance(length, int) and length > 0 for length in aval.shape)
        and aval.memory_space.name == "Device"
        and not (aval.sharding.spec.unreduced or aval.sharding.spec.reduced)
    )


def has_plain_arrays(eqn: JaxprEqn) -> bool:
    """Whether it only computes arrays of known sizes from others, wherever XLA likes."""
    if eqn.effects or has_placement(eqn) or not eqn.outvars:
        return False
    return all(_is_plain_array(each.aval) for each in (*eqn.invars, *eqn.outvars))


def kind_of(eqn: Any) -> Kind:
    """A pool is opaque, unless `pools.opened` says otherwise."""
    name, params = eqn.primitive.name, eqn.params
    if not has_plain_arrays(eqn):
        return Kind.OPAQUE
    if name == "custom_jvp_call" or is_plain_call(eqn):
        inner = definitions.opened(definitions.called(eqn, with_rules=True))[0]
        return max([Kind.MAP, *map(kind_of, inner.eqns)])
    if name in _VIEWS:
        return Kind.VIEW if params.get("dimensions") is None or name == "squeeze" else Kind.OPAQUE
    if name == "reshard":  # under a mesh, JAX puts many that change nothing into a gradient
        before, after = (each.aval.sharding for each in (*eqn.invars, *eqn.outvars))
        return Kind.VIEW if before.spec == after.spec else Kind.OPAQUE
    if name in _REDUCTIONS:
        [x], [y] = eqn.invars, eqn.outvars
        return Kind.MAP if size(x) == size(y) else Kind.REDUCTION
    if name == "baracuda_reduce":
        is_taken = params["native"] and not params["spec"].saves_stats
        return Kind.REDUCTION if is_taken else Kind.OPAQUE
    if name == "baracuda_fuse":
        spec = params["spec"]
        is_taken = spec.is_original and spec.native and not (spec.axis_names or spec.choice)
        return (
            Kind.REDUCTION
            if is_taken and not (spec.has_segments or spec.stays_apart)
            else Kind.OPAQUE
        )
    if name in ("gather", "scatter-add"):
        if not picking.is_one_of_each_row(eqn):
            return Kind.OPAQUE
        return Kind.REDUCTION if name == "gather" else Kind.MAP
    if name == "pad":
        is_taken = (
            not variables(eqn.invars[1:]) and np.min(params["padding_config"], initial=0) == 0
        )
        return Kind.MAP if is_taken else Kind.OPAQUE
    if name in ("iota", "slice", "split") or name in special.SPECIAL:
        return Kind.MAP
    is_taken = elementwise(name, np.dtype(eqn.outvars[0].aval.dtype), params)
    return Kind.MAP if is_taken and not params.get("accuracy") else Kind.OPAQUE


def is_cut(eqn: JaxprEqn) -> bool:
    """Whether it slices an array, or pads one as the gradient of a slice does."""
    return eqn.primitive.name in ("slice", "split", "pad")


def keeps_axes(eqn: Any) -> bool:
    """Whether an equation of a region neither cuts nor pads, splits nor merges any axis."""
    name = eqn.primitive.name
    if inner := definitions.called(eqn, with_rules=True):
        return all(map(keeps_axes, definitions.opened(inner)[0].eqns))
    if name == "reshape":
        before, after = ([n for n in x.aval.shape if n != 1] for x in (*eqn.invars, *eqn.outvars))
        return before == after
    return not is_cut(eqn) and name not in ("tile", *_POOLS)


def is_rough(eqn: Any) -> bool:
    """Whether a GPU's kernel takes a function in fewer instructions than XLA does."""
    if inner := definitions.called(eqn, with_rules=True):
        return any(map(is_rough, definitions.opened(inner)[0].eqns))
    return bool(eqn.primitive.name in ROUGH and eqn.outvars[0].aval.dtype == "bfloat16")


def is_scatter(eqn: JaxprEqn) -> bool:
    """In a region, it is the gradient of picking one element from each row."""
    return bool(eqn.primitive.name == "scatter-add")


def is_ours(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in _OURS


def _is_power_of_two(atom: Any) -> bool:
    return isinstance(atom, Literal) and bool(np.all(abs(np.frexp(np.float64(atom.val))[0]) == 0.5))


def _is_exact(eqn: Any) -> bool:
    if eqn.primitive.name in ("mul", "div"):  # as of attention's scores, by the root of 64
        dtype = eqn.outvars[0].aval.dtype
        is_alike = all(each.aval.dtype == dtype for each in eqn.invars)
        factors = eqn.invars[eqn.primitive.name == "div" :]
        return is_alike and dtype != "float16" and any(map(_is_power_of_two, factors))
    if eqn.primitive.name != "convert_element_type":
        return eqn.primitive.name in _EXACT
    before, after = eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype
    return bool(before == after or (is_float(after) and after.itemsize > before.itemsize))


def _compares_floats(eqn: Any) -> bool:
    """Comparing with a literal does not count. Either side of that is right, up to rounding."""
    operands = variables(eqn.invars)
    return (
        eqn.primitive.name in _COMPARISONS
        and len(operands) == 2
        and is_float(operands[0].aval.dtype)
    )


def _magnifies_rounding(eqn: Any) -> bool:
    name = eqn.primitive.name
    if name == "convert_element_type":
        return not is_float(eqn.outvars[0].aval.dtype)
    return name in _EXTREMES or name in _STEPS or is_ours(eqn) or _compares_floats(eqn)


def pinned(eqns: Sequence[JaxprEqn]) -> set[Any]:
    """Returns the values that must be computed only once, because a second kernel might round
    them otherwise. `x == max(x)` would then hold nowhere, and `exp(x - max(x))` might overflow.
    """
    sensitive, found = set[Any](), set[Any]()
    for eqn in reversed(eqns):
        is_read = not sensitive.isdisjoint(eqn.outvars)
        if (is_read and not _is_exact(eqn)) or _compares_floats(eqn):
            found.update(eqn.outvars)
        if _magnifies_rounding(eqn) or (is_read and _is_exact(eqn)):
            sensitive.update(x for x in variables(eqn.invars) if is_float(x.aval.dtype))
    return found
