"""Times pools between elementwise neighbours, stock against direct calls of our kernels.

XLA fuses its own window reductions with those neighbours, and cannot fuse ours. The speeds of pools
in accelerate's cost model are fitted to this.
"""

import argparse
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
# Where the choice is close on a CPU: a batch, a plane, its channels, a window and its stride.
LINES = [(16, (1, 20000), 1, (1, taps), 1) for taps in (7, 9, 31, 1023)]
LINES += [(8, (1, 2048), 64, (1, taps), 1) for taps in (7, 9, 63)]
LINES += [(8, (1, 2048), 64, (1, 64), stride) for stride in (16, 64)]
LINES += [(2**19 // length, (1, length), 1, (1, 15), 1) for length in (32, 128)]
SMALL = [(1, (side, side), 1, (taps, taps), 1) for side, taps in ((64, 3), (128, 3), (255, 31))]
SMALL += [(1, (1, 4096), 1, (1, taps), 1) for taps in (15, 63)]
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
    plane: tuple[int, int] = SIDE, SIDE
    channels: int = CHANNELS

    def spread(self, batch: Any, pooled: Any, channels: Any) -> tuple[Any, ...]:
        return (batch, *pooled, channels) if self.layout == "last" else (batch, channels, *pooled)

    def layer(self, reduce_window: Any) -> Callable[[jax.Array], Any]:
        op = (-jnp.inf, lax.max) if self.passes.startswith("max") else (0.0, lax.add)
        geometry = self.spread(1, self.window, 1), self.spread(1, [self.stride] * 2, 1), "SAME"

        def forward(x: jax.Array) -> jax.Array:
            return reduce_window(jax.nn.relu(x * 0.5 + 1), *op, *geometry) * 0.25

        def training(x: jax.Array) -> Any:
            y, pull_back = jax.vjp(forward, x)
            return y, pull_back(y)

        def gradient(x: jax.Array) -> Any:
            y, pull_back = jax.vjp(forward, x)
            return pull_back(x.ravel()[: y.size].reshape(y.shape))

        return dict(zip(PASSES, (forward, training, forward, gradient), strict=True))[self.passes]

    def input_types(self) -> list[Any]:
        batch = self.elements // (math.prod(self.plane) * self.channels)
        shape = self.spread(batch, self.plane, self.channels)
        copies = 12 if self.elements <= _QUEUED_ELEMENTS and not ON_CPU else 1
        return [jax.ShapeDtypeStruct(shape, self.dtype)] * copies


class FusionTrial:
    """Making one compiles, and may go on in many threads."""

    def __init__(self, case: Case) -> None:
        layers = (jax.jit(case.layer(each.reduce_window)) for each in (lax, bj.lax))
        self.types = case.input_types()
        self.programs = [compiled(lambda xs, f=f: list(map(f, xs)), self.types) for f in layers]

    def inputs(self) -> list[jax.Array]:
        x = jax.random.normal(jax.random.key(0), self.types[0].shape).astype(self.types[0].dtype)
        return [x] * len(self.types)

    def warm(self) -> None:
        jax.block_until_ready([program(self.inputs()) for program in self.programs])

    def measure(self) -> str:
        xs = self.inputs()
        contenders = {i: Contender(lambda p=p: p(xs)) for i, p in enumerate(self.programs)}
        stock, native = fastest_of_turns(contenders, turns=2, brevity=8).values()
        return f"{stock / native:.2f}"


def by(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


def section(title: str, rows: dict[str, Callable[..., Case]]) -> list[str]:
    """Each row makes its case from a pass and a type."""
    columns = list(itertools.product(PASSES, DTYPES))
    cases = [make(*column) for make in rows.values() for column in columns]
    with ThreadPoolExecutor(16) as threads:
        trials = list(threads.map(FusionTrial, cases))
        list(threads.map(FusionTrial.warm, trials))
    cells = (trial.measure() for trial in trials)
    header = ["Window", *(f"{passes}, {dtype}" for passes, dtype in columns)]
    body = [[name, *(next(cells) for _ in columns)] for name in rows]
    lines = ["", f"## {title}", "", *table(header, body)]
    print(*lines, sep="\n", flush=True)
    return lines


def on_planes(elements: int, layout: str) -> list[str]:
    rows = {
        f"{by(window)}, stride {stride}": partial(Case, elements, layout, window, stride)
        for window, stride in WINDOWS
    }
    return section(f"2^{int(math.log2(elements))} elements, channels {layout}", rows)


def on_shapes(title: str, shapes: list[Any]) -> list[str]:
    rows = {}
    for batch, plane, channels, window, stride in shapes:
        shape = batch, *plane, channels
        rows[f"{by(window)}, stride {stride}, on {by(shape)}"] = partial(
            Case, math.prod(shape), "last", window, stride, plane=plane, channels=channels
        )
    return section(f"{title}, channels last", rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fusion", description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    write = parser.parse_args().write
    large = 2**23 if ON_CPU else 2**26
    lines = [
        "",
        "Each cell is stock JAX's time over ours, for `pool(relu(x * a + b)) * c`. Unless a row",
        f"gives a shape, planes are {SIDE}x{SIDE} with {CHANNELS} channels.",
    ]
    for group in (large, "last"), (large, "first"), (large // 32, "last"), (2**16, "last"):
        lines += on_planes(*group)
    if ON_CPU:
        lines += on_shapes("Windows along one axis", LINES) + on_shapes("Small inputs", SMALL)
    if write:
        write_page("fusion", "pools among neighbours that XLA fuses", lines)


if __name__ == "__main__":
    main()
