"""Tells XLA that a native call splits along its leading axes and needs the others whole."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir

# JAX 0.10.2 parses a factor's size as an int32. Each factor here has an axis to itself, and Shardy
# needs true sizes only to divide one axis among several.
_LARGEST_FACTOR = 2**30


def replicate_core_axes(x: jax.Array, core_rank: int) -> jax.Array:
    """Under explicit mesh axes the gather must be in the program, so that `grad` can undo it."""
    current = jax.typeof(x).sharding
    leading = x.ndim - core_rank
    partitions = tuple(current.spec)
    if all(axes is None for axes in partitions[leading:]):
        return x
    wanted = current.update(spec=jax.P(*partitions[:leading]))
    return jax.sharding.reshard(x, wanted)  # type: ignore[no-any-return]


def _factor_name(number: int) -> str:
    """Shardy names factors i to z, then z_1, z_2 and so on."""
    last = ord("z") - ord("i")
    return chr(ord("i") + number) if number <= last else f"z_{number - last}"


def _shardy_rule(operands: Sequence[Any], results: Sequence[Any], leading: int) -> str:
    sizes = list(operands[0].shape[:leading])

    def factors(aval: Any) -> str:
        own = range(len(sizes), len(sizes) + aval.ndim - leading)
        sizes.extend(aval.shape[leading:])
        return f"[{', '.join(map(_factor_name, [*range(leading), *own]))}]"

    mapping = f"({', '.join(map(factors, operands))})->({', '.join(map(factors, results))})"
    named_sizes = ", ".join(
        f"{_factor_name(i)}={min(size, _LARGEST_FACTOR)}" for i, size in enumerate(sizes)
    )
    whole = ", ".join(map(_factor_name, range(leading, len(sizes))))
    return (
        f"#sdy.op_sharding_rule<{mapping} {{{named_sizes}}} need_replication={{{whole}}}, custom>"
    )


def call_attributes(
    operands: Sequence[Any], results: Sequence[Any], core_rank: int
) -> dict[str, Any]:
    """Without both attributes, XLA gathers the operands on every device."""
    leading = operands[0].ndim - core_rank
    batch_dims: Any = {"num_batch_dims": str(leading)}
    attributes = {"mhlo.frontend_attributes": mlir.ir_attribute(batch_dims)}
    sizes = [size for aval in (*operands, *results) for size in aval.shape]
    if all(isinstance(size, int) and size > 0 for size in sizes):  # all that a rule can state
        rule = _shardy_rule(operands, results, leading)
        attributes["sdy.sharding_rule"] = ir.Attribute.parse(rule)
    return attributes
