"""A case for each way through the GPU's pooling kernels."""

from typing import NamedTuple

from tests.support.compare import public_function
from tests.support.geometry import Adaptive, Geometry

cubic = Geometry.cubic
LAST = {"channels_last": True}


class Path(NamedTuple):
    """`forward` and `backward` are facts of the kernels that training launches."""

    op: str
    shape: tuple
    geometry: object
    forward: dict
    backward: dict
    dtype: str = "bfloat16"
    extra: dict = {}  # noqa: RUF012

    @property
    def function(self):
        return public_function(self.op, self.geometry, **self.extra)


def above(bound):
    return lambda value: value > bound


def same(*window, stride=1, dilation=1, **flags):
    padding = tuple((dilation * ((k - 1) // 2), dilation * (k // 2)) for k in window)
    return Geometry(window, (stride,) * len(window), padding, (dilation,) * len(window), **flags)


def kernel(name):
    return lambda **facts: {"kernel": name, **facts}


sliding, routing = kernel("sliding"), kernel("backward_routing")
scattering = kernel("backward_scattering")
tiled, tiled_back = kernel("forward_tiled"), kernel("backward_tiled")
direct, direct_back = kernel("forward_direct"), kernel("backward_direct")
SOME = above(0)
SEVERAL = above(1)

PATHS = {
    "tiles of channel vectors": Path(
        "max",
        (2, 9, 9, 16),
        same(3, 3, stride=2, **LAST),
        tiled(WholePixels=0, InputChunk=8),
        tiled_back(WholePixels=0, StagesResults=0),
    ),
    "tiles of aligned rows": Path(
        "max",
        (3, 11, 32),
        same(3, 3),
        tiled(TileColumns=8, StagesResults=0),
        tiled_back(TileColumns=8, StagesResults=0),
    ),
    "tiles staged in both passes": Path(
        "max",
        (70, 13, 29),
        same(2, 3),
        tiled(StagedInputs=0, StagesResults=1, blocks=SEVERAL),
        tiled_back(StagesResults=1, blocks=SEVERAL),
    ),
    "tiles staged along one long row": Path(
        "avg",
        (2, 3001, 3),
        same(3, stride=2, **LAST),
        tiled(StagesResults=1, TileChannels=3),
        tiled_back(StagesResults=1, blocks=SEVERAL),
    ),
    "tiles of rows too long to stage": Path(
        "avg",
        (1, 5, 4501),
        same(3, 3, stride=2),
        tiled(StagesResults=0, InputChunk=1),
        tiled_back(StagesResults=0, InputChunk=1, TileColumns=1),
    ),
    "staged norms": Path(
        "lp", (40, 15, 24), cubic(2, 3, 2), tiled(StagesResults=1, InputChunk=8), tiled_back()
    ),
    "tiny planes, read flat": Path(
        "max",
        (500, 7, 7),
        same(3, 3, stride=2),
        tiled(StagedInputs=SOME, TileColumns=4, blocks=above(3)),
        tiled_back(StagedInputs=0),
    ),
    "tiny planes of several tiles, read flat in pairs": Path(
        "avg",
        (130, 15, 14),
        cubic(2, 2, 2),
        tiled(StagedInputs=SOME, InputChunk=2, blocks=above(3)),
        tiled_back(),
    ),
    "tiny volumes of norms, read flat": Path(
        "lp",
        (90, 5, 3, 5, 3),
        cubic(3, 2, 1, **LAST),
        tiled(StagedInputs=SOME, TileChannels=3, blocks=above(3)),
        tiled_back(),
    ),
    "several small planes in a block": Path(
        "max",
        (7, 22, 20),
        same(9, 9),
        sliding(tasks=SEVERAL, Cell="u32", StoresInOrder=1),
        routing(tasks=SEVERAL, segments=1),
    ),
    "small odd planes, written flat": Path(
        "max",
        (9, 13, 15),
        same(5, 5),
        sliding(gathered_bytes=SOME, blocks=SEVERAL),
        sliding(gathered_bytes=SOME),
    ),
    "small odd planes of averages": Path(
        "avg",
        (5, 35, 35),
        same(3, 3),
        sliding(gathered_bytes=SOME, rows=35),
        sliding(gathered_bytes=SOME, blocks=SEVERAL),
    ),
    "wide pixels in parts": Path(
        "max",
        (2, 14, 30, 80),
        same(5, 5, **LAST),
        sliding(result_pitch=0, channels=48, columns=8),
        scattering(channels=2, columns=10),
    ),
    "pixels that are not whole sectors": Path(
        "avg",
        (14, 20, 100),
        same(3, 4, **LAST),
        sliding(channels=100, result_pitch=SOME),
        sliding(channels=100),
    ),
    "such pixels of words": Path(
        "avg",
        (9, 20, 85),
        same(3, 4, **LAST),
        sliding(channels=85, result_pitch=SOME),
        sliding(channels=85),
        "float32",
    ),
    "such pixels in tiles": Path("avg", (9, 7, 100), same(3, 3, **LAST), tiled(), tiled_back()),
    "single halves in tall bands": Path(
        "avg",
        (39, 11, 67),
        same(3, 3, **LAST),
        sliding(rows=20, result_pitch=0),
        sliding(rows=20),
    ),
    "odd channels in parts": Path(
        "max",
        (9, 11, 131),
        same(5, 5, **LAST),
        sliding(SourceVector=1, result_pitch=0),
        scattering(channels=1),
    ),
    "three channels in several tasks": Path(
        "avg",
        (26, 700, 3),
        same(4, 11, **LAST),
        sliding(first_loaded=-1, columns=SEVERAL, SourceVector=2),
        sliding(lanes_along_rows=1),
    ),
    "keys of float32": Path(
        "max", (2, 30, 45), same(7, 9), sliding(Cell="i64"), routing(segments=SEVERAL), "float32"
    ),
    "keys of float16": Path(
        "min",
        (30, 20, 16),
        same(7, 7, **LAST),
        sliding(Cell="u32"),
        scattering(),
        "float16",
    ),
    "positions past a short key": Path(
        "max", (40, 30), same(175, 175), sliding(Cell="i64"), routing(), "float16"
    ),
    "keys of bytes": Path("max", (2, 30, 45), same(7, 7), sliding(), None, "int8"),
    "sums of float64": Path(
        "avg", (2, 30, 45), same(7, 7), sliding(Cell="double"), sliding(Cell="double"), "float64"
    ),
    "sums of integers": Path(
        "avg", (30, 45, 8), same(7, 7, **LAST), sliding(Cell="i64"), None, "int32"
    ),
    "tall windows keep their rows": Path(
        "avg", (150, 24), same(31, 3), sliding(BandTotals=0, blocks=SEVERAL), sliding(BandTotals=0)
    ),
    "taller windows keep totals": Path(
        "max", (130, 24), same(47, 3), sliding(BandTotals=SEVERAL), routing(blocks=SEVERAL)
    ),
    "totals along both axes": Path(
        "avg",
        (24, 60, 8),
        same(21, 41, **LAST),
        sliding(BandTotals=SOME, totals=SOME),
        sliding(BandTotals=SOME, totals=SOME),
        "float32",
    ),
    "one row, with totals": Path(
        "max",
        (2, 9000),
        same(101),
        sliding(rows=1, totals=SEVERAL, run=1, blocks=above(2)),
        routing(rows=1, segments=above(100)),
    ),
    "one row, with totals of totals": Path(
        "avg", (4300,), same(701), sliding(run=SEVERAL), sliding(run=SEVERAL), "float32"
    ),
    "one row of wide pixels": Path(
        "max",
        (700, 16),
        same(255, **LAST),
        sliding(rows=1, SourceVector=8, result_pitch=0),
        routing(rows=1, ResultVector=8),
    ),
    "a lone block": Path(
        "avg",
        (12, 170, 16),
        same(2, 63, **LAST),
        sliding(BlockThreads=above(640)),
        sliding(BlockThreads=above(640)),
    ),
    "columns as channels": Path(
        "max",
        (2, 90, 24),
        Geometry((15, 1), (1, 1), ((7, 7), (0, 0)), (1, 1)),
        sliding(Channels=24, rows=1),
        routing(Channels=24, rows=1),
    ),
    "strides": Path(
        "max",
        (2, 50, 700),
        same(11, 11, stride=3),
        sliding(SourceVector=2, ResultVector=1, columns=SEVERAL),
        routing(),
    ),
    "strided averages": Path(
        "avg", (2, 9001), same(100, stride=7), sliding(), sliding(SourceVector=1, blocks=above(2))
    ),
    "dilation": Path("max", (2, 33, 47, 2), same(8, 5, dilation=3, **LAST), sliding(), routing()),
    "stride and dilation": Path(
        "max", (2, 40, 47), same(9, 9, stride=2, dilation=2), sliding(), direct_back(UnrollsRows=0)
    ),
    "empty windows": Path(
        "max", (2, 20, 30), cubic(2, 8, 1, 10), sliding(HasEmptyWindows=1), routing()
    ),
    "NaN as padding": Path(
        "abs_max", (2, 20, 30), same(2, 8), sliding(), routing(), extra={"propagate_nan": False}
    ),
    "NaN as padding, in a short window": Path(
        "min", (2, 20, 30), same(4, 4), sliding(), sliding(), extra={"propagate_nan": False}
    ),
    "NaN as padding, in one row": Path(
        "abs_max",
        (2, 300),
        same(11),
        sliding(rows=1),
        routing(rows=1),
        extra={"propagate_nan": False},
    ),
    "squares": Path("sum_squares", (2, 20, 30), same(5, 5), sliding(), sliding(Forward=0)),
    "volumes": Path("avg", (2, 7, 14, 9, 16), same(3, 3, 3, **LAST), sliding(), sliding()),
    "the tallest plane that is written flat": Path(
        "avg", (2, 64, 64), Geometry((3, 6), (1, 1), ((1, 1),) * 2, (1, 1)), sliding(rows=64), {}
    ),
    "maxima of volumes": Path("max", (2, 7, 14, 10), same(5, 5, 5), sliding(), sliding()),
    "winners of float64": Path("max", (2, 20, 30), same(9, 9), direct(), routing(), "float64"),
    "pairs of halves": Path(
        "min", (2, 30, 20, 34), same(9, 9, **LAST), sliding(Paired="BFloat16", Channels=17), None
    ),
    "pairs of magnitudes, in one row": Path(
        "abs_max", (300, 6), same(21, **LAST), sliding(Paired="Float16", rows=1), None, "float16"
    ),
    "short windows route in two steps": Path(
        "max", (2, 70, 90), same(5, 7), sliding(StoresInOrder=0), sliding(results_in_cell=2)
    ),
    "short windows with stride and dilation": Path(
        "abs_max", (40, 47, 2), same(7, 7, stride=2, dilation=3, **LAST), sliding(), sliding()
    ),
    "winners of wide pixels with a stride": Path(
        "abs_max",
        (3, 90, 41, 8),
        Geometry((7, 7), (2, 1), ((3, 3), (3, 2)), (1, 1), **LAST),
        sliding(),
        scattering(channels=1, blocks=SEVERAL),
        "float32",
    ),
    "winners of wide, dilated pixels": Path(
        "max", (31, 50, 16), same(3, 5, dilation=3, **LAST), sliding(), scattering(channels=2)
    ),
    "empty windows of wide pixels": Path(
        "max", (9, 11, 16), cubic(2, 5, 1, 7, **LAST), sliding(HasEmptyWindows=1), scattering()
    ),
    "pairs of channels are routed": Path(
        "max", (24, 45, 16), same(9, 13, **LAST), sliding(), routing(lanes=2, segments=SEVERAL)
    ),
    "divisors inside a tall plane": Path(
        "avg", (150, 20), same(5, 3), sliding(Forward=1), sliding(Forward=0), "float32"
    ),
    "sliding norms": Path("lp", (2, 20, 30), cubic(2, 7, 1), sliding(), sliding(Forward=0)),
    "sliding norms of wide pixels": Path(
        "lp", (5, 9, 11, 8), cubic(3, 3, 1, **LAST), sliding(), sliding(), "float32", {"p": 3}
    ),
    "a global average's gradient": Path(
        "avg", (5, 7, 7), Adaptive((1, 1)), direct(), kernel("backward_rows")()
    ),
    "a global average's gradient, channels last": Path(
        "avg", (2, 9, 7, 24), Adaptive((1, 1), **LAST), direct(), kernel("backward_columns")()
    ),
    "whole columns in registers": Path(
        "avg",
        (3, 65, 65),
        Adaptive((6, 6)),
        direct(StagedSamples=SOME),
        direct_back(UnrollsRows=1, ColumnWindows=2),
    ),
    "whole columns of wide pixels": Path(
        "avg",
        (33, 9, 72),
        Adaptive((4, 2), **LAST),
        direct(Vector=8),
        direct_back(UnrollsRows=1, Vector=2),
    ),
    "whole columns of winners": Path(
        "max", (7, 38, 50), Adaptive((7, 7)), direct(Team=1), direct_back(UnrollsRows=1)
    ),
    "runs along a row, in pieces": Path(
        "max", (2, 264, 300), Adaptive((1, 1)), direct(Run=8, Pieces=SEVERAL), direct_back()
    ),
    "runs of whole pixels": Path(
        "max",
        (2, 40, 104, 3),
        Geometry((13, 24), (13, 24), ((3, 0), (8, 8)), (1, 1), **LAST),
        direct(Run=8, Vector=3, InputChunk=8),
        direct_back(),
    ),
    "short runs of sums": Path(
        "avg",
        (90, 198, 3),
        cubic(2, 18, 18, **LAST),
        direct(Run=2, Vector=3, InputChunk=2),
        direct_back(),
        "float32",
    ),
    "runs of norms": Path(
        "lp", (3, 4000), cubic(1, 400, 400), direct(Run=8, Team=SEVERAL), direct_back()
    ),
    "runs of bytes": Path("min", (3, 64, 96), cubic(2, 32, 32), direct(Run=16), None, "int8"),
    "strips of columns": Path(
        "max",
        (2, 150, 31),
        Adaptive((11, 40)),
        direct(),
        direct_back(UnrollsRows=0, ColumnWindows=0),
    ),
}
