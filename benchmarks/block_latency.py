"""Times the first call of each block, and the first call at another batch size."""

import argparse
import itertools
import os
import time
from functools import partial

os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC would else reuse an earlier run's kernels

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.block_formulas import FORMULAS
from benchmarks.blocks import both_passes, shapes_of
from benchmarks.contenders import Contender
from benchmarks.measure import ON_CPU, PASSES, compiled, time_queue
from benchmarks.report import hardware, table
from benchmarks.workloads import BLOCKS, Block, formula_of

NVRTC_SECONDS = 0.03  # no kernel compiles faster than this


def first_call(block: Block, dtype: str, passes: str) -> tuple[float, float]:
    """Seconds for tracing and XLA, and what the first run adds to a later one: NVRTC's time."""
    arguments = jax.block_until_ready(jax.tree.map(jnp.ones_like, shapes_of(block, dtype, passes)))
    start = time.perf_counter()
    program = compiled(both_passes(FORMULAS[formula_of(block.name)].ours), *arguments)
    seconds = time.perf_counter() - start
    contender = Contender(partial(program, *arguments))
    return seconds, max(0, time_queue(contender) - time_queue(contender))


def measure(block: Block, dtype: str, passes: str) -> list[str]:
    jax_seconds, nvrtc_seconds = first_call(block, dtype, passes)
    _, again = first_call(block.with_batch(block.shape[0] * 3 // 4 + 1), dtype, passes)
    times = [f"{each:.2f}" for each in (jax_seconds, nvrtc_seconds, jax_seconds + nvrtc_seconds)]
    verdict = "yes" if again > NVRTC_SECONDS and not ON_CPU else "no"
    return [block.name, dtype, PASSES[passes], *times, f"{verdict}, {again:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.block_latency", description=__doc__)
    names = [block.name for block in BLOCKS]
    parser.add_argument("--workload", nargs="+", choices=names, default=names)
    parser.add_argument("--dtype", nargs="+", choices=BLOCKS[0].dtypes, default=["bfloat16"])
    parser.add_argument("--passes", nargs="+", choices=list(PASSES), default=["both"])
    arguments = parser.parse_args()
    blocks = [b.for_cpu() if ON_CPU else b for b in BLOCKS if b.name in arguments.workload]

    bj.sum(jnp.ones(8)).block_until_ready()  # loads NVRTC, which a process does once
    print(f"{hardware()}. Seconds:")
    header = ["Workload", "Type", "Pass", "Tracing and XLA", "First run", "In all"]
    print(*table([*header, "Another batch compiles kernels"], [], 3), sep="\n")
    for case in itertools.product(blocks, arguments.dtype, arguments.passes):
        print(f"| {' | '.join(measure(*case))} |", flush=True)


if __name__ == "__main__":
    main()
