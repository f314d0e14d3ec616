"""What `fuse` and the layers accept, and how they refuse the rest."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.fuse.running import run
from tests.support.compare import assert_close

X = np.sin(np.arange(48, dtype=np.float32)).reshape(2, 4, 6)
LABELS = np.zeros((2, 4), np.int32)
GOOD = {
    "softmax": {"x": X},
    "log_softmax": {"x": X},
    "cross_entropy": {"logits": X, "labels": LABELS},
    "layer_norm": {"x": X},
    "rms_norm": {"x": X},
    "group_norm": {"x": X, "groups": 2},
    "batch_norm": {"x": X},
}
# For each argument: a bad value, its error, and what the message must show of it.
BAD = {
    "x": [(X * 1j, TypeError, "complex64"), ("text", TypeError, "'text'")],
    "axis": [
        (3, ValueError, "3"),
        (-4, ValueError, "-4"),
        (1.0, TypeError, "1.0"),
        (True, TypeError, "True"),
        ((1, -2), (ValueError, TypeError), "(1, -2)"),
    ],
    "where": [
        (np.ones(5, bool), ValueError, "(5,)"),
        (np.ones((3, 2, 4, 6), bool), ValueError, "(3, 2, 4, 6)"),
        (X, TypeError, "float32"),
    ],
    "labels": [
        (LABELS[:, :3], ValueError, "(2, 3)"),
        (LABELS[..., None], ValueError, "(2, 4, 1)"),
        (np.zeros(X.shape, np.int32), (ValueError, TypeError), ""),
        (np.zeros(LABELS.shape, np.float32), (ValueError, TypeError), ""),
        (X * 1j, TypeError, "complex64"),
    ],
    "label_smoothing": [
        (-0.1, ValueError, "-0.1"),
        (1.5, ValueError, "1.5"),
        (np.nan, ValueError, "nan"),
        ("some", TypeError, "'some'"),
    ],
    "ignore_index": [(0.5, TypeError, "0.5"), ("pad", TypeError, "'pad'")],
    "scale": [
        (np.ones(5), ValueError, "(5,)"),
        (np.ones(X.shape), ValueError, "(2, 4, 6)"),
        ("text", TypeError, "'text'"),
    ],
    "epsilon": [
        (-1e-5, ValueError, "-1e-05"),
        (np.nan, ValueError, "nan"),
        (None, TypeError, "None"),
    ],
    "groups": [(0, ValueError, "0"), (3, ValueError, "3"), (2.0, TypeError, "2.0")],
    "axis_name": [("unbound", (ValueError, TypeError), "'unbound'")],
    "channels_last": [("yes", TypeError, "'yes'")],
}
BAD |= {"logits": BAD["x"], "bias": BAD["scale"]}


def parameters_of(name):
    return inspect.signature(getattr(bj, name)).parameters


def trace(name, **changed):
    return jax.eval_shape(lambda: getattr(bj, name)(**(GOOD[name] | changed)))


@pytest.mark.cover("all")
@pytest.mark.parametrize(
    ("name", "argument"), [(name, each) for name in GOOD for each in parameters_of(name)]
)
def test_a_bad_argument_is_named_with_its_value(name, argument):
    for value, error, shown in BAD[argument]:
        with pytest.raises(error, match=f"^{name}: {argument} must .*got .*{re.escape(shown)}"):
            trace(name, **{argument: value})


@pytest.mark.parametrize("name", ["group_norm", "batch_norm"])
def test_a_norm_of_channels_needs_a_batch_and_channels(name):
    with pytest.raises(ValueError, match=rf"^{name}: x must .*got .*\(6,\)"):
        trace(name, x=X[0, 0])
    with pytest.raises(ValueError, match=rf"^{name}: scale must .*\(6,\).*got .*\(4,\)"):
        trace(name, scale=np.ones(4), channels_last=True)


def test_cross_entropy_takes_one_axis():
    with pytest.raises(TypeError, match=r"^cross_entropy: axis must .*got \(1, 2\)"):
        trace("cross_entropy", labels=LABELS[:, 0], axis=(1, 2))


def test_ignore_index_is_refused_where_it_would_have_no_effect():
    with pytest.raises((ValueError, TypeError), match=r"^cross_entropy: ignore_index .*got 3"):
        trace("cross_entropy", labels=abs(X), ignore_index=3)


@pytest.mark.cover("all")
@pytest.mark.parametrize(
    ("name", "argument"), [("softmax", "axis"), ("layer_norm", "axis"), ("group_norm", "groups")]
)
def test_a_size_or_an_axis_must_be_static(name, argument):
    with pytest.raises(TypeError, match=f"^{name}: {argument} must be known while tracing"):
        jax.jit(lambda value: getattr(bj, name)(**(GOOD[name] | {argument: value})))(1)


@pytest.mark.parametrize("name", GOOD)
def test_the_keyword_of_another_library_gets_ours(name):
    ours = {"dim": "axis", "eps": "epsilon", "num_groups": "groups", "mask": "where"}
    pairs = [pair for pair in ours.items() if pair[1] in parameters_of(name)]
    assert pairs
    for theirs, our in pairs:
        with pytest.raises(TypeError, match=rf"^{name}\b.*\b{theirs}\b.*\b{our}\b"):
            trace(name, **{theirs: 1})


def test_arguments_as_people_type_them():
    assert_close(bj.softmax([[0, 0], [1, 1]], np.int64(1), where=[True, False]), np.eye(2)[[0, 0]])
    assert_close(bj.cross_entropy([0.0, 0.0], 1, ignore_index=np.int8(0)), np.log(2))
    y = bj.layer_norm([[1, 3]], [2, 3], [0.5, 0.5], axis=[np.int32(-1)], epsilon=np.float32(0))
    assert_close(y, np.array([[-1.5, 3.5]]))
    y = bj.group_norm([[1.0, 3.0]], np.int64(1), channels_last=np.True_, epsilon=0)
    assert_close(y, np.array([[-1.0, 1.0]]))


def test_the_layers_work_under_strict_promotion(strict_promotion):
    x, scale = X.astype(jnp.bfloat16)[..., :4], np.ones(4, np.float32)

    def total(x, scale):
        results = [bj.softmax(x, where=x > 0), bj.log_softmax(x), bj.rms_norm(x, scale)]
        results += [bj.cross_entropy(x, each, label_smoothing=0.1) for each in (LABELS, x)]
        results += [bj.layer_norm(x, scale, scale), bj.group_norm(x, 2, scale, scale)]
        return sum(y.astype(jnp.float32).sum() for y in [*results, *bj.batch_norm(x, scale)])

    gradients = jax.eval_shape(jax.grad(total, (0, 1)), x, scale)
    assert [each.dtype for each in gradients] == [x.dtype, scale.dtype]


def test_fuse_takes_and_gives_pytrees():
    @bj.fuse
    def function(pair, named, *, shift):
        """Its own text."""
        total = pair[0] * pair[1] + named["bias"] + shift
        return {"sum": total.sum(-1), "more": (total, None, pair[0], jnp.float32(2))}

    y = run("native", lambda x, bias: function((x, 2.0), {"bias": bias}, shift=1), X, X[0, 0])
    total = 2 * X + X[0, 0] + 1
    assert_close(y, {"sum": total.sum(-1), "more": (total, None, X, 2)})
    assert (function.__name__, function.__doc__) == ("function", "Its own text.")


def test_fuse_keeps_the_types_of_python_numbers_weak():
    y = bj.fuse(lambda x, factor: x * factor)(jnp.ones(3, jnp.bfloat16), 2.0)
    assert_array_equal(y, np.full(3, 2, jnp.bfloat16), strict=True)


def test_fuse_may_close_over_a_traced_array():
    def total(scale):
        return bj.fuse(lambda x: jnp.sum(x * x * scale, -1))(X).sum()

    assert_allclose(run("native", jax.grad(total), X[0, 0]), (X * X).sum((0, 1)), rtol=1e-6)


def test_fuse_needs_a_function():
    with pytest.raises(TypeError, match=r"^fuse: fn must .*got 3"):
        bj.fuse(3)


def assert_refused(function, *words, line=None):
    """The message must name the line, which by default is that on which `function` starts."""
    with pytest.raises(ValueError, match=r"^fuse: ") as refusal:
        jax.eval_shape(bj.fuse(function), X)
    line = line or function.__code__.co_firstlineno
    for word in *words, rf"test_arguments\.py:{line}\b":
        assert re.search(word, str(refusal.value)), refusal.value


UNSUPPORTED = {
    "dot_general": lambda x: x @ jnp.ones((6, 6)),
    "sort": lambda x: jnp.sort(x),
    "cumsum": lambda x: jnp.cumsum(x, -1),
    "concatenate": lambda x: jnp.concatenate([x, 2 * x], -1),
    "pad": lambda x: jnp.pad(x, 1),
    "top_k": lambda x: lax.top_k(x, 2),
    "gather": lambda x: x[:, :, jnp.array([3, 0, 3])],
    "scatter": lambda x: x.at[jnp.array([1, 0])].set(1.0),
    "dynamic_slice": lambda x: lax.dynamic_slice_in_dim(x, jnp.argmax(x), 2, 2),
    "while": lambda x: lax.while_loop(lambda v: v.sum() < 9, jnp.exp, x),
    "scan": lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x),
    "fft": lambda x: jnp.fft.rfft(x),
    "complex": lambda x: lax.complex(x, x),
    "bessel_i0e": lambda x: lax.bessel_i0e(x),
    "bessel_i1e": lambda x: lax.bessel_i1e(x),
    "igamma": lambda x: lax.igamma(x, x),
    "igammac": lambda x: lax.igammac(x, x),
    "polygamma": lambda x: lax.polygamma(x, x),
    "zeta": lambda x: lax.zeta(x, x),
    "incomplete_beta": lambda x: lax.betainc(x, x, x),
    "reshape": lambda x: (x - x.mean(-1, keepdims=True)).reshape(2, 6, 4).sum(-1),
}


@pytest.mark.parametrize("operation", UNSUPPORTED)
def test_an_unsupported_operation_is_named_with_its_line(operation):
    assert_refused(UNSUPPORTED[operation], operation.replace("reshape", "reshape|reduce_sum"))


def test_the_line_is_found_through_jit_and_custom_derivatives():
    inner = jax.custom_jvp(jax.jit(UNSUPPORTED["sort"]))
    inner.defjvps(lambda t, y, x: t)
    line = UNSUPPORTED["sort"].__code__.co_firstlineno
    assert_refused(lambda x: inner(x) + 1, "sort", line=line)


TWO_SETS_OF_AXES = {
    "side by side": lambda x: (x.sum(1), x.max(2)),
    "in turn": lambda x: (x - x.sum(1, keepdims=True)).max(2),
    "one within the other": lambda x: (x - x.sum(2, keepdims=True)).max((1, 2)),
    "of the totals": lambda x: jnp.exp(x.sum(2)).max(1),
}


@pytest.mark.parametrize("name", TWO_SETS_OF_AXES)
def test_two_sets_of_reduced_axes_are_refused(name):
    assert_refused(TWO_SETS_OF_AXES[name], "reduce_max", "axes")


def test_layers_over_two_sets_of_axes_are_refused():
    assert_refused(lambda x: bj.softmax(bj.layer_norm(x, axis=1), 2), "axes")


def test_an_expression_that_is_too_large_is_refused():
    def function(x):
        for _ in range(5000):
            x = lax.sin(x)
        return x

    assert_refused(function, "sin", r"\d+ operations", line=function.__code__.co_firstlineno + 2)
