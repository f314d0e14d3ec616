"""Times a first call, which on a GPU compiles one kernel, and a small call."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product

os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC would else reuse an earlier run's kernels

import jax
import jax.numpy as jnp

from benchmarks.contenders import Contender, both_passes
from benchmarks.layers import Layer, our_layer, stock_layer
from benchmarks.measure import ON_CPU, seconds_per_call, time_queue
from benchmarks.reductions import OPS
from benchmarks.report import hardware
from benchmarks.workloads import POOLS, WINDOWS, Pool

FEW_LONG_ROWS = [(8, 50_257), (8, 128_256), (1, 200_000)]
CHAINED_CALLS = 64
SMALL_SIDES = [8, 16, 32]


def first_calls(pool: Pool, channels_last: bool) -> list[float]:
    """Of the forward pass of training, and of the backward pass."""
    x = jnp.zeros(pool._replace(batch=1).shape(channels_last), jnp.bfloat16)
    forward = jax.jit(lambda x: jax.vjp(our_layer(pool, channels_last), x)).lower(x).compile()
    seconds = time_queue(Contender(lambda: forward(x)))
    y, vjp = forward(x)
    backward = jax.jit(lambda vjp, dy: vjp(dy)).lower(vjp, y).compile()
    return [seconds, time_queue(Contender(lambda: backward(vjp, y)))]


def small_call(layer: Layer, shape: tuple[int, ...], calls: int) -> float:
    """For each of several independent calls in one program."""
    keys = jax.random.split(jax.random.key(0), calls)
    inputs = [jax.random.normal(key, shape, jnp.bfloat16) for key in keys]
    dy, one = layer(inputs[0]), both_passes(layer)
    program = jax.jit(lambda inputs, dy: [one(x, dy) for x in inputs])
    contender = Contender(lambda: program(inputs, dy))
    time_queue(contender)
    return seconds_per_call(contender) / calls


def chained_call(function: Callable[..., jax.Array], x: jax.Array) -> float:
    """For each of so many reductions in turn that the program's dispatch is hidden."""

    def chain(x: jax.Array) -> jax.Array:
        results = []
        for _ in range(CHAINED_CALLS):
            x, y = jax.lax.optimization_barrier((x, function(x, (1,))))
            results.append(y)
        return jnp.stack(results)

    contender = Contender(partial(jax.jit(chain), x))
    time_queue(contender)
    return seconds_per_call(contender) / CHAINED_CALLS


def awaited_calls(functions: Iterable[Layer], x: jax.Array) -> str:
    """Microseconds for a call of each function and the wait for it, at best."""
    contenders = [Contender(partial(jax.jit(function), x)) for function in functions]
    turns = [[time_queue(contender) for contender in contenders] for _ in range(500)]
    return ", ".join(f"{min(seconds) * 1e6:.0f}" for seconds in zip(*turns, strict=True))


def on_cpu() -> None:
    print("Microseconds for a call in float32. Ours, and stock JAX's:")
    print("| Input | 2x2 max | Its gradient | 3x3 average | `sum` | `var` | `argmax` |")
    for side in SMALL_SIDES:
        shape = (1, side, side, side)
        x = jax.random.normal(jax.random.key(0), shape)
        pools = [
            [layer(Pool("", *pool), True) for layer in (our_layer, stock_layer)]
            for pool in [
                ("max", 1, side, shape[2:], (2, 2), 2),
                ("avg", 1, side, shape[2:], (3, 3), 1, 1),
            ]
        ]
        gradients = [jax.grad(lambda x, f=f: (f(x) ** 2).sum()) for f in pools[0]]
        reductions = [
            [lambda x, f=f: f(x, (3,)) for f in OPS[op][:2]] for op in ("sum", "var", "argmax")
        ]
        times = (awaited_calls(pair, x) for pair in [pools[0], gradients, pools[1], *reductions])
        print(f"| {side}x{side}x{side} | {' | '.join(times)} |")


def on_gpu() -> None:
    widest = [pool for pool in WINDOWS if pool.window[0] in (63, 1023)]
    firsts = {
        f"{pool.name}, channels {'last' if last else 'first'}": first_calls(pool, last)
        for pool in POOLS + widest
        for last in (True, False)
    }
    seconds = sorted((each, name) for name, pair in firsts.items() for each in pair)
    print(f"First call of {len(seconds)} kernels: median {seconds[len(seconds) // 2][0]:.2f} s,")
    print("slowest {:.2f} s ({})".format(*seconds[-1]))

    print("Forward + backward on 1x64x56x56 in bfloat16, in microseconds for each call.")
    print("Ours and stock JAX's alone in a program, then among 16 calls:")
    for op, window, stride in [("max", 3, 2), ("avg", 2, 2), ("avg", 3, 1), ("max", 13, 1)]:
        pool = Pool("small", op, 1, 64, (56, 56), (window, window), stride, (window - 1) // 2)
        times = (
            f"{small_call(layer(pool, False), pool.shape(False), calls) * 1e6:.0f}"
            for calls in (1, 16)
            for layer in (our_layer, stock_layer)
        )
        print(f"{op} {window}x{window}, stride {stride}:", *times)

    print("Forward reductions of few long rows, in microseconds. Ours and stock JAX's:")
    for shape, dtype in product(FEW_LONG_ROWS, ["float32", "bfloat16"]):
        x = jax.random.normal(jax.random.key(0), shape).astype(dtype)
        for op in ("sum", "var", "logsumexp", "argmax"):
            times = (f"{chained_call(function, x) * 1e6:.1f}" for function in OPS[op][:2])
            print(f"{op} of {shape} in {dtype}:", *times)


if __name__ == "__main__":
    print(hardware())
    (on_cpu if ON_CPU else on_gpu)()
