"""Builds a chain: checks each step's arrays, and picks the op that the kernel runs for it."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from baracuda_jax._core.arguments import Argument, DType
from baracuda_jax.quant import _operands as operands
from baracuda_jax.quant._operands import INT32, Shape, Value
from baracuda_jax.quant._specs import (
    ADDITIONS,
    TIES_IN_LAST_VALUE,
    ChainSpec,
    Op,
    Overflow,
    StepSpec,
)
from baracuda_jax.quant._split_k import MAX_DEPTH
from baracuda_jax.quant._tables import LONGEST_SHIFT, Tables, int32_table, power_of_two, tables_of


class Chain:
    """The steps of one call, whose result has `shape` and `dtype`.

    The arrays that a step reads are its *values*. The chain tracks a bound on the magnitude of an
    integer accumulator, so that it can drop the overflow check of a step that cannot overflow.
    """

    def __init__(
        self, function: str, shape: Shape, source: DType, dtype: DType, overflow: str = "saturate"
    ) -> None:
        self.function, self.shape, self.dtype = function, shape, dtype
        self.is_float = operands.is_float(source)  # whether the next step takes floats
        argument = Argument(function, "overflow", overflow)
        self.wraps = argument.choice(["saturate", "wrap"]) == "wrap"
        if self.wraps and self.is_float:
            raise ValueError(argument.must_be('"saturate" for floats, which cannot wrap'))
        self._largest = 2**31  # a bound on the accumulator's magnitude
        self._is_exact = False  # whether additions keep 64 bits
        floats = np.float64 if np.float64 in (source, dtype) else np.float32
        self.accumulator = self._first_accumulator = np.dtype(floats if self.is_float else INT32)
        self.steps: list[StepSpec] = []
        self.values: list[Value] = []

    def spec(self) -> ChainSpec:
        return ChainSpec(tuple(self.steps), self._first_accumulator, self.dtype, self.wraps)

    def spec_of_product(self, zero_points: Sequence[Value]) -> tuple[ChainSpec, list[Value]]:
        """Takes the zero points of both factors, and returns those that the product needs."""
        of_a, of_b = (not operands.is_zero(each) for each in zero_points)
        needed = [each for each in zero_points if not operands.is_zero(each)]
        return self.spec()._replace(zero_points=(of_a, of_b)), needed

    def start_exact(self, largest: int) -> None:
        """Makes the next additions exact. `largest` bounds the magnitude of the accumulator."""
        self._largest, self._is_exact = largest, True

    @property
    def bound(self) -> int:
        """A bound on the magnitude of what the next step takes. It is never below int32's."""
        return 2**31 if self.wraps else max(self._largest, 2**31)

    def arithmetic(self, op: Op, v: Argument) -> None:
        self._append(op, self.fitted(v, self._numbers(v, is_bound=op in (Op.MIN, Op.MAX))))

    def fitted(self, argument: Argument, value: Value) -> Value:
        self.require_fit(argument, value.shape, self.shape, "the result's shape")
        return value

    def float_scale(self, argument: Argument) -> None:
        """Rounds to an integer again, unless the result is to be a float."""
        scale = self.fitted(argument, operands.scales(argument))
        if self.is_float:
            self._append(Op.MUL, scale)
        elif operands.is_float(self.dtype):
            self.is_float, self.accumulator = True, np.dtype(np.float32)
            self._append(Op.SCALE_TO_FLOAT, scale)
        else:
            largest = self._largest
            self._append(Op.FLOAT_SCALE, scale)
            if isinstance(scale, np.ndarray):  # the margin covers both roundings
                bound = largest * float(abs(scale).max(initial=0)) * 1.001 + 1
                self._largest = min(self._largest, int(bound))

    def add_outer(self, rows: Argument, columns: Argument) -> None:
        self._append(
            Op.ADD_OUTER,
            self.per_row(rows, self._numbers(rows)),
            self.per_column(columns, self._numbers(columns)),
        )

    def _append(self, op: Op, *values: Value, ties: int = 0) -> None:
        overflow = Overflow.WRAP if self.wraps or self.is_float else self._overflow(op, values)
        self.steps.append(StepSpec(op, len(values), ties, overflow))
        self.values += values

    def _overflow(self, op: Op, values: Sequence[Value]) -> Overflow:
        """Updates the bound for a new step, and returns how that step handles overflow.

        An addition that cannot overflow is told to wrap, which costs least.
        """
        self._is_exact &= op in ADDITIONS
        if op in ADDITIONS:
            self._largest = min(self._largest + _largest_term(op, values), 2**63 - 1)
            if self._largest < 2**31:
                return Overflow.WRAP
            if self._is_exact:
                return Overflow.KEEP
        is_bound = op in (Op.MIN, Op.MAX)
        after = max(self._largest, _largest_magnitude(values[0])) if is_bound else 2**31
        self._largest = min(after, 2**31)
        return Overflow.SATURATE

    def _numbers(self, argument: Argument, is_bound: bool = False) -> Value:
        if not self.is_float:
            context = ", because the accumulator is int32"
            return operands.integers(argument, context=context, saturate=is_bound or not self.wraps)
        return self._as_floats(operands.numbers(argument))

    def _as_floats(self, value: Value) -> Value:
        """Converts to the accumulator's type, except narrower floats, which the kernels widen."""
        if operands.is_float(value.dtype) and value.dtype.itemsize <= self.accumulator.itemsize:
            return value
        with np.errstate(over="ignore"):
            return value.astype(self.accumulator)

    def require_fit(self, argument: Argument, shape: Shape, target: Shape, what: str) -> None:
        if not operands.broadcasts_to(shape, target):
            raise ValueError(
                f"{self.function}: {argument.name} must broadcast to {target}, {what}; "
                f"got shape {shape}"
            )

    def per_row(self, argument: Argument, value: Value) -> Value:
        rows = self.shape[-2:-1] if value.ndim == 1 else (*self.shape[:-1], 1)
        self.require_fit(argument, value.shape, rows, "one for each row")
        return value[:, None] if value.ndim == 1 else value

    def per_column(self, argument: Argument, value: Value) -> Value:
        columns = self.shape[-1:] if value.ndim <= 1 else (*self.shape[:-2], 1, *self.shape[-1:])
        self.require_fit(argument, value.shape, columns, "one for each column")
        return value

    def require_depth(self, argument: Argument, a: Value) -> None:
        depth = a.shape[-1]
        if not (self.is_float or self.wraps) and isinstance(depth, int) and depth > MAX_DEPTH:
            raise ValueError(
                f"{self.function}: {argument.name} must have at most 2**31 - 1 columns for an "
                f"exact product; got shape {a.shape}"
            )

    def add_product(self, a: Argument, b: Argument) -> None:
        left, right, shape = operands.factors(a, b)
        if operands.is_float(left.dtype) != self.is_float:
            raise TypeError(
                f"{self.function}: AddMatMul's factors must be "
                f"{'floats' if self.is_float else 'int8 or uint8'}, because the accumulator is "
                f"{self.accumulator}; got {left.dtype}"
            )
        self.require_depth(a, left)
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

    def shift_left(self, bits: Sequence[int]) -> None:
        """`bits` has one count, or one for each column. So does that of `shift_right`."""
        if 31 in bits and not (self.is_float or self.wraps):  # the factor is no int32
            self.scale(tables_of([power_of_two(each) for each in bits]), name="bits")
            return
        factors = [2**each for each in bits]
        table = np.array(factors, self.accumulator) if self.is_float else int32_table(factors)
        shape = self.along("bits", len(bits), -1)
        self._append(Op.MUL, table.reshape(shape) if table.ndim else table)

    def shift_right(self, bits: Sequence[int], rounding: str) -> None:
        self.scale(tables_of([power_of_two(-each, rounding) for each in bits]), name="bits")

    def scale(
        self, tables: Tables, axis: int = -1, zero_point: Value | None = None, name: str = "scaler"
    ) -> None:
        """Appends a scaling. The zero point is added before the result saturates or wraps."""
        shape = self.along(name, tables.length, axis)

        def placed(*each: Value) -> list[Value]:
            return [table.reshape(shape) if table.ndim else table for table in each]

        if self.is_float:
            # Widened here, because a kernel would take a subnormal float32 for 0.
            self._append(Op.MUL, *placed(tables.scales.astype(self.accumulator)))
            return
        rules = placed(tables.ties) if tables.ties.ndim else []
        ties = TIES_IN_LAST_VALUE if rules else int(tables.ties)
        added = int32_table([0]) if zero_point is None else zero_point
        # Saturating takes twice the arithmetic, and most scales cannot overflow.
        is_tiny = tables.saturating[1].max(initial=0) > LONGEST_SHIFT
        may_overflow = 2**31 * tables.largest + _largest_magnitude(added) > 2**31 - 1
        if is_tiny or (may_overflow and not self.wraps):
            op = Op.SCALE_TINY if is_tiny else Op.SCALE_SATURATING
            self._append(op, *placed(*tables.saturating), added, *rules, ties=ties)
            return
        largest = math.ceil(self._largest * tables.largest)
        self._append(Op.SCALE_WRAPPING, *placed(*tables.wrapping), *rules, ties=ties)
        self._largest = min(self._largest, largest)
        if zero_point is not None:
            self._append(Op.ADD, zero_point)


def elementwise_chain(
    function: str, x: ArrayLike, dtype: DTypeLike | None = None, overflow: str = "saturate"
) -> tuple[jax.Array, Chain]:
    """Checks `x`, and returns it with an empty chain whose result has its shape."""
    array = operands.initial_accumulator(Argument(function, "x", x))
    result = operands.result_type(function, dtype, array.dtype, array.dtype)
    return array, Chain(function, array.shape, array.dtype, result, overflow)


def largest_product(depth: object) -> int:
    """Bounds a sum of so many products of bytes, whatever their zero points."""
    return 255 * 255 * (depth if isinstance(depth, int) else MAX_DEPTH)


def _largest_term(op: Op, values: Sequence[Value]) -> int:
    if op == Op.ADD_MATMUL:
        return largest_product(values[0].shape[-1])
    return math.prod(map(_largest_magnitude, values))


def _largest_magnitude(value: Value) -> int:
    if isinstance(value, np.ndarray):
        return int(np.abs(value, dtype=np.int64).max(initial=0))
    return 1 << min(8 * value.dtype.itemsize, 31)
