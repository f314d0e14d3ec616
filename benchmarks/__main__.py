"""Times baracuda_jax and its peers against the memory floor, on JAX's default device."""

import argparse
import importlib.util
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks import report
from benchmarks.blocks import BlockTrial, warm_torch_compile
from benchmarks.measure import (
    BY_AXES,
    COMPILED,
    LIBRARIES,
    ON_CPU,
    ONNX,
    OURS,
    PASSES,
    STOCK,
    TOLERANCE,
    TORCH,
    Trial,
    copy_rates,
)
from benchmarks.quant import HAS_ONNX, QuantTrial
from benchmarks.reductions import OPS, ReductionTrial
from benchmarks.segments import CUPY, DETERMINISTIC, DETERMINISTIC_TORCH, SegmentTrial
from benchmarks.workloads import PACKED, SUITES, Block, Pool, Quant, Reduce, Segments


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", choices=list(SUITES), default="layers")
    parser.add_argument("--workload", nargs="+", help="names from the suite; default: all")
    for flag, choices in (
        ("--layout", ["last", "first"]),
        ("--op", [*OPS, "softmax", *SUITES["scans"][0].ops, "rescale", "apply", "matmul", PACKED]),
        ("--dtype", list(TOLERANCE)),
        ("--passes", list(PASSES)),
    ):
        parser.add_argument(flag, nargs="+", choices=choices, default=choices)
    parser.add_argument("--no-peers", action="store_true", help="time baracuda_jax alone")
    parser.add_argument(
        "--torch-compile",
        action=argparse.BooleanOptionalAction,
        default=not ON_CPU,
        help="time torch.compile too, in the suite blocks; default: on a GPU",
    )
    parser.add_argument("--write", action="store_true", help="rewrite this suite's page")
    arguments = parser.parse_args()
    names = list(dict.fromkeys(workload.name for workload in SUITES[arguments.suite]))
    arguments.workload = arguments.workload or names
    if not set(arguments.workload) <= set(names):
        parser.error(f"the workloads of the suite {arguments.suite} are {', '.join(names)}")
    return arguments


def variants_of(
    workload: Pool | Reduce | Segments | Block | Quant, arguments: argparse.Namespace
) -> list[str]:
    if isinstance(workload, Block):
        return ["x".join(map(str, (workload.for_cpu() if ON_CPU else workload).shape))]
    if isinstance(workload, Pool):
        return arguments.layout
    ops = [op for op in workload.ops if op in arguments.op]
    return [op for op in ops if op != "argmax" or len(workload.axes) == 1]


def main() -> None:
    arguments = parse_arguments()
    usual = [library for library in LIBRARIES if library != BY_AXES]
    kind, libraries = {
        Pool: (Trial, list(LIBRARIES)),
        Reduce: (SegmentTrial if arguments.suite == "scans" else ReductionTrial, usual),
        Segments: (SegmentTrial, usual + [DETERMINISTIC] * (not ON_CPU)),
        Block: (BlockTrial, usual + [COMPILED] * (TORCH in usual and arguments.torch_compile)),
        Quant: (QuantTrial, [OURS, STOCK, *[ONNX] * (ON_CPU and HAS_ONNX)]),
    }[type(SUITES[arguments.suite][0])]
    if arguments.suite == "segments" and TORCH in usual and not ON_CPU:
        libraries.append(DETERMINISTIC_TORCH)
    if arguments.suite == "scans" and importlib.util.find_spec("cupy") and not ON_CPU:
        libraries.append(CUPY)
    if arguments.no_peers or arguments.suite.endswith("edges"):
        libraries = [OURS] if arguments.no_peers else [OURS, STOCK]
    cases = [
        (workload.for_cpu() if ON_CPU else workload, variant, dtype)
        for workload in SUITES[arguments.suite]
        for variant in variants_of(workload, arguments)
        for dtype in workload.dtypes
        if workload.name in arguments.workload and dtype in arguments.dtype
        if variant != PACKED or dtype.endswith("int8")
    ]
    if not cases:
        sys.exit(f"No chosen workload of the suite {arguments.suite} has that dtype and op")
    if arguments.write and arguments.suite == "windows" and not arguments.no_peers:
        importlib.import_module("benchmarks.chart")  # fails before the measuring, not after
    if COMPILED in libraries:
        warm_torch_compile([(block, dtype) for block, _, dtype in cases], arguments.passes)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        trials = list(threads.map(lambda case: kind(*case, arguments.passes, libraries), cases))
        list(threads.map(kind.warm, trials))  # afterwards, so as not to upset XLA's autotuner

    rates = copy_rates()
    print(report.describe(rates), "Multiples of the floor:")
    print(report.table_header(arguments.suite, libraries, rates))
    rows = []
    for trial in trials:
        for row in trial.measure(rates.copy):
            print(report.table_line(row, libraries, rates), row.passes, flush=True)
            rows.append(row)

    print(*report.summary_of(arguments.suite, rows, libraries, rates), sep="\n")
    wrong = [row for row in rows if not row.agrees(OURS)]
    if wrong:
        sys.exit(f"{OURS} disagrees with stock JAX in a wider type: {wrong}")
    if arguments.write:
        print(f"Wrote {report.write(arguments.suite, rows, libraries, rates)}")


if __name__ == "__main__":
    main()
