"""What `accelerate` tells its caller about each window reduction."""

from typing import Literal, NamedTuple

from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from baracuda_jax._accelerate.matching import Match
from baracuda_jax._accelerate.placeholder import Placeholder
from baracuda_jax._core.arguments import FLOAT_TYPES

Verdict = Literal["replaced", "replaced under grad", "folded", "left"]


class Decision(NamedTuple):
    """What `accelerate` does with one window reduction, on JAX's default platform.

    Attributes:
      verdict: `"replaced"` by a kernel; `"replaced under grad"`, so only if it is differentiated;
        `"folded"`, for a sum of a constant, which is computed in closed form; or `"left"` to XLA.
      reason: why it is left to XLA. It is empty for the other verdicts.
      op: `"max"`, `"min"`, `"sum"` or `"other"`.
      is_gradient: whether this is the gradient of the reduction.
      shape: the shape of the pool's input.
      dtype: the dtype of the pool's input.
      window: the window's size along every axis.
      source: the file, line and function that it was traced from.
    """

    verdict: Verdict
    reason: str
    op: str
    is_gradient: bool
    shape: tuple[int, ...]
    dtype: str
    window: tuple[int, ...]
    source: str

    def __str__(self) -> str:
        what = f"{'gradient of ' * self.is_gradient}{self.op}, window {self.window}"
        why = f" ({self.reason})" if self.reason else ""
        return f"{self.verdict}{why}: {what}, of {self.dtype}{list(self.shape)} at {self.source}"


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


def decision(platform: str, eqn: JaxprEqn, match: Match, spec: Placeholder | None) -> Decision:
    return Decision(
        *_verdict(platform, match, spec),
        match.op,
        match.is_gradient,
        match.x.shape,
        str(match.x.dtype),
        tuple(eqn.params["window_dimensions"]),
        source_info_util.summarize(eqn.source_info),
    )
