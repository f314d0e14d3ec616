"""The window sweep as a chart."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.measure import BY_AXES, OURS, STOCK, TORCH, Row
from benchmarks.workloads import WINDOWS

STYLES = {OURS: "C0o-", STOCK: "C1s--", BY_AXES: "C2^--", TORCH: "C3v--"}


def draw_windows(rows: list[Row], path: Path) -> None:
    """One panel for each op, rank and layout."""
    pools = {pool.name: pool for pool in WINDOWS}
    figure = Figure(figsize=(11, 6), layout="constrained")
    titles = [
        [f"{op}, {rank}-D, channels {layout}" for rank in (1, 2) for layout in ("last", "first")]
        for op in ("max", "avg")
    ]
    legend = {}
    for title, panel in figure.subplot_mosaic(titles, sharey=True).items():
        own = {
            pool.window[0]: row
            for row in rows
            for pool in [pools[row.workload]]
            if title == f"{pool.op}, {len(pool.window)}-D, channels {row.variant}"
        }
        for library, style in STYLES.items():
            if own and all(library in row.seconds for row in own.values()):
                times = [row.seconds[library] / row.floor for row in own.values()]
                [legend[library]] = panel.loglog(list(own), times, style, markersize=4)
        panel.set_title(title, fontsize="medium")
        panel.set_xticks(list(own), list(map(str, own)))
        panel.set_ylim(bottom=1, auto=None)
        panel.yaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
        panel.grid(axis="y", alpha=0.3)
    figure.supxlabel("window along each axis, at stride 1")
    figure.supylabel(f"{rows[0].passes}, multiples of the floor")
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=len(legend))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "baracuda"}):
        figure.savefig(path, metadata={"Date": None})
