"""Writes a new loss in plain JAX, fuses it, and checks its gradient."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads

import baracuda_jax as bj


def focal_loss(logits, labels):
    """Cross-entropy that plays down easy rows, with a z-loss that keeps the logits small."""
    log_z = jax.nn.logsumexp(logits, -1)
    log_p = jnp.take_along_axis(logits, labels[:, None], -1)[:, 0] - log_z
    return -((1 - jnp.exp(log_p)) ** 2) * log_p + 1e-4 * log_z**2


fused_loss = bj.fuse(focal_loss)


def gradient_of(loss):
    return jax.jit(jax.grad(lambda logits, labels: loss(logits, labels).mean()))


random = np.random.default_rng(0)
logits = random.normal(size=(256, 5000)).astype(np.float32)
labels = random.integers(5000, size=256, dtype=np.int32)

program = gradient_of(fused_loss).lower(logits, labels).compile().as_text()
calls = program.count('custom_call_target="baracuda_fuse')
print(f"The loss and its gradient take {calls} fused calls.")

expected = gradient_of(focal_loss)(logits, labels)
np.testing.assert_allclose(gradient_of(fused_loss)(logits, labels), expected, rtol=1e-4)
print("The gradient agrees with stock JAX.")

with jax.enable_x64(True):  # finite differences need the digits
    few_logits = jnp.asarray(logits[:4], jnp.float64)
    check_grads(jax.jit(lambda logits: fused_loss(logits, labels[:4])), (few_logits,), order=2)
print("First and second derivatives agree with finite differences.")
