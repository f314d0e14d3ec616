"""Fast, deterministic pooling for JAX, with native CPU and CUDA kernels."""

from importlib.metadata import version as _version

from baracuda_jax._core.extension import EXPORT_CHECKS
from baracuda_jax._core.options import options
from baracuda_jax._pooling.average import avg_pool1d, avg_pool2d, avg_pool3d
from baracuda_jax._pooling.maximum import max_pool1d, max_pool2d, max_pool3d

__version__ = _version("baracuda-jax")

__all__ = [
    "EXPORT_CHECKS",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "options",
]
