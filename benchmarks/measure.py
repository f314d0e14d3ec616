"""Times the contenders on one pooling workload, and checks their results."""

import collections
import importlib.util
import itertools
import math
import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.contenders import Contender, both_passes, in_jax, in_torch
from benchmarks.layers import by_axes_layer, our_layer, reference_layer, stock_layer
from benchmarks.workloads import Pool

OURS, STOCK, BY_AXES, TORCH = "baracuda_jax", "stock JAX", "JAX by axes", "PyTorch"
ONNX, COMPILED = "ONNX Runtime", "torch.compile"
LIBRARIES = (OURS, STOCK, BY_AXES, *[TORCH] * bool(importlib.util.find_spec("torch")))
PASSES = {"forward": "forward", "both": "forward + backward"}  # flag values and their titles
ON_CPU = jax.default_backend() == "cpu"
QUEUE_SECONDS, LOOP_SECONDS, LOOP_CALLS, LOOP_TURNS = 0.04, 0.1, 5, 7
# On a GPU, a forward pass takes about as long as its dispatch, whose speed drifts. So does a CPU's.
TURNS = 3
PAUSE_SECONDS = 0.2
TORCH_SPIN_SECONDS = 0.04  # after a call, its threads would take the cores from the next contender
SLOW_SECONDS = 0.1  # a call that takes longer is timed once more, or at five times that not again
# Of the error's norm, relative to the result's. One rounding to bfloat16 gives at most 2**-8.
TOLERANCE = {"float32": 1e-5, "bfloat16": 2**-8, "float16": 2**-11}
TOLERANCE |= dict.fromkeys(["int32", "int8", "uint8"], 0)


class Row(NamedTuple):
    workload: str
    variant: str  # a pool's layout, a block's shape, or else the op
    dtype: str
    passes: str
    floor: float
    seconds: dict[str, float]
    errors: dict[str, float]

    def agrees(self, library: str) -> bool:
        return self.errors[library] <= TOLERANCE[self.dtype]

    def record(
        self,
        contenders: dict[str, Contender],
        error_of: Any,
        expected: Any,
        turns: int = 1,
        brevity: int = 1,
    ) -> None:
        for library, contender in contenders.items():
            start = time.perf_counter()
            results = contender.call()
            contender.wait(results)
            if ON_CPU and library != TORCH:  # other first calls compile or load things
                self.seconds[library] = time.perf_counter() - start
            self.errors[library] = float(error_of(tuple(map(contender.to_jax, results)), expected))
            del results
        self.time(contenders, TURNS if ON_CPU else turns, brevity)

    def time(self, contenders: dict[str, Contender], turns: int, brevity: int = 1) -> None:
        """The contenders take turns, and each keeps its best. Those far behind take only one."""
        for turn, (library, contender) in itertools.product(range(turns), contenders.items()):
            best = self.seconds.get(library, math.inf)
            if turn > 0 and best > 2 * min(self.seconds.values()):
                continue
            if not 5 * SLOW_SECONDS < best < math.inf:
                self.seconds[library] = min(best, seconds_per_call(contender, brevity))
                time.sleep(TORCH_SPIN_SECONDS * (ON_CPU and library == TORCH))


class Rates(NamedTuple):
    """Bytes read and written per second by a large copy."""

    copy: float
    fresh: float | None = None  # on a CPU, into memory that must first be faulted in


def time_queue(contender: Contender, calls: int = 1) -> float:
    """Wall clock for each of a queue of calls."""
    start = time.perf_counter()
    for _ in range(calls - 1):
        contender.call()
    contender.wait(contender.call())
    return (time.perf_counter() - start) / calls


def seconds_per_call(contender: Contender, brevity: int = 1) -> float:
    """The best of three queues. The contender must be warm."""
    first = time_queue(contender)
    calls = round(QUEUE_SECONDS / brevity / first)
    if first > SLOW_SECONDS:
        return first
    if calls <= 1:
        return min(first, time_queue(contender), time_queue(contender))
    return min(time_queue(contender, calls) for _ in range(3))


def fastest_of_turns(
    contenders: dict[Any, Contender], turns: int = TURNS, brevity: int = 1
) -> dict[Any, float]:
    """Seconds for a call of each, which must be warm. `brevity` divides the length of a queue."""
    times = [[seconds_per_call(c, brevity) for c in contenders.values()] for _ in range(turns)]
    return dict(zip(contenders, map(min, zip(*times, strict=True)), strict=True))


def seconds_with_pauses(contenders: dict[Any, Contender], turns: int) -> dict[Any, float]:
    """Seconds for a call of each. ONNX Runtime's threads spin, and would slow the next contender.

    A slow one takes only one turn.
    """
    best = dict.fromkeys(contenders, math.inf)
    for turn, (name, contender) in itertools.product(range(turns), contenders.items()):
        if turn == 0 or best[name] < max(3 * min(best.values()), QUEUE_SECONDS):
            contender.wait(contender.call())  # wakes its threads, and refills the caches
            best[name] = min(best[name], seconds_per_call(contender))
            time.sleep(PAUSE_SECONDS * (name == ONNX))
    return best


def seconds_in_a_loop(contenders: dict[Any, Contender]) -> dict[Any, float]:
    """Seconds for a step of each, which must be warm, as in a training loop.

    On a GPU, this is the median of long queues. A rested GPU is faster, until its power runs short,
    so each turn starts with another contender.
    """
    if ON_CPU:
        return fastest_of_turns(contenders)
    calls = math.ceil(LOOP_SECONDS / time_queue(next(iter(contenders.values())), 4))
    order = collections.deque(contenders)
    times: dict[Any, list[float]] = {name: [] for name in contenders}
    for _ in range(LOOP_TURNS):
        for name in order:
            times[name].append(time_queue(contenders[name], max(calls, LOOP_CALLS)))
        order.rotate(-1)
    return {name: statistics.median(own) for name, own in times.items()}


def copy_rates() -> Rates:
    x = jnp.ones(2**26 if ON_CPU else 2**28, jnp.float32)

    def rate(*copies: Contender) -> float:
        for copy in copies:
            copy.wait(copy.call())
        return 2 * x.nbytes / min(map(seconds_per_call, copies))

    if not ON_CPU:
        return Rates(rate(*(in_jax(both_passes(f), x, None) for f in (jnp.copy, jnp.negative))))
    reused = [x + 1]
    into = jax.jit(lambda x, _: x + 1, donate_argnums=1, keep_unused=True)

    def copy_into_reused() -> jax.Array:
        reused.append(into(x, reused.pop()))
        return reused[0]

    return Rates(
        rate(Contender(copy_into_reused)), rate(in_jax(both_passes(lambda x: x + 1), x, None))
    )


def _ends(array: jax.Array) -> jax.Array:
    """The first and last samples, which are the ones checked."""
    return jnp.stack([array[0], array[-1]]).astype(jnp.float32)


def _relative_error(actual: jax.Array, expected: jax.Array) -> jax.Array:
    expected = expected.astype(jnp.float32)
    return jnp.linalg.vector_norm(_ends(actual) - expected) / jnp.linalg.vector_norm(expected)


def largest_error(actual: tuple[jax.Array, ...], expected: tuple[jax.Array, ...]) -> jax.Array:
    """Among whole arrays, each relative to its own norm."""

    def error(actual: jax.Array, expected: jax.Array) -> jax.Array:
        size = jnp.linalg.vector_norm(expected)
        return jnp.linalg.vector_norm(actual.astype(jnp.float32) - expected) / (size + (size == 0))

    return jnp.max(jnp.stack(jax.tree.map(error, actual, expected)))


def compiled(function: Any, *arguments: Any) -> Any:
    return jax.jit(function).lower(*arguments).compile()


class Trial:
    """One workload in one layout and type. Making one compiles, and may go on in many threads."""

    def __init__(
        self, pool: Pool, layout: str, dtype: str, passes: list[str], libraries: list[str]
    ) -> None:
        self.pool, self.layout, self.dtype = pool, layout, dtype
        self.passes, self.libraries = passes, libraries
        last = layout == "last"
        layers = {OURS: our_layer(pool, last), STOCK: stock_layer(pool, last)}
        is_separable = pool.op == "adaptive_avg" or (len(pool.window) > 1 and not pool.is_adaptive)
        if BY_AXES in libraries and is_separable:
            layers[BY_AXES] = by_axes_layer(pool, last)
        ours, reference = both_passes(layers[OURS]), both_passes(reference_layer(pool, last))
        x = jax.ShapeDtypeStruct(pool.shape(last), dtype)
        y, *indices = jax.eval_shape(ours, x, None)
        self.bytes_moved = sum(a.size * a.dtype.itemsize for a in (x, y))
        self.index_bytes = sum(a.size * a.dtype.itemsize for a in indices)

        def draw(key: jax.Array) -> Any:
            # In float32, because bfloat16 draws take only a few distinct values.
            arrays = [
                jax.random.normal(own, array.shape).astype(dtype)
                for own, array in zip(jax.random.split(key), (x, y), strict=True)
            ]
            # Without the barrier, XLA may skip the rounding for the reference.
            return arrays, reference(*map(_ends, jax.lax.optimization_barrier(arrays)))

        self.draw = compiled(draw, jax.random.key(0))
        self.runs, self.errors = {}, {}
        for name in passes:
            dy = None if name == "forward" else y
            for library in set(libraries) & set(layers):
                self.runs[name, library] = both_passes(layers[library]).lower(x, dy).compile()
            self.errors[name] = compiled(
                lambda *sides: jnp.max(jnp.stack(jax.tree.map(_relative_error, *sides))),
                jax.eval_shape(ours, x, dy),
                self._wanted(name, self.draw.out_info[1]),
            )
        self._ours, self._shapes = ours, (x, y)

    def warm(self) -> None:
        """Compiles our GPU kernels, which a first call does whatever its batch."""
        x, dy = (np.zeros((1, *array.shape[1:]), self.dtype) for array in self._shapes)
        for name in self.passes:
            jax.block_until_ready(self._ours(x, None if name == "forward" else dy))

    @staticmethod
    def _wanted(name: str, expected: tuple[Any, ...]) -> tuple[Any, ...]:
        return expected[:1] + expected[2:] if name == "forward" else expected

    def measure(self, rate: float, turns: int = 1, brevity: int = 1) -> Iterator[Row]:
        (x, dy), expected = jax.block_until_ready(self.draw(jax.random.key(0)))
        for name in self.passes:
            cotangent = None if name == "forward" else dy
            moved = self.bytes_moved + self.index_bytes
            if cotangent is not None:
                moved += self.bytes_moved + x.nbytes * (self.pool.op == "lp")
            row = Row(self.pool.name, self.layout, self.dtype, PASSES[name], moved / rate, {}, {})
            contenders = {}
            for library in self.libraries:
                if library == TORCH:
                    contenders[library] = in_torch(self.pool, self.layout == "last", x, cotangent)
                elif (name, library) in self.runs:
                    contenders[library] = in_jax(self.runs[name, library], x, cotangent)
            row.record(contenders, self.errors[name], self._wanted(name, expected), turns, brevity)
            yield row
