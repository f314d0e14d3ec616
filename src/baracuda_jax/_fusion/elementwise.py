"""The elementwise operations of `jax.lax`, as nodes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_jax._core.arguments import DType
from baracuda_jax._fusion.nodes import BOOL, INT32, Node, apply, constant, is_float, node, word_type

# These have an operation of their own.
_SAME = """floor ceil sqrt rsqrt exp exp2 expm1 log log1p logistic tanh erf erfc sin cos tan asin
acos sinh cosh asinh acosh atanh cbrt lgamma atan2 not and or xor shift_left"""
_OPS = {name: name for name in _SAME.split()} | {
    "neg": "negate",
    "abs": "absolute",
    "add": "add",
    "add_any": "add",
    "sub": "subtract",
    "div": "divide",
    "rem": "remainder",
    "max": "maximum",
    "min": "minimum",
    "fma": "multiply_add",
    "fmuladd": "multiply_add",
}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_or_equal"}


def narrowed(x: Node, dtype: DType) -> Node:
    """Rounds or wraps a word to a type that may be narrower."""
    if dtype == word_type(dtype) or (x.op == "load" and x.source.dtype == dtype):
        return x
    if x.op == "constant" and not is_float(dtype):
        return constant(x.value.astype(dtype), x.dtype)
    is_done = x.op == "narrow" and x.detail == dtype
    return x if is_done else node("narrow", x.dtype, x, detail=dtype)


def _word(x: Node, dtype: DType) -> Node:
    if x.dtype == dtype:
        return x
    if x.op == "constant" and not is_float(x.dtype):
        return constant(x.value, dtype)
    return node("convert", dtype, x)


def converted(x: Node, dtype: DType) -> Node:
    word = _word(x, word_type(dtype))
    if is_float(x.dtype) and dtype.kind in "iu" and dtype.itemsize < 4:
        limits = np.iinfo(dtype)
        return _clamp(constant(limits.min, INT32), word, constant(limits.max, INT32))
    return narrowed(word, dtype)


def _clamp(low: Node, x: Node, high: Node) -> Node:
    return apply("minimum", apply("maximum", x, low), high)


def _as_numbers(op: str, *arguments: Node) -> Node:
    return apply(op, *(_word(x, INT32) if x.dtype == BOOL else x for x in arguments))


def _select(which: Node, *cases: Node) -> Node:
    if which.dtype == BOOL and len(cases) == 2:
        return apply("select", which, cases[1], cases[0])
    chosen = cases[-1]
    for number in reversed(range(len(cases) - 1)):
        is_own = _as_numbers("less_or_equal", which, constant(number, which.dtype))
        chosen = apply("select", is_own, cases[number], chosen)
    return chosen


def _integer_power(x: Node, y: int) -> Node:
    if y <= 0:
        one = constant(1, x.dtype)
        return apply("divide", one, _integer_power(x, -y)) if y else one
    if y == 1:
        return x
    half = _integer_power(x, y // 2)
    square = apply("multiply", half, half)
    return apply("multiply", square, x) if y % 2 else square


def _power(x: Node, y: Node) -> Node:
    if y.value in (0, 1, 2, 3):
        return _integer_power(x, int(y.value))
    return apply("pow", x, _word(y, x.dtype))


def _sign(x: Node) -> Node:
    zero, one, minus_one = (constant(value, x.dtype) for value in (0, 1, -1))
    if_not_positive = apply("select", apply("less", x, zero), minus_one, x)
    return apply("select", apply("less", zero, x), one, if_not_positive)


def _round(x: Node, rounding_method: int) -> Node:
    even = apply("round_even", x)
    if rounding_method == 1:  # lax.RoundingMethod.TO_NEAREST_EVEN
        return even
    half = constant(0.5, x.dtype)
    is_tie = apply("equal", apply("absolute", apply("subtract", x, even)), half)
    return apply("select", is_tie, apply("add", x, apply("multiply", _sign(x), half)), even)


def _with_sign(kind: str, x: Node, dtype: DType) -> Node:
    """Reads the bits of an integer as signed ("i") or unsigned ("u")."""
    return converted(x, np.dtype(f"{kind}{dtype.itemsize}"))


def _shift_right(kind: str, dtype: DType, x: Node, count: Node) -> Node:
    x = _with_sign(kind, x, dtype)
    return apply("shift_right", x, _word(count, x.dtype))


def _leading_zeros(dtype: DType, x: Node) -> Node:
    zeros = apply("leading_zeros", _with_sign("u", x, dtype))
    return apply("add", zeros, constant(min(8 * dtype.itemsize - 32, 0), zeros.dtype))


def _unrounded(name: str, dtype: DType, params: dict[str, Any]) -> Callable[..., Node] | None:
    if name in _OPS:
        is_logical = name in ("not", "and", "or", "xor")
        return functools.partial(apply if is_logical else _as_numbers, _OPS[name])
    if name in _COMPARISONS:
        return functools.partial(_as_numbers, _COMPARISONS[name])
    functions: dict[str, Callable[..., Node]] = {
        "gt": lambda a, b: _as_numbers("less", b, a),
        "ge": lambda a, b: _as_numbers("less_or_equal", b, a),
        "square": lambda x: _integer_power(x, 2),
        "integer_pow": lambda x: _integer_power(x, params["y"]),
        "pow": _power,
        "sign": _sign,
        "round": lambda x: _round(x, int(params["rounding_method"])),
        "clamp": _clamp,
        "atan": lambda x: apply("atan2", x, constant(1, x.dtype)),
        "is_finite": lambda x: apply("less", apply("absolute", x), constant(np.inf, x.dtype)),
        "shift_right_logical": functools.partial(_shift_right, "u", dtype),
        "shift_right_arithmetic": functools.partial(_shift_right, "i", dtype),
        "population_count": lambda x: apply("count_ones", _with_sign("u", x, dtype)),
        "clz": functools.partial(_leading_zeros, dtype),
    }
    return functions.get(name)


def elementwise(name: str, dtype: DType, params: dict[str, Any]) -> Callable[..., Node] | None:
    """Returns the function on nodes for a primitive whose result has `dtype`, if there is one."""
    if name == "select_n":
        return _select
    if name == "convert_element_type":
        return lambda x: converted(x, dtype)
    if name == "mul":  # its result may be wider than its factors
        word = INT32 if dtype == BOOL else word_type(dtype)
        return lambda a, b: converted(apply("multiply", _word(a, word), _word(b, word)), dtype)
    if function := _unrounded(name, dtype, params):
        return lambda *arguments: converted(function(*arguments), dtype)
    return None
