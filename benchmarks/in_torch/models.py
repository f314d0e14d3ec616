"""GPT-2 and ResNet-50 under `torch.compile`, as in `networks`: an outside mark."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.contenders import Contender
from benchmarks.measure import seconds_in_a_loop
from benchmarks.networks import NETWORKS
from benchmarks.networks.convolutional import CLASSES
from benchmarks.networks.transformers import GPT2_WORDS


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Linear(width, width)
        widening = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh")
        self.mixer = nn.Sequential(*widening, nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        heads = [y.unflatten(-1, (-1, 64)).transpose(1, 2) for y in self.before(x).chunk(3, -1)]
        y = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.after(y.transpose(1, 2).flatten(2))
        return x + self.mixer(x)


class _GPT2(nn.Module):
    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(GPT2_WORDS, width), nn.Embedding(1024, width)
        self.layers = nn.Sequential(*(_Layer(width) for _ in range(12)), nn.LayerNorm(width))
        nn.init.normal_(self.words.weight, std=width**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        x = (self.words(tokens) + self.places.weight).to(torch.bfloat16)
        return (self.layers(x) @ self.words.weight.T).flatten(0, 1)


def _unit(before: int, after: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)]


class _Bottleneck(nn.Module):
    def __init__(self, before: int, width: int, stride: int) -> None:
        super().__init__()
        inner = *_unit(before, width, 1), nn.ReLU(), *_unit(width, width, 3, stride), nn.ReLU()
        self.main = nn.Sequential(*inner, *_unit(width, 4 * width, 1))
        self.skip = nn.Sequential(*_unit(before, 4 * width, 1, stride) * (before != 4 * width))

    def forward(self, x: Tensor) -> Tensor:
        return (self.main(x) + self.skip(x)).relu()


def _resnet50() -> nn.Module:
    layers, before = [*_unit(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, depth in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(depth):
            layers.append(_Bottleneck(before, width, 2 if block == 0 and width > 64 else 1))
            before = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, CLASSES)
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


class TorchTrial:
    """Making one compiles."""

    def __init__(self, name: str, batch: int, device: str = "cuda") -> None:
        shape = batch, *NETWORKS[name].sample
        with torch.device(device):
            if name == "gpt2":
                self.model, self.inputs = _GPT2(), torch.randint(GPT2_WORDS, shape)
                self.targets = self.inputs.roll(-1, 1).flatten()
            else:
                self.model = _resnet50()
                self.inputs = torch.randn(shape).bfloat16().movedim(-1, 1)
                self.targets = torch.randint(CLASSES, shape[:1])
        self.optimiser = torch.optim.SGD(self.model.parameters(), 1e-3, fused=True)
        self.loss = torch.compile(self._loss, fullgraph=True)
        self.step()
        torch.cuda.empty_cache()

    def _loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return functional.cross_entropy(self.model(inputs).float(), targets)

    def step(self) -> None:
        self.loss(self.inputs, self.targets).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()

    def measure(self) -> float:
        def wait(_: Any) -> None:
            torch.cuda.synchronize()

        self.step()
        return seconds_in_a_loop({"": Contender(self.step, wait)})[""]
