"""Times reductions that skip NaN or take a mask, against the plain ones."""

import argparse
import itertools
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import baracuda_jax as bj
from benchmarks.contenders import Contender
from benchmarks.measure import ON_CPU, TOLERANCE, compiled, fastest_of_turns
from benchmarks.report import table, write_page
from benchmarks.workloads import REDUCTIONS, Reduce

OPS = "sum", "mean", "max", "var"
KINDS = "Skipping NaN", "With a mask"


def _programs(workload: Reduce, dtype: str, op: str) -> list[Any]:
    """The plain one, and then one of each kind."""
    axes, start = workload.axes, {"initial": -jnp.inf} if op == "max" else {}
    functions = [
        lambda x, _: getattr(bj, op)(x, axes),
        lambda x, _: getattr(bj, f"nan{op}")(x, axes),
        lambda x, mask: getattr(bj, op)(x, axes, where=mask, **start),
    ]
    arrays = [jnp.zeros(workload.shape, each) for each in (dtype, bool)]
    programs = [compiled(each, *arrays) for each in functions]
    jax.block_until_ready([each(*arrays) for each in programs])  # which compiles our GPU kernels
    return programs


@partial(jax.jit, static_argnums=(0, 1))
def _draw(shape: tuple[int, ...], dtype: str) -> tuple[jax.Array, ...]:
    values, gaps = jax.random.split(jax.random.key(0, impl="rbg"))
    x = (1 + jax.random.normal(values, shape)).astype(dtype)
    mask = jax.random.uniform(gaps, shape) > 0.1
    return x, jnp.where(mask, x, jnp.nan), mask


def _ratios(workload: Reduce, dtype: str, op: str, programs: list[Any]) -> list[float]:
    x, gappy, mask = _draw(workload.shape, dtype)
    calls = [partial(each, own, mask) for each, own in zip(programs, (x, gappy, x), strict=True)]
    kept = [axis for axis in range(x.ndim) if axis not in workload.axes]
    first = np.float64(gappy.take(0, kept[0]) if kept else gappy)
    expected = getattr(np, f"nan{op}")(first)
    for call in calls[1:]:
        if not abs(float(call().ravel()[0]) - expected) <= 2 * TOLERANCE[dtype] * abs(expected):
            raise ValueError(f"baracuda_jax disagrees with NumPy for {op} of {workload.name}")
    plain, skipping, masked = fastest_of_turns(
        dict(enumerate(map(Contender, calls))), 3, 4
    ).values()
    return [plain * 1e3, skipping / plain, masked / plain / (1 + mask.nbytes / x.nbytes)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.skipping", description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    arguments = parser.parse_args()
    workloads = [each.for_cpu() if ON_CPU else each for each in REDUCTIONS]
    cases = list(itertools.product(workloads, workloads[0].dtypes, OPS))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        programs = list(threads.map(lambda case: _programs(*case), cases))
    results = {case: _ratios(*case, own) for case, own in zip(cases, programs, strict=True)}

    def means(dtype: str, op: str) -> list[str]:
        columns = zip(*(results[each, dtype, op][1:] for each in workloads), strict=True)
        return [dtype, op, *(f"{statistics.geometric_mean(each):.2f}" for each in columns)]

    rows = [
        [workload.name, dtype, op, f"{plain:.3f}", *(f"{each:.2f}" for each in ratios)]
        for (workload, dtype, op), (plain, *ratios) in results.items()
    ]
    summary = itertools.starmap(means, itertools.product(workloads[0].dtypes, OPS))
    lines = [
        "",
        "Each time is a multiple of that of our plain reduction. For a mask, which is shaped as",
        "`x`, that time is first raised in proportion to the mask's bytes. A tenth is left out.",
        "",
        "## Geometric means",
        "",
        *table(["Type", "Op", *KINDS], list(summary), 2),
        "",
        "## All rows",
        "",
        *table(["Workload", "Type", "Op", "Plain, ms", *KINDS], rows, 3),
    ]
    print(*lines, sep="\n")
    if arguments.write:
        write_page("skipping", "masks and NaN in reductions", lines)


if __name__ == "__main__":
    main()
