"""Each block in PyTorch. As a program, it fills the cache of `torch.compile` for some calls.

It does not import JAX, so that many such programs can share a GPU.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workloads import EPSILON, GROUPS, STEM_POOL, VGG_POOL


def _like(x: Tensor, *weights: Tensor) -> list[Tensor]:
    """Of the GPU's kernels, only batch norm takes weights that are wider than `x`."""
    return [weight.to(x.dtype) for weight in weights]


def _add_rms_norm(x: Tensor, r: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    total = x + r
    return total, functional.rms_norm(total, x.shape[-1:], *_like(x, scale), EPSILON)


def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    y = functional.batch_norm(x.movedim(-1, 1), None, None, scale, bias, True, eps=EPSILON)
    return y.movedim(1, -1)


def _group_norm_silu(x: Tensor, *weights: Tensor) -> Tensor:
    y = functional.group_norm(x.movedim(-1, 1), GROUPS, *_like(x, *weights), EPSILON)
    return functional.silu(y).movedim(1, -1)


def _relu_max_pool(x: Tensor, pool: tuple[int, int, int]) -> Tensor:
    return functional.max_pool2d(x.relu().movedim(-1, 1), *pool).movedim(1, -1)


FORMULAS = {
    "squared_distance": lambda a, b: ((a - b) ** 2).sum(-1),
    "masked_mean": lambda x, mask: (x * mask).sum(1) / mask.sum(1),
    "layer_norm": lambda x, *weights: functional.layer_norm(
        x, x.shape[-1:], *_like(x, *weights), EPSILON
    ),
    "add_rms_norm": _add_rms_norm,
    "softmax": lambda x: x.softmax(-1),
    # Widening the logits first would cost eager PyTorch another pass.
    "cross_entropy": lambda *operands: functional.cross_entropy(
        *operands, reduction="none"
    ).float(),
    "batch_norm_relu": lambda *operands: _batch_norm(*operands).relu(),
    "batch_norm_add_relu": lambda x, r, *weights: (_batch_norm(x, *weights) + r).relu(),
    "group_norm_silu": _group_norm_silu,
    "bias_relu_max_pool": lambda x, bias: _relu_max_pool(x + bias.to(x.dtype), VGG_POOL),
    "batch_norm_relu_max_pool": lambda *operands: _relu_max_pool(_batch_norm(*operands), STEM_POOL),
}


def both_passes(
    name: str, operands: list[Tensor], cotangents: list[Tensor] | None, is_compiled: bool
) -> Callable[[], tuple[Tensor, ...]]:
    """A call that gives the results, then the gradients if there are cotangents."""
    formula = FORMULAS[name]
    operands = [each.long() if each.dtype == torch.int32 else each for each in operands]
    floats = [
        each.requires_grad_(cotangents is not None) for each in operands if each.is_floating_point()
    ]

    def results(*operands: Tensor) -> tuple[Tensor, ...]:
        y = formula(*operands)
        y = y if isinstance(y, tuple) else (y,)
        # Else the compiler would copy the layout of eager group norm, which is channels first.
        return tuple(each.contiguous() for each in y) if is_compiled else y

    if is_compiled:
        torch.compiler.reset()  # all blocks share `results`, and would reach the recompile limit
        results = torch.compile(results, dynamic=False, fullgraph=True)

    def call() -> tuple[Tensor, ...]:
        y = results(*operands)
        return y if cotangents is None else (*y, *torch.autograd.grad(y, floats, cotangents))

    return call


def _compile(device: str, calls: list[Any]) -> None:
    def zeros(arrays: list[Any]) -> list[Tensor]:
        return [torch.zeros(s, dtype=getattr(torch, dtype), device=device) for s, dtype in arrays]

    for name, operands, cotangents in calls:
        both_passes(name, zeros(operands), cotangents and zeros(cotangents), True)()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    _compile(sys.argv[1], json.loads(sys.argv[2]))
