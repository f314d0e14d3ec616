"""Times the contenders on one reduction, and checks their results."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.contenders import Contender
from benchmarks.measure import OURS, PASSES, STOCK, TORCH, TURNS, Row, compiled, largest_error
from benchmarks.workloads import Reduce


class Op(NamedTuple):
    ours: Callable[..., Any]  # of the operands and the axes
    stock: Callable[..., Any]
    in_torch: Callable[..., Any] | None = None
    backward_moves: int = 0  # arrays like x; 0 if only the forward pass is timed
    operands: int = 1


def _stock_moments(x: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    return jnp.mean(x, axes), jnp.var(x, axes)


OPS = {
    "sum": Op(bj.sum, jnp.sum, lambda x, axes: x.sum(axes), 1),
    "max": Op(bj.max, jnp.max, lambda x, axes: x.amax(axes), 2),
    "norm2": Op(
        bj.norm2,
        lambda x, axes: jnp.linalg.vector_norm(x, axis=axes),
        lambda x, axes: x.norm(2, axes),
        2,
    ),
    "var": Op(bj.var, jnp.var, lambda x, axes: x.var(axes, correction=0), 2),
    "logsumexp": Op(bj.logsumexp, jax.nn.logsumexp, lambda x, axes: x.logsumexp(axes), 2),
    "argmax": Op(
        lambda x, axes: bj.argmax(x, *axes),
        lambda x, axes: jnp.argmax(x, *axes),
        lambda x, axes: x.argmax(*axes),
    ),
    "prod": Op(bj.prod, jnp.prod),
    "moments": Op(bj.moments, _stock_moments, backward_moves=2),
    "count_nonzero": Op(bj.count_nonzero, jnp.count_nonzero),
    "squared_error": Op(
        lambda a, b, axes: bj.sum((a - b) ** 2, axes),
        lambda a, b, axes: jnp.sum((a - b) ** 2, axes),
        operands=2,
    ),
}


def _passes(function: Callable[..., Any], axes: tuple[int, ...]) -> Callable[..., Any]:
    """It gives the results, then dx if there are cotangents."""

    def run(operands: list[jax.Array], dy: list[jax.Array] | None) -> tuple[jax.Array, ...]:
        def results(*operands: jax.Array) -> list[jax.Array]:
            return jax.tree.leaves(function(*operands, axes))

        if dy is None:
            return tuple(results(*operands))
        y, vjp = jax.vjp(results, *operands)
        return *y, *vjp(dy)

    return run


def _in_torch(op: Op, axes: tuple[int, ...], x: jax.Array, dy: list[jax.Array] | None) -> Contender:
    import torch

    source = torch.from_dlpack(x.block_until_ready()).requires_grad_(dy is not None)
    cotangents = [torch.from_dlpack(each.block_until_ready()) for each in dy or []]

    def call() -> tuple[Any, ...]:
        y = op.in_torch(source, axes)
        if dy is None:
            return (y,)
        # The gradient of a sum would be a view, which moves no bytes.
        return y, torch.autograd.grad(y, source, cotangents)[0].contiguous()

    def to_jax(tensor: Any) -> jax.Array:
        return jax.dlpack.from_dlpack(
            tensor.detach() if tensor.is_floating_point() else tensor.int()
        )

    return Contender(call, lambda _: torch.cuda.synchronize() if source.is_cuda else None, to_jax)


class ReductionTrial:
    """One workload with one op and type. Making one compiles, and may go on in many threads."""

    def __init__(
        self, workload: Reduce, op: str, dtype: str, passes: list[str], libraries: list[str]
    ) -> None:
        self.workload, self.name, self.op, self.dtype = workload, op, OPS[op], dtype
        self.passes = [name for name in passes if name == "forward" or self.op.backward_moves]
        self.libraries = libraries
        ours, stock = (_passes(function, workload.axes) for function in self.op[:2])
        operands = [jax.ShapeDtypeStruct(workload.shape, dtype)] * self.op.operands
        y = list(jax.eval_shape(ours, operands, None))
        self.shapes = operands, y if self.op.backward_moves else None
        self.x_bytes, self.y_bytes = (
            sum(a.size * a.dtype.itemsize for a in arrays) for arrays in (operands, y)
        )

        def draw(key: jax.Array) -> Any:
            keys = iter(jax.random.split(key, 4))
            # In float32, because bfloat16 draws take only a few distinct values.
            return jax.tree.map(
                lambda a: jax.random.normal(next(keys), a.shape).astype(dtype), self.shapes
            )

        def reference(*arrays: Any) -> Any:
            results = stock(*jax.tree.map(lambda a: a.astype(jnp.float64), arrays))
            return tuple(result.astype(jnp.float32) for result in results)

        self.draw = compiled(draw, jax.random.key(0))
        with jax.enable_x64(True):
            self.reference = compiled(reference, *self.shapes)
        self.runs, self.errors = {}, {}
        for name in self.passes:
            arguments = self._arguments(name, *self.shapes)
            for library, function in ((OURS, ours), (STOCK, stock)):
                if library in libraries:
                    self.runs[name, library] = compiled(function, *arguments)
            results = jax.eval_shape(ours, *arguments)
            self.errors[name] = compiled(
                largest_error, results, self.reference.out_info[: len(results)]
            )

    @staticmethod
    def _arguments(name: str, operands: Any, dy: Any) -> tuple[Any, Any]:
        return operands, None if name == "forward" else dy

    def warm(self) -> None:
        """Compiles our GPU kernels."""
        zeros = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), self.shapes)
        for name in self.passes:
            jax.block_until_ready(self.runs[name, OURS](*self._arguments(name, *zeros)))

    def measure(self, rate: float, turns: int = 1, brevity: int = 1) -> Iterator[Row]:
        arrays = self.draw(jax.random.key(0))
        with jax.enable_x64(True):
            expected = jax.block_until_ready(self.reference(*arrays))
        for name in self.passes:
            operands, dy = self._arguments(name, *arrays)
            moved = self.x_bytes + self.y_bytes
            if dy is not None:
                moved += self.op.backward_moves * self.x_bytes + self.y_bytes
            row = Row(self.workload.name, self.name, self.dtype, PASSES[name], moved / rate, {}, {})
            wanted = expected[:-1] if dy is None and self.op.backward_moves else expected
            contenders = {
                library: _in_torch(self.op, self.workload.axes, *operands, dy)
                if library == TORCH
                else Contender(partial(self.runs[name, library], operands, dy))
                for library in self.libraries
            }
            row.record(
                contenders, self.errors[name], wanted, TURNS if dy is None else turns, brevity
            )
            yield row
