"""Expressions written by hand for the target `baracuda_fuse_v1`, and their values in NumPy."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax  # noqa: F401 (registers the target)

TARGET = "baracuda_fuse_v1"
# Exported programs hold the positions in these two lists.
OPS = """
    load store iota constant convert narrow bitcast select negate absolute add subtract multiply
    divide remainder multiply_add maximum minimum equal not_equal less less_or_equal not and or xor
    shift_left shift_right count_ones leading_zeros floor ceil round_even sqrt rsqrt exp exp2 expm1
    log log1p logistic tanh erf erfc sin cos tan asin acos sinh cosh asinh acosh atanh cbrt lgamma
    atan2 pow reduce_sum reduce_product reduce_max reduce_min reduce_and reduce_or reduce_xor
    reduce_squares reduce_moments reduce_exponentials field sum_across
    load_overhanging load_overwritten load_gathered reduce_nan_moments
""".split()  # noqa: SIM905
TYPES = """
    float16 bfloat16 float32 float64 int8 uint8 int32 int64 uint16 uint32 int16 uint64 bool
""".split()  # noqa: SIM905
COMPARISONS = "equal", "not_equal", "less", "less_or_equal"


def is_float(dtype):
    return jnp.issubdtype(dtype, jnp.floating)


def word_type(dtype):
    dtype = jnp.dtype(dtype)
    if dtype.kind == "b" or dtype.itemsize >= 4:
        return dtype
    return np.dtype("float32" if is_float(dtype) else "int32")


def _operator(op, is_reflected=False):
    return lambda a, b: a.owner.node(op, *((b, a) if is_reflected else (a, b)))


class Node(NamedTuple):
    owner: "Expression"
    number: int
    op: str
    dtype: np.dtype
    arguments: tuple
    immediate: int

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)

    def then(self, op, *others, **details):
        return self.owner.node(op, self, *others, **details)

    def fields(self, reduction, count):
        total = self.then(f"reduce_{reduction}")
        return [total.then("field", immediate=i) for i in range(count)]

    def reduce(self, reduction="sum"):
        return self.fields(reduction, 1)[0]


class Expression:
    def __init__(self, extents, reduced=(), across=()):
        self.extents, self.reduced, self.across = tuple(extents), tuple(reduced), tuple(across)
        self.operands, self.results, self.views, self.nodes = [], [], [], []
        self.rng = np.random.default_rng(0)

    def shape_without(self, axes):
        return tuple(1 if axis in axes else size for axis, size in enumerate(self.extents))

    def shape_along(self, *axes):
        return tuple(size if axis in axes else 1 for axis, size in enumerate(self.extents))

    def node(self, op, *arguments, dtype=None, immediate=0):
        like = next((each.dtype for each in arguments[::-1] if isinstance(each, Node)), None)
        given = [
            each if isinstance(each, Node) else self.constant(each, like) for each in arguments
        ]
        dtype = np.dtype(dtype or (bool if op in COMPARISONS else like))
        self.nodes.append(Node(self, len(self.nodes), op, dtype, tuple(given), immediate))
        return self.nodes[-1]

    def constant(self, value, dtype):
        value = np.asarray(value, dtype)
        bits = value.view({1: "u1", 4: "u4", 8: "i8"}[value.itemsize])
        return self.node("constant", dtype=dtype, immediate=int(bits))

    def _view(self, side, number, shape, starts, steps):
        steps = steps or [int(size > 1) for size in shape]
        self.views.append((side, number, starts or [0] * len(shape), steps))
        return len(self.views) - 1

    def load(self, array, starts=None, steps=None, op="load"):
        self.operands.append(array)
        view = self._view("operand", len(self.operands) - 1, array.shape, starts, steps)
        return self.node(op, dtype=word_type(array.dtype), immediate=view)

    def random(self, dtype, shape=None, **view):
        values = self.rng.standard_normal(shape or self.extents, np.float32)
        return self.load(values.astype(jnp.dtype(dtype)), **view)

    def gather(self, table, indices):
        """Takes rows along the first axis. Its arguments are the indices' view and a pitch."""
        rows = self.load(table, steps=[0, *(int(size > 1) for size in table.shape[1:])])
        numbers = self.load(indices).immediate, table[0].size
        arguments = tuple(rows._replace(number=each) for each in numbers)
        self.nodes.append(
            rows._replace(number=len(self.nodes), op="load_gathered", arguments=arguments)
        )
        return self.nodes[-1]

    def iota(self, steps, dtype="int32"):
        return self.node("iota", dtype=dtype, immediate=self._view("iota", -1, steps, None, steps))

    def store(self, node, dtype=None, without=()):
        shape = self.shape_without(without)
        self.results.append(jax.ShapeDtypeStruct(shape, jnp.dtype(dtype or node.dtype)))
        view = self._view("result", len(self.results) - 1, shape, None, None)
        return node.then("store", immediate=view)

    def store_rows(self, *nodes):
        for node in nodes:
            self.store(node, without=self.reduced)

    def store_sum_across(self, node):
        self.store(node.then("sum_across"), without=self.across)

    def attributes(self):
        views = [
            [number + len(self.operands) * (side == "result"), *np.ravel([starts, steps], "F")]
            for side, number, starts, steps in self.views
        ]
        nodes = [
            [
                OPS.index(node.op),
                TYPES.index(node.dtype.name),
                *[*(each.number for each in node.arguments), 0, 0, 0][:3],
                node.immediate,
            ]
            for node in self.nodes
        ]
        return {
            "extents": np.int64(self.extents),
            "reduced": np.int64(sum(1 << axis for axis in self.reduced)),
            "across": np.int64(sum(1 << axis for axis in self.across)),
            "views": np.int64(views).ravel(),
            "nodes": np.int64(nodes).ravel(),
            "results": np.int64(len(self.results)),
        }

    def __call__(self, *operands, **changes):
        return jax.ffi.ffi_call(TARGET, self.results)(*operands, **self.attributes() | changes)

    def run(self):
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            return [np.asarray(result) for result in self(*self.operands)]

    def expected(self):
        """The results, with floats in float64 throughout."""
        values, results = [], []
        with np.errstate(all="ignore"):
            for node in self.nodes:
                values.append(self._value(node, [values[each.number] for each in node.arguments]))
                if node.op == "store":
                    results.append(np.broadcast_to(values[-1], self.results[len(results)].shape))
        return results

    def check(self, words=16):
        """A float may be off by one rounding, and by `words` ULPs of the largest result."""
        for got, wanted in zip(self.run(), self.expected(), strict=True):
            if not is_float(got.dtype):
                assert_array_equal(got, wanted.astype(got.dtype))
                continue
            largest = abs(wanted[np.isfinite(wanted)]).max(initial=0)
            atol = words * float(np.finfo(word_type(got.dtype)).eps) * largest
            own = jnp.finfo(got.dtype)
            atol += float(own.smallest_subnormal)
            assert_allclose(got.astype(np.float64), wanted, float(own.eps), atol)

    def _value(self, node, given):
        wide = np.float64 if is_float(node.dtype) else node.dtype
        if node.op in ("load", "iota"):
            side, number, starts, steps = self.views[node.immediate]
            points = np.indices(self.extents, sparse=True)
            indices = [
                start + step * point if step else np.full([1] * len(points), start)
                for start, step, point in zip(starts, steps, points, strict=True)
            ]
            return (sum(indices) if side == "iota" else self.operands[number][*indices]).astype(
                wide
            )
        if node.op == "constant":
            return np.int64(node.immediate).reshape(1).view(node.dtype)[0].astype(wide)
        if node.op in ("store", "convert"):
            return np.asarray(given[0]).astype(wide)
        if node.op == "field":
            return np.asarray(given[0][node.immediate], wide)
        if node.op.startswith(("reduce_", "sum_")):
            # NumPy's sums down columns are running ones, which would lose more than the kernel's.
            x = np.broadcast_to(given[0], self.extents)
            x = x.astype(np.longdouble) if node.dtype == np.float64 else x
            if node.op == "sum_across":
                return x.sum(self.across, keepdims=True)
            return _fields(node.op.removeprefix("reduce_"), x, self.reduced)
        return NUMPY[node.op](*given)


def _fields(op, x, axes):
    """One of the sets of fields that stand for the total."""
    along = {"axis": axes, "keepdims": True}
    if op == "squares":
        return 1, (x * x).sum(**along)
    if op == "moments":
        return 1, x.mean(**along), 0, x.var(**along)
    if op == "exponentials":
        return x.max(**along), np.exp(x - x.max(**along)).sum(**along) - 1
    if op == "product" and is_float(x.dtype):
        return x.prod(**along), 0, 0, 0, 0
    name = {"sum": "add", "product": "multiply", "max": "maximum", "min": "minimum"}.get(op, op)
    return [NUMPY[name].reduce(x, dtype=x.dtype, **along)]


def _each(function):
    return np.vectorize(function, [np.float64])


_NUMPY_NAMES = {
    "select": "where",
    "negate": "negative",
    "remainder": "fmod",
    "less_or_equal": "less_equal",
    "not": "invert",
    "round_even": "rint",
    "pow": "power",
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
}
NUMPY = {op: getattr(np, _NUMPY_NAMES.get(op, op), None) for op in OPS} | {
    "multiply_add": lambda a, b, c: a * b + c,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: np.exp(-np.logaddexp(0, -x)),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "lgamma": _each(math.lgamma),
}
