"""Benchmark rows as Markdown."""

import collections
import os
import platform
import re
import shlex
import statistics
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import jax

from baracuda_jax import _native
from benchmarks.measure import ONNX, OURS, PASSES, STOCK, TORCH, Rates, Row

PAGES = Path(__file__).parent / "results"
TITLES = {
    "layers": "pooling layers",
    "windows": "window sizes",
    "edges": "edges",
    "reductions": "reductions",
    "reduction-edges": "edges of reductions",
    "blocks": "softmax, norms and losses with their neighbours",
    "segments": "segment reductions",
    "scans": "scans",
    "quant": "fixed point",
}
FAMILIES = {"first": "Channels first", "last": "Channels last"}
FAMILIES |= dict.fromkeys(["sum", "max", "norm2"], "sum, max and norm2")
FAMILIES |= dict.fromkeys(["var", "logsumexp"], "var and logsumexp")


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> list[str]:
    """The columns after the first `labels` hold numbers."""
    head, *body = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return [head, "|" + "---|" * labels + "--:|" * (len(header) - labels), *body]


def table_header(suite: str, libraries: list[str], rates: Rates) -> str:
    variant = "Op" if suite.startswith(("reduction", "segments", "scans", "quant")) else "Channels"
    names = [
        "Workload",
        "Shape" if suite == "blocks" else variant,
        "Type",
        f"{libraries[0]}, ms",
        *libraries,
    ]
    names += [f"{libraries[0]}, against `x + 1`"] * bool(rates.fresh)
    return "\n".join(table(names, [], 3))


def table_line(row: Row, libraries: list[str], rates: Rates) -> str:
    def cell(library: str) -> str:
        if library not in row.seconds:
            return ""
        text = f"{row.seconds[library] / row.floor:.2f}"
        if row.seconds[library] == min(row.seconds.values()):
            text = f"**{text}**"
        return text if row.agrees(library) else f"{text} †"

    milliseconds = f"{row.seconds[OURS] * 1e3:.3f}"
    cells = [row.workload, row.variant, row.dtype, milliseconds, *map(cell, libraries)]
    if rates.fresh:
        cells.append(f"{row.seconds[OURS] / row.floor * rates.fresh / rates.copy:.2f}")
    return f"| {' | '.join(cells)} |"


def usable_cores() -> int:
    """On Linux, `taskset` may hold the process to some of the machine's."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def hardware() -> str:
    if jax.default_backend() != "cpu":
        return str(jax.devices()[0].device_kind)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    name = model[1] if model else platform.machine()
    return f"{name}, {usable_cores()} logical cores, {_native.cpu_instruction_set()}"


def describe(rates: Rates) -> str:
    text = f"A large copy ran at {rates.copy / 1e9:.0f} GB/s"
    if rates.fresh:
        text += f", and `x + 1`, which pays for page faults, at {rates.fresh / 1e9:.0f} GB/s"
    return f"{text}."


def _lead(row: Row) -> float:
    """Our speed, as a multiple of the fastest peer's."""
    return min(row.seconds[peer] for peer in row.seconds if peer != OURS) / row.seconds[OURS]


def _leads(rows: list[Row]) -> list[str]:
    groups = collections.defaultdict(list)
    for row in rows:
        family = FAMILIES.get(row.variant, row.variant)
        if row.passes != PASSES["forward"] and not family.startswith("Channels"):
            family = "All ops"
        groups[f"{family}, {row.passes}", row.dtype].append(_lead(row))
    lines = ["| Speed, against the fastest peer | Type | Geometric mean | Worst row |"]
    return [*lines, "|---|---|--:|--:|"] + [
        f"| {name} | {dtype} | {statistics.geometric_mean(leads):.2f} | {min(leads):.2f} |"
        for (name, dtype), leads in sorted(groups.items())
    ]


def summary(rows: list[Row], rates: Rates) -> list[str]:
    mean = statistics.geometric_mean(row.seconds[OURS] / row.floor for row in rows)
    ours = f"The geometric mean of all rows is {mean:.2f}"
    if len(rows[0].seconds) == 1:
        return [f"{ours}."]
    peers = mean * statistics.geometric_mean(map(_lead, rows))
    losses = [row for row in rows if 1.05 * _lead(row) < 1]
    return [
        f"{ours}, and {peers:.2f} for the fastest peer of each, † or not.",
        f"In {len(losses)} of {len(rows)} rows, a peer is more than 5% faster.",
        *(["", *_leads(rows)] if rates.fresh else []),
    ]


def _times_as_long(rows: list[Row], peers: list[str]) -> list[tuple[float, Row]]:
    """Our time over that of the fastest of `peers`, in the rows where any ran. Worst first."""
    ratios = [
        (row.seconds[OURS] / min(times), row)
        for row in rows
        if (times := [row.seconds[peer] for peer in peers if peer in row.seconds])
    ]
    return sorted(ratios, key=lambda pair: -pair[0])


def _label(row: Row) -> str:
    """A block has only one shape."""
    return ", ".join([row.workload, *[row.variant] * row.variant.isalpha(), row.dtype])


def _summary_by_pass(rows: list[Row], libraries: list[str]) -> list[str]:
    peers = libraries[1:]
    against = {"The fastest peer": peers} | {peer: [peer] for peer in (STOCK, TORCH)}
    cells = []
    for passes in sorted({row.passes for row in rows}):
        chosen = [row for row in rows if row.passes == passes]
        floor = [(row.seconds[OURS] / row.floor, row) for row in chosen]
        comparisons = {"The floor": sorted(floor, key=lambda pair: -pair[0])}
        comparisons |= {name: _times_as_long(chosen, each) for name, each in against.items()}
        for name, ratios in comparisons.items():
            if not ratios:
                continue
            mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
            worst = "; ".join(f"{_label(row)}: {r:.2f}" for r, row in ratios[:3])
            behind = f"{sum(ratio > 1.05 for ratio, _ in ratios)} of {len(ratios)}"
            cells.append([passes.capitalize(), name, worst, f"{mean:.2f}", behind])
    header = ["Pass", "Our time, as a multiple of", "Worst rows", "Geometric mean", "Over 1.05"]
    lines = table(header, cells, 3)
    for peer in peers:
        if gaps := sum(peer not in row.seconds for row in rows):
            lines += [
                "",
                f"{peer} did not run in {gaps} of {len(rows)} rows, whose cells are empty.",
            ]
    return lines


def summary_of(suite: str, rows: list[Row], libraries: list[str], rates: Rates) -> list[str]:
    return (
        _summary_by_pass(rows, libraries)
        if suite in ("blocks", "segments", "scans")
        else summary(rows, rates)
    )


def page_path(name: str) -> Path:
    folder = PAGES / jax.default_backend()
    folder.mkdir(exist_ok=True)
    return folder / f"{name}.md"


def write_page(name: str, title: str, lines: Sequence[str], versions: str = "") -> Path:
    """`versions` are those of the peers."""
    module = getattr(sys.modules["__main__"].__spec__, "name", "").removesuffix(".__main__")
    head = [
        f"# {jax.default_backend().upper()} benchmark: {title}",
        "",
        f"{hardware()}; JAX {jax.__version__}{versions}.",
        f"Written by `{shlex.join(['python', '-m', module, *sys.argv[1:]])}`.",
    ]
    page_path(name).write_text("\n".join([*head, *lines]) + "\n")
    return page_path(name)


def versions_of(libraries: list[str]) -> str:
    versions = ""
    if TORCH in libraries:
        versions += f", PyTorch {version('torch')}"
    if ONNX in libraries:
        versions += f", {ONNX} {version('onnxruntime')}"
    return versions


def write(suite: str, rows: list[Row], libraries: list[str], rates: Rates) -> Path:
    lines = [
        describe(rates),
        "",
        "The last columns give time as a multiple of the floor, which is the time that a copy of",
        "the same bytes takes. The fastest is in bold, and † marks a result outside the tolerance.",
        "[Performance](../../../docs/performance.md#method) describes the method.",
        "",
        *summary_of(suite, rows, libraries, rates),
    ]
    all_passes = sorted({row.passes for row in rows}, reverse=True)
    has_chart = suite == "windows" and len(libraries) > 1
    if has_chart:
        chart = page_path(suite).with_suffix(".svg")
        lines += ["", f"![Time against window size, {all_passes[0]}]({chart.name})"]
    for passes in all_passes:
        lines += ["", f"## {passes.capitalize()}", "", table_header(suite, libraries, rates)]
        lines += [table_line(row, libraries, rates) for row in rows if row.passes == passes]
    page = write_page(suite, TITLES[suite], lines, versions_of(libraries))
    if has_chart:
        from benchmarks.chart import draw_windows  # needs Matplotlib

        draw_windows(page)
    return page
