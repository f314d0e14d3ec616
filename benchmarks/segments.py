"""Times the contenders on one segment reduction or scan, and checks their results."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import baracuda_jax as bj
from benchmarks.contenders import Contender
from benchmarks.measure import OURS, PASSES, STOCK, TORCH, TURNS, Row, compiled, largest_error
from benchmarks.workloads import Reduce, Segments

DETERMINISTIC, DETERMINISTIC_TORCH, CUPY = "deterministic JAX", "deterministic PyTorch", "CuPy"
Function = Callable[[Any, Any], Any]  # of the data and the ids


class Functions(NamedTuple):
    ours: Function
    stock: Function
    in_torch: Function
    reference: Function


def _stock_softmax(x: jax.Array, ids: jax.Array, **keywords: Any) -> jax.Array:
    """As Jraph writes it, with a hint. Without that, a GPU can take minutes over the gradient."""

    def spread(y: jax.Array) -> jax.Array:
        return y.at[ids].get(indices_are_sorted=keywords["indices_are_sorted"])

    powers = jnp.exp(x - spread(jax.lax.stop_gradient(jax.ops.segment_max(x, ids, **keywords))))
    return powers / spread(jax.ops.segment_sum(powers, ids, **keywords))


def _segments_in_torch(op: str, count: int, x: Any, ids: Any) -> Any:
    """As PyTorch Geometric writes them."""
    if op == "sum":
        return x.new_zeros(count, x.shape[1]).index_add_(0, ids, x)
    if op == "max":
        lowest = x.new_full((count, x.shape[1]), -float("inf"))
        return lowest.scatter_reduce_(0, ids[:, None].expand_as(x), x, "amax")
    powers = (x - _segments_in_torch("max", count, x.detach(), ids).index_select(0, ids)).exp()
    return powers / _segments_in_torch("sum", count, powers, ids).index_select(0, ids)


def _of_segments(workload: Segments, op: str) -> Functions:
    keywords = {"num_segments": workload.segments, "indices_are_sorted": workload.is_sorted}
    stock = _stock_softmax if op == "softmax" else getattr(jax.ops, f"segment_{op}")
    ours, stock = (partial(each, **keywords) for each in (getattr(bj, f"segment_{op}"), stock))
    return Functions(ours, stock, partial(_segments_in_torch, op, workload.segments), stock)


def _first_maxima(x: jax.Array, axis: int) -> jax.Array:
    """Unlike in `lax.cummax`, the first among ties gets the gradient."""
    y = jax.lax.cummax(jax.lax.stop_gradient(x), axis)
    places = jnp.where(y != jnp.roll(y, 1, axis), jax.lax.broadcasted_iota(int, x.shape, axis), 0)
    return jnp.take_along_axis(x, jax.lax.cummax(places, axis), axis)


def _of_scan(workload: Reduce, op: str) -> Functions:
    [axis], stock = workload.axes, getattr(jax.lax, op)

    def in_torch(x: Any, _: Any) -> Any:
        y = getattr(x, {"cumlogsumexp": "logcumsumexp"}.get(op, op))(axis)
        return y.values if op == "cummax" else y

    return Functions(
        lambda x, _: getattr(bj, op)(x, axis),
        lambda x, _: stock(x, axis),
        in_torch,
        lambda x, _: (_first_maxima if op == "cummax" else stock)(x, axis),
    )


def _passes(function: Function, x: jax.Array, ids: Any, dy: jax.Array | None) -> tuple[Any, ...]:
    if dy is None:
        return (function(x, ids),)
    y, vjp = jax.vjp(lambda x: function(x, ids), x)
    return y, *vjp(dy)


def _in_torch(function: Function, arrays: Any, is_deterministic: bool) -> Contender:
    import torch

    x, ids, dy = jax.tree.map(torch.from_dlpack, jax.block_until_ready(arrays))
    x, ids = x.requires_grad_(dy is not None), None if ids is None else ids.long()

    def call() -> tuple[Any, ...]:
        y = function(x, ids)
        return (y,) if dy is None else (y, *torch.autograd.grad(y, x, dy))

    def deterministic_call() -> tuple[Any, ...]:
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False
        try:
            return call()
        finally:
            torch.use_deterministic_algorithms(False)

    return Contender(
        deterministic_call if is_deterministic else call,
        lambda _: torch.cuda.synchronize() if x.is_cuda else None,
        lambda tensor: jax.dlpack.from_dlpack(tensor.detach().contiguous()),
    )


def _in_cupy(x: jax.Array, axis: int) -> Contender:
    """It leaves a whole array to CUB."""
    import cupy

    own = cupy.from_dlpack(jax.block_until_ready(x))
    return Contender(
        lambda: (own.cumsum(None if x.ndim == 1 else axis),),
        lambda _: cupy.cuda.Device().synchronize(),
        lambda y: jax.dlpack.from_dlpack(cupy.ascontiguousarray(y)),
    )


@jax.jit
def _error(actual: Any, expected: Any) -> jax.Array:
    """The maximum of an empty segment is -inf, which counts as 0 on both sides."""
    return largest_error(
        *jax.tree.map(lambda y: jnp.where(y == -jnp.inf, 0, y), (actual, expected))
    )


class SegmentTrial:
    """One workload with one op and type. Making one compiles, and may go on in many threads."""

    def __init__(
        self,
        workload: Segments | Reduce,
        op: str,
        dtype: str,
        passes: list[str],
        libraries: list[str],
    ) -> None:
        self.workload, self.op, self.dtype = workload, op, dtype
        self.passes, self.libraries = passes, libraries
        is_scan = isinstance(workload, Reduce)
        self.functions = (_of_scan if is_scan else _of_segments)(workload, op)
        x = jax.ShapeDtypeStruct(workload.shape if is_scan else workload[1:3], dtype)
        ids = None if is_scan else jax.ShapeDtypeStruct(x.shape[:1], "int32")
        y = jax.eval_shape(self.functions.stock, x, ids)

        def draw(key: jax.Array) -> Any:
            keys, own = jax.random.split(key, 3), None
            # In float32, because bfloat16 draws take only a few distinct values.
            data = [
                jax.random.normal(k, a.shape).astype(dtype)
                for k, a in zip(keys, (x, y), strict=False)
            ]
            if not is_scan:
                own = workload.segments * jax.random.uniform(keys[2], ids.shape) ** workload.skew
                own = own.astype(ids.dtype).clip(max=workload.segments - 1)
            return data[0], jnp.sort(own) if not is_scan and workload.is_sorted else own, data[1]

        def reference(x: jax.Array, ids: Any, dy: jax.Array) -> Any:
            results = _passes(self.functions.reference, x.astype(float), ids, dy.astype(float))
            return tuple(each.astype(jnp.float32) for each in results)

        self.draw = compiled(draw, jax.random.key(0, impl="rbg"))
        with jax.enable_x64(True):
            self.reference = compiled(reference, x, ids, y)
        in_jax = {OURS: self.functions.ours} | dict.fromkeys(
            [STOCK, DETERMINISTIC], self.functions.stock
        )
        self.runs = {
            (name, library): jax.jit(partial(_passes, in_jax[library]))
            .lower(x, ids, None if name == "forward" else y)
            .compile({"xla_gpu_deterministic_ops": True} if library == DETERMINISTIC else None)
            for name in passes
            for library in set(libraries) & set(in_jax)
        }

    def warm(self) -> None:
        """The first call of a contender is not timed on a GPU."""

    def _contender(self, library: str, name: str, arrays: Any) -> Contender | None:
        if library == CUPY:  # it has no other scan, no bfloat16 and no gradients
            has_it = (self.op, self.dtype, name) == ("cumsum", "float32", "forward")
            return _in_cupy(arrays[0], self.workload.axes[0]) if has_it else None
        if library == DETERMINISTIC_TORCH and self.op != "sum":
            return None
        if library in (TORCH, DETERMINISTIC_TORCH):
            return _in_torch(self.functions.in_torch, arrays, library != TORCH)
        return Contender(partial(self.runs[name, library], *arrays))

    def measure(self, rate: float) -> Iterator[Row]:
        x, ids, dy = self.draw(jax.random.key(0, impl="rbg"))
        with jax.enable_x64(True):
            expected = jax.block_until_ready(self.reference(x, ids, dy))
        for name in self.passes:
            arrays = x, ids, None if name == "forward" else dy
            moved = x.nbytes + dy.nbytes + (0 if ids is None else ids.nbytes)
            if name != "forward":
                moved = 2 * moved + x.nbytes * (self.op not in ("sum", "cumsum"))
            row = Row(self.workload.name, self.op, self.dtype, PASSES[name], moved / rate, {}, {})
            contenders = {
                x: own for x in self.libraries if (own := self._contender(x, name, arrays))
            }
            row.record(contenders, _error, expected[: 1 + (name != "forward")], TURNS)
            yield row
