"""Times the contenders on one block, and checks their results."""

import atexit
import collections
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.block_formulas import FORMULAS
from benchmarks.contenders import Contender
from benchmarks.measure import (
    COMPILED,
    ON_CPU,
    OURS,
    PASSES,
    STOCK,
    TORCH,
    TURNS,
    Row,
    compiled,
    largest_error,
)
from benchmarks.workloads import Block, formula_of

# So near the kink of a ReLU or a max, rounding decides the gradient. Cotangents are 0 there.
KINK_MARGIN = 1 / 32
TORCH_COMPILE_SECONDS = 150  # for each process that fills the cache


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def both_passes(function: Callable[..., Any]) -> Callable[..., Any]:
    """It gives the results, then the gradients of all float operands if there are cotangents."""

    def run(operands: list[jax.Array], dy: list[jax.Array] | None) -> tuple[jax.Array, ...]:
        floats = list(filter(_is_float, operands))

        def results(*floats: jax.Array) -> list[jax.Array]:
            return jax.tree.leaves(function(*floats, *operands[len(floats) :]))

        if dy is None:
            return tuple(results(*floats))
        y, vjp = jax.vjp(results, *floats)
        return *y, *vjp(dy)

    return run


def operand_types(kinds: tuple[str, ...], shape: tuple[int, ...], dtype: str) -> list[Any]:
    types = {
        "x": (shape, dtype),
        "scale": (shape[-1:], "float32"),
        "bias": (shape[-1:], "float32"),
        "mask": ((*shape[:-1], 1), "bool"),
        "labels": (shape[:-1], "int32"),
    }
    return [jax.ShapeDtypeStruct(*types[kind]) for kind in kinds]


def shapes_of(block: Block, dtype: str, passes: str) -> tuple[list[Any], list[Any] | None]:
    """The operands, and the cotangents if `passes` needs them."""
    formula = FORMULAS[formula_of(block.name)]
    operands = operand_types(formula.operands, block.shape, dtype)
    if passes == "forward":
        return operands, None
    return operands, jax.tree.leaves(jax.eval_shape(formula.stock, *operands))


def draw_operand(kind: str, key: jax.Array, like: Any, classes: int) -> jax.Array:
    if kind == "labels":
        return jax.random.randint(key, like.shape, 0, classes, like.dtype)
    if kind == "mask":
        return jax.random.bernoulli(key, 0.75, like.shape)
    # In float32, because bfloat16 draws take only a few distinct values.
    normal = jax.random.normal(key, like.shape, jnp.float32)
    return {"x": normal, "scale": 1 + normal / 4, "bias": normal / 4}[kind].astype(like.dtype)


def warm_torch_compile(cases: list[tuple[Block, str]], passes: list[str]) -> None:
    """Compiles in a process for each block. Call it before JAX has taken the GPU's memory."""
    start, cache = time.perf_counter(), tempfile.mkdtemp()
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    calls = collections.defaultdict(list)
    for block, dtype in cases:
        for name in passes:
            arrays = jax.tree.map(lambda a: (a.shape, a.dtype.name), shapes_of(block, dtype, name))
            calls[block.name].append([formula_of(block.name), *arrays])

    def run(name: str) -> None:
        program = [sys.executable, "-m", "benchmarks.in_torch.blocks"]
        arguments = ["cpu" if ON_CPU else "cuda", json.dumps(calls[name])]
        try:
            subprocess.run(program + arguments, check=True, timeout=TORCH_COMPILE_SECONDS)
        except subprocess.SubprocessError as error:
            print(f"{name} will compile later: {type(error).__name__}", file=sys.stderr)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(run, calls))
    # The processes timed their kernels on a shared GPU. So PyTorch must choose among them again.
    for choice in Path(cache).rglob("*.best_config"):
        choice.unlink()
    print(f"{COMPILED} took {time.perf_counter() - start:.0f} s to compile.", flush=True)


def _in_torch(block: Block, arguments: Any, is_compiled: bool) -> Contender:
    """PyTorch on the same memory."""
    import torch

    from benchmarks.in_torch.blocks import both_passes as torch_passes

    def wait(_: Any) -> None:
        if not ON_CPU:
            torch.cuda.synchronize()

    torch.cuda.empty_cache()
    tensors = jax.tree.map(torch.from_dlpack, jax.block_until_ready(arguments))
    call = torch_passes(formula_of(block.name), *tensors, is_compiled)
    wait(call())
    return Contender(call, wait, lambda y: jax.dlpack.from_dlpack(y.detach().contiguous()))


class BlockTrial:
    """One block in one type. Making one compiles, and may go on in many threads."""

    def __init__(
        self, block: Block, shape: str, dtype: str, passes: list[str], libraries: list[str]
    ) -> None:
        self.block, self.shape, self.dtype = block, shape, dtype
        self.passes, self.libraries = passes, libraries
        formula = FORMULAS[formula_of(block.name)]
        ours, stock = both_passes(formula.ours), both_passes(formula.stock)
        shapes = shapes_of(block, dtype, "both" if "both" in passes else "forward")

        def draw(key: jax.Array) -> Any:
            keys = iter(jax.random.split(key, 8))
            operands = [
                draw_operand(kind, next(keys), like, block.shape[-1])
                for kind, like in zip(formula.operands, shapes[0], strict=True)
            ]
            dy = jax.tree.map(lambda like: draw_operand("x", next(keys), like, 0), shapes[1])
            if dy and formula.to_kink:
                distance = abs(formula.to_kink(*jax.lax.optimization_barrier(operands)))
                dy = [jnp.where(distance < KINK_MARGIN, 0, dy[0])]
            return operands, dy

        def reference(*arrays: Any) -> Any:
            wide = jax.tree.map(lambda a: a.astype(jnp.float64) if _is_float(a) else a, arrays)
            return tuple(result.astype(jnp.float32) for result in stock(*wide))

        self.draw = compiled(draw, jax.random.key(0))
        with jax.enable_x64(True):
            self.reference = compiled(reference, *shapes)
        self.runs, self.errors = {}, {}
        for name in passes:
            for library, function in ((OURS, ours), (STOCK, stock)):
                if library in libraries:
                    self.runs[name, library] = compiled(function, *self._arguments(name, *shapes))
            results = self.runs[name, OURS].out_info
            self.errors[name] = compiled(
                largest_error, results, self.reference.out_info[: len(results)]
            )

    @staticmethod
    def _arguments(name: str, operands: Any, dy: Any) -> tuple[Any, Any]:
        return operands, None if name == "forward" else dy

    def warm(self) -> None:
        """Compiles our GPU kernels."""
        if not ON_CPU:
            arrays = self.draw(jax.random.key(0))
            for name in self.passes:
                jax.block_until_ready(self.runs[name, OURS](*self._arguments(name, *arrays)))

    def _contenders(self, name: str, arguments: Any) -> dict[str, Contender]:
        contenders = {}
        for library in self.libraries:
            if library not in (TORCH, COMPILED):
                contenders[library] = Contender(partial(self.runs[name, library], *arguments))
                continue
            try:
                contenders[library] = _in_torch(self.block, arguments, library == COMPILED)
            except Exception as error:  # the summary counts these gaps
                print(f"{library} failed on {self.block.name}: {error!r:.600}", file=sys.stderr)
        return contenders

    def measure(self, rate: float) -> Iterator[Row]:
        arrays = self.draw(jax.random.key(0))
        with jax.enable_x64(True):
            expected = jax.block_until_ready(self.reference(*arrays))
        one_pass = math.prod(self.block.shape) * jnp.dtype(self.dtype).itemsize / rate
        for name in self.passes:
            floor = one_pass * (self.block.forward if name == "forward" else self.block.training)
            row = Row(self.block.name, self.shape, self.dtype, PASSES[name], floor, {}, {})
            row.record(
                self._contenders(name, self._arguments(name, *arrays)),
                self.errors[name],
                expected[: len(self.runs[name, OURS].out_info)],
                TURNS if len(self.libraries) > 1 else 1,
            )
            yield row
