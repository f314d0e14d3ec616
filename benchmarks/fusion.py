"""Times pools between elementwise neighbours, stock against native: the basis of accelerate's rule.

XLA fuses its own window reductions with those neighbours, and cannot fuse ours.
"""

import argparse
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

import baracuda_jax as bj
from benchmarks.contenders import Contender
from benchmarks.measure import ON_CPU, compiled, fastest_of_turns
from benchmarks.report import table, write_page

# Each is a window and its stride on every axis.
WINDOWS = [((2, 2), 2), ((4, 4), 4), ((8, 8), 8), ((3, 3), 2), ((5, 5), 3), ((7, 7), 2)]
WINDOWS += [((2, 2), 1), ((3, 3), 1), ((5, 5), 1), ((9, 9), 1), ((1, 3), 1), ((1, 15), 1)]
PASSES = "max", "max, training", "sum", "sum's gradient"
DTYPES = "float32", "bfloat16"
SIDE, CHANNELS = 32, 64
_QUEUED_ELEMENTS = 2**21  # fewer take about as long as a dispatch, so a program holds several


class Case(NamedTuple):
    elements: int
    layout: str
    window: tuple[int, ...]
    stride: int
    passes: str
    dtype: str

    def spread(self, batch: Any, pooled: Any, channels: Any) -> tuple[Any, ...]:
        return (batch, *pooled, channels) if self.layout == "last" else (batch, channels, *pooled)

    def layer(self) -> Callable[[jax.Array], Any]:
        op = (-jnp.inf, lax.max) if self.passes.startswith("max") else (0.0, lax.add)
        geometry = self.spread(1, self.window, 1), self.spread(1, [self.stride] * 2, 1), "SAME"

        def forward(x: jax.Array) -> jax.Array:
            return lax.reduce_window(jax.nn.relu(x * 0.5 + 1), *op, *geometry) * 0.25

        def training(x: jax.Array) -> Any:
            y, pull_back = jax.vjp(forward, x)
            return y, pull_back(y)

        def gradient(x: jax.Array) -> Any:
            y, pull_back = jax.vjp(forward, x)
            return pull_back(x.ravel()[: y.size].reshape(y.shape))

        return dict(zip(PASSES, (forward, training, forward, gradient), strict=True))[self.passes]

    def input_types(self) -> list[Any]:
        shape = self.spread(self.elements // (SIDE * SIDE * CHANNELS), (SIDE, SIDE), CHANNELS)
        copies = 12 if self.elements <= _QUEUED_ELEMENTS and not ON_CPU else 1
        return [jax.ShapeDtypeStruct(shape, self.dtype)] * copies


class FusionTrial:
    """Making one compiles, and may go on in many threads."""

    def __init__(self, case: Case) -> None:
        layer, self.types = jax.jit(case.layer()), case.input_types()

        def each(xs: list[jax.Array]) -> Any:
            return list(map(layer, xs))

        functions = each, bj.accelerate(each, force=True)
        self.programs = [compiled(function, self.types) for function in functions]
        found: list[bj.Decision] = []
        jax.eval_shape(bj.accelerate(layer, report=found.append), self.types[0])
        self.is_replaced = found[-1].verdict == "replaced"

    def inputs(self) -> list[jax.Array]:
        x = jax.random.normal(jax.random.key(0), self.types[0].shape).astype(self.types[0].dtype)
        return [x] * len(self.types)

    def warm(self) -> None:
        jax.block_until_ready([program(self.inputs()) for program in self.programs])

    def measure(self) -> str:
        xs = self.inputs()
        contenders = {i: Contender(lambda p=p: p(xs)) for i, p in enumerate(self.programs)}
        stock, native = fastest_of_turns(contenders, turns=2, brevity=8).values()
        return f"**{stock / native:.2f}**" if self.is_replaced else f"{stock / native:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fusion", description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    write = parser.parse_args().write
    large = 2**23 if ON_CPU else 2**26
    groups = [(large, "last"), (large, "first"), (large // 32, "last"), (2**16, "last")]
    columns = list(itertools.product(PASSES, DTYPES))
    lines = [
        "",
        "Each cell is stock JAX's time over ours, for `pool(relu(x * a + b)) * c` on planes of",
        f"{SIDE}x{SIDE} with {CHANNELS} channels. Bold marks what `accelerate` replaces.",
    ]
    for elements, layout in groups:
        cases = [Case(elements, layout, *row, *column) for row in WINDOWS for column in columns]
        with ThreadPoolExecutor(16) as threads:
            trials = list(threads.map(FusionTrial, cases))
            list(threads.map(FusionTrial.warm, trials))
        cells = (trial.measure() for trial in trials)
        rows = [
            [f"{'x'.join(map(str, window))}, stride {stride}", *(next(cells) for _ in columns)]
            for window, stride in WINDOWS
        ]
        header = ["Window", *(f"{passes}, {dtype}" for passes, dtype in columns)]
        title = f"## 2^{int(math.log2(elements))} elements, channels {layout}"
        section = ["", title, "", *table(header, rows)]
        print(*section, sep="\n", flush=True)
        lines += section
    if write:
        write_page("fusion", "pools among neighbours that XLA fuses", lines)


if __name__ == "__main__":
    main()
