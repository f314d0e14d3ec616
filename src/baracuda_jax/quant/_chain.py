"""Checks steps against a result, and turns them into a spec and its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baracuda_jax._core.arguments import Argument, DType
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant import _steps as steps
from baracuda_jax.quant._operands import INT32, Shape, Value
from baracuda_jax.quant._scaler import Scaler
from baracuda_jax.quant._specs import TIES_IN_LAST_VALUE, ChainSpec, Op, StepSpec
from baracuda_jax.quant._tables import Tables, tables_of, words

MOST_STEPS = 32  # whose values fit in a GPU kernel's arguments


class Chain:
    """The steps of one call, whose result has `shape` and `dtype`."""

    def __init__(self, function: str, shape: Shape, source: DType, dtype: DType) -> None:
        self.function, self.shape, self.dtype = function, shape, dtype
        self.is_float = operands.is_float(dtype)
        floats = np.float64 if np.float64 in (source, dtype) else np.float32
        self.accumulator = np.dtype(floats if self.is_float else INT32)
        self.steps: list[StepSpec] = []
        self.values: list[Value] = []

    def spec(self, **fields: Any) -> ChainSpec:
        return ChainSpec(tuple(self.steps), self.accumulator, self.dtype, **fields)

    def extend(self, given: Sequence[Any]) -> None:
        if len(given) > MOST_STEPS:
            raise ValueError(
                f"{self.function}: there must be at most {MOST_STEPS} steps; got {len(given)}"
            )
        for step in given:
            self._add(step)

    def _add(self, step: Any) -> None:
        def argument(field: str) -> Argument:
            return Argument(self.function, f"{type(step).__name__}'s {field}", getattr(step, field))

        match step:
            case steps.Arithmetic():
                self._append(step.op, self._value(argument("v"), step.op in (Op.MIN, Op.MAX)))
            case steps.AddOuter():
                rows, columns = argument("rows"), argument("cols")
                self._append(
                    Op.ADD_OUTER,
                    self.per_row(rows, self._numbers(rows)),
                    self.per_column(columns, self._numbers(columns)),
                )
            case steps.AddMatMul():
                self._add_product(argument("a"), argument("b"))
            case steps.ShiftLeft():
                self.shift_left(int(step.bits))
            case steps.RoundingShiftRight():
                self.scale(tables_of(Scaler.from_params(None, step.bits, step.rounding)))
            case steps.Scale():
                self.scale(step._tables)
            case _:
                given = Argument(self.function, "each step", step)
                raise TypeError(given.must_be("one of quant's, such as Add(v) or Scale(scaler)"))

    def _append(self, op: Op, *values: Value, ties: int = 0) -> None:
        self.steps.append(StepSpec(op, len(values), ties))
        self.values += values

    def _numbers(self, argument: Argument, is_bound: bool = False) -> Value:
        if not self.is_float:
            context = ", because the accumulator is int32"
            return operands.integers(argument, context=context, saturate=is_bound)
        return self._as_floats(operands.numbers(argument))

    def _as_floats(self, value: Value) -> Value:
        """Kernels widen narrower floats themselves."""
        if operands.is_float(value.dtype) and value.dtype.itemsize <= self.accumulator.itemsize:
            return value
        with np.errstate(over="ignore"):
            return value.astype(self.accumulator)

    def _require_fit(self, argument: Argument, shape: Shape, target: Shape, what: str) -> None:
        if not operands.broadcasts_to(shape, target):
            raise ValueError(
                f"{self.function}: {argument.name} must broadcast to {target}, {what}; "
                f"got shape {shape}"
            )

    def _value(self, argument: Argument, is_bound: bool) -> Value:
        value = self._numbers(argument, is_bound)
        self._require_fit(argument, value.shape, self.shape, "the result's shape")
        return value

    def per_row(self, argument: Argument, value: Value) -> Value:
        rows = self.shape[-2:-1] if value.ndim == 1 else (*self.shape[:-1], 1)
        self._require_fit(argument, value.shape, rows, "one for each row")
        return value[:, None] if value.ndim == 1 else value

    def per_column(self, argument: Argument, value: Value) -> Value:
        columns = self.shape[-1:] if value.ndim <= 1 else (*self.shape[:-2], 1, *self.shape[-1:])
        self._require_fit(argument, value.shape, columns, "one for each column")
        return value

    def _add_product(self, a: Argument, b: Argument) -> None:
        left, right, shape = operands.factors(a, b)
        if operands.is_float(left.dtype) != self.is_float:
            raise TypeError(
                f"{self.function}: AddMatMul's factors must be "
                f"{'floats' if self.is_float else 'int8 or uint8'}, because the accumulator is "
                f"{self.accumulator}; got {left.dtype}"
            )
        if shape[-2:] != self.shape[-2:] or not operands.broadcasts_to(shape, self.shape):
            raise ValueError(
                f"{self.function}: AddMatMul's product must have the result's rows and columns, "
                f"and broadcast to {self.shape}; got shape {shape}"
            )
        pair = map(self._as_floats, (left, right)) if self.is_float else (left, right)
        self._append(Op.ADD_MATMUL, *pair)

    def along(self, name: str, count: int, axis: int) -> Shape:
        """The shape of `count` values, one for each index of `axis`, which counts from the end."""
        if count == 1:
            return ()
        if not self.shape or count != self.shape[axis]:
            raise ValueError(
                f"{self.function}: {name} must be a single one, or one for each index of axis "
                f"{axis} of shape {self.shape}; got {count}"
            )
        return (count, *[1] * (-1 - axis))

    def shift_left(self, bits: int) -> None:
        factor = np.array(2**bits, self.accumulator) if self.is_float else words([2**bits])
        self._append(Op.MUL, factor)

    def scale(
        self, tables: Tables, axis: int = -1, zero_point: Value | None = None, wrap: bool = False
    ) -> None:
        """The zero point is added to the exact product, before that saturates or wraps."""
        shape = self.along("scaler", tables.length, axis)

        def placed(*each: Value) -> list[Value]:
            return [table.reshape(shape) if table.ndim else table for table in each]

        if self.is_float:
            # Widened here, because a kernel would take a subnormal float32 for 0.
            self._append(Op.MUL, *placed(tables.scales.astype(self.accumulator)))
            return
        rules = placed(tables.ties) if tables.ties.ndim else []
        ties = TIES_IN_LAST_VALUE if rules else int(tables.ties)
        added = words([0]) if zero_point is None else zero_point
        # Saturating takes twice the arithmetic, and most scales cannot overflow.
        if not wrap and _largest_magnitude(added) > tables.headroom:
            self._append(Op.SCALE_SATURATING, *placed(*tables.saturating), added, *rules, ties=ties)
            return
        self._append(Op.SCALE_WRAPPING, *placed(*tables.wrapping), *rules, ties=ties)
        if zero_point is not None:
            self._append(Op.ADD, zero_point)


def _largest_magnitude(value: Value) -> int:
    if isinstance(value, np.ndarray):
        return int(np.abs(value, dtype=np.int64).max(initial=0))
    return 1 << 8 * value.dtype.itemsize
