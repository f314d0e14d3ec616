"""Faults that layers have had in some library: small known answers, then each whole kind."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.fuse.compare import LayerCheck
from tests.fuse.running import Failures, everywhere, in_types, run
from tests.support.covering import quick

LN_3 = math.log(3)


def floats(values):
    return np.array(values, np.float32)


def assert_digits(actual, expected):
    """To the six decimals that are given."""
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


def in_both_modes(function):
    return lambda x, *rest: [
        f(x, *rest) for f in (function, jax.jacrev(function), jax.jacfwd(function))
    ]


@everywhere
def test_a_mean_that_dwarfs_the_spread(implementation):
    def norms(x):
        return (
            bj.layer_norm(x, epsilon=1e-6),
            bj.group_norm(x[None], 1, epsilon=1e-6)[0],
            bj.batch_norm(x[:, None], epsilon=1e-6)[0][:, 0],
        )

    for y in run(implementation, norms, 512 + floats([-1, 0, 1, 2]) / 64):
        assert_digits(y, [-1.339448, -0.446483, 0.446483, 1.339448])


@everywhere
def test_squares_that_overflow(implementation):
    x = floats([1e25, -1e25, 3e25, -3e25])
    for y in run(implementation, lambda x: (bj.layer_norm(x), bj.rms_norm(x)), x, calls=2):
        assert_digits(y, [0.447214, -0.447214, 1.341641, -1.341641])


@everywhere
def test_a_row_that_is_all_masked_and_a_masked_nan(implementation):
    x, where = floats([[1, 2, 3], [0, nan, LN_3]]), np.array([[0, 0, 0], [1, 0, 1]], bool)
    softmax = in_both_modes(lambda x, where: bj.softmax(x, where=where))
    y, *jacobians = run(implementation, softmax, x, where)
    assert_array_equal(y[0], [0, 0, 0])
    assert_digits(y[1], [0.25, 0, 0.75])
    for jacobian in jacobians:
        assert not jacobian[0].any() and not jacobian[:, :, 0].any()
        assert_digits(jacobian[1, :, 1], np.array([[3, 0, -3], [0, 0, 0], [-3, 0, 3]]) / 16)


@everywhere
def test_more_elements_than_float16_can_count(implementation):
    y = run(implementation, bj.log_softmax, np.zeros(70000, np.float16))
    assert_array_equal(y, np.full(70000, -11.156, np.float16), strict=True)


@everywhere
def test_no_probability_for_a_logit_of_minus_infinity(implementation):
    arrays = floats([0, -inf, LN_3]), floats([0.5, 0, 0.5])
    loss, *gradients = run(implementation, in_both_modes(bj.cross_entropy), *arrays)
    assert_digits(loss, 0.836988)
    assert_digits(gradients, [[-0.25, 0, 0.25]] * 2)


@everywhere
def test_labels_that_are_ignored_or_out_of_range(implementation):
    labels = np.array([1, -100, -1, 2], np.int32)
    losses = run(implementation, bj.cross_entropy, floats([[0, LN_3]] * 4), labels)
    assert_digits(losses, [0.287682, 0, nan, nan])


# The whole kinds. Each is a table of ROWS rows, of which the odd ones are special. So each test
# also shows that a row does not touch its neighbours.
ROWS = 6
# The length of a row, and whether rows lie along the first axis.
PLACES = {
    "rows": (38, False),
    "columns": (38, True),
    "short_rows": (6, False),
    "long_rows": (70004, False),
    "long_columns": (5004, True),
    "middling_rows": (1102, False),
}
every_place = in_types(PLACES, ["rows", "columns"])


class Tables:
    def __init__(self, length, dtype):
        self.dtype, self.limits = dtype, jnp.finfo(dtype)
        self.random = np.random.default_rng(0)
        self.plain = self.random.uniform(-1, 1, (ROWS, length))
        self.largest, self.eps = float(self.limits.max), float(self.limits.eps)
        # One place in each row: the first, the last and one between, for the special rows.
        self.one = np.arange(length) == np.array([1, 0, 2, length - 1, 3, length // 2])[:, None]
        self.some = (self.random.random((ROWS, length)) < 0.5) & ~self.one
        self.first_half = np.arange(length) < np.full((ROWS, 1), length // 2)

    def special(self, values, otherwise=None):
        is_odd = np.arange(ROWS)[:, None] % 2 == 1
        if otherwise is not None:
            return np.where(is_odd, values, otherwise)
        return np.where(is_odd, values, self.plain).astype(self.dtype)

    def of_any_layer(self):
        plain, large = self.plain, 0.25 / self.eps
        not_small = np.sign(plain) + plain / 2
        kinds = {
            "huge": plain * self.largest / 4,
            "squares that overflow": plain * self.largest**0.75,
            "tiny": not_small * float(self.limits.tiny) ** 0.75,
            "near 0": plain / 16,
            "a large mean": large + 4 * plain,
            "a huge mean": -self.largest / 2 * (1 + 16 * self.eps * plain),
            "an outlier": np.where(self.one, 1000, plain),
            "rising": np.sort(plain) * 200,
            "a NaN": np.where(self.one, nan, plain),
        }
        return {name: self.special(values) for name, values in kinds.items()}

    def of_equal_values(self):
        kinds = {"zeros": 0, "equal": 0.1, "equal and huge": self.largest / 3}
        return {name: self.special(value) for name, value in kinds.items()}

    def of_logits(self):
        kinds = {
            "one near certain": np.where(self.one, 30, self.plain),
            "tied": np.round(self.plain),
            "some -inf": np.where(self.some, -inf, self.plain),
            "-inf first": np.where(self.first_half, -inf, self.plain - 200),
            "all but one -inf": np.where(self.one, self.plain, -inf),
            "all -inf": -inf,
            "the lowest number as a mask": np.where(self.some, -self.largest, self.plain),
            "an infinity": np.where(self.one, inf, self.plain),
        }
        special = {name: self.special(values) for name, values in kinds.items()}
        return self.of_any_layer() | self.of_equal_values() | special


def check_each(check, cases):
    with Failures() as failures:
        for kind, arrays in cases.items():
            with failures.of(kind):
                check(**arrays)


def laid(table, is_transposed):
    return np.ascontiguousarray(table.T) if is_transposed else table


@pytest.mark.cover("values", lax=1)
@everywhere
@every_place
@pytest.mark.parametrize("is_masked", [False, True], ids=["plain", "masked"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_special_values(implementation, name, is_masked, place, dtype):
    tables, is_transposed = Tables(place[0], dtype), place[1]
    cases = {kind: {"x": x} for kind, x in tables.of_logits().items()}
    cases["the whole range"] = {"x": tables.special(tables.plain * tables.largest)}
    if is_masked:
        cases = {kind: case | {"where": ~tables.some} for kind, case in cases.items()}
        masks = {
            "some": ~tables.some,
            "half": ~tables.first_half,
            "all": np.zeros_like(tables.some),
        }
        for kind, mask in (masks | {"all but one": tables.one}).items():
            for value in nan, inf, -inf, tables.largest:
                x = tables.special(np.where(mask, tables.plain, value))
                cases[f"{kind} masked, and {value}"] = {"x": x, "where": tables.special(mask, True)}
    check = LayerCheck(implementation, name, tangents=True, axis=0 if is_transposed else 1)
    check_each(check, jax.tree.map(lambda table: laid(table, is_transposed), cases))


@pytest.mark.cover("values", lax=1)
@everywhere
@every_place
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("labels", ["integers", "probabilities"])
def test_cross_entropy_of_special_values(implementation, labels, smoothing, place, dtype):
    tables, is_transposed = Tables(place[0], dtype), place[1]
    if labels == "integers":
        choices = {"the one": tables.one.argmax(1), "another": tables.some.argmax(1)}
        choices["ignored"] = tables.special(-100, 0)[:, 0]
        choices = {name: each.astype(np.int32) for name, each in choices.items()}
    else:
        spread = ~tables.some / (~tables.some).sum(1, keepdims=True)
        choices = {"the one": tables.one.astype(dtype), "spread": spread.astype(dtype)}
    cases = {
        f"{kind}, against {name}": {"logits": x, "labels": given}
        for kind, x in tables.of_logits().items()
        for name, given in choices.items()
    }
    options = {"axis": 0 if is_transposed else 1, "label_smoothing": smoothing}
    check = LayerCheck(implementation, "cross_entropy", tangents=True, **options)
    check_each(check, jax.tree.map(lambda table: laid(table, is_transposed), cases))


@pytest.mark.cover("values", lax=1)
@everywhere
@pytest.mark.parametrize(("axis", "smoothing"), [(1, 0.0), (0, 0.1)])
@pytest.mark.parametrize("ignore_index", [-100, -1, 2, 300])
@pytest.mark.parametrize(
    "dtype",
    quick(["int32", "int8", "uint8", "int16", "uint32", "int64"], "int32", "uint8", "int64"),
)
def test_a_label_never_wraps_or_clamps(implementation, dtype, ignore_index, axis, smoothing):
    """There are more classes than a byte can count, and 156 is -100 as a byte."""
    classes, limits = 300, np.iinfo(dtype)
    labels = [0, 2, 44, 127, 156, 255, 299, 300, 301, -1, -2, -100, -300, 2**16, 2**32 + 1]
    labels = [each for each in labels if limits.min <= each <= limits.max]
    labels = np.array([*labels, limits.min, limits.max, limits.max - 99], dtype)
    logits = np.random.default_rng(0).normal(size=(len(labels), classes)).astype(np.float32)
    options = {"axis": axis, "ignore_index": ignore_index, "label_smoothing": smoothing}
    check = LayerCheck(implementation, "cross_entropy", tangents=True, **options)
    check(logits=laid(logits, axis == 0), labels=labels)


def norm_of_rows(name, is_transposed):
    """The layer's options, and a function that lays a table out so that it normalises the rows."""
    if name == "group_norm":  # two samples, with three groups of two channels
        options = {"groups": 3, "channels_last": is_transposed}
        order = (0, 2, 1) if is_transposed else (0, 1, 2)
        return options, lambda table: table.reshape(2, 6, -1).transpose(order)
    if name == "batch_norm":  # two samples
        options, order = {"channels_last": is_transposed}, (1, 2, 0) if is_transposed else (1, 0, 2)
        return options, lambda table: table.reshape(ROWS, 2, -1).transpose(order)
    return {"axis": 0 if is_transposed else 1}, lambda table: laid(table, is_transposed)


NORMS = ["layer_norm", "rms_norm", "group_norm", "batch_norm"]


@pytest.mark.cover("values", lax=1)
@everywhere
@every_place
@pytest.mark.parametrize("epsilon", [1e-5, 0.0])
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_of_special_values(implementation, name, epsilon, place, dtype):
    tables, (options, lay) = Tables(place[0], dtype), norm_of_rows(name, place[1])
    kinds = tables.of_any_layer() | (tables.of_equal_values() if epsilon else {})
    kinds["the whole range"] = tables.special(tables.plain * tables.largest)
    if name != "rms_norm":  # whose other elements may be 0 or NaN
        kinds["an infinity"] = tables.special(np.where(tables.one, -inf, tables.plain))
    size = place[0] if "axis" in options else ROWS
    scale = tables.random.uniform(0.5, 1, size).astype(np.promote_types(dtype, "float32"))
    check = LayerCheck(
        implementation, name, tangents=True, of_stats=False, epsilon=epsilon, **options
    )
    check_each(check, {kind: {"x": lay(x), "scale": scale} for kind, x in kinds.items()})


@everywhere
def test_an_infinity_spoils_only_its_own_row_of_an_rms_norm(implementation):
    y = run(implementation, bj.rms_norm, floats([[3, inf, 1], [-2e3, 2e3, 2e3]]))
    assert np.isnan(y[0, 1])
    assert_digits(y[1], [-1, 1, 1])


@everywhere
def test_a_confident_label_keeps_its_gradient_and_a_huge_gap_its_loss(implementation):
    def both(confident, apart):
        gradient = jax.grad(bj.cross_entropy)(confident, 0)
        return gradient, bj.cross_entropy(apart, jnp.array([0.9, 0.1]))

    gradient, loss = run(implementation, both, np.float32([0, -30]), np.float32([3e38, -3e38]))
    np.testing.assert_allclose(gradient, np.exp(-30) * np.array([-1, 1]), rtol=1e-5)
    np.testing.assert_allclose(loss, 6e37, rtol=1e-6)


@everywhere
@pytest.mark.parametrize("dtype", quick(["bfloat16", "float16"], "bfloat16"))
def test_a_rounded_maximum_that_is_used_again_keeps_its_gradient(implementation, dtype):
    """JAX's gradient of a maximum tests each operand for equality with the result."""
    choices = {
        "maximum": lambda z: jnp.maximum(z, 0),
        "clip": lambda z: jnp.clip(z, 0, 100),
        "minimum": lambda z: -jnp.minimum(-z, 0),
        "where": lambda z: jnp.maximum(jnp.where(z < 100, z, 0), 0),
    }

    def gradient(choose, x, scale):
        fused = bj.fuse(lambda x: (y := choose(x * scale), y.sum(-1)))
        return jax.grad(lambda x: fused(x)[1].sum())(x)

    x, scale = np.random.default_rng(0).normal(size=(2, 4, 64)).astype(dtype)
    actual = run(
        implementation, lambda *a: {k: gradient(f, *a) for k, f in choices.items()}, x, scale
    )
    for name in choices:
        assert_array_equal(actual[name], np.where((x > 0) == (scale > 0), scale, 0), name)
