"""`accelerate(fn)` has the results and the effects of `fn`, or raises and changes nothing."""

import collections
import contextlib
import dataclasses
import functools
import queue
import threading
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.programs import native_calls
from tests.support.windows import MONOIDS, POOL, POOL_BACKWARD, small_numbers

X = small_numbers((4, 6), "float32")
SUMS = X[:, 1:] + X[:, :-1]
LAST = None
Pair = collections.namedtuple("Pair", "first second")
forced = functools.partial(bj.accelerate, force=True)


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object = None


def pool(x, op="sum"):
    return lax.reduce_window(x, *MONOIDS[op], (1, 2))


def assert_is_the_value(value):
    assert isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    assert_array_equal(value, SUMS)


RESULTS = {
    "an array of an int": lambda: jnp.asarray(3),
    "an array of a float": lambda: jnp.asarray(3.0),
    "an array of a bool": lambda: jnp.array(True),
    "a typed scalar": lambda: jnp.float16(2),
    "an array of NumPy's": lambda: jnp.asarray(X),
    "a conversion": lambda: lax.convert_element_type(X, jnp.bfloat16),
    "a conversion that does nothing": lambda: lax.convert_element_type(np.int32(3), jnp.int32),
    "a scalar zero": lambda: jnp.zeros(()),
    "a weak sum": lambda: jnp.asarray(3) + 1,
    "a jitted identity": lambda: jax.jit(lambda x: x)(2.5),
    "a key": lambda: jax.random.key(3),
    "the gradient of an int": lambda: jax.grad(lambda i: 2.0 * i, allow_int=True)(3),
    "an int": lambda: 3,
    "a NumPy scalar": lambda: np.float64(3),
    "a NumPy array": lambda: X * 2,
}


@pytest.mark.parametrize("name", RESULTS)
def test_eager_results_have_the_same_types(name):
    result, expected = forced(RESULTS[name])(), RESULTS[name]()
    assert type(result) is type(expected)
    assert jax.typeof(result) == jax.typeof(expected)
    assert repr(result) == repr(expected)


def test_results_of_any_class():
    def function(x):
        y = pool(x)
        callables = lambda: y, jax.tree_util.Partial(lambda a: a, y)
        return {"z": types.SimpleNamespace(y=y), "a": Pair(Slotted(y), callables), 1: y}

    result = forced(function)(X)
    assert list(result) == ["z", "a", 1]
    slotted, callables = result["a"].first, result["a"].second
    for value in result["z"].y, slotted.value, result[1], *(each() for each in callables):
        assert_is_the_value(value)


def record(x, log, then=lambda y: None):
    y = pool(x)
    log["y"] = y
    log["history"].append((1, Pair(y, "name")))
    log["recent"].append(y)
    log["names"].append("step")
    log["object"].y = log["slotted"].value = y
    del log["old"]
    then(y)
    return log


def new_log():
    return {
        "old": 1,
        "history": [],
        "recent": collections.deque([0], maxlen=1),
        "names": [],
        "object": types.SimpleNamespace(),
        "slotted": Slotted(),
    }


def test_changed_arguments_get_their_values():
    log = new_log()
    history = log["history"]
    with jax.checking_leaks():
        assert forced(record)(X, log=log) is log
    assert list(log) == list(record(X, new_log())) and log["names"] == ["step"]
    for value in log["y"], history[0][1].first, *log["recent"], log["object"].y:
        assert_is_the_value(value)
    assert_is_the_value(log["slotted"].value)


def test_changed_arguments_under_jit_and_grad():
    def loss(x):
        log = new_log()
        forced(forced(record))(x, log)
        return (log["history"][0][1].first ** 2).sum()

    assert_array_equal(jax.jit(jax.grad(loss))(X), jax.grad(lambda x: (pool(x) ** 2).sum())(X))
    assert native_calls(jax.grad(loss), X) == [POOL, POOL_BACKWARD]


@pytest.mark.parametrize(
    ("then", "error", "message"),
    [
        (lambda y: 1 / 0, ZeroDivisionError, "by zero"),
        (lambda y: bool(y.sum()), jax.errors.TracerBoolConversionError, "only a part of it"),
        (np.asarray, jax.errors.TracerArrayConversionError, "only a part of it"),
        (lambda y: y * 0 / 0, FloatingPointError, "nan"),  # which comes after the trace
    ],
)
def test_an_error_leaves_the_arguments_as_they_were(then, error, message):
    log = new_log()
    with jax.debug_nans(True), pytest.raises(error, match=message):
        forced(record)(X, log, then)
    assert list(log.items()) == list(new_log().items())


def fail_if(fails):
    # An `assert` would name pytest's modules, and `accelerate` would search all that they hold.
    if fails:
        raise AssertionError


@pytest.mark.parametrize("fails", [False, True])
def test_closures_and_globals(fails, monkeypatch):
    monkeypatch.setitem(globals(), "LAST", None)
    history, last = [], None

    @bj.accelerate(force=True)
    def function(x):
        global LAST
        nonlocal last
        LAST = last = pool(x)
        history.append({"y": last})
        fail_if(fails)

    if fails:
        with pytest.raises(AssertionError):
            function(X)
        assert (history, last, LAST) == ([], None, None)
    else:
        function(X)
        for value in history[0]["y"], last, LAST:
            assert_is_the_value(value)


@pytest.mark.parametrize("fails", [False, True])
def test_globals_of_another_module(fails):
    metrics = types.ModuleType("metrics")
    exec("history = []\ndef log(y): history.append(y)", vars(metrics))

    def function(x):
        metrics.last = pool(x)
        metrics.log(pool(x))
        fail_if(fails)

    with pytest.raises(AssertionError) if fails else contextlib.nullcontext():
        forced(function)(X)
    if fails:
        assert not metrics.history and not hasattr(metrics, "last")
    else:
        assert_is_the_value(metrics.last)
        assert_is_the_value(metrics.history[0])


def test_containers_that_are_written_in_c():
    def function(x, local, objects, lines):
        local.y = objects[0] = y = pool(x)
        lines.put([y])
        return zip([y], "y", strict=True)

    local, objects, lines = threading.local(), np.empty(1, object), queue.SimpleQueue()
    pairs = forced(function)(X, local, objects, lines)
    for value in local.y, objects[0], lines.get()[0], next(pairs)[0]:
        assert_is_the_value(value)


def test_an_array_that_cannot_be_reached_is_refused():
    def function(x, log):
        log.append(pool(x))
        return iter((pool(x),))

    log = []
    with pytest.raises(TypeError, match=r"tuple_iterator.*Put it in a list"):
        forced(function)(X, log)
    assert not log


@pytest.mark.parametrize("fails", [False, True])
def test_attributes_of_a_class(fails):
    history = []

    class Layer:
        def remember(self, y):
            Layer.last = y
            history.append(y)

    def function(layer, x):
        layer.remember(pool(x))
        fail_if(fails)

    with pytest.raises(AssertionError) if fails else contextlib.nullcontext():
        forced(function)(Layer(), X)
    assert len(history) == hasattr(Layer, "last") == (not fails)
    for value in history:
        assert_is_the_value(value)
        assert Layer.last is value


def test_arrays_are_freed_without_the_garbage_collector():
    x = jnp.asarray(X)
    y = forced(lambda x: pool(jax.nn.relu(x)))(x)
    references = weakref.ref(x), weakref.ref(y)
    del x, y
    assert [reference() for reference in references] == [None, None]


def test_a_decorator_with_arguments():
    found = []

    @bj.accelerate(report=found.append, force=True)
    def layer(x):
        """Its text."""
        return pool(x)

    assert (layer.__name__, layer.__doc__) == ("layer", "Its text.")
    assert native_calls(layer, X) == [POOL]
    assert [each.verdict for each in found] == ["replaced"]


def test_a_callable_pytree_keeps_its_leaves():
    plain = jax.tree_util.Partial(lambda w, x: pool(w * x), jnp.asarray(X))

    def gradient(model):
        return jax.tree.leaves(jax.grad(lambda model: (model(X) ** 2).sum())(model))

    assert_array_equal(gradient(forced(plain)), gradient(plain))
    assert native_calls(gradient, forced(plain)) == [POOL, POOL_BACKWARD]
