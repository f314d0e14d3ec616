"""A tour of the ops: pooling, reductions and fixed point, under jit, vmap and grad."""

import jax
import jax.numpy as jnp

import baracuda_jax as bj

images = jax.random.normal(jax.random.key(0), (8, 3, 32, 32))  # channels first, the default

print("Max pool:", bj.max_pool2d(images, window=3, stride=2, padding=1).shape)
print("Adaptive average:", bj.adaptive_avg_pool2d(images, output_size=(5, 7)).shape)

maxima, indices = bj.max_pool2d(images, window=2, return_indices=True)
print("Unpooled:", bj.max_unpool2d(maxima, indices, output_size=32).shape)

mean, variance = bj.moments(images, axis=(0, 2, 3))
print("Each channel's mean and variance, from one pass:", mean.round(2), variance.round(2))


@jax.jit
@jax.vmap
@jax.grad
def saliency(image: jax.Array) -> jax.Array:
    return bj.logsumexp(bj.avg_pool2d(image, window=2))


print("Each image's gradient sums to 1:", bj.sum(saliency(images), axis=(1, 2, 3)).round(3))

accumulators = jnp.array([5, 15, 25, 3000], jnp.int32)
rescaled = bj.quant.rescale(accumulators, bj.quant.Scaler(0.5), dtype=jnp.int8)
print("Halved, with ties to even, and saturated:", rescaled)
