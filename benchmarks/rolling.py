"""Times `rolling` and its peers on series with 1% NaN, and what an edge mode adds to a pool."""

import argparse
import importlib.util
import itertools
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import baracuda_jax as bj
from benchmarks.contenders import Contender, both_passes
from benchmarks.measure import (
    ON_CPU,
    OURS,
    STOCK,
    TOLERANCE,
    compiled,
    copy_rates,
    fastest_of_turns,
)
from benchmarks.report import describe, table, write_page
from benchmarks.workloads import POOLS, ROLLING, ROLLING_WINDOWS, Pool, Reduce

WITH_EDGES = "resnet_stem", "inception", "box_filter"
PEERS = [name for name in ("bottleneck", "numbagg", "pandas") if importlib.util.find_spec(name)]
TRAINING = "training"
CHECKED = 3000  # positions, of two series


def _stock(op: str, window: int, axis: int, x: jax.Array) -> jax.Array:
    """Its variance cancels, so that is faster than a right one would be."""
    shape = [window if i == axis else 1 for i in range(x.ndim)]
    padding = [(size - 1, 0) for size in shape]

    def over_windows(y: jax.Array, start: float = 0.0, combine: Any = lax.add) -> jax.Array:
        return lax.reduce_window(y, start, combine, shape, (1,) * x.ndim, padding)

    wide, is_known = x.astype(jnp.float32), ~jnp.isnan(x)
    count, known = over_windows(is_known.astype(jnp.float32)), jnp.where(is_known, wide, 0)
    if op == "max":
        y = over_windows(jnp.where(is_known, wide, -jnp.inf), -jnp.inf, lax.max)
    else:
        y = over_windows(known) / count
        y = jnp.sqrt(jnp.maximum(over_windows(known**2) / count - y**2, 0)) if op == "std" else y
    return jnp.where(count > 0, y, jnp.nan).astype(x.dtype)


def _in_numpy(
    peer: str, op: str, window: int, axis: int, x: np.ndarray
) -> Callable[[], Any] | None:
    module = importlib.import_module(peer)
    if peer == "pandas":
        frame = module.DataFrame(x if axis == 0 else x.T)
        return getattr(frame.rolling(window, min_periods=1), op)
    function = getattr(module, f"move_{op}", None)
    return function and partial(function, x, window=window, min_count=1, axis=axis)


def _check(op: str, window: int, axis: int, x: jax.Array, y: jax.Array) -> None:
    dtype = x.dtype.name
    x, y = (np.float64(jnp.moveaxis(each, axis, 1)[:2, :CHECKED]) for each in (x, y))
    windows = np.lib.stride_tricks.sliding_window_view(x, window, 1)
    expected = getattr(np, f"nan{op}")(windows, -1)
    if not np.linalg.norm(y[:, window - 1 :] - expected) < TOLERANCE[dtype] * np.linalg.norm(
        expected
    ):
        raise ValueError(f"baracuda_jax disagrees with NumPy for {op} over {window}")


@partial(jax.jit, static_argnums=(0, 1))
def _draw(shape: tuple[int, ...], dtype: str) -> jax.Array:
    values, gaps = jax.random.split(jax.random.key(0, impl="rbg"))
    is_missing = jax.random.uniform(gaps, shape) < 0.01
    return jnp.where(is_missing, jnp.nan, jax.random.normal(values, shape)).astype(dtype)


def _programs(peers: list[str], workload: Reduce, dtype: str, op: str, window: int) -> Any:
    [axis], x = workload.axes, jax.ShapeDtypeStruct(workload.shape, dtype)
    ours = both_passes(partial(bj.rolling, op=op, window=window, axis=axis, min_periods=1))
    programs = {OURS: compiled(partial(ours, dy=None), x)}
    if STOCK in peers:
        programs[STOCK] = compiled(partial(_stock, op, window, axis), x)
    if TRAINING in peers:
        programs[TRAINING] = compiled(lambda x: ours(x, x), x)
    return programs


def _seconds(peers: list[str], programs: Any, case: Any) -> dict[str, float]:
    workload, dtype, op, window = case
    [axis], x = workload.axes, _draw(workload.shape, dtype)
    contenders = {name: Contender(partial(each, x)) for name, each in programs.items()}
    for peer in peers:
        if peer in PEERS and dtype == "float32":  # none has bfloat16
            call = _in_numpy(peer, op, window, axis, np.asarray(x))
            contenders |= {peer: Contender(call, lambda _: None)} if call else {}
    for each in contenders.values():
        each.wait(each.call())
    _check(op, window, axis, x, *programs[OURS](x))
    slow = {
        name: contenders.pop(name) for name in (STOCK, "pandas", TRAINING) if name in contenders
    }
    return fastest_of_turns(contenders) | (fastest_of_turns(slow, 1) if slow else {})


def _rolling_lines(rate: float, peers: list[str]) -> list[str]:
    workloads = [each.for_cpu() if ON_CPU else each for each in ROLLING]
    cases = [
        (each, *others)
        for each in workloads
        for others in itertools.product(each.dtypes, each.ops, ROLLING_WINDOWS)
    ]
    with ThreadPoolExecutor() as threads:
        programs = list(threads.map(lambda case: _programs(peers, *case), cases))
    rows, ours = [], {}
    for own, case in zip(programs, cases, strict=True):
        (workload, dtype, op, window), seconds = case, _seconds(peers, own, case)
        floor = 2 * np.prod(workload.shape) * jnp.dtype(dtype).itemsize / rate
        ours.setdefault(op, []).append(seconds[OURS] / floor)
        cells = [
            f"{seconds[name] / floor:.2f}" if name in seconds else "" for name in (OURS, *peers)
        ]
        rows.append([workload.name, dtype, op, str(window), f"{seconds[OURS] * 1e3:.3f}", *cells])
    means = {op: statistics.geometric_mean(each) for op, each in ours.items()}
    names = ["ours, forward + backward" if peer == TRAINING else peer for peer in peers]
    return [
        "The last columns give time as a multiple of the floor, which is the time of a copy.",
        f"The geometric mean is {statistics.geometric_mean(means.values()):.2f}: "
        + ", ".join(f"{mean:.2f} for `{op}`" for op, mean in means.items())
        + ".",
        "",
        *table(["Workload", "Type", "Op", "Window", f"{OURS}, ms", OURS, *names], rows, 3),
    ]


def _edge_cells(pool: Pool, channels_last: bool, dtype: str) -> list[str]:
    x = jnp.nan_to_num(_draw(pool.shape(channels_last), dtype))
    steps = {"window": pool.window, "stride": pool.stride, "padding": pool.padding}
    function = partial(getattr(bj, f"{pool.op}_pool2d"), channels_last=channels_last, **steps)
    functions = jnp.negative, function, partial(function, mode="reflect")
    contenders = {i: Contender(partial(jax.jit(each), x)) for i, each in enumerate(functions)}
    jax.block_until_ready([each.call() for each in contenders.values()])
    copy, plain, reflected = fastest_of_turns(contenders).values()
    times = (f"{each * 1e3:.3f}" for each in (copy, plain, reflected))
    layout = "last" if channels_last else "first"
    return [pool.name, layout, dtype, *times, f"{(reflected - plain) / copy:.2f}"]


def _edge_lines() -> list[str]:
    pools = [each.for_cpu() if ON_CPU else each for each in POOLS if each.name in WITH_EDGES]
    cases = itertools.product(pools, [True, False], ["float32", "bfloat16"])
    header = ["Workload", "Channels", "Type", "`-x`, ms", "No mode, ms", '`"reflect"`, ms']
    rows = list(itertools.starmap(_edge_cells, cases))
    return table([*header, "Added, in copies"], rows, 3)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rolling", description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="time our forward pass alone")
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    arguments = parser.parse_args()
    peers = [] if arguments.no_peers else [*(PEERS if ON_CPU else [STOCK]), TRAINING]
    rates, has_one_core = copy_rates(), ON_CPU and len(os.sched_getaffinity(0)) == 1
    lines = ["The process was kept to one core, by `taskset -c 0`."] * has_one_core
    lines += [describe(rates), "", *_rolling_lines(rates.copy, peers)]
    if peers and not has_one_core:
        lines += ["", "## Edge modes", "", *_edge_lines()]
    print(*lines, sep="\n")
    if arguments.write:
        versions = "".join(f", {peer} {version(peer)}" for peer in peers if peer in PEERS)
        write_page("rolling" + "-one-core" * has_one_core, "rolling windows", lines, versions)


if __name__ == "__main__":
    main()
