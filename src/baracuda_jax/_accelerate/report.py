"""What `accelerate` tells its caller about each window reduction and region."""

import collections
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from jax.extend.core import JaxprEqn

from baracuda_jax._accelerate import pool_work
from baracuda_jax._accelerate.matching import Match
from baracuda_jax._accelerate.placeholder import Placeholder
from baracuda_jax._core.arguments import FLOAT_TYPES
from baracuda_jax._core.source_lines import users_line

Verdict = Literal["replaced", "replaced under grad", "folded", "padded", "left"]

SMALL = "it is small"  # the reason for so many regions that a summary only counts them


def _amount(count: int) -> str:
    unit, name = (1e6, "MB") if abs(count) >= 1e6 else (1e3, "kB")
    return f"{count / unit:,.1f} {name}"


class Decision(NamedTuple):
    """What `accelerate` does with one window reduction or region, on JAX's default platform.

    Attributes:
      verdict: `"replaced"` by a kernel; `"replaced under grad"`, so only if it is differentiated;
        `"folded"`, for a sum of a constant, which is computed in closed form; `"padded"`, for a
        product with a long, odd axis; or `"left"` to XLA.
      reason: why it is left to XLA. It is empty for the other verdicts.
      op: `"max"`, `"min"`, `"sum"` or `"other"` for a window, `"region"` for reductions or a
        pool with their elementwise neighbours, `"segments"` for a scatter of rows, `"scan"`, or
        `"product"`.
      is_gradient: whether it belongs to a backward pass.
      shape: that of the pool's input, or the largest at a region's reductions or a product.
      dtype: the dtype of that array.
      window: the window's size along every axis. A region's is empty.
      source: the file, line and function that it was traced from.
      bytes_saved: an estimate of how much less is read and written than XLA would.
    """

    verdict: Verdict
    reason: str
    op: str
    is_gradient: bool
    shape: tuple[int, ...]
    dtype: str
    window: tuple[int, ...]
    source: str
    bytes_saved: int = 0

    def __str__(self) -> str:
        window = f", window {self.window}," if self.window else ""
        what = f"{'gradient of ' * self.is_gradient}{self.op}{window}"
        why = f" ({self.reason})" if self.reason else ""
        gain = f" (saves {_amount(self.bytes_saved)})" if self.bytes_saved > 0 else ""
        array = f"{self.dtype}{list(self.shape)}"
        return f"{self.verdict}{why}{gain}: {what} of {array} at {self.source}"


class Report(list[Decision]):
    """A list of decisions that prints as a summary. Pass one to `accelerate` as `report`.

    Decisions that differ only in the bytes they save share a line, which gives their sum.
    """

    def __init__(self) -> None:
        super().__init__()

    def __eq__(self, other: object) -> bool:
        """Two empty reports are two places to report to, and `jit` must not confuse them."""
        return self is other if isinstance(other, Report) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __call__(self, decision: Decision) -> None:
        self.append(decision)

    def __repr__(self) -> str:
        verdicts = collections.Counter(each.verdict for each in self)
        counts = ", ".join(f"{verdicts[x]} {x}" for x in get_args(Verdict) if verdicts[x])
        saved = sum(each.bytes_saved for each in self)
        total = f" The program moves about {_amount(saved)} less." if saved > 0 else ""
        alike = collections.defaultdict[Decision, list[int]](list)
        for each in (x for x in self if x.reason != SMALL):
            alike[each._replace(bytes_saved=0)].append(each.bytes_saved)
        order = sorted(alike, key=lambda each: (each.verdict == "left", -sum(alike[each])))
        lines = [f"{len(alike[x]):5} x {x._replace(bytes_saved=sum(alike[x]))}" for x in order]
        small = collections.Counter(each.op for each in self if each.reason == SMALL)
        lines += [f"{count:5} x {op}, left because {SMALL}" for op, count in small.items()]
        return "\n".join([f"accelerate: {counts or 'no pool or region'}.{total}", *lines])


def _verdict(platform: str, match: Match, spec: Placeholder | None) -> tuple[Verdict, str]:
    if spec is None:
        return ("folded", "") if match.geometry else ("left", "no kernel takes it")
    if spec.uses_kernel(platform, match.x.shape, match.x.dtype):
        return "replaced", ""
    is_float = match.x.dtype in FLOAT_TYPES
    if is_float and spec._replace(is_trained=True).uses_kernel(
        platform, match.x.shape, match.x.dtype
    ):
        return "replaced under grad", ""
    return "left", "XLA is as fast"


def pool_decision(platform: str, eqn: JaxprEqn, match: Match, spec: Placeholder | None) -> Decision:
    x, selects = match.x, spec and match.is_gradient and match.op != "sum"
    return Decision(
        *_verdict(platform, match, spec),
        match.op,
        match.is_gradient,
        x.shape,
        str(x.dtype),
        tuple(eqn.params["window_dimensions"]),
        users_line(eqn.source_info),
        pool_work.saved_by_winners(spec.geometry, x.shape, x.dtype) if spec and selects else 0,
    )


def merged(of_pools: Sequence[Decision], of_regions: Sequence[Decision]) -> list[Decision]:
    """A pool that a region takes in is in both. It has the region's verdict, unless it would be
    replaced anyway, and the region counts its bytes.
    """

    def pool(each: Decision) -> Any:
        return each.op, each.is_gradient, each.shape, each.dtype, each.window, each.source

    taken = collections.defaultdict[Any, list[Verdict]](list)
    for each in of_regions:
        taken[pool(each)].append(each.verdict)

    def final(each: Decision) -> Decision:
        if not (verdicts := taken[pool(each)]):
            return each
        verdict = min(verdicts.pop(), each.verdict, key=get_args(Verdict).index)
        return each._replace(verdict=verdict, reason="", bytes_saved=0)

    return [*map(final, of_pools), *(each for each in of_regions if not each.window)]


def is_differentiated(eqn: JaxprEqn) -> bool:
    """Whether it belongs to either pass of a gradient."""
    return "jvp(" in str(eqn.source_info.name_stack)


def is_in_gradient(eqn: JaxprEqn) -> bool:
    return "transpose(" in str(eqn.source_info.name_stack)


def decision_about(
    op: str, eqn: Any, verdict: Verdict, reason: str = "", saved: int = 0
) -> Decision:
    x = max((each.aval for each in (*eqn.invars, *eqn.outvars)), key=lambda aval: aval.size)
    line = users_line(eqn.source_info)
    return Decision(
        verdict, reason, op, is_in_gradient(eqn), x.shape, str(x.dtype), (), line, saved
    )


def region_decision(anchor: JaxprEqn, verdict: Verdict, reason: str, bytes_saved: int) -> Decision:
    return decision_about("region", anchor, verdict, reason, bytes_saved)


def product_decision(product: JaxprEqn) -> Decision:
    return decision_about("product", product, "padded")
