"""Tells XLA that a native call splits along its leading axes and needs the others whole."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir

# JAX 0.10.2 parses a factor's size as an int32. Each factor here has an axis to itself, and Shardy
# needs true sizes only to divide one axis among several.
_LARGEST_FACTOR = 2**30


def align_operands(operands: Sequence[jax.Array], core_rank: int) -> list[jax.Array]:
    """Shards every operand as the first one's leading axes, and gathers its core axes.

    Under explicit mesh axes the gather must be in the program, so that `grad` can undo it. Under
    `shard_map`, all operands come to vary over the same axes.
    """
    types = [jax.typeof(operand) for operand in operands]
    first = types[0].sharding
    leading = tuple(first.spec)[: types[0].ndim - core_rank]
    varying = frozenset().union(*(each.manual_axis_type.varying for each in types))

    def aligned(operand: jax.Array, aval: Any) -> jax.Array:
        wanted = (*leading, *[None] * (aval.ndim - len(leading)))
        if tuple(aval.sharding.spec) != wanted:
            mesh = first.mesh if aval.sharding.mesh.empty else aval.sharding.mesh
            operand = jax.sharding.reshard(operand, jax.NamedSharding(mesh, jax.P(*leading)))
        missing = tuple(varying - aval.manual_axis_type.varying)
        return jax.lax.pcast(operand, missing, to="varying") if missing else operand

    return list(map(aligned, operands, types))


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
