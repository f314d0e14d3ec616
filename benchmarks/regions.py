"""Times reductions with their neighbours in random shapes: stock JAX, against `accelerate`.

The speeds in accelerate's cost model are fitted to the forced times, and this shows how it chooses.
"""

import argparse
import math
import random
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.block_formulas import FORMULAS, Formula
from benchmarks.blocks import draw_operand, operand_types
from benchmarks.contenders import Contender
from benchmarks.measure import ON_CPU, PASSES, compiled, fastest_of_turns
from benchmarks.processes import measured
from benchmarks.report import table, write_page

WIDTHS = 3, 10, 16, 32, 64, 96, 197, 256, 768, 1000, 4096, 32000
# Of two. On a GPU, a smaller case would take as long as its dispatch.
_POWERS = (11, 23) if ON_CPU else (23.5, 27.5)


def _stock(operands: tuple[str, ...], function: Callable[..., Any]) -> Formula:
    return Formula(operands, function, function)


def _channels_first(x: jax.Array) -> jax.Array:
    return jax.nn.relu(jax.nn.standardize(x, (0, 2)))


CASES = {name: each for name, each in FORMULAS.items() if "pool" not in name} | {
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
        rows = math.ceil(2 ** draw.uniform(*_POWERS) / width)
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


class RegionTrial:
    """Making one compiles. Programs with equally many of our calls count as one."""

    def __init__(self, case: Case) -> None:
        kinds = CASES[case.formula].operands
        types = operand_types(kinds, case.shape, case.dtype)

        def draw(key: jax.Array) -> list[jax.Array]:
            arguments = zip(kinds, jax.random.split(key, len(types)), types, strict=True)
            return [draw_operand(*each, case.shape[-1]) for each in arguments]

        self.draw = compiled(draw, jax.random.key(0, impl="rbg"))
        wraps = lambda f: f, bj.accelerate(force=True), bj.accelerate
        lowered = [jax.jit(wrap(case.program)).lower(*types) for wrap in wraps]
        self.calls = [each.as_text().count("@baracuda_") for each in lowered]
        distinct = dict(zip(self.calls, lowered, strict=True))
        self.programs = {count: each.compile() for count, each in distinct.items()}

    def measure(self) -> Outcome:
        operands = self.draw(jax.random.key(0, impl="rbg"))
        contenders = {n: Contender(partial(each, *operands)) for n, each in self.programs.items()}
        jax.block_until_ready([each.call() for each in contenders.values()])
        seconds = fastest_of_turns(contenders, brevity=2 if ON_CPU else 12)
        _, forced, chosen = self.calls
        return Outcome(seconds[0], seconds[forced], seconds[chosen] if chosen else None)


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
    results = measured([partial(RegionTrial, case) for case in cases])
    outcomes = dict(zip(cases, results, strict=True))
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
