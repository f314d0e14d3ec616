"""Loads NVRTC, which compiles the CUDA kernels."""

import functools
import warnings
from typing import NamedTuple

from cuda import pathfinder

from baracuda_jax import _native


class Status(NamedTuple):
    versions: str = ""
    problem: str = ""


def load() -> tuple[int, int]:
    path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    return _native.load_nvrtc(str(path))


def load_for_driver() -> Status:
    try:
        driver, rest = divmod(_native.cuda_driver_version(), 1000)
    except RuntimeError:
        return Status()  # nothing can run here, but a program may still be exported for CUDA
    versions = f"CUDA driver {driver}.{rest // 10}"
    cure = f'`pip install "jax[cuda{min(driver, 13)}]"` installs one that fits this driver.'
    try:
        major, minor = load()
    except (pathfinder.DynamicLibNotFoundError, RuntimeError) as error:
        return Status(versions, f"NVRTC could not be loaded. {cure} The cause: {error}")
    versions += f", NVRTC {major}.{minor}"
    if major > driver:
        return Status(versions, f"NVRTC {major} is too new for this driver. Uninstall it; {cure}")
    return Status(versions)


# At import, because an exported or cached program runs without being lowered here.
STATUS = load_for_driver()


@functools.cache
def _warn_once(problem: str) -> None:
    message = f"baracuda_jax is using its slower lax implementation on the GPU. {problem}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def usable_or_warn() -> bool:
    if STATUS.problem:
        _warn_once(STATUS.problem)
    return not STATUS.problem
