"""A case for each way through the CPU kernels."""

from tests.support.geometry import Adaptive, Geometry

cubic = Geometry.cubic
LAST = {"channels_last": True}


def planar(window, stride, padding, dilation=(1, 1), **flags):
    return Geometry(window, stride, tuple((each, each) for each in padding), dilation, **flags)


POOLS = {
    "bands of short rows": ((3, 150, 21), cubic(2, 3, 1, 1)),
    "segments of long rows": ((2, 5, 150, 40), cubic(2, 3, 2, 1, ceil_mode=True, **LAST)),
    "few taps, picked out": ((2, 9, 200, 3), cubic(2, 5, 3, 2, **LAST)),
    "taps in groups": ((3, 500), cubic(1, 23, 1, 11)),
    "groups, then a scan": ((3000,), cubic(1, 229, 1, 100)),
    "a scan of uneven pixels": ((90, 37), cubic(1, 13, 1, 6, **LAST)),
    "a dilated scan": ((2, 1500), cubic(1, 11, 1, 30, 41)),
    "a scan with a stride": ((700, 5), cubic(1, 101, 3, 7, **LAST)),
    "sliding down": ((70, 300), planar((15, 3), (1, 1), (7, 1))),
    "sliding down with a stride": ((140, 300), planar((31, 2), (3, 2), (33, 0))),
    "sliding down in phases": ((90, 260), planar((12, 1), (1, 1), (9, 0), (3, 1))),
    "sliding down a volume": (
        (4, 30, 260),
        Geometry((2, 12, 2), (1,) * 3, ((1, 1),) * 3, (1,) * 3),
    ),
    "sliding past a band": ((420, 17), planar((150, 1), (1, 1), (20, 0))),
    "rows with a stride and a dilation": ((60, 40), planar((5, 2), (4, 1), (7, 0), (6, 1))),
    "slices of channels": ((5, 4, 9000), cubic(2, 3, 1, 1, **LAST)),
    "slices that slide": ((16, 30, 700), planar((9, 9), (1, 1), (0, 0), **LAST)),
    "several steps of taps": ((3, 5010), planar((2, 5000), (1, 1), (1, 3))),
    "folded windows": ((2, 2500, 3), cubic(1, 1001, 1000, 200, **LAST)),
    "folded adaptive windows": ((2, 3001), Adaptive((3,))),
    "pieces of rows": ((601, 701), Adaptive((1, 2))),
    "pieces of planes": ((301, 9, 201), Adaptive((1, 1, 2))),
    "pieces of one row": ((700_001,), Adaptive((2,))),
    "many windows on an element": ((3, 2, 40), Adaptive((4, 2001), **LAST)),
    "sparse tiles": ((3, 38, 50, 40), Adaptive((7, 7), **LAST)),
    "packed planes": ((70, 9, 9), cubic(2, 3, 2, 1)),
    "global, short rows": ((600, 7, 7), Adaptive((1, 1))),
    "global, one long row": ((300_001,), Adaptive((1,))),
    "global, wide pixels": ((2, 7, 7, 2100), Adaptive((1, 1), **LAST)),
}

REDUCTIONS = {
    "turned rows": ((531, 27), (1,)),
    "grouped rows": ((37, 197), (1,)),
    "grouped rows, twice folded": ((19, 1031), (1,)),
    "pages of columns": ((41, 4200), (0,)),
    "pieces of columns": ((1100, 300), (0,)),
    "long runs on lines": ((11, 3, 17_000), (0, 2)),
    "turned runs on lines": ((19, 70, 49), (0, 2)),
}
