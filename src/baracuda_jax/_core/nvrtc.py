"""Loads NVRTC, which compiles the CUDA kernels."""

import ctypes
import functools
import importlib.metadata
import math
import warnings
from pathlib import Path
from typing import NamedTuple

from cuda import pathfinder

from baracuda_jax import _native


class Status(NamedTuple):
    versions: str = ""
    problem: str = ""


# For each major version of CUDA: NVRTC's wheel, and JAX's plugin.
_WHEELS = {
    13: ("nvidia-cuda-nvrtc", "jax-cuda13-plugin"),
    12: ("nvidia-cuda-nvrtc-cu12", "jax-cuda12-plugin"),
}


def _from_wheel(driver: float) -> str | None:
    """Returns the path of an installed NVRTC that the driver can run, or None.

    It prefers the version of CUDA that JAX uses, and then the newest.
    """
    found = [
        (any(importlib.metadata.distributions(name=plugin)), major, str(file.locate()))
        for major, (wheel, plugin) in _WHEELS.items()
        for installed in importlib.metadata.distributions(name=wheel)
        for file in installed.files or ()
        if major <= driver and file.name == f"libnvrtc.so.{major}"
    ]
    if not found:
        return None
    _, major, path = max(found, key=lambda each: each[:2])
    # NVRTC opens its builtins by name, and not every build of it looks in its own folder.
    for builtins in Path(path).parent.glob(f"libnvrtc-builtins.so.{major}.*"):
        ctypes.CDLL(str(builtins))
    return path


def load(driver: float = math.inf) -> tuple[int, int]:
    """Loads an NVRTC for a driver of this major version, and returns NVRTC's own version.

    The wheels are searched first, because pathfinder takes the newest NVRTC whatever the driver.
    """
    path = _from_wheel(driver) or pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    return _native.load_nvrtc(str(path))


def load_for_driver() -> Status:
    try:
        driver, rest = divmod(_native.cuda_driver_version(), 1000)
    except RuntimeError:
        return Status()  # nothing can run here, but a program may still be exported for CUDA
    versions = f"CUDA driver {driver}.{rest // 10}"
    advice = f'`pip install "jax[cuda{min(driver, 13)}]"` installs one that fits this driver.'
    try:
        major, minor = load(driver)
    except (pathfinder.DynamicLibNotFoundError, OSError, RuntimeError) as error:
        return Status(versions, f"NVRTC could not be loaded. {advice} The cause: {error}")
    versions += f", NVRTC {major}.{minor}"
    if major > driver:
        return Status(versions, f"NVRTC {major} is too new for this driver. {advice}")
    return Status(versions)


# NVRTC is loaded at import, because an exported or cached program runs without being lowered.
STATUS = load_for_driver()


@functools.cache
def _warn_once(problem: str) -> None:
    message = f"baracuda_jax is using its slower lax implementation on the GPU. {problem}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def usable_or_warn() -> bool:
    if STATUS.problem:
        _warn_once(STATUS.problem)
    return not STATUS.problem
