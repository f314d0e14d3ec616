"""The steps that `matmul`, `conv` and `apply` take. They are pytrees of their arrays."""

from __future__ import annotations  # keeps the signatures in help() short

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar, dataclass_transform

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import (
    FLOAT_TYPES,
    Argument,
    DType,
    Rounding,
    Sizes,
    as_sequence,
    checked_rounding,
)
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant._chain import Chain
from baracuda_jax.quant._scaler import Scaler, Scalers, checked_scalers
from baracuda_jax.quant._specs import Op
from baracuda_jax.quant._tables import Tables, tables_of

MAX_STEPS = 32  # so that their values fit in a GPU kernel's arguments

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def _step(cls: _Class) -> _Class:
    jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
    return cls


_STATIC = {"static": True}


def checked_bits(function: str, bits: Any) -> int:
    return Argument(function, "bits", bits).bounded(0, 31)


def _checked_counts(step: str, bits: Any) -> int | tuple[int, ...]:
    parts = as_sequence(bits)
    return (
        checked_bits(step, bits) if parts is None else tuple(checked_bits(step, b) for b in parts)
    )


class Step:
    """The base class of the steps that `matmul`, `conv` and `apply` take.

    A step changes the accumulator `acc`: the product or the array, after the steps before it.
    """


@_step
class Arithmetic(Step):
    """A step that combines the accumulator with one array, `v`."""

    v: ArrayLike
    op: ClassVar[Op]


@_step
class Add(Arithmetic):
    """A step that turns the accumulator into `acc + v`.

    `v` broadcasts to the result: it is a scalar, `(m, 1)`, `(n,)` or a full matrix.
    """

    op = Op.ADD


@_step
class Sub(Arithmetic):
    """A step that turns the accumulator into `acc - v`.

    `v` broadcasts to the result: it is a scalar, `(m, 1)`, `(n,)` or a full matrix.
    """

    op = Op.SUB


@_step
class SubFrom(Arithmetic):
    """A step that turns the accumulator into `v - acc`.

    `v` broadcasts to the result: it is a scalar, `(m, 1)`, `(n,)` or a full matrix.
    """

    op = Op.SUB_FROM


@_step
class Mul(Arithmetic):
    """A step that turns the accumulator into `acc * v`.

    `v` broadcasts to the result: it is a scalar, `(m, 1)`, `(n,)` or a full matrix.
    """

    op = Op.MUL


@_step
class Min(Arithmetic):
    """A step that turns the accumulator into `minimum(acc, v)`.

    `v` broadcasts to the result: it is a scalar, `(m, 1)`, `(n,)` or a full matrix.
    """

    op = Op.MIN


@_step
class Max(Arithmetic):
    """A step that turns the accumulator into `maximum(acc, v)`.

    `v` broadcasts to the result: it is a scalar, `(m, 1)`, `(n,)` or a full matrix.
    """

    op = Op.MAX


@_step
class AddOuter(Step):
    """A step that adds an outer product: `acc + rows[:, None] * cols`.

    For a result of shape `(..., m, n)`, `rows` is a scalar, `(m,)` or `(..., m, 1)`, and `cols` is
    a scalar, `(n,)` or `(..., 1, n)`.
    """

    rows: ArrayLike
    cols: ArrayLike


@_step
class AddMatMul(Step):
    """A step that adds a matrix product: `acc + a @ b`.

    `a` is `(..., m, k)`, and `b` is `(k, n)` or `(..., k, n)`. They hold int8 or uint8 if the
    accumulator holds integers, and floats otherwise.
    """

    a: ArrayLike
    b: ArrayLike


@_step
class ShiftLeft(Step):
    """A step that gives `acc * 2**bits`.

    `bits` is a count from 0 to 31, or a sequence with one for each column.
    """

    bits: Sizes = dataclasses.field(metadata=_STATIC)

    def __post_init__(self) -> None:
        vars(self).update(bits=_checked_counts("ShiftLeft", self.bits))


@_step
class RoundingShiftRight(Step):
    """A step that gives `acc / 2**bits`.

    `bits` is a count from 0 to 31, or a sequence with one for each column. Integers are rounded to
    the nearest. `rounding` says where a tie goes: towards `"zero"`, `"away"` from it, towards
    `"minus_inf"` or `"plus_inf"`, or to the `"even"` or the `"odd"` one.
    """

    bits: Sizes = dataclasses.field(metadata=_STATIC)
    rounding: Rounding = dataclasses.field(default="even", metadata=_STATIC)

    def __post_init__(self) -> None:
        name = "RoundingShiftRight"
        vars(self).update(
            bits=_checked_counts(name, self.bits), rounding=checked_rounding(name, self.rounding)
        )


@_step
class Scale(Step):
    """A step that gives `acc * scaler`. Integers are rounded once.

    `scaler` is a `Scaler` or a number, or a sequence with one for each column.
    """

    scaler: Scaler | Sequence[Scaler] = dataclasses.field(metadata=_STATIC)

    def __init__(self, scaler: Scalers) -> None:
        vars(self).update(scaler=checked_scalers("Scale", scaler))

    @functools.cached_property
    def _tables(self) -> Tables:
        """Cached, because converting thousands of scalers takes longer than an eager call does."""
        return tables_of(self.scaler)


@_step
class FloatScale(Step):
    """A step that converts the accumulator to float32, and multiplies it by `scale`.

    If the result's `dtype` is an integer type, the product is rounded to the nearest integer, and a
    tie to the even one. That is how ONNX Runtime requantises. If `dtype` is a float type, the
    product is not rounded, and the later steps are in float32.

    `scale` may be traced. It broadcasts to the result: it is a scalar, `(m, 1)` or `(n,)`.
    """

    scale: ArrayLike


def result_type(
    function: str, dtype: Any, source: DType, default: DType, steps: Sequence[Any]
) -> DType:
    """`source` is the type of what the chain starts from."""
    if dtype is None or operands.is_float(source):
        return operands.result_type(function, dtype, source, default)
    argument = Argument(function, "dtype", dtype)
    if any(isinstance(step, FloatScale) for step in steps):
        return argument.dtype(operands.NARROW_INT_TYPES + FLOAT_TYPES)
    return argument.dtype(operands.NARROW_INT_TYPES, f" for {source} input without a FloatScale")


def _add_step(chain: Chain, step: Any) -> None:
    def argument(field: str) -> Argument:
        return Argument(chain.function, f"{type(step).__name__}'s {field}", getattr(step, field))

    match step:
        case Arithmetic():
            chain.arithmetic(step.op, argument("v"))
        case AddOuter():
            chain.add_outer(argument("rows"), argument("cols"))
        case AddMatMul():
            chain.add_product(argument("a"), argument("b"))
        case ShiftLeft():
            chain.shift_left(jax.tree.leaves(step.bits))
        case RoundingShiftRight():
            chain.shift_right(jax.tree.leaves(step.bits), step.rounding)
        case FloatScale():
            chain.float_scale(argument("scale"))
        case Scale():
            # The cached tables round a tiny scale to 0, which is right only within int32.
            is_stale = step._tables.has_zeros and chain.bound > 2**31
            chain.scale(tables_of(step.scaler, chain.bound) if is_stale else step._tables)
        case _:
            given = Argument(chain.function, "each step", step)
            raise TypeError(given.must_be("one of quant's, such as Add(v) or Scale(scaler)"))


def add_steps(chain: Chain, steps: Sequence[Any], largest: int = 2**31) -> None:
    """Checks and appends the steps. `largest` bounds the magnitude of what they start from."""
    if len(steps) > MAX_STEPS:
        raise ValueError(
            f"{chain.function}: there must be at most {MAX_STEPS} steps; got {len(steps)}"
        )
    chain.start_exact(largest)
    for step in steps:
        _add_step(chain, step)
