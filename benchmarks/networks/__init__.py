"""Models as their authors would write them. Nothing here knows of baracuda_jax."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from benchmarks.networks import convolutional, transformers

Shape = tuple[int, ...]


class Task(NamedTuple):
    draw: Callable[[jax.Array, Shape, Any], tuple[jax.Array, jax.Array]]  # inputs and targets
    loss: Callable[[jax.Array, jax.Array], jax.Array]


class Network(NamedTuple):
    """Both functions take last the type to compute in. The weights are float32."""

    initialise: Callable[[jax.Array, jax.Array, Any], Any]  # from a key and inputs
    apply: Callable[[Any, jax.Array, Any], jax.Array]
    task: Task
    batch: int  # on a GPU
    sample: Shape


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    wide = logits.astype(jnp.float32)
    return optax.softmax_cross_entropy_with_integer_labels(wide, labels).mean()


def _labelled_images(key: jax.Array, shape: Shape, dtype: Any) -> tuple[jax.Array, jax.Array]:
    keys = jax.random.split(key)
    labels = jax.random.randint(keys[1], shape[:1], 0, convolutional.CLASSES)
    return jax.random.normal(keys[0], shape).astype(dtype), labels


def _noisy_images(key: jax.Array, shape: Shape, dtype: Any) -> tuple[jax.Array, jax.Array]:
    images, noise = jax.random.normal(key, (2, *shape))
    return (images + noise).astype(dtype), noise


def _next_word(words: int) -> Task:
    def draw(key: jax.Array, shape: Shape, _: Any) -> tuple[jax.Array, jax.Array]:
        tokens = jax.random.randint(key, shape, 0, words)
        return tokens, jnp.roll(tokens, -1, 1)

    return Task(draw, _cross_entropy)


_CLASSIFY = Task(_labelled_images, _cross_entropy)
_DENOISE = Task(_noisy_images, lambda y, noise: optax.squared_error(y, noise).mean())


def in_linen(body: Callable[[jax.Array, Any], jax.Array]) -> tuple[Any, Any]:
    class Model(nn.Module):
        __call__ = nn.compact(lambda self, *arguments: body(*arguments))

    return Model().init, lambda *arguments: Model().apply(*arguments, mutable="batch_stats")[0]


def _of_images(body: Callable[[jax.Array], jax.Array]) -> tuple[Any, Any]:
    return in_linen(lambda x, _: body(x))


def _of_the_input_type(initialise: Any, apply: Any) -> tuple[Any, Any]:
    return lambda key, x, _: initialise(key, x), lambda weights, x, _: apply(weights, x)


_IMAGE, _PLANES = (224, 224, 3), (3, 128, 128)
_EQUINOX = _of_the_input_type(*convolutional.in_equinox())
_LAX = _of_the_input_type(convolutional.lax_weights, convolutional.lax_cnn)
NETWORKS = {
    "gpt2": Network(*in_linen(transformers.gpt2), _next_word(transformers.GPT2_WORDS), 16, (1024,)),
    "llama": Network(
        *in_linen(transformers.llama), _next_word(transformers.LLAMA_WORDS), 8, (1024,)
    ),
    "vit_s": Network(*_of_images(transformers.vit_s), _CLASSIFY, 128, _IMAGE),
    "convnext_t": Network(*_of_images(convolutional.convnext_t), _CLASSIFY, 128, _IMAGE),
    "unet": Network(*_of_images(convolutional.unet), _DENOISE, 32, (64, 64, 3)),
    "resnet50": Network(*_of_images(convolutional.resnet50), _CLASSIFY, 256, _IMAGE),
    "resnet18": Network(*_of_images(convolutional.resnet18), _CLASSIFY, 256, _IMAGE),
    "vgg11": Network(*_of_images(convolutional.vgg11), _CLASSIFY, 128, _IMAGE),
    "sppf": Network(*_of_images(convolutional.sppf), _CLASSIFY, 64, (640, 640, 3)),
    "equinox_cnn": Network(*_EQUINOX, _CLASSIFY, 128, _PLANES),
    "lax_nchw_cnn": Network(*_LAX, _CLASSIFY, 128, _PLANES),
    "poolformer_s12": Network(*_of_images(convolutional.poolformer_s12), _CLASSIFY, 128, _IMAGE),
}
