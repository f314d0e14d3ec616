"""What `accelerate` does only for a GPU. Most of it is traced and checked without one."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from baracuda_jax._accelerate import transform
from benchmarks.blocks import operand_types
from benchmarks.regions import CASES, Case
from tests.accelerate.test_region_rule import decisions, norm, trained
from tests.accelerate.test_regions import assert_close, forced
from tests.fuse.by_hand import OPS
from tests.fuse.running import run
from tests.support.cuda_plans import native_requests

pytestmark = pytest.mark.usefixtures("exact_products", "one_device", "traced_for_a_gpu")

WORDS = 4099
DRAW = np.random.default_rng(0)
X, TABLE = (DRAW.normal(size=(rows, 8)).astype(np.float32) for rows in (40, WORDS))
LABELS = np.int32([0, WORDS - 1, *DRAW.integers(WORDS, size=38)])


@pytest.fixture
def traced_for_a_gpu(monkeypatch):
    monkeypatch.setattr(transform, "_default_platform", lambda: "cuda")


def loss(x, table, bias):
    logits = x @ table.T + bias
    return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()


def steps(wrap):
    step = jax.value_and_grad
    return {"inside": wrap(step(loss, (0, 1, 2))), "outside": step(wrap(loss), (0, 1, 2))}


def product_shapes(function, *arguments):
    eqns = jax.make_jaxpr(function)(*arguments).eqns
    products = [eqn for eqn in eqns if eqn.primitive.name == "dot_general"]
    return [
        max((x.aval for x in (*e.invars, *e.outvars)), key=lambda a: a.size).shape for e in products
    ]


@pytest.mark.cover("values")
@pytest.mark.parametrize("gradient", ["inside", "outside"])
@pytest.mark.parametrize("wrap", [bj.accelerate, forced], ids=["default", "forced"])
def test_an_odd_vocabulary_is_padded_for_its_products(wrap, gradient):
    step, arguments = steps(wrap)[gradient], (X, TABLE, TABLE[:, 0])
    assert product_shapes(step, *arguments) == [(40, 4160)] * 3
    assert_close(jax.jit(step)(*arguments), jax.jit(steps(lambda f: f)[gradient])(*arguments))


@pytest.mark.parametrize(
    ("function", "x", "table"),
    [
        (lambda x, table: x @ table.T, X, TABLE),  # its slice would be a copy
        (lambda x, table: (x @ table.T).sum(-1), X[:8], TABLE),  # so would most of the data
        (lambda x, table: (x @ table.T).sum(-1), X, TABLE[:4096]),
        (lambda x, table: (x @ table.T).sum(-1), X, TABLE[:1001]),
    ],
    ids=["returned", "few rows", "even", "short"],
)
def test_other_products_stay(function, x, table):
    assert product_shapes(forced(function), x, table) == product_shapes(function, x, table)


def test_the_report_names_a_padded_product():
    report = bj.Report()
    jax.eval_shape(bj.accelerate(loss, report=report), X, TABLE, TABLE[:, 0])
    assert report[0][:5] == ("padded", "", "product", False, (40, WORDS))


def overwrites(function, *arguments):
    requests = native_requests(function, *arguments)
    ops = [attributes["nodes"].reshape(-1, 6)[:, 0] for *_, attributes in requests]
    return sum((each == OPS.index("load_overwritten")).sum() for each in ops)


@pytest.mark.cover("values")
@pytest.mark.parametrize("gradient", ["inside", "outside"])
@pytest.mark.parametrize("words", [WORDS, 4096])
def test_the_gradient_of_a_loss_overwrites_the_logits_on_cuda(words, gradient):
    def loss(x):
        return optax.softmax_cross_entropy_with_integer_labels(x @ TABLE[:words].T, LABELS % words)

    def step(loss):
        return lambda x: (y := jax.vjp(loss, x))[1](y[0])

    ours = forced(step(loss)) if gradient == "inside" else step(forced(loss))
    assert overwrites(ours, X) == 1
    assert_close(run("on_cuda", ours, X), jax.jit(step(loss))(X))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.softmax(x),
        lambda x: (y := x @ TABLE[:64].T, jax.nn.softmax(y)),
        lambda x: jax.nn.softmax(y := x @ TABLE[:64].T) @ y.T,
        lambda x: jax.nn.softmax((x @ TABLE[:64].T)[:, 1:]),
    ],
    ids=["argument", "returned", "read again", "shifted"],
)
def test_what_is_still_needed_is_not_overwritten(function):
    assert overwrites(forced(function), X) == 0


@pytest.mark.cover("values")
@pytest.mark.parametrize("approximate", [True, False], ids=["tanh", "erfc"])
def test_a_gelu_in_bfloat16_is_as_exact_as_its_type_on_cuda(approximate):
    def gelu_and_gradient(x):
        y, pull_back = jax.vjp(lambda x: jax.nn.gelu(x, approximate), x)
        return y, *pull_back(jax.lax.optimization_barrier(x))

    x = np.linspace(-8, 8, 4096).astype("bfloat16")
    exact = gelu_and_gradient(jnp.asarray(x, np.float32))
    results = run("on_cuda", forced(gelu_and_gradient), x, calls=2)
    for y, stock, wanted in zip(results, gelu_and_gradient(jnp.asarray(x)), exact, strict=True):
        errors = [abs(each.astype(np.float32) - wanted).max() for each in (y, stock)]
        assert errors[0] <= errors[1]


def test_a_soft_cap_takes_no_division():
    def capped(x):
        return jax.nn.log_softmax(30 * jnp.tanh(x / 30))

    [(*_, attributes)] = native_requests(forced(capped), X)
    assert OPS.index("divide") not in attributes["nodes"].reshape(-1, 6)[:, 0]
    assert_close(run("on_cuda", forced(capped), 20 * X), jax.jit(capped)(20 * X))


@pytest.mark.cover("values")
def test_a_division_is_correctly_rounded_unless_it_is_tiny_on_cuda():
    def divided(a, b):
        return a / b, b.sum(-1)

    info, bits = np.finfo(np.float32), DRAW.integers(2**32, size=150, dtype=np.uint32)
    edges = np.float32([0, info.smallest_subnormal, info.tiny, 2**-64, 2**64, info.max, np.inf])
    x = np.concatenate([edges, -edges, bits.view(np.float32), [np.nan, *range(1, 100)]], dtype="f4")
    a, b = np.broadcast_arrays(x, x[:, None])
    [(*_, attributes)] = native_requests(forced(divided), a, b)
    assert [OPS.index("divide"), 1] in attributes["nodes"].reshape(-1, 6)[:, [0, 5]].tolist()
    quotients, _ = run("on_cuda", forced(divided), a, b)
    with np.errstate(all="ignore"):
        exact = a / b
    is_number = ~np.isnan(exact)
    assert_array_equal(np.isnan(quotients), ~is_number)
    is_inexact = (exact != 0) & (np.minimum(abs(a), abs(exact)) < 2**-100)
    errors = abs(quotients.view(np.int32).astype(np.int64) - exact.view(np.int32))
    assert (errors <= is_inexact)[is_number].all()


@pytest.mark.cover("values")
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x, lib: lib.sqrt((x * x).sum(-1)), np.full((4, 8), 300, "float16")),
        (lambda x, lib: lib.floor(x / 41).sum(-1), 41 * np.arange(320, dtype="f4").reshape(8, 40)),
        (lambda x, lib: (1 - lib.tanh(x)).sum(-1), np.full((4, 8), 1.5, "bfloat16")),
    ],
    ids=["no rounding to float16", "exact division", "no rough function"],
)
@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_fused_function_stays_as_exact_among_neighbours_on_cuda(function, x, is_mapped):
    fused = bj.fuse(lambda x: function(x, jnp))
    fused = jax.vmap(fused) if is_mapped else fused
    y = run("on_cuda", forced(lambda x: fused(2 * x)), x)
    assert_array_equal(y, function(2 * x.astype(np.float64), np).astype(x.dtype))


def test_a_rough_erfc_is_right_to_10_bits_on_cuda():
    def widened(x):
        return jax.lax.erfc(x).astype(np.float32) * 3

    x = np.arange(2**16, dtype=np.uint16).view("bfloat16")
    with np.errstate(invalid="ignore"):
        exact = 3 * np.vectorize(math.erfc)(x.astype(np.float64))
    assert_allclose(run("on_cuda", forced(widened), x), exact, rtol=2**-11, atol=2**-124)


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "verdicts"),
    [
        (trained(norm), (16, 1024, 1024), "bfloat16", ["replaced"] * 2),
        (trained(norm), (1, 128, 768), "bfloat16", ["left"] * 2),
        (lambda x: (x * x).sum(-1), (16, 1024, 1024), "float32", ["left"]),
        (jax.nn.gelu, (16, 1024, 4096), "bfloat16", ["replaced"]),
        (lambda x: jax.nn.gelu(x, False), (16, 1024, 4096), "bfloat16", ["replaced"]),
        (jax.nn.gelu, (16, 1024, 4096), "float32", []),
        (jax.nn.softmax, (2**22, 12), "bfloat16", ["left"]),
        (jax.nn.softmax, (2**22, 21), "bfloat16", ["replaced"]),
        (norm, (2**22, 12), "bfloat16", ["left"]),
        (trained(norm), (2**22, 12), "bfloat16", ["replaced"] * 2),
    ],
)
def test_verdicts(function, shape, dtype, verdicts):
    assert [each.verdict for each in decisions(function, shape, dtype)] == verdicts


def verdicts_in_training(formula, shape):
    report, types = bj.Report(), operand_types(CASES[formula].operands, shape, "float32")
    jax.eval_shape(
        bj.accelerate(Case(formula, shape, "float32", "both").program, report=report), *types
    )
    return [each.verdict for each in report]


@pytest.mark.parametrize(
    ("formula", "shape"), [("masked_mean", (32, 2**15, 96)), ("squared_distance", (8, 2**16, 256))]
)
def test_one_reduction_that_xla_runs_in_one_pass_is_left(formula, shape):
    verdicts = verdicts_in_training(formula, shape)
    assert verdicts and "replaced" not in verdicts


@pytest.mark.parametrize(
    ("formula", "shape"),
    [
        ("cross_entropy", (2**23, 3)),
        ("layer_norm", (32, 2**15, 10)),
        ("batch_norm_relu", (32, 2**18, 3)),
        ("group_norm_silu", (1, 2**19, 64)),
    ],
)
def test_training_over_narrow_rows_or_groups_is_replaced(formula, shape):
    assert verdicts_in_training(formula, shape) == ["replaced"] * 2


@pytest.mark.parametrize(("width", "verdict"), [(21, "left"), (24, "replaced")])
def test_xla_is_not_made_to_store_a_mask_of_odd_rows(width, verdict):
    assert verdicts_in_training("bias_relu", (1, 2**21, width)) == [verdict]


def test_a_mask_of_odd_rows_costs_nothing_as_an_argument():
    report, shape = bj.Report(), (64, 12, 197, 197)
    masked = bj.accelerate(lambda x, mask: jax.nn.softmax(jnp.where(mask, x, -1e9)), report=report)
    jax.eval_shape(masked, *(jax.ShapeDtypeStruct(shape, each) for each in ("bfloat16", bool)))
    assert [each.verdict for each in report] == ["replaced"]


def test_the_gradient_of_a_loss_is_a_region_without_a_reduction():
    def step(logits):
        labels = jnp.arange(len(logits))
        return trained(lambda x: optax.softmax_cross_entropy_with_integer_labels(x, labels))(logits)

    found = decisions(step, (1024, 32000), "float32")
    assert [each.verdict for each in found if each.is_gradient] == ["replaced"]
    x = DRAW.normal(size=(6, 40)).astype(np.float32)
    assert_close(run("on_cuda", forced(step), x, calls=2), jax.jit(step)(x))
