"""Data-parallel training, with batch statistics that span the devices.

Without accelerators, it makes four CPU devices. To share them between two processes, run it twice:
with `--coordinator 127.0.0.1:1234 --processes 2`, and `--process 0` or `--process 1`.
"""

import argparse
import collections
import re

import jax
import jax.numpy as jnp
import numpy as np

import baracuda_jax as bj

Weights = list[jax.Array]


def loss(weights: Weights, images: jax.Array, targets: jax.Array) -> jax.Array:
    x = images @ weights[0]
    # Each device reduces its own images, and only each channel's totals travel.
    mean, variance = bj.moments(x, axis=(0, 1, 2))
    x = jax.nn.relu((x - mean) * jax.lax.rsqrt(variance + 1e-5))
    # Pools work on each image where it lies.
    x = bj.max_pool2d(x, 3, 2, 1, channels_last=True)
    x = bj.adaptive_avg_pool2d(x, 2, channels_last=True)
    return bj.mean((x.reshape(len(x), -1) @ weights[1] - targets) ** 2)


@jax.jit
def step(weights: Weights, images: jax.Array, targets: jax.Array) -> tuple[Weights, jax.Array]:
    value, gradients = jax.value_and_grad(loss)(weights, images, targets)
    return jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradients), value


def train() -> None:
    rng = np.random.default_rng(0)  # every process draws the same arrays, and keeps its part
    mesh = jax.make_mesh([jax.device_count()], ["batch"], (jax.sharding.AxisType.Explicit,))

    def draw(shape: tuple[int, ...], *spec: str) -> jax.Array:
        array = rng.standard_normal(shape, np.float32)
        sharding = jax.NamedSharding(mesh, jax.P(*spec))
        return jax.make_array_from_callback(shape, sharding, array.__getitem__)

    with jax.set_mesh(mesh):
        weights = [draw((3, 8)), draw((32,)) / 8]
        batch = draw((32, 16, 16, 3), "batch"), draw((32,), "batch")
        program = step.lower(weights, *batch).compile().as_text()
        kinds = collections.Counter(re.findall(r" (all-reduce|all-gather)(?:-start)?\(", program))
        print(f"{mesh.size} devices in {jax.process_count()} processes; collectives: {dict(kinds)}")
        for _ in range(5):
            weights, value = step(weights, *batch)
            print(f"loss {value:.6f}")
        print(f"sum of weights {sum(map(jnp.sum, weights)):.6f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", help="the address of process 0")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process", type=int, default=0)
    parser.add_argument("--cpu-devices", type=int, default=4, help="in all")
    arguments = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", arguments.cpu_devices // arguments.processes)
    if arguments.coordinator:
        address = arguments.coordinator
        jax.distributed.initialize(
            address, arguments.processes, arguments.process, coordinator_bind_address=address
        )
    train()
