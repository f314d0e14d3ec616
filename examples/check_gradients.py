"""Compares first and second derivatives with finite differences, in forward and reverse mode."""

from functools import partial

import jax
from jax.test_util import check_grads

import baracuda_jax as bj

jax.config.update("jax_enable_x64", True)  # finite differences need the digits

# A maximum has no derivative at a tie, so the values lie further apart than the check's step.
x = (jax.random.permutation(jax.random.key(0), 2 * 6 * 7).reshape(2, 6, 7) + 1) / 20

for function in (
    partial(bj.max_pool2d, window=3, stride=2, padding=1),
    partial(bj.lp_pool2d, window=2, p=3),
    partial(bj.adaptive_avg_pool2d, output_size=4),
    partial(bj.logsumexp, axis=(0, 2)),
):
    check_grads(jax.jit(function), (x,), order=2, modes=("fwd", "rev"))
    print(f"{function.func.__name__}: derivatives agree")
