"""`python -m baracuda_jax`: versions, and whether the native kernels run on each platform."""

import platform
from importlib.metadata import version

import jax
import numpy as np

import baracuda_jax as bj
from baracuda_jax import _native
from baracuda_jax._core import nvrtc


def _describe(name: str) -> str:
    try:
        device = jax.local_devices(backend=name)[0]
    except RuntimeError as error:
        return f"not available, because JAX has no such device. {error}"
    if name not in ("cpu", "cuda"):
        return "no native kernels for this platform; the lax implementation is used"
    if name == "cuda" and nvrtc.STATUS.problem:
        return f"native kernels do not run. {nvrtc.STATUS.problem}"
    try:
        x = jax.device_put(np.array([1, 5, 2, 4, 3], np.float32), device)
        y = bj.max_pool1d(x, 2, 1).tolist()
    except jax.errors.JaxRuntimeError as error:
        return f"native kernels do not run. {error}"
    if y != [5, 5, 4, 4]:
        return f"a native kernel gave a wrong result, {y}; please report this"
    return f"native kernels run ({device.device_kind})"


def main() -> None:
    print(f"baracuda-jax {bj.__version__}")
    print(f"jax {version('jax')}, jaxlib {version('jaxlib')}, Python {platform.python_version()}")
    print(f"CPU instruction set: {_native.cpu_instruction_set()}")
    if nvrtc.STATUS.versions:
        print(nvrtc.STATUS.versions)
    for name in ("cpu", "cuda"):
        print(f"{name}: {_describe(name)}")
    if jax.default_backend() not in ("cpu", "gpu"):
        print(f"{jax.default_backend()}: {_describe(jax.default_backend())}")


if __name__ == "__main__":
    main()
