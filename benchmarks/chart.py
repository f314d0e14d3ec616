"""Draws the chart of a `windows` page from that page's table, and so measures nothing."""

import argparse
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.measure import BY_AXES, OURS, STOCK, TORCH
from benchmarks.workloads import WINDOWS

STYLES = {OURS: "C0o-", STOCK: "C1s--", BY_AXES: "C2^--", TORCH: "C3v--"}
LABELS = {BY_AXES: "stock JAX, one axis at a time"}
PANELS = {
    ("max", 2): "2-D max pool",
    ("avg", 2): "2-D average pool",
    ("max", 1): "1-D max pool",
    ("avg", 1): "1-D average pool",
}


def first_table(text: str) -> tuple[str, list[dict[str, str]]]:
    """The heading of a page's first section, and each row of its table by column."""
    heading, *lines = text.split("\n## ")[1].splitlines()
    header, _, *rows = (
        [cell.strip(" *†") for cell in line.split("|")[1:-1]] for line in lines if line
    )
    return heading, [dict(zip(header, row, strict=True)) for row in rows]


def draw_windows(page: Path) -> None:
    """Writes the chart beside the page. It shows one layout, as the two look alike."""
    text = page.read_text()
    hardware = text.splitlines()[2].partition(";")[0]
    passes, rows = first_table(text)
    layout, dtype = rows[0]["Channels"], rows[0]["Type"]
    row_of = {row["Workload"]: row for row in rows if row["Channels"] == layout}

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    legend = {}
    for (kind, title), panel in zip(PANELS.items(), panels, strict=True):
        by_width = {
            pool.window[0]: row_of[pool.name]
            for pool in WINDOWS
            if pool.name in row_of and (pool.op, len(pool.window)) == kind
        }
        for library, style in STYLES.items():
            if by_width and all(row.get(library) for row in by_width.values()):
                times = [float(row[library]) for row in by_width.values()]
                [line] = panel.loglog(list(by_width), times, style, markersize=4)
                legend[LABELS.get(library, library)] = line
        panel.set_title(title, fontsize="medium")
        panel.set_xlabel("Width of the window")
        panel.set_xticks(list(by_width), list(map(str, by_width)))
        panel.yaxis.set_major_formatter("{x:,.0f}x")
        panel.minorticks_off()
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("Time, relative to a copy\n(lower is better)")
    figure.suptitle(f"{passes} at stride 1 on {hardware} ({dtype}, channels {layout})")
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(legend))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "baracuda"}):
        figure.savefig(page.with_suffix(".svg"), metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("page", type=Path, help="such as benchmarks/results/gpu/windows.md")
    draw_windows(parser.parse_args().page)
