"""`accelerate` on an unmodified Flax NNX model, whose state changes."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import baracuda_jax as bj
from tests.support.covering import quick
from tests.support.models import X, assert_close
from tests.support.programs import native_calls
from tests.support.seeds import seed_count, seeds
from tests.support.windows import POOL

# NNX uses JAX's internals, so a new JAX may break its import, as 0.12.2 does Flax 0.12.12's.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
pytestmark = pytest.mark.usefixtures("exact_products")
forced = functools.partial(bj.accelerate, force=True)


class Stateful(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(jax.random.key(0, impl="unsafe_rbg"))  # which compiles fastest
        self.convolve = nnx.Conv(3, 4, (3, 3), rngs=rngs)
        self.normalise = nnx.BatchNorm(4, rngs=rngs)
        self.drop = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return nnx.max_pool(self.drop(self.normalise(self.convolve(x))), (2, 2), (2, 2))

    def loss(self, x):
        return (self(x) ** 2).mean()


def descend(model, x, loss=Stateful.loss):
    value, gradients = nnx.value_and_grad(loss)(model, x)
    weights = nnx.state(model, nnx.Param)
    nnx.update(model, jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients))
    return value


USES = {
    "model": lambda wrap: lambda model, x: wrap(model)(x),
    "method": lambda wrap: lambda model, x: wrap(model.loss)(x=x),
    "partial": lambda wrap: lambda model, x: wrap(functools.partial(Stateful.loss, model))(x),
    "closure": lambda wrap: lambda model, x: wrap(lambda x: model.loss(x))(x),
    "argument and closure": lambda wrap: lambda m, x: wrap(lambda d: d["m"](x) + m(x))({"m": m}),
    "loss": lambda wrap: nnx.jit(lambda model, x: descend(model, x, wrap(Stateful.loss))),
    "step": lambda wrap: nnx.jit(wrap(descend)),
    "jitted step": lambda wrap: wrap(nnx.jit(descend)),
}


@pytest.mark.parametrize("use", quick(USES, "model", "method", "argument and closure", "loss"))
def test_nnx_with_state_that_changes(use):
    def two_calls(function):
        model = Stateful()
        results = [function(model, X), function(model, X)]
        return results, nnx.state(model, nnx.Not(nnx.RngKey))

    ours = USES[use](forced)
    assert_close(two_calls(ours), two_calls(USES[use](lambda function: function)))
    assert POOL in native_calls(lambda x: ours(Stateful(), x), X)


class Node(nnx.Module):
    def __init__(self, value):
        self.weight = nnx.Param(value)
        self.array = nnx.data(value + 1)
        self.optional = nnx.data(None)
        self.drop = nnx.Dropout(0.5)
        self.count = 0


def changeable_model():
    model = Node(jnp.arange(3.0))
    model.left, model.right = Node(jnp.ones(3)), Node(jnp.zeros(3))
    model.right.weight = model.left.weight
    return model


def nodes_of(model):
    return [node for _, node in nnx.iter_graph(model) if isinstance(node, Node)]


def delete(node, name):
    if hasattr(node, name):
        delattr(node, name)


CHANGES = [
    lambda a, b, y: a.eval(),
    lambda a, b, y: a.train(),
    lambda a, b, y: setattr(a, "count", b.count + 1),
    lambda a, b, y: a.weight.set_value(b.weight[...] + y),
    lambda a, b, y: setattr(a, "weight", b.weight),
    lambda a, b, y: setattr(a, "weight", nnx.Param(y)),
    lambda a, b, y: setattr(a, "extra", nnx.BatchStat(b.weight[...] * y)),
    lambda a, b, y: setattr(a, "array", b.array - y),
    lambda a, b, y: setattr(a, "optional", y if a.optional is None else None),
    lambda a, b, y: setattr(a, "left", Node(y)),
    lambda a, b, y: setattr(a, "right", b),
    lambda a, b, y: delete(a, "extra"),
    lambda a, b, y: delete(a, "left"),
]


def described(*objects):
    """The graph, whose definition holds what is shared and what is static, and its values."""
    definition, state = nnx.split(list(objects))
    return definition, [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(state)]


@pytest.mark.parametrize("seed", seeds(seed_count(12), quick=1))
def test_random_changes_come_through_as_under_jit(seed):
    def step(model, x, number):
        rng, y = np.random.default_rng([seed, number]), nnx.max_pool(x, (2,), (2,))[:, 0]
        nodes = nodes_of(model)
        for _ in range(8):
            a, b = (nodes[i] for i in rng.integers(len(nodes), size=2))
            CHANGES[rng.integers(len(CHANGES))](a, b, y)
        return model, nodes[rng.integers(len(nodes))], Node(y)

    def history(function):
        model, x = changeable_model(), jnp.arange(6.0)[:, None]
        for number in range(3):
            before = nodes_of(model)
            before += [node.weight for node in before]
            returned = function(model, x, number)
            assert returned[0] is model
            yield described(*returned), described(*returned, *before)
            returned[2].weight[...] += 1  # only an object of this trace may change

    jit = functools.partial(nnx.jit, static_argnums=2)
    ours, jitted = list(history(forced(step))), list(history(jit(step)))
    assert list(history(jit(forced(step)))) == jitted
    assert [graph for graph, _ in ours] == [graph for graph, _ in jitted]
    assert ours == list(history(step))  # `nnx.jit` drops the changes of a layer that is detached


@pytest.mark.slow
@pytest.mark.parametrize("outer", [lambda function: function, nnx.jit], ids=["eager", "jit"])
def test_an_attention_cache(outer):
    def decode(layer, x):
        layer.init_cache((1, 2, 4))
        return layer(x[:, :1]), layer(x[:, 1:])

    def outcome(function):
        layer = nnx.MultiHeadAttention(2, 4, decode=True, rngs=nnx.Rngs(0))
        return function(layer, X.reshape(-1, 2, 4)[:1]), nnx.state(layer, nnx.Cache)

    assert_close(outcome(outer(forced(decode))), outcome(nnx.jit(decode)))


def test_an_error_leaves_a_module_as_it_was():
    def step(models):
        for change in CHANGES:
            change(models[0], models[0].right, jnp.ones(3))
        raise KeyError

    model = changeable_model()
    models = [model]
    with pytest.raises(KeyError):
        forced(step)(models)
    assert models[0] is model and described(model) == described(changeable_model())


def test_a_module_from_outside_a_jit_may_be_read_but_not_changed():
    model = Stateful()
    with pytest.raises(Exception, match="Pass an NNX object that changes as an argument"):
        jax.jit(forced(model))(X)
    model.eval()
    assert_close(jax.jit(forced(model))(X), model(X))


def test_an_accelerated_module_is_a_view_of_the_plain_one():
    plain = Stateful()
    before = nnx.graphdef(plain)
    ours = forced(plain)
    assert isinstance(ours, Stateful) and type(plain) is Stateful and nnx.graphdef(plain) == before
    assert nnx.graphdef(ours) == nnx.graphdef(forced(plain))  # so that `jit` compiles once
    plain.eval()
    plain.name = "set later"
    assert ours.drop.deterministic and ours.name == "set later"
    assert native_calls(plain.loss, X) == []
    for each in ours, nnx.clone(ours), pickle.loads(pickle.dumps(ours)):
        assert native_calls(each.loss, X) == [POOL]
        assert_close(each.loss(X), plain.loss(X))


@pytest.mark.slow
def test_a_wrapped_layer_trains_and_loads_the_plain_checkpoint():
    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda model: (model(X) ** 2).mean())(model))

    plain, ours = (nnx.Sequential(wrap(Stateful())) for wrap in (lambda layer: layer, forced))
    plain.layers[0].convolve.kernel[...] *= 2
    nnx.update(ours, nnx.to_pure_dict(nnx.state(plain)))
    for model in plain, ours:
        step(model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param))
    assert_close(*(nnx.state(model, nnx.Not(nnx.RngKey)) for model in (ours, plain)))
    assert POOL in native_calls(lambda model: model(X), ours)
