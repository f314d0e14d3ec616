"""Times forward-mode derivatives of pools and reductions, against their forward passes."""

import argparse
import itertools
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from benchmarks import report
from benchmarks.contenders import Contender
from benchmarks.layers import Layer, our_layer, reference_layer
from benchmarks.measure import ON_CPU, TOLERANCE, fastest_of_turns
from benchmarks.reductions import OPS
from benchmarks.workloads import POOLS, REDUCTIONS, Pool, Reduce

# The tangent of a sum or an average is the op itself.
POOL_OPS, REDUCE_OPS = ("max", "adaptive_max", "lp"), ("max", "norm2", "var", "logsumexp")
COLUMNS = "Tangent", "`jax.jvp`"
_MOST_THREADS = 8  # each holds several large arrays


class Case(NamedTuple):
    workload: Pool | Reduce
    variant: str  # a pool's layout, or a reduction's op
    dtype: str

    @property
    def group(self) -> str:
        work = self.workload
        return f"`{self.variant}`" if isinstance(work, Reduce) else f"`{work.op}` pools"

    def parts(self) -> tuple[tuple[int, ...], Layer, Layer]:
        """The input's shape, our function, and the reference."""
        work, last = self.workload, self.variant == "last"
        if isinstance(work, Pool):
            return work.shape(last), our_layer(work, last), reference_layer(work, last)
        op = OPS[self.variant]
        return work.shape, lambda x: op.ours(x, work.axes), lambda x: op.stock(x, work.axes)


@partial(jax.jit, static_argnums=(0, 1))
def _draw(shape: tuple[int, ...], dtype: str) -> tuple[jax.Array, jax.Array]:
    """The tangent grows with `x`, so that the sum of a result's tangent does not cancel."""
    first, second = jax.random.split(jax.random.key(0, impl="rbg"))
    x = jax.random.normal(first, shape)
    return x.astype(dtype), (x * jax.random.uniform(second, shape)).astype(dtype)


def _check(case: Case, reference: Layer, x: jax.Array, t: jax.Array, tangent: jax.Array) -> None:
    """Compares a sum with stock JAX's gradient of that sum. Of a pool, only a sample is checked."""

    def error(*arrays: jax.Array) -> jax.Array:
        part = slice(1 if isinstance(case.workload, Pool) else None)
        x, t, tangent = (jnp.atleast_1d(each)[part].astype(jnp.float32) for each in arrays)
        return abs(tangent.sum() / (t * jax.grad(lambda x: reference(x).sum())(x)).sum() - 1)

    if not jax.jit(error)(x, t, tangent) <= 2 * TOLERANCE[case.dtype]:
        raise ValueError(f"baracuda_jax disagrees with stock JAX for {case}")


def prepared(case: Case) -> Callable[[], list[float]]:
    """Compiles and checks a case. What it returns gives milliseconds, and then `COLUMNS`."""
    shape, ours, reference = case.parts()
    forward, linearised = jax.jit(ours), jax.jit(lambda x: jax.linearize(ours, x)[1])
    apply = jax.jit(lambda linear, t: linear(t))
    both = jax.jit(lambda x, t: jax.jvp(ours, [x], [t]))

    def calls(x: jax.Array, t: jax.Array) -> list[Callable[[], jax.Array]]:
        return [partial(forward, x), partial(apply, linearised(x), t), partial(both, x, t)]

    def measure() -> list[float]:
        contenders = dict(enumerate(map(Contender, calls(*_draw(shape, case.dtype)))))
        plain, *others = fastest_of_turns(contenders, 2, 8).values()
        return [plain * 1e3, *(each / plain for each in others)]

    arrays = _draw(shape, case.dtype)
    _, tangent, _ = jax.block_until_ready([call() for call in calls(*arrays)])
    _check(case, reference, *arrays, tangent)
    return measure


def cases() -> list[Case]:
    variants = [
        *itertools.product([each for each in POOLS if each.op in POOL_OPS], ["last", "first"]),
        *itertools.product(REDUCTIONS, REDUCE_OPS),
    ]
    return [
        Case(work.for_cpu() if ON_CPU else work, variant, dtype)
        for work, variant in variants
        for dtype in work.dtypes
    ]


def page(results: dict[Case, list[float]]) -> list[str]:
    summary = []
    for group, dtype in dict.fromkeys((case.group, case.dtype) for case in results):
        own = [row for case, row in results.items() if (case.group, case.dtype) == (group, dtype)]
        _, tangents, jvps = zip(*own, strict=True)
        figures = *map(statistics.geometric_mean, (tangents, jvps)), max(tangents)
        summary.append([group, dtype, *(f"{each:.2f}" for each in figures)])
    rows = [
        [work.name, variant, dtype, f"{plain:.3f}", *(f"{each:.2f}" for each in ratios)]
        for (work, variant, dtype), (plain, *ratios) in results.items()
    ]
    return [
        "",
        "Each time is a multiple of that of our forward pass. *Tangent* is the function that",
        "`jax.linearize` returns, and `jax.jvp` includes the forward pass.",
        "",
        "## Geometric means",
        "",
        *report.table(["Op", "Type", *COLUMNS, "Slowest tangent"], summary, 2),
        "",
        "## All rows",
        "",
        *report.table(["Workload", "Layout or op", "Type", "Forward, ms", *COLUMNS], rows, 3),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tangents", description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    arguments = parser.parse_args()
    wanted = cases()
    with ThreadPoolExecutor(min(report.usable_cores(), _MOST_THREADS)) as threads:
        measures = dict(zip(wanted, threads.map(prepared, wanted), strict=True))
    lines = page({case: measure() for case, measure in measures.items()})
    print(*lines, sep="\n")
    if arguments.write:
        report.write_page("tangents", "forward-mode derivatives", lines)


if __name__ == "__main__":
    main()
