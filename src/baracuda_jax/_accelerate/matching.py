"""Recognises the equations of a jaxpr that reduce windows, or are the gradients of those."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from baracuda_jax._core.arguments import FLOAT_TYPES, NUMBER_TYPES
from baracuda_jax._pooling.any_axes import Geometry, kernel_geometry, output_shape
from baracuda_jax._pooling.windows import Axis
from baracuda_jax._reduction.monoids import is_identity

_OPS = {"reduce_window_sum": "sum", "reduce_window_max": "max", "reduce_window_min": "min"}
_OP_OF_COMPUTATION = {"add": "sum", "max": "max", "min": "min"}
_OP_OF_SELECTION = {"ge": "max", "le": "min"}
_BROADCASTING_PRIMITIVES = "broadcast_in_dim", "reshape", "squeeze"
_GEOMETRY = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"


class Match(NamedTuple):
    """An equation that reduces windows, or that is the gradient of such a reduction.

    `operands` is `[x]` for a pool, `[dy]` for the gradient of a sum, and else `[dy, x]`.
    """

    op: str
    is_gradient: bool
    operands: Sequence[Any]
    x: Any  # the type of the pool's input
    geometry: Geometry | None  # None if no kernel takes it
    fill: float | None = None  # set if a sum's input is known to be this constant everywhere


def _unbroadcast(atom: Any, producers: dict[Any, JaxprEqn]) -> Any:
    while isinstance(atom, Var) and (eqn := producers.get(atom)):
        if eqn.primitive.name not in _BROADCASTING_PRIMITIVES:
            break
        atom = eqn.invars[0]
    return atom


def is_filled_with_identity(op: str, atom: Any, producers: dict[Any, JaxprEqn]) -> bool:
    source = _unbroadcast(atom, producers)
    return isinstance(source, Literal) and is_identity(op, source.val, atom.aval.dtype)


def _fill(atom: Any, producers: dict[Any, JaxprEqn]) -> float | None:
    if isinstance(atom := _unbroadcast(atom, producers), Var):
        return None
    is_scalar = atom.aval.shape == () and atom.aval.dtype in FLOAT_TYPES
    return float(atom.val) if is_scalar and math.isfinite(atom.val) else None


def _op_of_computation(eqn: Any) -> str:
    """Names the op of a general `reduce_window`, which JAX emits for `jnp.maximum`, say."""
    body, (x, init, *others) = eqn.params["jaxpr"], eqn.invars
    if others or len(body.eqns) != 1 or not isinstance(init, Literal):
        return "other"
    [combine] = body.eqns
    op = _OP_OF_COMPUTATION.get(combine.primitive.name)
    is_plain = (
        combine.invars in (body.invars, body.invars[::-1]) and combine.outvars == body.outvars
    )
    has_identity = op and x.aval.dtype in NUMBER_TYPES and is_identity(op, init.val, x.aval.dtype)
    return op if op and is_plain and has_identity else "other"


def _gradient_of_sum(pad: Any, summed: Geometry, dx: Any) -> Match | None:
    """Matches JAX's gradient of a window sum: a pad that spaces `dy` out, and a sum at stride 1."""
    dy, fill = pad.invars
    if not isinstance(fill, Literal) or fill.val != 0:
        return None
    each_axis = []
    config = pad.params["padding_config"]
    for axis, size, (low, high, gaps) in zip(summed, dx.shape, config, strict=True):
        if not axis and (low, high, gaps) == (0, 0, 0):
            each_axis.append((1, 1, (0, 0), 1, 1))
            continue
        axis = axis or Axis(size, size)
        if (axis.stride, axis.pad_low, axis.pad_high) != (1, 0, 0) or not isinstance(size, int):
            return None
        pair = axis.extent - 1 - low, max(axis.extent - 1 - high, 0)
        each_axis.append((axis.window, gaps + 1, pair, 1, axis.dilation))
    geometry = kernel_geometry("sum", dx, *zip(*each_axis, strict=True))
    if geometry and output_shape(geometry, dx.shape) == dy.aval.shape and dx.dtype in FLOAT_TYPES:
        return Match("sum", True, [dy], dx, geometry)
    return None


def _match(eqn: Any, producers: dict[Any, JaxprEqn]) -> Match | None:
    name, arguments = eqn.primitive.name, [eqn.params.get(key) for key in _GEOMETRY]
    if name == "select_and_scatter_add":
        op, x = _OP_OF_SELECTION[eqn.params["select_prim"].name], eqn.invars[1].aval
        return Match(op, True, eqn.invars, x, kernel_geometry(op, x, *arguments))
    if name != "reduce_window" and name not in _OPS:
        return None
    op, operand = _OPS.get(name) or _op_of_computation(eqn), eqn.invars[0]
    geometry = None if op == "other" else kernel_geometry(op, operand.aval, *arguments)
    producer = producers.get(operand) if isinstance(operand, Var) else None
    fill = _fill(operand, producers) if op == "sum" else None
    match = Match(op, False, [operand], operand.aval, geometry, fill)
    if op == "sum" and geometry and producer and producer.primitive.name == "pad":
        return _gradient_of_sum(producer, geometry, eqn.outvars[0].aval) or match
    return match


def with_matches(jaxpr: Jaxpr) -> Iterator[tuple[JaxprEqn, Match | None]]:
    """Yields each equation with its match, or with None. It does not enter nested jaxprs."""
    producers = {result: eqn for eqn in jaxpr.eqns for result in eqn.outvars}
    return ((eqn, _match(eqn, producers)) for eqn in jaxpr.eqns)
