"""Times whole int8 networks with packed weights, and checks every logit against ONNX Runtime."""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.contenders import Contender
from benchmarks.int8.networks import NETWORKS, draw_images, float_model
from benchmarks.int8.runtime import in_onnx_runtime, quantised_model
from benchmarks.int8.stock import in_bfloat16
from benchmarks.measure import ON_CPU, ONNX, OURS, STOCK, seconds_in_a_loop, seconds_with_pauses
from benchmarks.report import table, write_page
from examples.run_onnx_model import translate

PEER = ONNX if ON_CPU else f"{STOCK} in bfloat16"
LAYOUTS = "last", "first"
TURNS = 5


class Row(NamedTuple):
    network: str
    batch: int
    layout: str
    ours: float  # seconds
    peer: float
    equal_logits: int
    logits: int


def measure(
    network: str, size: int, batches: Sequence[int], layouts: Sequence[str]
) -> Iterator[Row]:
    model = quantised_model(network, size)
    oracle = in_onnx_runtime(model)
    in_jax = {each: translate(model, channels_last=each == "last") for each in layouts}
    if not ON_CPU:
        in_jax[PEER] = in_bfloat16(float_model(network, size))
    for batch in batches:
        images = draw_images(batch, size)
        expected, on_device = oracle(images), jax.device_put(images)
        contenders = {
            name: Contender(partial(run, parameters, on_device))
            for name, (run, parameters) in in_jax.items()
        }
        if ON_CPU:
            contenders[PEER] = Contender(partial(oracle, images), wait=lambda _: None)
        logits = {name: np.asarray(each.call()) for name, each in contenders.items()}
        seconds = (
            seconds_with_pauses(contenders, TURNS) if ON_CPU else seconds_in_a_loop(contenders)
        )
        for layout in layouts:
            equal = int(np.sum(logits[layout] == expected))
            yield Row(network, batch, layout, seconds[layout], seconds[PEER], equal, expected.size)


def page(rows: Sequence[Row], size: int) -> list[str]:
    ratios = [row.ours / row.peer for row in rows]
    header = ["Network", "Channels", "Batch", f"{OURS}, ms", f"{PEER}, ms", "Ratio", "Equal logits"]
    cells = [
        [
            *(row.network, row.layout, str(row.batch)),
            *(f"{row.ours * 1e3:.2f}", f"{row.peer * 1e3:.2f}", f"{ratio:.2f}"),
            f"{row.equal_logits:,} of {row.logits:,}",
        ]
        for row, ratio in zip(rows, ratios, strict=True)
    ]
    return [
        "",
        f"{ONNX} quantised each network to uint8 activations and 7-bit weights, with a scale for",
        f"each channel. A call goes from f32 images of 3 x {size} x {size} to f32 logits, and our",
        f"weights are packed. The last column compares our logits with those of {ONNX} on the CPU.",
        "",
        f"The ratio is our time over that of {PEER}.",
        f"Its geometric mean is {statistics.geometric_mean(ratios):.2f}, "
        f"and the worst is {max(ratios):.2f}.",
        "",
        *table(header, cells, 2),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.int8", description=__doc__)
    parser.add_argument("--network", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS, help="of channels")
    parser.add_argument("--size", type=int, default=224, help="of an image's side")
    parser.add_argument("--write", action="store_true", help="rewrite its page")
    arguments = parser.parse_args()
    rows = [
        row
        for network in arguments.network
        for row in measure(network, arguments.size, arguments.batch, arguments.layout)
    ]
    lines = page(rows, arguments.size)
    print(*lines, sep="\n")
    if any(row.equal_logits < row.logits for row in rows):
        raise SystemExit(f"{OURS} disagrees with {ONNX}")
    if arguments.write:
        write_page("int8-networks", "int8 networks", lines, f", {ONNX} {version('onnxruntime')}")


if __name__ == "__main__":
    main()
