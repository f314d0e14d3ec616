"""PyTorch's reductions and scans in terms of ours, with PyTorch's argument names and defaults."""

import functools

import baracuda_jax as bj


def _axis(x, dim):
    """PyTorch lets a scalar be reduced along axis 0 or -1."""
    return dim if x.ndim else None


def _reduce(ours, x, dim=None, keepdim=False, **same_names):
    return ours(x, _axis(x, dim), keepdims=keepdim, **same_names)


def _spread(ours, x, dim=None, unbiased=True, keepdim=False, *, correction=None):
    if isinstance(dim, bool):  # the overload `var(x, unbiased)`
        dim, unbiased = None, dim
    return _reduce(ours, x, dim, keepdim, ddof=int(unbiased) if correction is None else correction)


def _var_mean(x, *args, **kwargs):
    mean, variance = _spread(bj.moments, x, *args, **kwargs)
    return variance, mean


def _vector_norm(x, ord=2, dim=None, keepdim=False):
    return _reduce({2: bj.norm2}[ord], x, dim, keepdim)


def _scan(ours, x, dim, dtype=None):
    """PyTorch's sums and products of integers are int64, and a scalar stays a scalar."""
    widens = ours in (bj.cumsum, bj.cumprod) and x.dtype.kind != "f"
    return ours(x, _axis(x, dim), dtype=dtype or ("int64" if widens else None)).reshape(x.shape)


def _sum_to_size(x, *size):
    """The sizes come as one sequence, or one by one."""
    return bj.reduce_to(x, size[0] if len(size) == 1 else size)


_SAME_NAMES = "all", "any", "argmax", "argmin", "count_nonzero", "logsumexp", "mean", "prod", "sum"

COUNTERPARTS = {op: functools.partial(_reduce, getattr(bj, op)) for op in _SAME_NAMES} | {
    "amax": functools.partial(_reduce, bj.max),
    "amin": functools.partial(_reduce, bj.min),
    "cummax": functools.partial(_scan, bj.cummax),
    "cummin": functools.partial(_scan, bj.cummin),
    "cumprod": functools.partial(_scan, bj.cumprod),
    "cumsum": functools.partial(_scan, bj.cumsum),
    "linalg.vector_norm": _vector_norm,
    "logcumsumexp": functools.partial(_scan, bj.cumlogsumexp),
    "std": functools.partial(_spread, bj.std),
    "sum_to_size": _sum_to_size,
    "trace": bj.trace,
    "var": functools.partial(_spread, bj.var),
    "var_mean": _var_mean,
}
