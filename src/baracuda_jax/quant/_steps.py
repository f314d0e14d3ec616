"""The steps that `matmul` and `apply` take. They are pytrees, whose leaves are their arrays."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, SupportsIndex, TypeVar, dataclass_transform

import jax
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import Argument
from baracuda_jax.quant._scaler import Rounding, Scaler, Scalers, checked_rounding, checked_scalers
from baracuda_jax.quant._specs import Op
from baracuda_jax.quant._tables import Tables, tables_of

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def _step(cls: _Class) -> _Class:
    jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
    return cls


_STATIC = {"static": True}


def checked_bits(function: str, bits: Any) -> int:
    return Argument(function, "bits", bits).bounded(0, 31)


class Step:
    """One operation on the accumulator, `acc`."""


@_step
class Arithmetic(Step):
    """`v` broadcasts to the result: a scalar, `(m, 1)`, `(n,)` or a full matrix."""

    v: ArrayLike
    op: ClassVar[Op]


@_step
class Add(Arithmetic):
    """`acc + v`"""

    op = Op.ADD


@_step
class Sub(Arithmetic):
    """`acc - v`"""

    op = Op.SUB


@_step
class SubFrom(Arithmetic):
    """`v - acc`"""

    op = Op.SUB_FROM


@_step
class Mul(Arithmetic):
    """`acc * v`"""

    op = Op.MUL


@_step
class Min(Arithmetic):
    """`minimum(acc, v)`"""

    op = Op.MIN


@_step
class Max(Arithmetic):
    """`maximum(acc, v)`"""

    op = Op.MAX


@_step
class AddOuter(Step):
    """`acc + rows[:, None] * cols`. `rows` is `(m,)` or `(..., m, 1)`."""

    rows: ArrayLike
    cols: ArrayLike


@_step
class AddMatMul(Step):
    """`acc + a @ b`, with factors as `matmul` takes them."""

    a: ArrayLike
    b: ArrayLike


@_step
class ShiftLeft(Step):
    """`acc * 2**bits`, for 0 to 31 bits."""

    bits: SupportsIndex = dataclasses.field(metadata=_STATIC)

    def __post_init__(self) -> None:
        vars(self).update(bits=checked_bits("ShiftLeft", self.bits))


@_step
class RoundingShiftRight(Step):
    """`acc / 2**bits`, for 0 to 31 bits. Integers are rounded as by a `Scaler`."""

    bits: SupportsIndex = dataclasses.field(metadata=_STATIC)
    rounding: Rounding = dataclasses.field(default="even", metadata=_STATIC)

    def __post_init__(self) -> None:
        name = "RoundingShiftRight"
        vars(self).update(
            bits=checked_bits(name, self.bits), rounding=checked_rounding(name, self.rounding)
        )


@_step
class Scale(Step):
    """`acc * scaler`, with one `Scaler` or number, or one for each column."""

    scaler: Scaler | Sequence[Scaler] = dataclasses.field(metadata=_STATIC)

    def __init__(self, scaler: Scalers) -> None:
        vars(self).update(scaler=checked_scalers("Scale", scaler))

    @functools.cached_property
    def _tables(self) -> Tables:
        """Kept, because thousands of scalers take longer to lay out than an eager call does."""
        return tables_of(self.scaler)
