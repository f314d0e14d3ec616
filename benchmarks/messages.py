"""Times a graph convolution, `segment_sum(x[senders] * weights, receivers)`, in float32."""

import argparse
import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

import baracuda_jax as bj
from benchmarks.blocks import both_passes
from benchmarks.contenders import Contender
from benchmarks.measure import ON_CPU, PASSES, TOLERANCE, compiled, fastest_of_turns, largest_error
from benchmarks.report import table, write_page
from benchmarks.workloads import SEGMENTS, Segments

GRAPHS = "molecules", "molecules_sorted", "social_graph", "social_graph_sorted"


def _convolution(
    ops: Any, graph: Segments, x: Any, weights: Any, senders: Any, receivers: Any
) -> Any:
    return ops.segment_sum(
        x[senders] * weights[:, None], receivers, graph.segments, graph.is_sorted
    )


def _trial(graph: Segments, passes: str) -> list[Any]:
    """Returns the arguments, and the programs of stock JAX, of our op alone, and of `fuse`."""
    draw = np.random.default_rng(0)
    x, dy = draw.standard_normal((2, graph.segments, graph.width), np.float32)
    receivers = (graph.segments * draw.random(graph.rows) ** graph.skew).astype(np.int32)
    operands = [
        x,
        draw.random(graph.rows, np.float32),
        draw.integers(0, len(x), graph.rows, np.int32),
    ]
    operands.append(np.sort(receivers) if graph.is_sorted else receivers)
    arguments = jax.device_put((operands, None if passes == "forward" else [dy]))
    stock, ours = (partial(_convolution, ops, graph) for ops in (jax.ops, bj))
    return [
        arguments,
        *(compiled(both_passes(f), *arguments) for f in (stock, ours, bj.fuse(ours))),
    ]


def _cells(arguments: Any, *programs: Any) -> list[str]:
    contenders = {i: Contender(partial(each, *arguments)) for i, each in enumerate(programs)}
    expected, *others = jax.block_until_ready([each.call() for each in contenders.values()])
    if not all(largest_error(each, expected) < 10 * TOLERANCE["float32"] for each in others):
        raise ValueError("baracuda_jax disagrees with stock JAX")
    stock, alone, fused = fastest_of_turns(contenders).values()
    sizes = (each.memory_analysis().temp_size_in_bytes / 1e6 for each in programs[::2])
    times = (f"{each * 1e3:.3f}" for each in (stock, alone, fused))
    return [*times, f"**{stock / fused:.2f}**", ", ".join(f"{each:.0f}" for each in sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.messages", description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    arguments = parser.parse_args()
    graphs = [each for each in SEGMENTS if each.name in GRAPHS]
    if ON_CPU:
        graphs = [each.for_cpu()._replace(segments=each.segments // 8) for each in graphs]
    cases = list(itertools.product(graphs, PASSES))
    with ThreadPoolExecutor() as threads:
        trials = list(threads.map(lambda case: _trial(*case), cases))
    header = ["Graph", "Pass", "Stock, ms", "`bj.segment_sum`, ms", "With `fuse`, ms", "Speed-up"]
    rows = [
        [graph.name, PASSES[passes], *_cells(*trial)]
        for (graph, passes), trial in zip(cases, trials, strict=True)
    ]
    lines = [
        "",
        "The function is `segment_sum(x[senders] * weights[:, None], receivers)`, in float32.",
        "Speed-ups are those of `fuse` over stock JAX, and the last column compares those two.",
        "",
        *table([*header, "Temporary MB"], rows, 2),
    ]
    print(*lines, sep="\n")
    if arguments.write:
        write_page("messages", "message passing", lines)


if __name__ == "__main__":
    main()
