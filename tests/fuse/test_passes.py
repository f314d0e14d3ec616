"""What a fused function reads and writes, and which kernels it compiles."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from baracuda_jax._fusion.calls import OPS
from tests.fuse.blocks import BLOCKS, along, of
from tests.support.cuda_plans import launches_of, native_requests

SHAPE = 32, 1024, 128
SIZE = math.prod(SHAPE)


def both_passes(block, shape, dtype="bfloat16"):
    """A function and its argument types. The cotangents are arguments, so XLA computes nothing."""
    types = block.types(shape, dtype)
    count = len(block.operands.rstrip("l"))

    def both(arguments, cotangents):
        y, vjp = jax.vjp(
            lambda *floats: block.ours(*floats, *arguments[count:]), *arguments[:count]
        )
        return y, vjp(cotangents)

    return both, types, jax.eval_shape(block.ours, *types)


def passes(function, *arguments):
    """How many arrays of the input's size the native calls read, and how many they write."""
    requests = native_requests(function, *arguments)
    sides = [[each for request in requests for each in request[side]] for side in (1, 2)]
    return tuple(sum(each.size / SIZE for each in side if each.size >= SIZE / 2) for side in sides)


@pytest.mark.cover("all")
@pytest.mark.parametrize(
    ("name", "forward", "training"),
    [
        ("distance", (2, 0), (4, 2)),
        ("layer_norm", (1, 1), (3, 2)),
        ("add_rms_norm", (2, 2), (5, 3)),  # the gradient reads x + r, and is the same for both
        ("softmax", (1, 1), (3, 2)),
        ("log_softmax", (1, 1), (3, 2)),
        ("cross_entropy", (1, 0), (2, 1)),
        ("batch_norm", (3, 1), (9, 3)),
        ("group_norm", (2, 1), (6, 2)),
        ("gated", (1, 0.5), (2.5, 1.5)),
    ],
)
def test_only_results_are_written(name, forward, training):
    block = BLOCKS[name]
    assert passes(block.ours, *block.types(SHAPE, "bfloat16")) == forward
    assert passes(*both_passes(block, SHAPE)) == training


@pytest.mark.parametrize("name", ["layer_norm", "cross_entropy", "group_norm", "gated"])
def test_xla_needs_no_temporary_of_the_inputs_size(name):
    function, *types = both_passes(BLOCKS[name], SHAPE, "float32")
    compiled = jax.jit(function).lower(*types).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < SIZE * 4 / 8


def test_a_masked_gradient_is_read_back():
    layer = of(lambda x, r: jax.nn.relu(bj.batch_norm(x, channels_last=True)[0] + r), "xx")
    assert passes(*both_passes(layer, SHAPE)) == (8, 3)


def test_a_long_column_takes_its_maximum_and_its_sum_in_one_pass():
    x = jax.ShapeDtypeStruct(SHAPE, "bfloat16")
    assert passes(along(1).ours, x) == passes(bj.fuse(along(1).plain), x) == (2, 1)


def test_a_result_that_nothing_uses_is_not_written():
    block = BLOCKS["add_rms_norm"]
    assert passes(lambda *arrays: block.ours(*arrays)[1], *block.types(SHAPE, "float32")) == (2, 1)


def test_a_scale_under_vmap_has_its_gradient_summed_in_the_kernel():
    mapped = jax.vmap(jax.vmap(bj.layer_norm, (0, None, None)), (0, None, None))
    assert passes(*both_passes(BLOCKS["layer_norm"]._replace(ours=mapped), SHAPE)) == (3, 2)


@pytest.mark.cover("all")
@pytest.mark.parametrize("name", BLOCKS)
def test_another_batch_size_needs_no_new_kernel(name):
    first, *others = (
        {each.source for each in launches_of(*both_passes(BLOCKS[name], (batch, 56, 56, 128)))}
        for batch in (16, 25, 193)
    )
    assert all(each == first for each in others)


def test_an_eager_call_sees_what_its_function_closes_over_now():
    weights = [jnp.ones(3)]
    fused = bj.fuse(lambda x: jnp.sum(x * weights[0]))
    assert fused(np.float32([1, 2, 3])) == 6
    weights[0] = jnp.float32([0, 0, 1])
    assert fused(np.float32([1, 2, 3])) == 3


def test_a_product_is_rounded_as_it_was_for_its_maximum():
    """A multiply-add would leave the rounding error, whose exponential is infinite."""
    function = bj.fuse(lambda x, scale: jax.nn.softmax(x * scale))
    requests = native_requests(function, np.float32([[1e10, 3.3e10]]), np.float32(1.234567e10))
    [nodes] = (attributes["nodes"].reshape(-1, 6) for *_, attributes in requests)
    assert OPS.index("multiply_add") not in nodes[:, 0]


@pytest.mark.cover("all")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: bj.logsumexp(x[..., :125], -1),
        lambda x: bj.softmax(x)[..., :-1],
        lambda x: (jnp.diff(x) ** 2).sum(-1),
        lambda x: jnp.tanh(x[1:, :, :40]) * x[:-1, :, 40:80],
    ],
)
def test_the_parts_of_a_sliced_gradient_are_written_in_place(function):
    both, *types = both_passes(of(function), SHAPE, "float32")
    compiled = jax.jit(both).lower(*types).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < SIZE * 4 / 8
