"""Trains a graph attention network twice, and checks that every weight has the same bits.

The graph is Zachary's karate club (1977), which comes with NetworkX. The club split in two. The
network is told the side of its two leaders, and guesses that of the other 32 members.
"""

from typing import Any

import jax
import jax.numpy as jnp
import networkx
import numpy as np

import baracuda_jax as bj

GRAPH = networkx.karate_club_graph()
NODES, LEADERS, STEPS = len(GRAPH), np.array([0, 33]), 100
SIDES = np.array([GRAPH.nodes[node]["club"] == "Officer" for node in GRAPH], np.int32)
SENDERS, RECEIVERS = np.array([*GRAPH.to_directed().edges, *((node, node) for node in GRAPH)]).T


@bj.fuse  # no message is written to memory, in either pass
def pass_messages(x: jax.Array, scores: jax.Array) -> jax.Array:
    shares = bj.segment_softmax(scores, RECEIVERS, NODES)
    return bj.segment_sum(shares * x[SENDERS], RECEIVERS, NODES)


def attend(weights: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    x = x @ weights["mix"]
    scores = (x @ weights["send"])[SENDERS] + (x @ weights["receive"])[RECEIVERS]
    return pass_messages(x, jax.nn.leaky_relu(scores))


def logits(layers: list[Any]) -> jax.Array:
    return attend(layers[1], jnp.tanh(attend(layers[0], jnp.eye(NODES))))


def loss(layers: list[Any]) -> jax.Array:
    return bj.cross_entropy(logits(layers)[LEADERS], SIDES[LEADERS]).mean()


def step(layers: list[Any]) -> list[Any]:
    return jax.tree.map(lambda w, g: w - 0.5 * g, layers, jax.grad(loss)(layers))


def trained() -> list[Any]:
    random = np.random.default_rng(0)

    def draw(*shape: int) -> np.ndarray:
        return random.normal(0, 0.1, shape).astype(np.float32)

    sizes = (NODES, 16), (16, 2)
    layers = [{"mix": draw(m, n), "send": draw(n, 1), "receive": draw(n, 1)} for m, n in sizes]
    # Outside `fuse`, the gradient of a gather is a scatter. With force, it is a segment sum.
    run = jax.jit(bj.accelerate(step, force=True))
    for _ in range(STEPS):
        layers = run(layers)
    return layers


if __name__ == "__main__":
    first, second = trained(), trained()
    bits = [[w.tobytes() for w in jax.tree.leaves(each)] for each in (first, second)]
    print(f"Members on the right side: {(logits(first).argmax(1) == SIDES).sum()} of {NODES}")
    print(f"Both runs give the same bits: {bits[0] == bits[1]}")
