"""`accelerate` on an unmodified Flax NNX model, whose state changes."""

import jax
import pytest

import baracuda_jax as bj
from tests.support.models import X, assert_close
from tests.support.programs import native_calls
from tests.support.windows import POOL

# NNX uses JAX's internals, so a new JAX may break its import, as 0.12.2 does Flax 0.12.12's.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
pytestmark = pytest.mark.usefixtures("exact_products")


class Stateful(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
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
    "loss": lambda wrap: nnx.jit(lambda model, x: descend(model, x, wrap(Stateful.loss))),
    "step": lambda wrap: nnx.jit(wrap(descend)),
    "jitted step": lambda wrap: wrap(nnx.jit(descend)),
}


@pytest.mark.parametrize("use", USES)
def test_nnx_with_state_that_changes(use):
    def two_calls(function):
        model = Stateful()
        results = [function(model, X), function(model, X)]
        return results, nnx.state(model, nnx.Not(nnx.RngKey))

    ours = USES[use](lambda function: bj.accelerate(function, force=True))
    assert_close(two_calls(ours), two_calls(USES[use](lambda function: function)))
    assert POOL in native_calls(lambda x: ours(Stateful(), x), X)
