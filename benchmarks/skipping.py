"""Times reductions that skip NaN or take a mask, against the plain ones and against stock JAX."""

import argparse
import itertools
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.contenders import Contender
from benchmarks.measure import ON_CPU, TOLERANCE, compiled, fastest_of_turns, largest_error
from benchmarks.report import table, write_page
from benchmarks.workloads import REDUCTIONS, Reduce

OPS = "sum", "mean", "max", "var"
KINDS = "Skipping NaN", "With a mask"


def _programs(workload: Reduce, dtype: str, op: str) -> list[Any]:
    """The plain one, both kinds of ours, and both of `jax.numpy`."""
    axes, start = workload.axes, {"initial": -jnp.inf} if op == "max" else {}
    functions = [lambda x, _: getattr(bj, op)(x, axes)]
    for module in bj, jnp:
        functions += [
            lambda x, _, own=getattr(module, f"nan{op}"): own(x, axes),
            lambda x, mask, own=getattr(module, op): own(x, axes, where=mask, **start),
        ]
    arrays = [jax.ShapeDtypeStruct(workload.shape, each) for each in (dtype, bool)]
    return [compiled(each, *arrays) for each in functions]


@partial(jax.jit, static_argnums=(0, 1))
def _draw(shape: tuple[int, ...], dtype: str) -> tuple[jax.Array, ...]:
    values, gaps = jax.random.split(jax.random.key(0, impl="rbg"))
    x, mask = (
        (1 + jax.random.normal(values, shape)).astype(dtype),
        jax.random.uniform(gaps, shape) > 0.1,
    )
    return x, jnp.where(mask, x, jnp.nan), mask


def _ratios(workload: Reduce, dtype: str, programs: list[Any]) -> list[float]:
    x, gappy, mask = _draw(workload.shape, dtype)
    calls = [partial(each, gappy if i % 2 else x, mask) for i, each in enumerate(programs)]
    results = [call().astype(jnp.float32) for call in calls]
    if not largest_error(tuple(results[1:3]), (results[4],) * 2) < 4 * TOLERANCE[dtype]:
        raise ValueError("baracuda_jax disagrees with stock JAX")
    contenders = dict(enumerate(map(Contender, calls)))
    stock = {i: contenders.pop(i) for i in (3, 4)}
    plain, *others = (fastest_of_turns(contenders, 3, 3) | fastest_of_turns(stock, 1, 3)).values()
    allowed = [plain, plain * (1 + mask.nbytes / x.nbytes)] * 2
    return [plain * 1e3, *(each / own for each, own in zip(others, allowed, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.skipping", description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    arguments = parser.parse_args()
    workloads = [each.for_cpu() if ON_CPU else each for each in REDUCTIONS]
    cases = list(itertools.product(workloads, workloads[0].dtypes, OPS))
    with ThreadPoolExecutor() as threads:
        programs = list(threads.map(lambda case: _programs(*case), cases))
    results = {case: _ratios(*case[:2], own) for case, own in zip(cases, programs, strict=True)}

    def means(dtype: str, op: str) -> list[str]:
        columns = zip(*(results[each, dtype, op][1:] for each in workloads), strict=True)
        return [dtype, op, *(f"{statistics.geometric_mean(each):.2f}" for each in columns)]

    kinds = [*KINDS, *(f"{kind}, stock" for kind in KINDS)]
    rows = [
        [workload.name, dtype, op, f"{plain:.3f}", *(f"{each:.2f}" for each in ratios)]
        for (workload, dtype, op), (plain, *ratios) in results.items()
    ]
    summary = itertools.starmap(means, itertools.product(workloads[0].dtypes, OPS))
    lines = [
        "",
        "Each time is a multiple of that of our plain reduction. For a mask, which has the shape of",
        "`x`, that time is first raised in proportion to the mask's bytes. A tenth is left out.",
        "",
        "## Geometric means",
        "",
        *table(["Type", "Op", *kinds], list(summary), 2),
        "",
        "## All rows",
        "",
        *table(["Workload", "Type", "Op", "Plain, ms", *kinds], rows, 3),
    ]
    print(*lines, sep="\n")
    if arguments.write:
        write_page("skipping", "masks and NaN in reductions", lines)


if __name__ == "__main__":
    main()
