"""A case for each path through the CPU's pools and reductions, with the facts that identify it.

`docs/design/cpu.md` explains the words. `_native.plan_cpu` gives the facts.
"""

from typing import NamedTuple

import numpy as np

from baracuda_jax import _native
from tests.support.cpu_plans import SEVERAL
from tests.support.geometry import Adaptive, Fractional, Geometry

cubic = Geometry.cubic
LAST = {"channels_last": True}


class Pool(NamedTuple):
    shape: tuple
    geometry: object
    forward: dict
    backward: dict  # by op


def pool(shape, geometry, *, avg=None, max=None, **forward):
    """`avg` and `max` are facts about the gradients of those ops."""
    return Pool(shape, geometry, forward, {"avg": avg, "max": max})


def planar(window, stride, padding, dilation=(1, 1), **flags):
    return Geometry(window, stride, tuple((each, each) for each in padding), dilation, **flags)


def fractional(shape, output_size, **facts):
    samples = np.random.default_rng(0).random((shape[-1], 2), np.float32)
    return pool(shape, Fractional((2, 2), output_size, samples, **LAST), **facts)


DIRECT = {"row_method": "direct"}
GROUPS = {"row_method": "sliding", "groups_taps": True}
SCAN = {"row_method": "sliding", "scans": True}
TREE = {"row_method": "tree"}
WHOLE = {"row_method": "whole"}
DOWN = {"slides_down": True}
SLICES = {"slices": SEVERAL}
PACKED = {"layout": "small groups"}

POOLS = {
    "bands of short rows": pool(
        (3, 150, 21), cubic(2, 3, 1, 1), bands=SEVERAL, rows_at_once=SEVERAL, **DIRECT
    ),
    "segments of long rows": pool(
        (2, 5, 150, 40), cubic(2, 3, 2, 1, ceil_mode=True, **LAST), segments=SEVERAL, **DIRECT
    ),
    "few taps that slide, gathered": pool(
        (2, 9, 200, 3),
        cubic(2, 5, 3, 2, **LAST),
        row_method="sliding",
        groups_taps=False,
        scans=False,
        gathers=_native.cpu_instruction_set()
        != "baseline",  # whose vectors are too narrow to need it
    ),
    "taps in groups": pool((3, 500), cubic(1, 23, 1, 11), scans=False, avg=GROUPS, **GROUPS),
    "groups, then a scan": pool((3000,), cubic(1, 229, 1, 100), avg=GROUPS | SCAN, **GROUPS | SCAN),
    "a scan of uneven pixels": pool((90, 37), cubic(1, 13, 1, 6, **LAST), avg=SCAN, **SCAN),
    "a dilated scan": pool((2, 1500), cubic(1, 11, 1, 30, 41), avg=SCAN, **SCAN),
    "a scan with a stride": pool((700, 5), cubic(1, 101, 3, 7, **LAST), avg=SCAN, **SCAN),
    "sliding down": pool((70, 300), planar((15, 3), (1, 1), (7, 1)), avg=DOWN, **DOWN),
    "sliding down with a stride": pool((140, 300), planar((31, 2), (3, 2), (33, 0)), **DOWN),
    "sliding down in phases": pool(
        (90, 260), planar((12, 1), (1, 1), (9, 0), (3, 1)), phases=3, avg={"phases": 3}, **DOWN
    ),
    "sliding down a volume": pool(
        (4, 30, 260), Geometry((2, 12, 2), (1,) * 3, ((1, 1),) * 3, (1,) * 3), **DOWN
    ),
    "sliding past a band": pool(
        (420, 17), planar((150, 1), (1, 1), (20, 0)), bands=SEVERAL, **DOWN
    ),
    "rows with a stride and a dilation": pool(
        (60, 40), planar((5, 2), (4, 1), (7, 0), (6, 1)), kernel="lines", slides_down=False
    ),
    "slices of channels": pool((5, 4, 9000), cubic(2, 3, 1, 1, **LAST), avg=SLICES, **SLICES),
    "slices of a tile": pool(
        (2, 3, 17_000), cubic(2, 2, 1, **LAST), max={"kernel": "tiles", **SLICES}, **SLICES
    ),
    "slices that slide": pool(
        (16, 30, 700), planar((9, 9), (1, 1), (0, 0), **LAST), **SLICES, **DOWN, **SCAN
    ),
    "whole windows": pool((2, 8, 28, 144), cubic(2, 3, 3, 1, ceil_mode=True, **LAST), **WHOLE),
    "whole windows of a volume, some of them empty": pool(
        (5, 4, 51, 128),
        Geometry((2, 1, 3), (2, 2, 4), ((0, 1), (2, 0), (6, 2)), (1, 1, 2), **LAST),
        **WHOLE,
    ),
    "whole adaptive windows": pool((2, 1030, 80), Adaptive((67,), **LAST), **WHOLE),
    "rows too short for whole windows": pool((3, 4, 4, 128), cubic(2, 2, 2, **LAST), **DIRECT),
    "pixels too narrow for whole windows": pool((4, 80, 64), cubic(2, 2, 2, **LAST), **DIRECT),
    "too much overlap for whole windows": pool((5, 30, 128), cubic(2, 3, 2, 1, **LAST), **DIRECT),
    "taps that are transposed": pool((2, 70, 301), cubic(2, 7, 6, 3), gathers=True, **DIRECT),
    "adaptive taps that are transposed": pool((3, 5003), Adaptive((700,)), gathers=True, **DIRECT),
    "short rows, joined": pool((9, 13, 101), cubic(1, 3, 2, 1), rows_at_once=SEVERAL, **DIRECT),
    "several chunks of taps": pool(
        (3, 5010), planar((2, 5000), (1, 1), (1, 3)), chunks=SEVERAL, avg={"chunks": SEVERAL}
    ),
    "windows as trees": pool((2, 2500, 3), cubic(1, 1001, 1000, 200, **LAST), **TREE),
    "adaptive windows as trees": pool((2, 5002), Adaptive((3,)), **TREE),
    "pieces of rows": pool((601, 701), Adaptive((1, 2)), pieces=SEVERAL, cut_axis="h"),
    "pieces of planes": pool((301, 9, 201), Adaptive((1, 1, 2)), pieces=SEVERAL, cut_axis="d"),
    "pieces of one row": pool((700_001,), Adaptive((2,)), pieces=SEVERAL, cut_axis="w"),
    "many windows on an element": pool(
        (3, 2, 40), Adaptive((4, 2001), **LAST), kernel="lines", avg={"chunks": SEVERAL}
    ),
    "sparse tiles": pool(
        (3, 38, 50, 40),
        Adaptive((7, 7), **LAST),
        kernel="lines",
        max={"may_be_sparse": True, "tiles": SEVERAL},
    ),
    "packed planes": pool(
        (70, 9, 9), cubic(2, 3, 2, 1), avg=PACKED, max=PACKED, groups=SEVERAL, **PACKED
    ),
    "fractional, small planes": fractional((9, 11, 19), (4, 5), groups=SEVERAL, **PACKED),
    "fractional, large planes": fractional((520, 510, 2), (90, 80), layout="large groups"),
    "global, short rows": pool((600, 5, 5), Adaptive((1, 1)), kernel="reduce", layout="transposed"),
    "global, grouped rows": pool(
        (603, 11, 11), Adaptive((1, 1)), kernel="reduce", groups_rows=True
    ),
    "global, one long row": pool((300_001,), Adaptive((1,)), layout="split", pieces=SEVERAL),
    "global, wide pixels": pool(
        (2, 7, 7, 2100), Adaptive((1, 1), **LAST), layout="columns", groups=range(3, 100)
    ),
}


def ops_of(case):
    return ["max"] if isinstance(case.geometry, Fractional) else ["max", "avg"]


class Reduction(NamedTuple):
    shape: tuple
    axes: tuple
    forward: dict
    backward: dict


def reduction(shape, axes, *, is_uniform=False, **forward):
    return Reduction(shape, axes, forward, {"is_uniform": is_uniform})


REDUCTIONS = {
    "transposed rows": reduction((531, 27), (1,), layout="transposed", groups=SEVERAL),
    "grouped rows": reduction(
        (37, 277), (1,), groups_rows=True, lanes_per_output=16, is_uniform=True
    ),
    "grouped rows in 32 lanes": reduction(
        (19, 1031), (1,), groups_rows=True, lanes_per_output=32, is_uniform=True
    ),
    "few, long columns": reduction((301, 5), (0,), layout="split", group_width=5),
    "short columns": reduction((3, 7, 4208), (1,), layout="columns", blocks=1),
    "groups of columns": reduction((41, 4200), (0,), layout="columns", groups=SEVERAL, pieces=1),
    "pieces of columns": reduction((1100, 300), (0,), layout="columns", pieces=SEVERAL),
    "long runs on lines": reduction(
        (11, 3, 17_000), (0, 2), layout="split", matrices=11, is_uniform=True
    ),
    "grouped runs on lines": reduction(
        (19, 70, 289), (0, 2), groups_rows=True, matrices=19, is_uniform=True
    ),
    "transposed runs on lines": reduction((11, 70, 29), (0, 2), layout="transposed", matrices=11),
    "folded runs": reduction((139, 83, 29), (0, 2), layout="folded", groups=SEVERAL, blocks=2),
    "folded runs of 2": reduction((3, 2, 17, 5, 2), (0, 2, 4), layout="folded", matrices=3),
    "rows of 3": reduction((1031, 3), (1,), layout="transposed"),
}
