"""`accelerate`."""

from __future__ import annotations  # keeps the signatures in help() short

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

import jax
import numpy as np
from jax.extend.core import Jaxpr

from baracuda_jax._accelerate.modules import called_through, is_module, linen_modules_called
from baracuda_jax._accelerate.nnx import carrying_state
from baracuda_jax._accelerate.references import Snapshot
from baracuda_jax._accelerate.regions.replacement import Settings, with_regions
from baracuda_jax._accelerate.report import Decision, merged, pool_decision
from baracuda_jax._accelerate.rewriting import rewritten
from baracuda_jax._accelerate.substitutes import with_substitutes
from baracuda_jax._accelerate.tracing import is_unfinished, run_traced
from baracuda_jax._core import nvrtc, options
from baracuda_jax._core.arguments import Argument
from baracuda_jax._core.lowering import runs_kernels

Function = TypeVar("Function", bound=Callable[..., Any])
Reporter = Callable[[Decision], Any]

_NOT_IN_JIT = "it is not inside a jit"

# Advice to add to errors that may arise only because `fn` is traced, by the error's class name.
_NEEDS_A_VALUE = (
    "accelerate traces fn as jax.jit does, so fn cannot read the value of an array. Use "
    "jax.lax.cond or jax.debug.callback there, or accelerate only a part of it."
)
_ADVICE = {
    "ConcretizationTypeError": _NEEDS_A_VALUE,
    "NonConcreteBooleanIndexError": _NEEDS_A_VALUE,
    "TracerArrayConversionError": _NEEDS_A_VALUE,
    "TracerIntegerConversionError": _NEEDS_A_VALUE,
    "TraceContextError": "Pass an NNX object that changes as an argument, to the function that "
    "accelerate wraps and to each transform around it.",
}


def _default_platform() -> str:
    """Returns the platform as lowering names it. JAX's "gpu" covers other vendors too."""
    backend = jax.default_backend()
    return "cuda" if backend == "gpu" and nvrtc.STATUS.versions else backend


def _is_staged() -> bool:
    """Whether a transform such as `jit` is recording, which it does even for constants."""
    return isinstance(jax.lax.neg(np.float32(0)), jax.core.Tracer)


def _add_advice(error: BaseException) -> None:
    advice = next((_ADVICE[k.__name__] for k in type(error).__mro__ if k.__name__ in _ADVICE), None)
    if advice and advice not in str(error):
        error.args = (f"{error}\n\n{advice}",)


@dataclasses.dataclass(frozen=True)
class _Accelerator:
    """Calls a function with its pools and regions replaced.

    It is static data in a pytree, so two with equal settings must compare equal.
    """

    report: Reporter | None = dataclasses.field(hash=False)
    force: bool

    def _changed(self, platform: str, jaxpr: Jaxpr, must_keep_order: bool) -> Jaxpr:
        report, of_pools = self.report, list[Decision]()
        observer = (
            None if report is None else lambda *x: of_pools.append(pool_decision(platform, *x))
        )
        jaxpr = rewritten(jaxpr, self.force, observer)
        is_compiled, obstacle = _is_staged(), ""
        donates = any(any(eqn.params.get("donated_invars", ())) for eqn in jaxpr.eqns)
        if not is_compiled and (donates or not self.force):
            obstacle = _NOT_IN_JIT
        elif must_keep_order:
            obstacle = "a custom derivative closes over an array"
        settings = Settings(platform, self.force)
        changed, decisions = with_regions(
            jaxpr, settings, is_compiled=is_compiled, obstacle=obstacle
        )
        jaxpr = changed or jaxpr
        changed, others = with_substitutes(jaxpr, settings, "" if is_compiled else _NOT_IN_JIT)
        if report is not None:
            for each in (*merged(of_pools, decisions), *others):
                report(each)
        return changed or jaxpr

    def __call__(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        platform = _default_platform()
        if not (runs_kernels(platform) and options.uses_native_kernels()):
            return fn(*args, **kwargs)
        change = functools.partial(self._changed, platform)
        call: list[Any] = [fn, args, kwargs]
        before = Snapshot(call)
        try:
            with linen_modules_called() as layers:
                run = functools.partial(run_traced, change=change, roots=[layers, *before.objects])
                return carrying_state(run, lambda: call[0](*call[1], **call[2]), call)
        except BaseException as error:
            before.restore(is_unfinished)
            _add_advice(error)
            raise


def _accelerated(accelerator: _Accelerator, fn: Any) -> Any:
    if not callable(fn):
        raise TypeError(Argument("accelerate", "fn", fn).must_be("callable"))
    if is_module(fn):
        return called_through(fn, accelerator)
    if not jax.tree_util.all_leaves([fn]):
        return jax.tree_util.Partial(accelerator, fn)

    @functools.wraps(fn, updated=())
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        return accelerator(fn, *args, **kwargs)

    return accelerated


@overload
def accelerate(
    fn: Function, *, report: Reporter | None = None, force: bool = False
) -> Function: ...
@overload
def accelerate(
    fn: None = None, *, report: Reporter | None = None, force: bool = False
) -> Callable[[Function], Function]: ...
def accelerate(fn: Any = None, *, report: Reporter | None = None, force: bool = False) -> Any:
    """Returns `fn` with its pools, norms, softmax and losses, and their gradients, on our kernels.

    `fn` may be a model, a loss or a whole training step. The result does what `fn` does, up to
    rounding, or raises and leaves its arguments as they were. `fn` is traced on every call, so put
    it inside the `jit` that you already use: `jax.jit`, `nnx.jit` or `eqx.filter_jit`. Whatever XLA
    does as fast is left alone, and so is everything on a platform without kernels or under
    `options(implementation="lax")`.

    Args:
      fn: a function, or a module of Equinox or Flax, which stays a module. Without it, the
        result is a decorator.
      report: called with a `Decision` for each window reduction and region whenever `fn` is
        traced. `print` will do, and a `Report` collects them.
      force: replace everything that has a kernel, even where that is slower.
    """
    if not (report is None or callable(report)):
        raise TypeError(Argument("accelerate", "report", report).must_be("callable"))
    accelerator = _Accelerator(report, Argument("accelerate", "force", force).flag())
    wrap = functools.partial(_accelerated, accelerator)
    return wrap if fn is None else wrap(fn)
