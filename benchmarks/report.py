"""Benchmark rows as Markdown."""

import os
import platform
import re
import statistics
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import jax

from baracuda_jax import _native
from benchmarks.measure import ONNX, OURS, TORCH, Row

TITLES = {
    "layers": "benchmark",
    "windows": "benchmark: window sizes",
    "edges": "benchmark: edges",
    "reductions": "benchmark: reductions",
    "reduction-edges": "benchmark: edges of reductions",
    "quant": "benchmark: fixed point",
}


def table_header(suite: str, libraries: list[str]) -> str:
    variant = "Op" if suite.startswith(("reduction", "quant")) else "Channels"
    names = ["Workload", variant, "Type", f"{libraries[0]}, ms", *libraries]
    return f"| {' | '.join(names)} |\n|---|---|---|{'--:|' * (len(names) - 3)}"


def table_line(row: Row, libraries: list[str]) -> str:
    def cell(library: str) -> str:
        if library not in row.seconds:
            return ""
        text = f"{row.seconds[library] / row.floor:.2f}"
        if row.seconds[library] == min(row.seconds.values()):
            text = f"**{text}**"
        return text if row.agrees(library) else f"{text} †"

    milliseconds = f"{next(iter(row.seconds.values())) * 1e3:.3f}"
    cells = [row.workload, row.variant, row.dtype, milliseconds, *map(cell, libraries)]
    return f"| {' | '.join(cells)} |"


def _hardware() -> str:
    if jax.default_backend() != "cpu":
        return str(jax.devices()[0].device_kind)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    name = model[1] if model else platform.machine()
    return f"{name}, {os.cpu_count()} logical cores, {_native.cpu_instruction_set()}"


def _summary(rows: list[Row]) -> list[str]:
    def mean(seconds: Callable[[Row], float]) -> float:
        return statistics.geometric_mean(seconds(row) / row.floor for row in rows)

    def fastest_peer(row: Row) -> float:
        return min(seconds for library, seconds in row.seconds.items() if library != OURS)

    ours = f"The geometric mean of all rows is {mean(lambda row: row.seconds[OURS]):.2f}"
    if len(rows[0].seconds) == 1:
        return [f"{ours}."]
    losses = [row for row in rows if row.seconds[OURS] > 1.05 * fastest_peer(row)]
    return [
        f"{ours}, and {mean(fastest_peer):.2f} for the fastest peer of each, † or not.",
        f"In {len(losses)} of {len(rows)} rows, a peer is more than 5% faster.",
    ]


def write(
    docs: Path, suite: str, rows: list[Row], libraries: list[str], rate: float, command: str
) -> Path:
    name = f"benchmark-{jax.default_backend()}" + ("" if suite == "layers" else f"-{suite}")
    versions = f"JAX {jax.__version__}"
    if TORCH in libraries:
        versions += f", PyTorch {version('torch')}"
    if ONNX in libraries:
        versions += f", {ONNX} {version('onnxruntime')}"
    lines = [
        f"# {jax.default_backend().upper()} {TITLES[suite]}",
        "",
        f"{_hardware()}; {versions}. A large copy ran at {rate / 1e9:.0f} GB/s.",
        f"Written by `{command}`.",
        "",
        "The last columns give time as a multiple of the memory floor, with the fastest in bold.",
        "† marks a result outside the tolerance. [Performance](performance.md) has the method.",
        "",
        *_summary(rows),
    ]
    all_passes = sorted({row.passes for row in rows}, reverse=True)
    if suite == "windows":
        from benchmarks.chart import draw_windows  # needs Matplotlib

        draw_windows([row for row in rows if row.passes == all_passes[0]], docs / f"{name}.svg")
        lines += ["", f"![Time against window size, {all_passes[0]}]({name}.svg)"]
    for passes in all_passes:
        lines += ["", f"## {passes.capitalize()}", "", table_header(suite, libraries)]
        lines += [table_line(row, libraries) for row in rows if row.passes == passes]
    path = docs / f"{name}.md"
    path.write_text("\n".join(lines) + "\n")
    return path
