"""Turns a jaxpr into values, and refuses what cannot be fused."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from baracuda_jax._core.explicit import mesh_axes_in
from baracuda_jax._core.source_lines import JAX_AND_OURS, users_line
from baracuda_jax._fusion import definitions, nodes, picking, values
from baracuda_jax._fusion.elementwise import converted, elementwise, narrowed
from baracuda_jax._fusion.layouts import Layout, Shape, UnfusableError
from baracuda_jax._fusion.nodes import BOOL, INT32, Node, word_type
from baracuda_jax._fusion.pools import by_taps, cotangents
from baracuda_jax._fusion.segments import by_rows
from baracuda_jax._fusion.segments import values as segments
from baracuda_jax._fusion.totals import field_count
from baracuda_jax._fusion.values import Value
from baracuda_jax._reduction.dtypes import REDUCIBLE_TYPES


class Limits(NamedTuple):
    """Of one value, back to the operands and the reductions that it reads."""

    operations: int
    arrays: int
    tables: int  # that it gathers rows from


OF_FUNCTION = Limits(operations=300, arrays=32, tables=8)
# Within those of ffi/expression/reader.h.
OF_GRADIENT = Limits(operations=900, arrays=80, tables=values.MOST_POOLED)

_UNCHANGED = "stop_gradient", "copy", "copy_p", "name", "pvary", "reshard", "mesh_cast"
_REDUCTIONS = {"reduce_prod": "product"} | {
    f"reduce_{op}": op for op in ("sum", "max", "min", "and", "or", "xor")
}
_COLLECTIVES = {"psum": "sum", "psum_invariant": "sum", "pmax": "max", "pmin": "min"}
_ONLY_DERIVED = "pad", "concatenate", "stack", "transpose"
_NAMES = dict.fromkeys(["baracuda_fuse", "baracuda_totals"], "a reduction")
_NAMES |= dict.fromkeys(by_taps.DEFINITIONS, "a pool")
_NAMES |= {"baracuda_segment_softmax": "segment_softmax", "baracuda_rolling": "a rolling window"}
_NAMES |= dict.fromkeys(["baracuda_segment", "baracuda_segment_backward"], "a segment reduction")
_OF_POOLS = "pool_by_spec", "pool_any_axes", "pool_with_edges"  # names that a user does not know


class Outside(NamedTuple):
    """The detail of a buffer that JAX computes between two kernels."""

    op: str  # "sum", "max" or "min" across devices, "axis_index", or "size"
    subject: Any  # the names of the axes, or the symbolic size
    size: Any


class _Reduced(NamedTuple):
    """What tells one set of reduced axes from another."""

    rows: tuple[Any, ...]  # the kept sizes, with None in the place of each reduced one
    shape: Shape
    axes: tuple[int, ...]
    source: Any

    def agrees_with(self, other: "_Reduced") -> bool:
        """Arrays of different shapes may count the same axes from either end."""
        a, b = (
            [(axis, axis - len(x.shape), x.shape[axis]) for axis in x.axes] for x in (self, other)
        )
        from_start, from_end = (
            [(x[end], x[2]) for x in a] == [(x[end], x[2]) for x in b] for end in (0, 1)
        )
        return self.rows == other.rows or from_start or from_end


def operand(number: int, aval: Any) -> Value:
    if aval.dtype not in REDUCIBLE_TYPES:  # it is refused where it is used
        return Value(aval.shape, aval.dtype, ())
    return Value.in_buffer(aval.shape, nodes.node("operand", np.dtype(aval.dtype), detail=number))


def known(array: Any, aval: Any) -> Value:
    if isinstance(array, jax.core.Tracer):
        raise UnfusableError("a function inside it closes over a traced array")
    numbers, dtype = np.asarray(array).astype(aval.dtype), np.dtype(aval.dtype)
    if numbers.size == 1:
        return Value.of(aval.shape, dtype, nodes.constant(numbers.ravel()[0], word_type(dtype)))
    return Value.in_buffer(aval.shape, nodes.node("array", dtype, detail=numbers.tobytes()))


def _is_sharded(aval: Any, axes: Sequence[int]) -> bool:
    return bool(mesh_axes_in(*(aval.sharding.spec[axis] for axis in axes)))


def is_users_function(jaxpr: Any) -> bool:
    """Whether the lines of a called function mean more to the user than that of the call."""
    origin = str(definitions.opened(jaxpr)[0].debug_info.func_src_info)
    return not any(library in origin for library in JAX_AND_OURS)


def live_equations(eqns: Sequence[JaxprEqn], results: Sequence[Any]) -> list[JaxprEqn]:
    """Leaves out those whose results nothing reads, such as the tangents of integers."""
    live, kept = set(map(id, results)), []
    for eqn in reversed(eqns):
        if eqn.effects or not live.isdisjoint(map(id, eqn.outvars)):
            live.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


class Converter:
    """Converts the jaxpr of a user's function, or with `is_derived`, one that holds a gradient."""

    def __init__(self, *, is_derived: bool, has_segments: bool = False) -> None:
        self._limits = OF_GRADIENT if is_derived else OF_FUNCTION
        self._is_derived, self._has_segments = is_derived, has_segments
        self._is_in_definition = self._is_in_pool = False
        self._first_reduced: _Reduced | None = None
        self._name, self._within = "", ""  # of the primitive, and of a library function around it
        self._source: Any = None
        self.types: dict[Node, Any] = {}  # of totals, collectives, and what a pool saves

    def convert(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        try:
            results = self._jaxpr(closed, arguments, is_users=True)
        except UnfusableError as error:
            within = self._within + " in the gradient of fn" * self._is_derived
            raise ValueError(
                f"fuse: cannot fuse {self._name}{within}, at {users_line(self._source)}: {error}"
            ) from None
        if dtypes := [each.dtype for each in results if not each.parts]:
            raise ValueError(f"fuse: fn must return floats, integers or bools; got {dtypes[0]}")
        return results

    def _jaxpr(self, closed: Any, arguments: Sequence[Value], is_users: bool) -> list[Value]:
        jaxpr, constants = definitions.opened(closed)
        variables = [*jaxpr.constvars, *jaxpr.invars]
        given = len(variables) - len(arguments)  # the caller may pass the constants too
        own = [
            known(array, each.aval)
            for array, each in zip(constants[:given], variables, strict=False)
        ]
        value_of = dict(zip(variables, [*own, *arguments], strict=True))

        def read(atoms: Sequence[Any]) -> list[Value]:
            return [known(x.val, x.aval) if isinstance(x, Literal) else value_of[x] for x in atoms]

        for eqn in live_equations(jaxpr.eqns, jaxpr.outvars):
            if is_users:
                self._source, self._within = eqn.source_info, ""
            if is_users and eqn.primitive.name == "jit" and eqn.params["name"] not in _OF_POOLS:
                self._within = f" in {eqn.params['name'].lstrip('_')}"
            if not self._is_in_definition:
                name = eqn.primitive.name
                self._name = _NAMES.get(name, name)
            results = self._equation(eqn, read(eqn.invars), is_users)
            value_of.update(zip(eqn.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _equation(self, eqn: JaxprEqn, operands: list[Value], is_users: bool) -> list[Value]:
        name = eqn.primitive.name
        if inner := definitions.called(eqn, with_rules=True):
            return self._jaxpr(inner, operands, is_users and is_users_function(inner))
        for each in (*eqn.invars, *eqn.outvars):
            if (dtype := getattr(each.aval, "dtype", each.aval)) not in REDUCIBLE_TYPES:
                raise UnfusableError(f"it works on {dtype}, and no kernel does")
        if name in by_taps.DEFINITIONS:
            return self._pool(eqn, operands)
        if function := definitions.definition(eqn, self._has_segments):
            return self._defined(eqn, function, operands)
        if name in _UNCHANGED:
            return operands
        is_of_rows = name == "transpose" and self._has_segments  # `vmap` over heads makes these
        if name in _ONLY_DERIVED and not (self._is_derived or self._is_in_definition or is_of_rows):
            if name == "concatenate" and operands[0].dtype.kind == "i" and self._has_segments:
                raise UnfusableError(f"if these are indices, {by_rows.ADVICE}")
            if name == "concatenate" and operands[0].dtype.kind == "i":
                raise UnfusableError(
                    f"if these are the indices of x[rows, labels], {picking.ADVICE}"
                )
            raise UnfusableError("it is not elementwise, a reduction, a slice or a reshape")
        if name in _REDUCTIONS or name == "baracuda_totals":
            results = self._reduction(eqn, *operands)
            return results if self._is_in_pool else self._with_types_noted(eqn, results)
        if name == "baracuda_segment" and self._has_segments:
            return self._with_types_noted(eqn, segments.reduced(eqn.params["spec"], *operands))
        if name == "baracuda_segment_backward" and self._has_segments:
            return [self._spread(eqn, *operands)]
        if name in _COLLECTIVES:
            return self._with_types_noted(eqn, [self._collective(eqn, each) for each in operands])
        results = _moved(eqn, operands) or [_computed(eqn, operands)]
        for part in results[0].parts:
            self._check_size(part.node)
        return results

    def _with_types_noted(self, eqn: JaxprEqn, results: list[Value]) -> list[Value]:
        for variable, result in zip(eqn.outvars, results, strict=True):
            for each in nodes.loads_in([result.parts[0].node]):
                if each.source.op != "stored":  # axes of size 1 leave an expression as it is
                    self.types.setdefault(each.source, variable.aval)
        return results

    def _spread(self, eqn: Any, y: Value, ids: Value) -> Value:
        table, count = segments.table_of(y), y.shape[-2]
        below = nodes.in_order([table], through_loads=True)
        has_cotangent = any(each.op == "operand" and each.detail < 0 for each in below)
        if any(each.op == "segments" for each in below) and not has_cotangent:  # it is worth saving
            self.types[table] = eqn.invars[0].aval.update(dtype=table.dtype, weak_type=False)
        result = eqn.outvars[0].aval
        if jax.export.is_symbolic_dim(count):
            limit = values.broadcast(_outside(INT32, "size", count), result.shape).node
        else:
            limit = nodes.constant(count, INT32)
        return Value.of(result.shape, result.dtype, segments.spread(table, y.shape, ids, limit))

    def _pool(self, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
        if self._has_segments:
            raise UnfusableError("fn may hold a pool or a segment reduction, but not both")
        spec = eqn.params["spec"]
        if eqn.primitive.name == "baracuda_pool_backward":
            operands[0] = cotangents.readable(operands[0], spec.windows)
            if spec.saved:
                operands[1] = cotangents.in_memory(operands[1])
                self.types[nodes.loads_in([operands[1].node])[0].source] = eqn.invars[1].aval
        self._limits, self._is_in_pool = OF_GRADIENT, True
        function = functools.partial(by_taps.DEFINITIONS[eqn.primitive.name], **eqn.params)
        results = self._defined(eqn, function, operands)
        self._is_in_pool = False
        return results

    def _defined(self, eqn: JaxprEqn, function: Any, operands: list[Value]) -> list[Value]:
        with eqn.ctx.manager, definitions.needs_64_bits(eqn):
            types: list[Any] = [each.aval for each in eqn.invars]
            if self._is_in_pool:  # its reshapes would need to be told their shardings
                types = [x.update(sharding=x.sharding.update(spec=jax.P())) for x in types]
            with jax.enable_x64(
                jax.enable_x64.value or any(x.dtype.itemsize == 8 for x in operands)
            ):
                jaxpr = jax.make_jaxpr(definitions.defined_as(function))(*types)
        was_in_definition, self._is_in_definition = self._is_in_definition, True
        results = self._jaxpr(jaxpr, operands, is_users=False)
        self._is_in_definition = was_in_definition
        return results

    def _reduction(self, eqn: JaxprEqn, x: Value) -> list[Value]:
        axes = [int(axis) for axis in eqn.params["axes"] if x.shape[axis] != 1]
        self._check_axes(x.shape, axes)
        is_sharded = _is_sharded(eqn.invars[0].aval, axes)
        if eqn.primitive.name == "baracuda_totals":
            op = eqn.params["op"]
            shape, buffer = values.totals(op, x, axes, is_sharded)
            return [Value.in_buffer(shape, buffer, i) for i in range(field_count(op, x.dtype))]
        result: Any = eqn.outvars[0].aval
        return [
            _reduced(_REDUCTIONS[eqn.primitive.name], x, axes, is_sharded).reshaped(result.shape)
        ]

    def _collective(self, eqn: JaxprEqn, x: Value) -> Value:
        if eqn.params.get("axis_index_groups"):
            raise UnfusableError("it has axis_index_groups")
        op, axes = _COLLECTIVES[eqn.primitive.name], eqn.params["axes"]
        x = _reduced(op, x, [axis for axis in axes if isinstance(axis, int)], False)
        if names := tuple(axis for axis in axes if not isinstance(axis, int)):
            x = x._replace(parts=tuple(_across_devices(op, names, x, part) for part in x.parts))
        return x.reshaped(tuple(size for axis, size in enumerate(x.shape) if axis not in axes))

    def _check_size(self, root: Node) -> None:
        own = nodes.in_order([root])
        operations = sum(each.op not in ("narrow", "load", "constant") for each in own)
        if operations > self._limits.operations:
            raise UnfusableError(f"one value takes more than {self._limits.operations} operations")
        if sum(each.op in ("load", "iota") for each in own) > self._limits.arrays:
            raise UnfusableError(f"one value reads more than {self._limits.arrays} arrays")
        if len(nodes.tables_among(own)) > self._limits.tables:
            raise UnfusableError(f"one value gathers from more than {self._limits.tables} arrays")

    def _check_axes(self, shape: Shape, axes: Sequence[int]) -> None:
        if self._is_derived or self._is_in_pool or not axes:
            return
        kept = Layout.keeping(shape, [axis not in axes for axis in range(len(shape))])
        own = _Reduced(
            tuple(None if stride == 0 else size for size, stride in kept.digits),
            shape,
            tuple(sorted(axes)),
            self._source,
        )
        first = self._first_reduced = self._first_reduced or own
        if not own.agrees_with(first):
            raise UnfusableError(
                f"it reduces the axes {own.axes} of an array of shape {shape}, but all reductions "
                f"must be over the same axes, and the one at {users_line(first.source)} reduces "
                f"the axes {first.axes} of shape {first.shape}"
            )


def _outside(dtype: Any, op: str, subject: Any) -> Value:
    return Value.in_buffer((), nodes.node("outside", dtype, detail=Outside(op, subject, 1)))


def _across_devices(op: str, names: Any, x: Value, part: values.Part) -> values.Part:
    size = part.size_within(x.size)
    buffer = nodes.node("outside", part.node.dtype, part.node, detail=Outside(op, names, size))
    return part._replace(node=narrowed(nodes.load(buffer, Layout.dense(size)), x.dtype))


def _as(dtype: Any, x: Value) -> Value:
    return values.mapped(lambda node: converted(node, dtype), dtype, x)


def _reduced(op: str, x: Value, axes: Sequence[int], is_sharded: bool) -> Value:
    if x.dtype == BOOL:
        op = {"or": "max", "and": "min"}.get(op, op)  # devices can merge these at once
        return _as(BOOL, values.reduced(op, _as(INT32, x), axes, is_sharded))
    return _as(x.dtype, values.reduced(op, x, axes, is_sharded))


def _whole_but(x: Value, axis: int, start: Any, size: Any) -> Value:
    own = values.indices(start, start + size, 1, x.shape[axis])
    return values.sliced(x, tuple(own if each == axis else None for each in range(len(x.shape))))


def _padded(x: Value, filler: Value, shape: Shape, config: Sequence[Any]) -> Value:
    if any(low < 0 or high < 0 for low, high, _ in config):
        raise UnfusableError("its padding is negative")
    box = tuple(
        values.indices(low, size - high, gap + 1, size)
        for (low, high, gap), size in zip(config, shape, strict=True)
    )
    if filler.node.op != "constant":
        raise UnfusableError("its padding is not a constant")
    return values.padded(x, shape, box, filler.node)


def _moved(eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
    """Converts an operation that only moves elements. Others give an empty list."""
    name, params = eqn.primitive.name, eqn.params
    shapes = [each.aval.shape for each in eqn.outvars]  # type: ignore[attr-defined]
    if not (operands and shapes):
        return []
    x, shape = operands[0], shapes[0]
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return [x.reshaped(shape)]
    if name == "broadcast_in_dim":
        placed = list(params["broadcast_dimensions"])
        sources = [placed.index(axis) if axis in placed else None for axis in range(len(shape))]
        return [values.arranged(x, shape, sources)]
    if name == "baracuda_windows":
        return [values.windowed(x, shape, dict(enumerate(params["taps"], params["first"])))]
    if name == "transpose":
        return [values.arranged(x, shape, params["permutation"])]
    if name == "slice":
        steps = params["strides"] or [1] * len(shape)
        axes = params["start_indices"], params["limit_indices"], steps, x.shape
        return [values.sliced(x, tuple(map(values.indices, *axes)))]
    if name in ("split", "unstack"):
        sizes = params.get("sizes", [1] * len(shapes))
        starts = itertools.accumulate(sizes, initial=0)
        parts = [_whole_but(x, params["axis"], *each) for each in zip(starts, sizes, strict=False)]
        return list(map(Value.reshaped, parts, shapes))
    if name == "pad":
        return [_padded(x, operands[1], shape, params["padding_config"])]
    if name == "stack":
        one = tuple(1 if axis == params["axis"] else size for axis, size in enumerate(shape))
        return [
            values.concatenated([each.reshaped(one) for each in operands], shape, params["axis"])
        ]
    return (
        [values.concatenated(operands, shape, params["dimension"])] if name == "concatenate" else []
    )


def _iota(shape: Shape, dtype: Any, axis: int) -> Node:
    is_wide = dtype.itemsize == 8 or (isinstance(shape[axis], int) and shape[axis] > 2**31)
    layout = Layout.keeping(shape, [own == axis for own in range(len(shape))])
    return converted(
        nodes.node("iota", np.dtype(np.int64) if is_wide else INT32, detail=layout), dtype
    )


def _computed(eqn: JaxprEqn, operands: list[Value]) -> Value:
    name, params = eqn.primitive.name, eqn.params
    result: Any = eqn.outvars[0].aval if eqn.outvars else None
    dtype = np.dtype(result.dtype if result else bool)
    if name == "iota":
        return Value.of(result.shape, dtype, _iota(result.shape, dtype, params["dimension"]))
    if name in ("axis_index", "dim_as_value"):
        own = ("size", params["dim"]) if "dim" in params else (name, params["axis_name"])
        return _outside(dtype, *own)
    function: Callable[..., Node] | None = elementwise(name, dtype, params)
    if name == "bitcast_convert_type" and operands[0].dtype.itemsize == dtype.itemsize:
        return values.mapped(lambda x: nodes.node("bitcast", dtype, x), dtype, *operands)
    if name.startswith("reduce_window"):
        raise UnfusableError("use a pool of baracuda_jax, bj.flax or bj.lax, or use accelerate")
    if function is None:
        raise UnfusableError("it is not among the operations that docs/fuse.md lists")
    return values.mapped(function, dtype, *(values.broadcast(x, result.shape) for x in operands))
