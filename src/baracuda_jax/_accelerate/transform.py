"""`accelerate`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from baracuda_jax._accelerate.nnx import call_with_state
from baracuda_jax._accelerate.report import Decision, decision
from baracuda_jax._accelerate.rewriting import run_rewritten
from baracuda_jax._core import nvrtc, options
from baracuda_jax._core.arguments import Argument
from baracuda_jax._core.primitive import runs_kernels

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _default_platform() -> str:
    """As lowering names it. JAX's "gpu" covers other vendors too."""
    backend = jax.default_backend()
    return "cuda" if backend == "gpu" and nvrtc.STATUS.versions else backend


def accelerate(
    fn: Callable[Parameters, Result],
    *,
    report: Callable[[Decision], Any] | None = None,
    force: bool = False,
) -> Callable[Parameters, Result]:
    """Returns `fn` with its window reductions, and their gradients, on the native kernels.

    `fn` may be a model, a loss or a whole training step. It is traced on every call, so put it
    inside the `jit` that you already use: `jax.jit`, `nnx.jit` or `eqx.filter_jit`. Whatever XLA
    does as fast is left alone, and so is everything on a platform without kernels or under
    `options(implementation="lax")`.

    Args:
      fn: a pure function from pytrees to a pytree. Their leaves need not be arrays.
      report: called with a `Decision` for each window reduction whenever `fn` is traced. `print`
        will do.
      force: replace everything that has a kernel, even where that is slower.
    """
    for name, value in ("fn", fn), ("report", print if report is None else report):
        if not callable(value):
            raise TypeError(Argument("accelerate", name, value).must_be("callable"))
    is_forced = Argument("accelerate", "force", force).flag()

    def accelerated(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        platform = _default_platform()
        if not (runs_kernels(platform) and options.uses_native_kernels()):
            return fn(*args, **kwargs)
        observer = None if report is None else lambda *found: report(decision(platform, *found))
        run = functools.partial(run_rewritten, force=is_forced, observer=observer)
        result: Result = call_with_state(run, fn, args, kwargs)
        return result

    # Equinox warns of a function that is marked as wrapping a module.
    is_module = not jax.tree_util.all_leaves([fn])
    return accelerated if is_module else functools.wraps(fn, updated=())(accelerated)
