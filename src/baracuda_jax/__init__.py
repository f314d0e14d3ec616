"""Fast, deterministic pools, reductions, scans and fixed point for JAX, on CPU and CUDA."""

from importlib.metadata import version as _version

from baracuda_jax import flax, lax, quant
from baracuda_jax._accelerate.report import Decision, Report
from baracuda_jax._accelerate.transform import accelerate
from baracuda_jax._core.extension import EXPORT_CHECKS
from baracuda_jax._core.options import options
from baracuda_jax._fusion.transform import fuse
from baracuda_jax._layers.norms import batch_norm, group_norm, layer_norm, rms_norm
from baracuda_jax._layers.softmax import cross_entropy, log_softmax, softmax
from baracuda_jax._numpy.arithmetic import mean, nanmean, nanprod, nansum, prod, sum
from baracuda_jax._numpy.extremes import (
    argmax,
    argmin,
    max,
    min,
    nanargmax,
    nanargmin,
    nanmax,
    nanmin,
)
from baracuda_jax._numpy.logical import all, any, count_nonzero
from baracuda_jax._numpy.norms import logsumexp, norm2
from baracuda_jax._numpy.shaped import reduce_to, trace
from baracuda_jax._numpy.statistics import moments, nanstd, nanvar, std, var
from baracuda_jax._pooling.adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from baracuda_jax._pooling.average import avg_pool1d, avg_pool2d, avg_pool3d
from baracuda_jax._pooling.fractional import (
    fractional_max_pool1d,
    fractional_max_pool2d,
    fractional_max_pool3d,
)
from baracuda_jax._pooling.general import pool
from baracuda_jax._pooling.lp import lp_pool1d, lp_pool2d, lp_pool3d
from baracuda_jax._pooling.maximum import (
    max_pool1d,
    max_pool2d,
    max_pool3d,
    min_pool1d,
    min_pool2d,
    min_pool3d,
)
from baracuda_jax._pooling.rolling import rolling
from baracuda_jax._pooling.scatter import (
    max_pool_backward,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
)
from baracuda_jax._scans.cumulative import cumlogsumexp, cummax, cummin, cumprod, cumsum
from baracuda_jax._segments.monoids import segment_max, segment_min, segment_prod, segment_sum
from baracuda_jax._segments.softmax import segment_softmax
from baracuda_jax._segments.statistics import (
    segment_logsumexp,
    segment_mean,
    segment_std,
    segment_var,
)

__version__ = _version("baracuda-jax")

__all__ = [
    "EXPORT_CHECKS",
    "Decision",
    "Report",
    "accelerate",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "all",
    "any",
    "argmax",
    "argmin",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "count_nonzero",
    "cross_entropy",
    "cumlogsumexp",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "flax",
    "fractional_max_pool1d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "fuse",
    "group_norm",
    "lax",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_backward",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mean",
    "min",
    "min_pool1d",
    "min_pool2d",
    "min_pool3d",
    "moments",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "norm2",
    "options",
    "pool",
    "prod",
    "quant",
    "reduce_to",
    "rms_norm",
    "rolling",
    "segment_logsumexp",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_softmax",
    "segment_std",
    "segment_sum",
    "segment_var",
    "softmax",
    "std",
    "sum",
    "trace",
    "var",
]
