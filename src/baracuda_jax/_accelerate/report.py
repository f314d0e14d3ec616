"""What `accelerate` tells its caller about each window reduction."""

from typing import Literal, NamedTuple

from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from baracuda_jax._accelerate.primitive import StandIn
from baracuda_jax._accelerate.sites import Site
from baracuda_jax._core.arguments import FLOAT_TYPES

Verdict = Literal["replaced", "replaced under grad", "folded", "left"]


class Decision(NamedTuple):
    """What `accelerate` does with one window reduction, on JAX's default platform."""

    verdict: Verdict
    reason: str  # for what is left, else empty
    op: str  # "max", "min", "sum" or "other"
    is_gradient: bool
    shape: tuple[int, ...]  # of the pool's input
    dtype: str
    window: tuple[int, ...]
    source: str  # file, line and function

    def __str__(self) -> str:
        what = f"{'gradient of ' * self.is_gradient}{self.op}, window {self.window}"
        why = f" ({self.reason})" if self.reason else ""
        return f"{self.verdict}{why}: {what}, of {self.dtype}{list(self.shape)} at {self.source}"


def _judged(platform: str, site: Site, spec: StandIn | None) -> tuple[Verdict, str]:
    if spec is None:
        return ("folded", "") if site.geometry else ("left", "no kernel takes it")
    if spec.pays(platform, site.x.shape, site.x.dtype):
        return "replaced", ""
    is_float = site.x.dtype in FLOAT_TYPES
    if is_float and spec._replace(is_trained=True).pays(platform, site.x.shape, site.x.dtype):
        return "replaced under grad", ""
    return "left", "XLA is as fast"


def decision(platform: str, eqn: JaxprEqn, site: Site, spec: StandIn | None) -> Decision:
    return Decision(
        *_judged(platform, site, spec),
        site.op,
        site.is_gradient,
        site.x.shape,
        str(site.x.dtype),
        tuple(eqn.params["window_dimensions"]),
        source_info_util.summarize(eqn.source_info),
    )
