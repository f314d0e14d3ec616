"""A case for each way through the GPU's reduction kernels."""

from typing import NamedTuple


def several(count):
    return count > 1


class Path(NamedTuple):
    shape: tuple
    axes: tuple
    forward: dict  # facts of the first kernel of inference, for a variance
    backward: str
    dtype: str = "bfloat16"


def rows(**facts):
    return {"kernel": "reduce_rows", **facts}


def columns(**facts):
    return {"kernel": "reduce_columns", **facts}


PATHS = {
    "single elements": Path((1031, 1), (1,), rows(Vector=1, Tasks=several), "rows"),
    "tiny rows": Path((1031, 3), (1,), rows(Vector=3, Aligned=2, Tasks=several), "rows"),
    "a thread for a row": Path((301, 24), (1,), rows(Team=1, Aligned=16), "rows"),
    "rows of pairs of words": Path(
        (301, 46), (1,), rows(Aligned=8, Team=several), "rows", "float32"
    ),
    "odd rows": Path((37, 1001), (1,), rows(Aligned=2, Overhangs=1), "rows"),
    "odd rows of words": Path(
        (5, 9001), (1,), rows(Aligned=4, Team=lambda n: n > 32), "rows", "float32"
    ),
    "long rows": Path((3, 300_001), (1,), rows(Pieces=several, Team=32), "rows", "float16"),
    "very long rows": Path((1, 1_100_000), (1,), rows(Pieces=several, Team=64), "rows", "float16"),
    "unrolled further": Path((9, 4072), (1,), rows(Unroll=8, Pieces=1), "rows"),
    "long rows of doubles": Path((2, 100_001), (1,), rows(Pieces=several), "rows", "float64"),
    "several runs": Path((40, 3, 4096), (0, 2), rows(Pieces=several, Overhangs=0), "rows"),
    "several odd runs": Path((2, 9, 5, 7, 3, 67), (1, 3, 5), rows(Overhangs=1), "rows", "float32"),
    "few lines": Path((2, 5, 1000), (0,), columns(Mergers=0), "columns"),
    "few odd lines": Path((3, 3, 1001), (1,), columns(Down=1, Mergers=1, Aligned=2), "columns"),
    "small samples": Path((301, 5, 6), (1,), columns(Teams=several), "columns", "float32"),
    "deep teams": Path((3, 333, 264), (1,), columns(Down=several, Pieces=1), "columns"),
    "long columns": Path(
        (9001, 41), (0,), columns(Pieces=several, Overhangs=1), "columns", "float32"
    ),
    "narrow columns": Path((2, 100_003, 3), (1,), columns(Across=1, Mergers=32), "columns"),
    "columns of doubles": Path((700, 35), (0,), columns(Vector=2), "columns", "float64"),
    "short runs": Path((77, 21, 7, 7), (0, 2, 3), columns(Mergers=several), "columns"),
    "short whole runs": Path((2, 90, 12, 16), (1, 3), columns(), "rows"),
    "interleaved axes": Path((2, 5, 3, 7, 2, 9, 4), (1, 3, 5), columns(), "columns", "float16"),
}
