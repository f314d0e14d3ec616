"""Times reductions with their neighbours in random shapes: stock JAX, against `accelerate`.

The speeds in accelerate's cost model are fitted to the forced times, and this shows how it chooses.
"""

import argparse
import math
import random
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.block_formulas import FORMULAS, Formula
from benchmarks.blocks import draw_operand, operand_types
from benchmarks.contenders import Contender
from benchmarks.measure import ON_CPU, PASSES, compiled, fastest_of_turns
from benchmarks.report import table, write_page

WIDTHS = 3, 10, 16, 32, 64, 96, 197, 256, 768, 1000, 4096, 32000


def _stock(operands: tuple[str, ...], function: Callable[..., Any]) -> Formula:
    return Formula(operands, function, function)


def _channels_first(x: jax.Array) -> jax.Array:
    return jax.nn.relu(jax.nn.standardize(x, (0, 2)))


CASES = FORMULAS | {
    "bias_gelu": _stock(("x", "bias"), lambda x, bias: jax.nn.gelu(x + bias.astype(x.dtype))),
    "bias_relu": _stock(("x", "bias"), lambda x, bias: jax.nn.relu(x + bias.astype(x.dtype))),
    "sum_of_squares": _stock(("x",), lambda x: (x * x).sum()),
    "unit_length": _stock(("x",), lambda x: x / jnp.linalg.norm(x, axis=-1, keepdims=True)),
    "log_softmax": _stock(("x",), jax.nn.log_softmax),
    "softmax_of_columns": _stock(("x",), lambda x: jax.nn.softmax(x, 1)),
    "batch_norm_channels_first": _stock(("x",), _channels_first),
    "mean_of_sines": _stock(("x", "x"), lambda a, b: jnp.sin(a * b).mean(-1)),
}


class Case(NamedTuple):
    formula: str
    shape: tuple[int, ...]
    dtype: str
    passes: str

    @staticmethod
    def drawn(draw: random.Random) -> "Case":
        formula = draw.choice(list(CASES))
        width = draw.choice([w for w in WIDTHS if w % 32 == 0 or "group" not in formula])
        rows = math.ceil(2 ** draw.uniform(11, 23 if ON_CPU else 27) / width)
        batch = min(draw.choice([1, 4, 32]), rows)
        shape = (rows, width) if "entropy" in formula else (batch, max(rows // batch, 2), width)
        return Case(formula, shape, draw.choice(["float32", "bfloat16"]), draw.choice(list(PASSES)))

    def program(self, *operands: jax.Array) -> Any:
        floats = [x for x in operands if jnp.issubdtype(x.dtype, jnp.floating)]

        def layer(*floats: jax.Array) -> Any:
            return CASES[self.formula].stock(*floats, *operands[len(floats) :])

        if self.passes == "forward":
            return layer(*floats)
        y, pull_back = jax.vjp(layer, *floats)
        return y, pull_back(jax.lax.optimization_barrier(y))  # it stands for the rest of a model


class Outcome(NamedTuple):
    stock: float  # seconds
    forced: float
    chosen: float | None  # None if all is left to XLA


def measure(case: Case) -> Outcome:
    kinds = CASES[case.formula].operands
    types = operand_types(kinds, case.shape, case.dtype)
    keys = jax.random.split(jax.random.key(0, impl="rbg"), len(types))
    operands = [
        draw_operand(*each, case.shape[-1]) for each in zip(kinds, keys, types, strict=True)
    ]
    functions = [case.program, bj.accelerate(case.program, force=True), bj.accelerate(case.program)]
    programs = [compiled(function, *operands) for function in functions]
    calls = [each.as_text().count('target="baracuda') for each in programs]
    contenders = {
        count: Contender(lambda program=program: program(*operands))
        for count, program in zip(calls, programs, strict=True)
    }
    jax.block_until_ready([each.call() for each in contenders.values()])
    seconds = fastest_of_turns(contenders, brevity=2)
    return Outcome(seconds[0], seconds[calls[1]], seconds[calls[2]] if calls[2] else None)


def summary(outcomes: dict[Case, Outcome]) -> list[str]:
    rows = []
    for passes, title in PASSES.items():
        own = [each for case, each in outcomes.items() if case.passes == passes]
        for name, ratios in {
            "Replaced": [each.stock / each.chosen for each in own if each.chosen],
            "Left, if forced": [each.stock / each.forced for each in own if not each.chosen],
        }.items():
            figures = (statistics.geometric_mean, min, max) if ratios else ()
            rows.append([title, name, str(len(ratios)), *(f"{f(ratios):.2f}" for f in figures)])
    return table(["Pass", "Choice", "Cases", "Mean speed-up", "Lowest", "Highest"], rows)


def cells(case: Case, outcome: Outcome) -> list[str]:
    return [
        case.formula,
        "x".join(map(str, case.shape)),
        case.dtype,
        PASSES[case.passes],
        f"{outcome.stock * 1e3:.3f}",
        f"{outcome.stock / outcome.forced:.2f}",
        f"{outcome.stock / outcome.chosen:.2f}" if outcome.chosen else "left",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.regions", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    arguments = parser.parse_args()
    draw = random.Random(arguments.seed)
    cases = sorted(Case.drawn(draw) for _ in range(arguments.count))
    outcomes = {case: measure(case) for case in cases}
    header = ["Formula", "Shape", "Type", "Pass", "Stock, ms", "Forced", "By default"]
    lines = [
        "",
        "A speed-up is stock JAX's time over that with `accelerate`, and means are geometric.",
        "",
        *summary(outcomes),
        "",
        *table(header, [cells(*each) for each in outcomes.items()]),
    ]
    print(*lines, sep="\n")
    if arguments.write:
        write_page("regions", "what `accelerate` makes of reductions and their neighbours", lines)


if __name__ == "__main__":
    main()
