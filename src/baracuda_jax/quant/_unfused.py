"""A matmul as XLA's product, followed by a chain that also subtracts the zero points."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax.quant import _xla_products
from baracuda_jax.quant._operands import minus_128
from baracuda_jax.quant._specs import ChainSpec, Op, Steps, StepSpec

# This step wraps, so a final product that fits in int32 is right even if a term overflows.
_ADD_OUTER = StepSpec(Op.ADD_OUTER, 2)


def _signed(
    x: jax.Array, zero_point: jax.Array | None, rank: int
) -> tuple[jax.Array, jax.Array | None]:
    """Converts uint8 to int8, and moves the zero point to match."""
    if x.dtype == np.int8:
        return x, zero_point
    given = jnp.zeros((1,) * rank, np.int32) if zero_point is None else zero_point
    return minus_128(x), given - 128


def _product(
    spec: ChainSpec,
    is_lowering: bool,
    a: jax.Array,
    b: jax.Array,
    p: Any = None,
    q: Any = None,
) -> tuple[jax.Array, Steps]:
    """`a @ b`, and the steps that make it `(a - p) @ (b - q)`."""
    if spec.is_float:
        return _xla_products.float_product(a, b, spec.accumulator, is_lowering), []
    (a, p), (b, q) = _signed(a, p, a.ndim), _signed(b, q, a.ndim)
    acc, steps = _xla_products.int8_product(a, b), []
    if p is not None:
        steps.append((_ADD_OUTER, [-p, b.sum(-2, np.int32)]))
    if q is not None:
        row_sums = a.sum(-1, np.int32, keepdims=True)
        shifted_sums = row_sums if p is None else row_sums - jnp.int32(a.shape[-1]) * p
        steps.append((_ADD_OUTER, [shifted_sums, -q]))
    return acc, steps


def matmul(
    apply: Callable[..., Sequence[jax.Array]],
    is_lowering: bool,
    spec: ChainSpec,
    a: jax.Array,
    b: jax.Array,
    *others: jax.Array,
) -> Sequence[jax.Array]:
    """`apply(spec, acc, *values)` runs a chain without products."""

    def run(acc: jax.Array, steps: Steps, dtype: Any) -> Sequence[jax.Array]:
        chain, values = ChainSpec((), spec.accumulator, dtype, spec.wrap).with_steps(steps)
        return apply(chain, acc, *values)

    rest = list(others)
    zero_points = [rest.pop(0) if given else None for given in spec.zero_points]
    acc, steps = _product(spec, is_lowering, a, b, *zero_points)
    for step, values in spec.with_values(rest):
        if step.op == Op.ADD_MATMUL:
            product, own = _product(spec, is_lowering, *values)
            step = step._replace(op=Op.ADD, values=1)
            values = [run(product, own, spec.accumulator)[0] if own else product]
        steps.append((step, values))
    return run(acc, steps, spec.dtype)
