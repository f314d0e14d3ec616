"""`accelerate` finds reductions with their neighbours, however they are written."""

import functools

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from baracuda_jax._fusion import execution
from baracuda_jax._fusion.layouts import UnfusableError
from tests.support.covering import quick
from tests.support.cuda_plans import native_requests
from tests.support.programs import compiled_text

pytestmark = pytest.mark.usefixtures("exact_products", "one_device")
forced = functools.partial(bj.accelerate, force=True)

CALL = 'custom_call_target="baracuda_fuse_v1"'
KEY = jax.random.key(0, impl="unsafe_rbg")
X = np.random.default_rng(0).normal(size=(4, 6, 16)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(16, 16)).astype(np.float32) / 4
LABELS = np.random.default_rng(2).integers(16, size=(4, 6), dtype=np.int32)


def in_linen(module):
    return lambda x: module.init_with_output(KEY, x)[0]


def in_nnx(name):
    def apply(x):
        nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it may lag behind JAX
        return getattr(nnx, name)(16, rngs=nnx.Rngs(KEY))(x)

    return apply


def in_haiku(function):
    def apply(x):
        hk = pytest.importorskip("haiku")
        layer = hk.transform_with_state(functools.partial(function, hk))
        return layer.apply(*layer.init(KEY, x), KEY, x)[0]

    return apply


def by_sample(layer, axis):
    return jax.vmap(lambda x: jax.vmap(layer)(x) if axis == -1 else layer(x))


LAYERS = {
    "linen layer norm": in_linen(nn.LayerNorm()),
    "linen rms norm": in_linen(nn.RMSNorm()),
    "linen group norm": in_linen(nn.GroupNorm(4)),
    "linen instance norm": in_linen(nn.InstanceNorm()),
    "linen batch norm": in_linen(nn.BatchNorm(use_running_average=False)),
    "nnx layer norm": in_nnx("LayerNorm"),
    "nnx batch norm": in_nnx("BatchNorm"),
    "equinox layer norm": lambda x: by_sample(eqx.nn.LayerNorm(16), -1)(x),
    "equinox rms norm": lambda x: by_sample(eqx.nn.RMSNorm(16), -1)(x),
    "equinox group norm": lambda x: by_sample(eqx.nn.GroupNorm(2, 6), 0)(x),
    "haiku layer norm": in_haiku(lambda hk, x: hk.LayerNorm(-1, True, True)(x)),
    "haiku batch norm": in_haiku(lambda hk, x: hk.BatchNorm(True, True, 0.9)(x, True)),
    "softmax": jax.nn.softmax,
    "standardize": jax.nn.standardize,
    "optax integer labels": lambda x: (
        x * optax.softmax_cross_entropy_with_integer_labels(x, LABELS)[..., None]
    ),
    "indexed": lambda x: (
        x * jax.nn.log_softmax(x)[jnp.arange(4)[:, None], jnp.arange(6), LABELS][..., None]
    ),
}


def assert_close(results, expected):
    for y, exact in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        assert_allclose(y, exact, rtol=1e-4, atol=1e-4 * abs(exact).max(), equal_nan=False)


def run(function, *arguments):
    program = jax.jit(function).lower(*arguments).compile()
    return program(*arguments), program.as_text()


@pytest.mark.cover("values")
@pytest.mark.parametrize("gradient", ["inside", "outside"])
@pytest.mark.parametrize(
    "name", quick(LAYERS, "linen group norm", "equinox layer norm", "haiku batch norm", "indexed")
)
def test_a_layer_leaves_no_reduction_to_xla(name, gradient):
    def model(x):
        return (x + jax.nn.silu(LAYERS[name](x @ W))) @ W

    def step(model):
        return lambda x: (y := jax.vjp(model, x))[1](y[0])

    results, text = run(forced(step(model)) if gradient == "inside" else step(forced(model)), X)
    assert_close(results, jax.jit(step(model))(X))
    assert text.count(CALL) >= 2
    assert not [op for op in (" reduce(", " reduce-window(", " scatter(", " gather(") if op in text]


def calls_in(function, *arguments):
    """Returns the types of the operands and the results of each region, of the size of `X`."""
    eqns = jax.make_jaxpr(function)(*arguments).eqns
    return [
        [
            [x.aval.dtype.name for x in side if x.aval.size >= X.size]
            for side in (e.invars, e.outvars)
        ]
        for e in eqns
        if e.primitive.name == "baracuda_fuse"
    ]


def test_the_backward_pass_computes_again_what_jax_would_keep():
    norm, w = in_linen(nn.LayerNorm(dtype="bfloat16")), W.astype("bfloat16")
    step = forced(jax.grad(lambda x: ((jax.nn.gelu(norm(x @ w)) @ w) ** 2)[0, 0, 0]))
    forward, backward = calls_in(step, X.astype("bfloat16"))
    assert forward == [["bfloat16"], ["bfloat16"]]
    assert backward == [["bfloat16"] * 2, ["bfloat16"]]


def test_a_loss_and_its_gradient_are_one_region():
    def loss(logits):
        return optax.softmax_cross_entropy_with_integer_labels(logits.astype(float), LABELS).mean()

    step, x = forced(jax.value_and_grad(loss)), X.astype("bfloat16")
    assert calls_in(step, x)[0] == [["bfloat16"], ["bfloat16"]]


def test_a_residual_stream_is_stored_and_not_summed_again():
    def model(x):
        for _ in range(6):
            x = x + jax.nn.standardize(x) @ W
        return x

    assert max(len(operands) for operands, _ in calls_in(forced(model), X)) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: bj.sum((a - b) ** 2, -1),
        lambda a, b: jax.nn.relu(bj.layer_norm(a + b)),
    ],
    ids=["sum", "layer"],
)
def test_a_direct_call_takes_in_its_neighbours(function):
    results, text = run(forced(function), X, X[::-1])
    assert_close(results, jax.jit(function)(X, X[::-1]))
    assert text.count("custom_call_target") == text.count(CALL) == 1 and " fusion(" not in text


@pytest.mark.parametrize(
    "rows",
    [lambda: jnp.arange(4)[::-1], lambda: jnp.arange(4) % 2, lambda: jnp.arange(4) - 1],
    ids=["reversed", "repeated", "shifted"],
)
def test_other_indices_of_rows_are_not_taken_for_a_count(rows):
    step = jax.value_and_grad(lambda x: jax.nn.log_softmax(x)[rows(), LABELS[:, 0]].sum())
    assert_close(jax.jit(forced(step))(X[:, 0]), jax.jit(step)(X[:, 0]))


@pytest.mark.parametrize("mode", quick(["fill", "clip", "promise_in_bounds"], "fill"))
def test_labels_out_of_range_do_what_they_did(mode):
    labels = np.int32([[0], [16], [-1], [-17]])

    def step(x):
        y, pull_back = jax.vjp(lambda x: jnp.take_along_axis(x * x, labels, 1, mode=mode), x)
        return y, pull_back(jnp.ones_like(y))

    results, text = run(forced(step), X[:, 0])
    jax.tree.map(assert_array_equal, results, jax.jit(step)(X[:, 0]))
    assert CALL in text


ROUNDED = {
    "max": lambda z: z.max(-1, keepdims=True) + 0 * z,
    "max of a slice": lambda z: z[..., 1:].astype(float).max(-1, keepdims=True) + 0 * z,
    "maximum": lambda z: jnp.maximum(z, z.max(-1, keepdims=True) - 64),
    "maximum with 0": lambda z: jnp.maximum(z, 0) + 0 * z.sum(-1, keepdims=True),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_a_maximum_finds_its_operand_in_the_backward_pass(name):
    """Two kernels that computed `z` might round it differently. No two of a row's are equal."""
    order = np.random.default_rng(0).permuted(np.tile(np.arange(16), (24, 1)), axis=1)
    x = ((order - 7.3) * 2.7).astype("bfloat16")

    def step(x):
        y, pull_back = jax.vjp(lambda x: ROUNDED[name](x * 1.09375).astype(float), x)
        return pull_back(jnp.ones_like(y) + 0 * lax.optimization_barrier(y))[0].astype(float)

    result, text = run(forced(step), x)
    assert CALL in text
    assert_allclose(result, step(jnp.asarray(x, float)), rtol=0.02)


@pytest.mark.parametrize(("divisor", "written"), [(8, 2), (7, 3)])
def test_scores_are_stored_only_if_their_scaling_rounds(divisor, written):
    def softmax(x):  # from JAX 0.12 on, the gradient of its own reads only the result
        powers = jnp.exp(x - lax.stop_gradient(x.max(-1, keepdims=True)))
        return powers / powers.sum(-1, keepdims=True)

    def step(x):
        y, pull_back = jax.vjp(lambda x: softmax(x / divisor), x)
        return pull_back(lax.optimization_barrier(y))

    requests = native_requests(forced(step), X)
    assert sum(y.size == X.size for _, _, results, _ in requests for y in results) == written


JOINED = {
    "a skip connection": lambda x: in_linen(nn.GroupNorm(4))(
        jnp.concatenate([x, x @ W[:, :8]], -1)
    ),
    "a shifted window": lambda x: jnp.roll(in_linen(nn.LayerNorm())(x), (1, 2), (0, 1)),
}


@pytest.mark.parametrize("name", JOINED)
def test_a_region_does_without_the_cuts_that_no_kernel_takes(name):
    def step(x):
        y, pull_back = jax.vjp(JOINED[name], x)
        return pull_back(lax.optimization_barrier(jnp.sin(y)))

    results, text = run(forced(step), X)
    assert_close(results, jax.jit(step)(X))
    assert CALL in text and " reduce(" not in text


def relative_shift(x):
    return jnp.pad(x, ((0, 0), (0, 0), (1, 0))).reshape(4, 17, 6)[:, 1:].reshape(x.shape)


ACROSS_AXES = {
    "all rows but the last": lambda x: x.reshape(-1, 16)[:-1],
    "a relative shift": lambda x: x + relative_shift(x),
}


@pytest.mark.parametrize(
    ("name", "wrap"),
    [*((name, forced) for name in ACROSS_AXES), ("all rows but the last", bj.fuse)],
)
def test_the_gradient_of_a_cut_across_merged_axes(name, wrap):
    def gradient(wrap):
        layer = wrap(lambda x: jax.nn.softmax(ACROSS_AXES[name](x)))
        return jax.grad(lambda x: (layer(x) ** 2).sum())

    results, text = run(gradient(wrap), X)
    assert_close(results, jax.jit(gradient(lambda f: f))(X))
    assert CALL in text


def test_a_gradient_that_no_passes_compute_is_left(monkeypatch):
    def refuse(*_):
        raise UnfusableError

    def loss(x):
        return (jax.nn.softmax(x) ** 2).sum()

    monkeypatch.setattr(execution, "passes_of", refuse)
    results, text = run(jax.grad(forced(loss)), X)
    assert_close(results, jax.jit(jax.grad(loss))(X))
    assert " reduce(" in text


@pytest.mark.parametrize("factor", [1.1e30, 2.0**100])
def test_a_softmax_of_huge_numbers_has_a_finite_gradient(factor):
    def step(x):
        y, pull_back = jax.vjp(lambda x: jax.nn.softmax(x * factor), x)
        return y, *pull_back(lax.optimization_barrier(y))

    (y, dx), text = run(forced(step), X)
    assert CALL in text
    assert_array_equal(y, np.eye(16)[X.argmax(-1)])
    assert_array_equal(dx, 0)


@pytest.mark.parametrize("gradient", ["inside", "outside"])
def test_float16_overflows_where_it_did(gradient):
    """Loss scaling depends on it."""

    def loss(x, scale):
        return (x.astype("float16") * 2).astype(float).var(-1).sum() * scale

    def all_finite(dx):
        return jnp.isfinite(dx / 1024).all()

    if gradient == "inside":
        step = jax.jit(forced(lambda *arguments: all_finite(jax.grad(loss)(*arguments))))
    else:
        step = jax.jit(lambda *arguments: all_finite(jax.grad(forced(loss))(*arguments)))
    assert [step(X, 2.0**10), step(X, 2.0**22)] == [True, False]
    assert CALL in compiled_text(step, X, 1.0)


def test_no_tracer_leaks():
    with jax.checking_leaks():
        step = jax.grad(lambda x: (bj.layer_norm(x @ W) @ W * jax.nn.softmax(x)).sum())
        assert CALL in compiled_text(forced(step), X[:3])


def test_equal_layers_make_equal_calls():
    def model(x):
        for _ in range(5):
            x = jax.nn.standardize(x @ W)
        return x

    lines = [each for each in compiled_text(forced(model), X).splitlines() if CALL in each]
    assert len(lines) == 5
    assert len({each.partition("backend_config")[2] for each in lines}) == 1


def test_a_long_chain_is_not_computed_again_by_every_region():
    def model(x):
        rows = []
        for _ in range(120):
            x = jnp.tanh(x + lax.optimization_barrier(rows[-1] if rows else 0.0))
            rows.append(x.sum(-1, keepdims=True))
        return rows

    def size(eqn):
        return len(eqn.params["spec"].graph.nodes())

    eqns = jax.make_jaxpr(forced(model))(X).eqns
    assert max(size(eqn) for eqn in eqns if eqn.primitive.name == "baracuda_fuse") < 200
