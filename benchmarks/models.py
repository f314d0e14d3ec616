"""Times whole training steps, stock against `accelerate`, on JAX's default device."""

import argparse
import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.contenders import Contender
from benchmarks.measure import ON_CPU, compiled, fastest_of_turns
from benchmarks.networks import NETWORKS, Network
from benchmarks.report import table, write_page

VARIANTS = "stock", "accelerate(step)", "grad(accelerate(loss))", "stock again"
_MOVE = re.compile(r"= [a-z]+(\d+)\[([\d,]+)\]\S* (?:transpose|copy)\(")
_TOLERANCE = 0.1  # of the update's norm. In bfloat16, stock JAX sums windows in bfloat16.


class Outcome(NamedTuple):
    seconds: float
    peak_bytes: int
    moved_bytes: int  # by transposes and copies, fused or not


def steps(network: Network, dtype: str) -> dict[str, Any]:
    def loss(weights: Any, inputs: jax.Array, targets: jax.Array) -> jax.Array:
        return network.task.loss(network.apply(weights, inputs, dtype), targets)

    def descending(objective: Any) -> Any:
        def step(weights: Any, *batch: jax.Array) -> Any:
            gradients = jax.grad(objective)(weights, *batch)
            return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)

        return step

    ours = bj.accelerate(descending(loss)), descending(bj.accelerate(loss))
    return dict(zip(VARIANTS, (descending(loss), *ours, descending(loss)), strict=True))


def _moved_bytes(program: Any) -> int:
    moves = _MOVE.findall(program.as_text())
    return sum(int(bits) * math.prod(map(int, shape.split(","))) // 8 for bits, shape in moves)


def _peak_bytes(program: Any) -> int:
    sizes = program.memory_analysis()
    return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes


@jax.jit
def _distance(a: Any, b: Any) -> jax.Array:
    return jnp.sqrt(sum(jax.tree.leaves(jax.tree.map(lambda p, q: ((p - q) ** 2).sum(), a, b))))


class ModelTrial:
    """Making one compiles, and may go on in many threads."""

    def __init__(self, network: Network, batch: int, dtype: str) -> None:
        def draw(key: jax.Array) -> Any:
            keys = jax.random.split(key)
            inputs, targets = network.task.draw(keys[0], (batch, *network.sample), dtype)
            return network.initialise(keys[1], inputs, dtype), inputs, targets

        self.batch, self.draw = batch, compiled(draw, jax.random.key(0, impl="rbg"))
        types = jax.eval_shape(draw, jax.random.key(0))
        self.programs = {
            name: compiled(step, *types) for name, step in steps(network, dtype).items()
        }

    def measure(self) -> dict[str, Outcome]:
        arguments = self.draw(jax.random.key(0, impl="rbg"))
        stock, *others = (program(*arguments) for program in self.programs.values())
        errors = [float(_distance(o, stock) / _distance(stock, arguments[0])) for o in others]
        if not all(error < _TOLERANCE for error in errors):
            raise SystemExit(f"The updates differ from stock JAX's, by {errors} of their norm")
        seconds = fastest_of_turns(
            {name: Contender(lambda p=p: p(*arguments)) for name, p in self.programs.items()}
        )
        return {
            name: Outcome(seconds[name], _peak_bytes(program), _moved_bytes(program))
            for name, program in self.programs.items()
        }


def cells(outcomes: dict[str, Outcome]) -> list[str]:
    stock, whole, inner, again = outcomes.values()
    return [
        *(f"{each.seconds * 1e3:.2f}" for each in (stock, whole)),
        f"**{stock.seconds / whole.seconds:.2f}**",
        *(f"{stock.seconds / each.seconds:.2f}" for each in (inner, again)),
        f"{stock.peak_bytes / 1e6:.0f}, {whole.peak_bytes / 1e6:.0f}",
        f"{stock.moved_bytes / 1e6:.0f}, {whole.moved_bytes / 1e6:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("--model", nargs="+", choices=list(NETWORKS), default=list(NETWORKS))
    default = "float32" if ON_CPU else "bfloat16"
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default=default)
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    arguments = parser.parse_args()

    def trial(name: str) -> ModelTrial:
        network = NETWORKS[name]
        return ModelTrial(network, max(network.batch // (16 if ON_CPU else 1), 1), arguments.dtype)

    with ThreadPoolExecutor() as threads:
        trials = dict(zip(arguments.model, threads.map(trial, arguments.model), strict=True))
    header = ["Model", "Batch", "Stock, ms", "`accelerate(step)`, ms", "Speed-up"]
    header += ["With `grad(accelerate(loss))`", "Stock again"]
    header += ["Peak MB", "MB transposed or copied"]
    rows = [[name, str(each.batch), *cells(each.measure())] for name, each in trials.items()]
    lines = [
        "",
        f"A step of gradient descent in {arguments.dtype}, with float32 weights, on the models in",
        "[networks](../networks). Pairs are stock, then `accelerate(step)`,",
        "from the compiled programs: their buffers, and their transposes and copies, fused or not.",
        "*Stock again* is a second compilation of the stock step, so it shows the noise.",
        "",
        *table(header, rows),
    ]
    print(*lines, sep="\n")
    if arguments.write:
        write_page("models", "whole models", lines)


if __name__ == "__main__":
    main()
