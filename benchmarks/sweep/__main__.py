"""Times pools and reductions in random shapes, and lists the rows that a peer wins."""

import argparse
import itertools
import random
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import report
from benchmarks.measure import BY_AXES, LIBRARIES, ON_CPU, OURS, PASSES, TURNS, Row, copy_rates
from benchmarks.sweep.cases import Case
from benchmarks.workloads import Pool, Reduce

# Shorter rows are mostly dispatch, and smaller gaps are noise.
LEAST_SECONDS, MARGIN = (2e-4, 1.10) if ON_CPU else (1e-4, 1.05)
_BREVITY = 4


def rows_of(cases: list[Case], libraries: list[str], rate: float) -> Iterator[Row]:
    """Compiles a few cases at once, and times them while nothing compiles."""
    workers = report.usable_cores()
    with ThreadPoolExecutor(workers) as threads:
        for first in range(0, len(cases), 3 * workers):
            batch = cases[first : first + 3 * workers]
            trials = list(threads.map(lambda case: case.trial(libraries), batch))
            if not ON_CPU:
                list(threads.map(lambda trial: trial.warm(), trials))
            for trial in trials:
                yield from trial.measure(rate, TURNS, _BREVITY)


def fastest_peer(row: Row) -> str:
    return min((each for each in row.seconds if each != OURS), key=row.seconds.__getitem__)


def lag(row: Row) -> float:
    """Our time, as a multiple of the fastest peer's."""
    return row.seconds[OURS] / row.seconds[fastest_peer(row)]


def is_lost(row: Row) -> bool:
    return row.seconds[OURS] >= LEAST_SECONDS and lag(row) > MARGIN


def cells(number: int, case: Case, row: Row) -> list[str]:
    ours = row.seconds[OURS]
    times = f"{ours * 1e3:.3f}", f"{ours / row.floor:.2f}", f"{lag(row):.2f}"
    return [str(number), str(case), case.dtype, PASSES[case.passes], fastest_peer(row), *times]


def summary(cases: dict[int, Case], rows: dict[int, Row]) -> list[str]:
    lines = []
    kinds = {"Pools": Pool, "Reductions": Reduce}
    for (name, kind), (passes, title) in itertools.product(kinds.items(), PASSES.items()):
        numbers = [
            n for n, c in cases.items() if isinstance(c.workload, kind) and c.passes == passes
        ]
        if own := [rows[number] for number in numbers]:
            floor = statistics.geometric_mean(row.seconds[OURS] / row.floor for row in own)
            means = f"{floor:.2f}", f"{statistics.geometric_mean(map(lag, own)):.2f}"
            lines.append([name, title, str(len(own)), *means, str(sum(map(is_lost, own)))])
    header = ["Ops", "Pass", "Rows", "Of the floor", "Of the fastest peer's", "Lost"]
    return report.table(header, lines, 2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="which draws the shapes (default: 0)")
    parser.add_argument("--count", type=int, default=300, help="the number of rows (default: 300)")
    partly = parser.add_mutually_exclusive_group()
    partly.add_argument("--only", type=int, nargs="+", help="the numbers of the rows to time")
    partly.add_argument(
        "--write", metavar="PAGE", nargs="?", const="sweep", help="rewrite a page (default: sweep)"
    )
    arguments = parser.parse_args()
    draw = random.Random(arguments.seed)
    drawn = [Case.drawn(draw) for _ in range(arguments.count)]
    if not drawn or not set(arguments.only or ()) <= set(range(len(drawn))):
        parser.error("--count must be positive, and the numbers of --only must be below it")
    cases = {number: drawn[number] for number in arguments.only or range(len(drawn))}
    libraries, rates = [each for each in LIBRARIES if each != BY_AXES], copy_rates()

    rows = {}
    measured = rows_of(list(cases.values()), libraries, rates.copy)
    for number, row in zip(cases, measured, strict=True):
        print(" | ".join(cells(number, cases[number], row)), flush=True)
        rows[number] = row
    header = ["Number", "Case", "Type", "Pass", "Peer", "Ours, ms", "Of the floor", "Of the peer's"]
    worst = sorted(filter(lambda n: is_lost(rows[n]), rows), key=lambda n: -lag(rows[n]))
    lines = [
        report.describe(rates),
        "",
        "The tables give our time as a multiple of the floor and of the fastest peer's time.",
        f"Means are geometric. A row is lost if it takes us {LEAST_SECONDS * 1e3} ms or more,",
        f"and over {MARGIN} times as long as a peer. Each such row is listed.",
        "",
        *summary(cases, rows),
    ]
    if worst:
        lines += ["", *report.table(header, [cells(n, cases[n], rows[n]) for n in worst], 5)]
    print(*lines, sep="\n")
    if wrong := [number for number, row in rows.items() if not row.agrees(OURS)]:
        sys.exit(f"{OURS} disagrees with stock JAX in a wider type, in the rows {wrong}")
    if arguments.write:
        report.write_page(arguments.write, "random shapes", lines, report.versions_of(libraries))


if __name__ == "__main__":
    main()
