import jax
import numpy as np
import pytest
import torch
from torch.nn import functional

import baracuda_jax as bj
from conformance.porting.support import FIVE, X, gradient, same

T = torch.tensor(X)


def their_gradient(function, x):
    x = torch.tensor(np.float32(x), requires_grad=True)
    return torch.autograd.grad(function(x).sum(), x)[0]


def test_the_calls():
    y, indices = functional.max_pool2d(T, 2, 2, 1, 2, True, True)
    same((y, indices), bj.max_pool2d(X, 2, 2, 1, dilation=2, ceil_mode=True, return_indices=True))
    for divisor in None, 5:
        same(
            functional.avg_pool2d(T, 3, 2, 1, True, divisor_override=divisor),
            bj.avg_pool2d(X, 3, 2, 1, ceil_mode=True, count_include_pad=True, divisor=divisor),
        )
    same(functional.lp_pool2d(T, 4, 2, 1), bj.lp_pool2d(X, 2, 1, p=4))
    same(functional.adaptive_avg_pool2d(T, (3, 2)), bj.adaptive_avg_pool2d(X, (3, 2)))
    same(functional.adaptive_max_pool2d(T, (3, 2)), bj.adaptive_max_pool2d(X, (3, 2)))
    ours = bj.fractional_max_pool2d(X, 2, (3, 2), key=jax.random.key(0))
    assert functional.fractional_max_pool2d(T, 2, (3, 2)).shape == ours.shape
    y, indices = functional.max_pool2d(T, 2, return_indices=True)
    same(y, bj.max_pool2d(X, 2))
    ours = bj.max_unpool2d(y.numpy(), indices.numpy(), X.shape[-2:])
    same(functional.max_unpool2d(y, indices, 2, 2, 0, X.shape), ours)


def test_windows_and_indices():
    same(functional.max_pool2d(T, (2,), stride=()), bj.max_pool2d(X, 2, None))
    with pytest.raises(RuntimeError, match="half"):
        functional.max_pool2d(T, 2, padding=2)
    assert bj.max_pool2d(X, 2, padding=[(2, 0), (0, 5)]).shape == (2, 7, 5, 4)
    nans = np.float32([[np.nan, np.nan]])
    theirs = functional.max_pool1d(torch.tensor(nans), 2, return_indices=True)[1]
    ours = bj.max_pool1d(nans, 2, return_indices=True)[1]
    assert (theirs.item(), theirs.dtype, ours.item(), ours.dtype) == (1, torch.int64, 0, np.int32)
    assert functional.adaptive_avg_pool1d(T[0], 0).numel() == 0
    with pytest.raises(ValueError, match="output_size"):
        bj.adaptive_avg_pool1d(X[0], 0)


def test_norms():
    x = np.float32([[-3, -4]])
    same([functional.lp_pool1d(torch.tensor(x), p, 2).item() for p in (1, 3)], [-7, np.nan])
    same([bj.lp_pool1d(x, 2, p=p).item() for p in (1, 3)], [7, 4.498])
    same(functional.lp_pool1d(torch.tensor(FIVE), 2, 2, ceil_mode=True)[0, -1], 7.071)
    same(bj.lp_pool1d(FIVE, 2, ceil_mode=True)[0, -1], 5)
    assert functional.lp_pool1d(torch.tensor(FIVE), -1, 2).isfinite().all()
    with pytest.raises(ValueError, match="p must be"):
        bj.lp_pool1d(FIVE, 2, p=-1)


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_samples(rank):
    rng = np.random.default_rng(0)
    x, samples = rng.random((2, 3, *[11] * rank), np.float32), rng.random((2, 3, rank), np.float32)
    theirs = getattr(functional, f"fractional_max_pool{rank}d")
    ours = getattr(bj, f"fractional_max_pool{rank}d")
    same(
        theirs(torch.tensor(x), 2, 4, _random_samples=torch.tensor(samples)),
        ours(x, 2, 4, samples=samples[..., ::-1] if rank == 2 else samples),
    )
    with pytest.raises(RuntimeError):
        theirs(torch.tensor(x), 2, 4, _random_samples=torch.tensor(samples).double())
    with pytest.raises(ValueError, match="exactly one of key and samples"):
        ours(x, 2, 4)


def test_unpooling():
    y, twice = np.float32([[1, 2]]), np.int64([[1, 1]])
    assert functional.max_unpool1d(torch.tensor(y), torch.tensor(twice), 3, 2, 1).shape == (1, 3)
    same(their_gradient(lambda y: functional.max_unpool1d(y, torch.tensor(twice), 2), y), [[1, 1]])
    same(gradient(lambda y: bj.max_unpool1d(y, twice, 4), y), [[0, 1]])
    with pytest.raises(RuntimeError, match="invalid max index"):
        functional.max_unpool1d(torch.tensor(y), torch.tensor(twice + 8), 2)
    same(bj.max_unpool1d(y, twice + 8, 4), [[0, 0, 0, 0]])


def test_integers():
    x = torch.tensor([[[1, 2]]])
    assert functional.max_pool2d(x, (1, 2)).item() == 2
    assert functional.avg_pool2d(x, (1, 2)).item() == 1
    assert bj.avg_pool2d(x.int().numpy(), (1, 2)).item() == 2


def test_reductions():
    same(T.sum(dim=1, keepdim=True), bj.sum(X, axis=1, keepdims=True))
    assert torch.tensor(3.0).sum(0) == 3
    with pytest.raises(ValueError, match="axis"):
        bj.sum(3.0, 0)
    for theirs, ours in (torch.sum, bj.sum), (torch.mean, bj.mean), (torch.amax, bj.max):
        same(theirs(T, dim=()), ours(X, None))
        same(X, ours(X, ()))
    for theirs, ours in (torch.amax, bj.max), (torch.amin, bj.min):
        same(their_gradient(theirs, [2, 2]), gradient(ours, [2, 2]))
    same(T.var(1), bj.var(X, 1, ddof=1))
    same(T.std(1, correction=2), bj.std(X, 1, ddof=2))
    same(torch.var_mean(T, 1)[::-1], bj.moments(X, 1, ddof=1))
    same(torch.linalg.vector_norm(T, 2, 1), bj.norm2(X, 1))
    same(T.sum_to_size(7, 1, 3), bj.reduce_to(X, (7, 1, 3)))
    assert torch.ones(2, dtype=torch.int8).sum_to_size(2).dtype == torch.int8
    assert bj.reduce_to(np.int8([1, 1]), 2).dtype == np.int32
