"""Starts to compile a call's CUDA kernels while JAX is still lowering the program.

A handler would compile them at the first run, one after the other. It finds them done, or waits.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from baracuda_jax import _native

_threads = ThreadPoolExecutor(thread_name_prefix="baracuda_jax")


def compile_ahead(target: str, ctx: Any, attributes: dict[str, Any]) -> None:
    """For a program that is to run here. A failure shows when the handler compiles again."""
    types = [[(x.dtype.name, x.shape) for x in side] for side in (ctx.avals_in, ctx.avals_out)]
    if ctx.module_context.lowering_parameters.for_export or jax.default_backend() != "gpu":
        return
    device = jax.local_devices()[0].local_hardware_id
    plain = {name: np.asarray(value).tolist() for name, value in attributes.items()}
    launches: Sequence[Any] = _native.plan_cuda(
        target, types[0], types[1], plain, _native.cuda_shared_limit(device)
    )
    for source, *_ in launches:
        _threads.submit(_native.compile_cuda_ahead, source, device)
