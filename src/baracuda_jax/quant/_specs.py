"""The static parameters of a chain. The enums match those of ffi/expression/chain_call.h."""

import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from baracuda_jax._core.arguments import FLOAT_TYPES, DType

ALWAYS, IF_POSITIVE, IF_ODD, TIES_IN_LAST_VALUE = 1, 2, 4, 8
# A tie goes down if an odd number of these conditions hold for the integer above it.
TIES = {
    "zero": IF_POSITIVE,
    "away": ALWAYS | IF_POSITIVE,
    "minus_inf": ALWAYS,
    "plus_inf": 0,
    "even": IF_ODD,
    "odd": ALWAYS | IF_ODD,
}


class Op(enum.IntEnum):
    ADD = 0
    SUB = 1
    SUB_FROM = 2
    MUL = 3
    MIN = 4
    MAX = 5
    ADD_OUTER = 6
    SCALE_WRAPPING = 7
    SCALE_SATURATING = 8
    ADD_MATMUL = 9
    SCALE_TINY = 10
    FLOAT_SCALE = 11
    SCALE_TO_FLOAT = 12  # the steps after it are in float32
    ADD_SCALED = 13


ADDITIONS = Op.ADD, Op.SUB, Op.SUB_FROM, Op.ADD_OUTER, Op.ADD_MATMUL


class Overflow(enum.IntEnum):
    """What a step on integers does with a result that int32 cannot hold."""

    WRAP = 0
    SATURATE = 16
    KEEP = 32  # in 64 bits, for the next step


class StepSpec(NamedTuple):
    """One step as a kernel sees it. `values` is the number of arrays that it reads."""

    op: Op
    values: int
    ties: int = 0
    overflow: Overflow = Overflow.WRAP


Steps = list[tuple[StepSpec, list[jax.Array]]]


class ChainSpec(NamedTuple):
    """Describes a chain of steps.

    Attributes:
      wrap: whether matrix products and the final narrowing wrap, rather than saturate.
      zero_points: whether `a` and `b` have one, in a chain that starts with their product.
      splits_k: whether this is a product with no steps that gives the two words of `_split_k.py`.
      has_column_parts: whether the columns have been split to make the first leading axis, so that
        automatic mesh axes can shard them.
    """

    steps: tuple[StepSpec, ...]
    accumulator: DType
    dtype: DType
    wrap: bool = False
    zero_points: tuple[bool, bool] = (False, False)
    splits_k: bool = False
    has_column_parts: bool = False

    @property
    def core_rank(self) -> int:
        return 1

    @property
    def is_float(self) -> bool:
        return self.accumulator != np.int32

    @property
    def ends_in_float(self) -> bool:
        return self.dtype in FLOAT_TYPES

    @property
    def first_value(self) -> int:
        """Where the steps' values start among the operands of a product, after its zero points."""
        return 2 + sum(self.zero_points)

    def with_steps(self, steps: Steps) -> tuple["ChainSpec", list[Any]]:
        """Gives the chain these steps, and returns their values in one list."""
        values = [value for _, own in steps for value in own]
        return self._replace(steps=tuple(step for step, _ in steps)), values

    def without_steps(self) -> "ChainSpec":
        """Describes the product that the chain starts from."""
        return self._replace(steps=(), dtype=self.accumulator)

    def with_values(self, values: Sequence[Any]) -> Iterator[tuple[StepSpec, list[Any]]]:
        """Pairs each step with its own values, taken in order from those of the whole chain."""
        rest = iter(values)
        return ((step, [next(rest) for _ in range(step.values)]) for step in self.steps)

    def attributes(self) -> dict[str, Any]:
        return {
            "steps": np.array([step.op + step.overflow for step in self.steps], np.int64),
            "ties": np.array([step.ties for step in self.steps], np.int64),
            "accumulator": self.accumulator.name,
            "wrap": self.wrap,
            "a_zero_point": self.zero_points[0],
            "b_zero_point": self.zero_points[1],
        }
