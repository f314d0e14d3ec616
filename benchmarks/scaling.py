"""How the CPU kernels' time and memory follow the cores, the instruction set and the size.

Each setting is measured in a process of its own, on Linux.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np

import baracuda_jax as bj
from benchmarks.contenders import both_passes, in_jax
from benchmarks.layers import our_layer
from benchmarks.measure import seconds_per_call
from benchmarks.report import table, write_page
from benchmarks.workloads import POOLS

LARGER = 10


class Workload(NamedTuple):
    name: str
    function: Callable[[jax.Array], Any]
    shape: tuple[int, ...]  # a larger one grows along the first axis
    trains: bool = False


def _layer(name: str, channels_last: bool, trains: bool = False) -> Workload:
    [pool] = [pool.for_cpu() for pool in POOLS if pool.name == name]
    title = f"{name}, channels {'last' if channels_last else 'first'}"
    return Workload(title, our_layer(pool, channels_last), pool.shape(channels_last), trains)


def _unpool(y: jax.Array) -> jax.Array:
    return bj.max_unpool1d(y, 4 * jnp.arange(len(y)) + 1, 4 * len(y))


WORKLOADS = [
    _layer("resnet_stem", True),
    _layer("resnet_stem", False, trains=True),
    _layer("inception", False),
    _layer("yolo_spp", True, trains=True),
    _layer("roi_grid", False),
    Workload("One plane, 3x3 max", partial(bj.max_pool2d, window=3, stride=2), (4096, 4096), True),
    Workload("One plane, 31x31 average", partial(bj.avg_pool2d, window=31, stride=1), (4096, 4096)),
    Workload("One plane, to 2x2", partial(bj.adaptive_max_pool2d, output_size=2), (4097, 4097)),
    Workload("One row, max of 255", partial(bj.max_pool1d, window=255, stride=1), (2**24,)),
    Workload("One row, to 3", partial(bj.adaptive_avg_pool1d, output_size=3), (2**24,)),
    Workload("One row, unpooled", _unpool, (2**22,)),
    Workload("One row, `sum`", bj.sum, (2**24,)),
    Workload("One row, `logsumexp`", bj.logsumexp, (2**24,), True),
    Workload("Columns, `var`", partial(bj.var, axis=0), (4096, 4096)),
    Workload("Rows of 24, `argmax`", partial(bj.argmax, axis=1), (2**19, 24)),
]


def _resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", status)[1])


def measure(workload: Workload, times: int) -> tuple[float, int]:
    """Seconds for a call, and the peak of memory beside its operands and results."""
    pattern = np.random.default_rng(0).standard_normal(1_000_003, np.float32)
    shape = (times * workload.shape[0], *workload.shape[1:])
    x = jax.jit(partial(jnp.resize, new_shape=shape))(pattern)
    dy = jnp.ones(jax.eval_shape(workload.function, x).shape) if workload.trains else None
    contender = in_jax(both_passes(workload.function).lower(x, dy).compile(), x, dy)
    jax.block_until_ready((x, dy))

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident_bytes("VmRSS")
    results = sum(result.nbytes for result in contender.wait(contender.call()))
    extra = max(_resident_bytes("VmHWM") - before - results, 0)
    return seconds_per_call(contender), extra


def in_process(names: list[str], cores: list[int], times: int = 1, isa: str = "") -> list[Any]:
    command = ["taskset", "--cpu-list", ",".join(map(str, cores)), sys.executable, "-m"]
    command += ["benchmarks.scaling", "--times", str(times), "--workload", *names]
    environment = os.environ | {"BARACUDA_JAX_MAX_ISA": isa}
    return json.loads(subprocess.check_output(command, env=environment))


def section(
    title: str, heads: list[str], workloads: list[Workload], columns: list[Any]
) -> list[str]:
    rows = [
        [each.name, "both" if each.trains else "forward", *cells]
        for each, *cells in zip(workloads, *columns, strict=True)
    ]
    return ["", f"## {title}", "", *table(["Workload", "Passes", *heads], rows, 2)]


def page(workloads: list[Workload]) -> list[str]:
    run = partial(in_process, [workload.name for workload in workloads])
    cores = sorted(os.sched_getaffinity(0))
    counts = [2**i for i in range(len(cores).bit_length()) if 2**i < len(cores)] + [len(cores)]
    by_cores = [run(cores[:count]) for count in counts]
    by_isa = [run(own, isa="avx2") for own in (cores[:1], cores)]
    small, large = by_cores[-1], run(cores, LARGER)

    def milliseconds(results: list[Any]) -> list[str]:
        return [f"{seconds * 1e3:.2f}" for seconds, _ in results]

    def megabytes(results: list[Any]) -> list[str]:
        return [f"{extra / 1e6:.0f}" for _, extra in results]

    lines = [
        "All inputs are float32.",
        "[Performance](../../../docs/performance.md#scaling-on-a-cpu) describes the method.",
    ]
    heads = [*map(str, counts), "AVX2, 1", f"AVX2, {len(cores)}"]
    columns = list(map(milliseconds, by_cores + by_isa))
    lines += section("Milliseconds on so many cores", heads, workloads, columns)
    ratios = [f"{b / a:.1f}" for (a, _), (b, _) in zip(small, large, strict=True)]
    heads = ["ms", "Times as long", "Extra MB before", "Extra MB"]
    columns = [milliseconds(large), ratios, megabytes(small), megabytes(large)]
    lines += section(f"At {LARGER} times the size", heads, workloads, columns)
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--workload", nargs="+", default=[""], help="how their names start")
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    parser.add_argument("--times", type=int, help="measure only this multiple of the size, as JSON")
    arguments = parser.parse_args()
    workloads = [each for each in WORKLOADS if each.name.startswith(tuple(arguments.workload))]
    if not workloads:
        parser.error(f"the workloads are {'; '.join(each.name for each in WORKLOADS)}")
    if arguments.times:
        print(json.dumps([measure(workload, arguments.times) for workload in workloads]))
        return
    print(*(lines := page(workloads)), sep="\n")
    if arguments.write:
        write_page("scaling", "scaling", lines)


if __name__ == "__main__":
    main()
