"""Estimates how long some work takes in our kernels and in XLA's, and chooses between them.

`pool_work.py` counts the work of a pool, `regions/work.py` that of a region, and
`scatters_and_scans.py` that of the rest.
"""

import operator
from collections.abc import Iterable
from typing import Literal, NamedTuple


class Work(NamedTuple):
    """Operations and functions are counted once for each element."""

    kernels: float = 0
    bytes: float = 0
    operations: float = 0
    functions: float = 0  # such as `exp`
    scalar_functions: float = 0
    half_operations: float = 0  # those of `operations` that XLA rounds to a half type
    runs: float = 0  # how often an operation starts on a new run of neighbouring elements
    totals: float = 0
    in_columns: float = 0  # elements that are reduced along an axis other than the last

    repeated_taps: float = 0  # those that read an element which another tap has read
    half_taps: float = 0  # those that XLA converts from a half type
    zero_taps: float = 0  # those of a strided gradient, which XLA runs over zeros too
    overlapped: float = 0  # elements that lie in several windows
    lines: float = 0  # along the last pooled axis, or a scanned one

    scanned: float = 0  # elements
    scattered: float = 0
    collisions: float = 0  # atomic updates of bfloat16, each as often as it meets another
    sorted_rows: float = 0  # rows of a scatter, which we sort
    segments: float = 0

    narrow_moves: float = 0  # loads and stores of less than a vector
    narrow_lines: float = 0  # those of a reduction of a few columns
    odd_masks: float = 0  # elements of masks that XLA stores for us, in rows that fill no vector


def total(parts: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*parts, strict=True)))


Subject = Literal["pool", "region", "region in training", "scan or scatter"]


class Margin(NamedTuple):
    """What our kernels must be expected to gain. It covers the model's error."""

    nanoseconds: float
    ratio: float


class Speeds(NamedTuple):
    """`ours` and `xla` give the nanoseconds for a unit of each kind of work.

    Training has a lower margin, because the arrays that XLA would keep between the passes are not
    counted.
    """

    ours: Work
    xla: Work
    margins: dict[Subject, Margin]


# docs/design/accelerate.md says how these were fitted, and on what.
_SPEEDS = {
    "cpu": Speeds(
        Work(6000, 0.014, 0.09, 0.27, 1.3, 0, 0.25, 0.9, 0.08, 0, 0, 0, 0.002, 0.08)._replace(
            scanned=0.6, scattered=0.05, sorted_rows=6, segments=10
        ),
        Work(4000, 0.014, 0.06, 0.13, 1.3, 0.19, 0.5, 3.4, 0.04, 0.029, 0.2, 0.0035, 0.38)._replace(
            scanned=3, scattered=0.06, sorted_rows=1.5
        ),
        {
            "pool": Margin(5000, 1.55),
            "region": Margin(500_000, 1.7),
            "region in training": Margin(500_000, 1.3),
            "scan or scatter": Margin(40_000, 1.3),
        },
    ),
    "cuda": Speeds(
        Work(5000, 25e-5, 15e-6, 1e-5, 24e-4, 0, 0, 0.002, 5e-5, 0, 0, 0, 27e-4, 0.067)._replace(
            scanned=4e-4, sorted_rows=0.04, segments=0.05, narrow_moves=2e-4, odd_masks=0.003
        ),
        Work(
            2500, 22e-5, 5e-5, 2e-5, 13e-4, 2e-5, 8e-5, 0.001, 35e-5, 27e-5, 3e-4, 26e-5, 13e-4, 0
        )._replace(scanned=45e-4, collisions=8e-3, narrow_lines=0.003),
        {
            "pool": Margin(0, 1.1),
            "region": Margin(3000, 1.15),
            "region in training": Margin(3000, 1.05),
            "scan or scatter": Margin(40_000, 1.3),
        },
    ),
}


def is_faster(platform: str, subject: Subject, ours: Work, xla: Work) -> bool:
    speeds = _SPEEDS[platform]
    after = sum(map(operator.mul, ours, speeds.ours))
    before = sum(map(operator.mul, xla, speeds.xla))
    gain, ratio = speeds.margins[subject]
    return bool(before >= max(after + gain, after * ratio))
