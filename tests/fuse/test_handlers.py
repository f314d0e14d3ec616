"""The target of expressions, called directly. A malformed expression is an error, never a crash."""

import contextlib
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from baracuda_jax import _native
from tests.fuse import cpu_cases
from tests.fuse.by_hand import OPS, TARGET, TYPES, Expression
from tests.support.cuda_plans import SHARED_BYTES
from tests.support.requests import as_request
from tests.support.seeds import seed_count, seeds

X = np.float32([[1, 2, 5], [0, 4, 4]])
BF16, F32, F64, I8, I32, BOOL = map(
    TYPES.index, ["bfloat16", "float32", "float64", "int8", "int32", "bool"]
)


def node(op, *arguments, dtype=F32, immediate=0):
    return [OPS.index(op), dtype, *[*arguments, 0, 0, 0][:3], immediate]


def store(argument, **details):
    return node("store", argument, **{"immediate": 1} | details)


LOAD, SUM, FIELD = node("load"), node("reduce_sum", 0), node("field", 1)
VIEWS = [[0, 0, 1, 0, 1], [1, 0, 1, 0, 1]]
OF_ROWS, OF_COLUMNS, IOTA = [1, 0, 1, 0, 0], [1, 0, 0, 0, 1], [-1, 0, 0, 0, 1]
ACROSS = [LOAD, SUM, node("sum_across", 0), store(2)]


def call(operands=(X,), returned=(X,), **changes):
    """By default, divides each row by its sum."""
    nodes = [LOAD, SUM, FIELD, node("divide", 0, 2), store(3)]
    given = {"extents": [2, 3], "views": VIEWS, "nodes": nodes} | changes
    attributes = {"reduced": 2, "across": 0, "results": 1} | given
    attributes = {
        name: np.int64(value).ravel() if isinstance(value, list) else np.int64(value)
        for name, value in attributes.items()
    }
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in returned]
    return np.asarray(jax.ffi.ffi_call(TARGET, types)(*operands, **attributes)[0])


@pytest.mark.parametrize("extents", [[2, 3], [-1, 3], [-1, -1]])
def test_a_valid_expression(extents):
    assert_allclose(call(extents=extents), X / 8)


def test_an_empty_domain_does_nothing():
    assert call([X[:0]], [X[:0]], extents=[-1, 3]).shape == (0, 3)


def mapping(*nodes, **changes):
    return {"reduced": 0, "nodes": [*nodes], **changes}


MALFORMED = {
    "results must count the results": [{"results": 0}, {"results": 1000}],
    "too many operands and results": [{"operands": [X] * 96}],
    "wrong number of axes": [{"extents": []}, {"extents": [1] * 25}],
    "a buffer has the wrong rank": [{"extents": [6]}, {"operands": [X[0]]}],
    "an extent is negative": [{"extents": [2, -2]}],
    "too large": [{"extents": [2**24, 2**25]}, {"extents": [2**62, 2**62]}],
    "an empty domain needs empty results": [{"extents": [0, 3]}],
    "separate sets of axes": [{"reduced": 4}, {"reduced": -1}, {"across": 2}, {"across": 2**32}],
    "views has the wrong length": [{"views": [0, 0, 1]}, {"views": VIEWS * 97}],
    "no such buffer": [{"views": [[2, 0, 1, 0, 1]]}, {"views": [[-2, 0, 1, 0, 1]]}],
    "buffer is empty": [{"operands": [X[:0]]}],
    "reaches outside its buffer": [
        {"extents": [3, 3]},
        *({"views": [[0, 0, 1, *along], VIEWS[1]]} for along in ([1, 1], [0, 2], [-1, 1], [2, -1])),
        {"views": [[0, 2**62, 1, 0, 1], VIEWS[1]]},
    ],
    "a store leaves an axis": [{"views": [VIEWS[0], [1, 0, 0, 1, 1]]}],
    "nodes has the wrong length": [{"nodes": [0] * 7}],
    "too many nodes": [mapping(*[LOAD] * 1024, store(0))],
    "too many reductions": [{"nodes": [LOAD, *[SUM] * 33, store(0)]}],
    "a gather has no indices": [mapping(node("load_gathered", n, 3), store(0)) for n in (-1, 2)],
    "must lie in an operand of i32": [
        mapping(node("load_gathered", n, 3), store(0)) for n in (0, 1)
    ],
    "stores nothing": [mapping(LOAD), mapping()],
    "unknown operation": [mapping([op, F32, 0, 0, 0, 0]) for op in (-1, len(OPS), 2**32)],
    "unknown type": [
        mapping(node("load", dtype=len(TYPES))),
        mapping(LOAD, node("narrow", 0, immediate=-1)),
    ],
    "must be a word type": [mapping(node("load", dtype=BF16))],
    "must be an earlier node": [mapping(LOAD, store(1)), mapping(LOAD, node("add", 0, -1))],
    "reads one that it may not": [
        mapping(LOAD, store(0), store(1)),
        mapping(LOAD, node("field", 0)),
        {"nodes": [LOAD, SUM, store(1)]},
        {"nodes": [LOAD, node("sum_across", 0), node("exp", 1)]},
    ],
    "wrong type for its operation": [
        mapping(LOAD, node("and", 0, 0)),
        mapping(LOAD, node("less", 0, 0)),
        mapping(LOAD, node("select", 0, 0, 0)),
        mapping(LOAD, node("bitcast", 0, dtype=F64)),
        mapping(LOAD, node("constant", dtype=F64), node("add", 1, 0)),
        mapping(node("iota"), views=[IOTA]),
    ],
    "wrong immediate": [
        mapping(node("load", immediate=2)),
        mapping(node("load", immediate=1)),
        mapping(node("load", dtype=F64)),
        mapping(node("load"), views=[IOTA]),
        mapping(node("iota", dtype=I32)),
        mapping(LOAD, store(0, immediate=0)),
        mapping(LOAD, node("exp", 0, immediate=1)),
        mapping(LOAD, node("divide", 0, 0, immediate=2)),
        mapping(LOAD, node("narrow", 0, immediate=I8)),
        mapping(node("constant", immediate=2**32)),
        mapping(node("constant", dtype=BOOL, immediate=2)),
        {"nodes": [LOAD, SUM, node("field", 1, immediate=1)]},
    ],
    "must span the domain": [
        {"views": [VIEWS[0], OF_ROWS]},
        {"views": [VIEWS[0], OF_COLUMNS]},
        {"nodes": ACROSS, "across": 1},
    ],
    "reductions and reduced axes need each other": [{"reduced": 0}, {"nodes": [LOAD, store(0)]}],
    "the axes in across need each other": [{"across": 1}],
    "to be the last ones": [
        {"nodes": ACROSS, "views": [VIEWS[0], OF_ROWS], "reduced": 1, "across": 2}
    ],
    "too long to sum across": [
        {
            "extents": [2, 16385],
            "returned": [np.zeros((1, 16385), np.float32)],
            "views": [[0, 0, 1, 0, 0], OF_COLUMNS],
            "nodes": ACROSS,
            "across": 1,
        }
    ],
    "scratch must be u32": [{"returned": [X, X]}],
}


@pytest.mark.parametrize("message", MALFORMED)
def test_malformed_expressions_are_errors(message):
    for changes in MALFORMED[message]:
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
            call(**changes)


def overhanging(e, dtype):
    """It reads before the start of one operand, and past the end of another."""
    rank, ones = len(e.extents), [1] * len(e.extents)
    before, after = (
        e.random(dtype, starts=[start] * rank, steps=ones, op="load_overhanging")
        for start in (-1, 1)
    )
    e.store(
        before.then("maximum", after).reduce("max") if e.reduced else before + after,
        dtype,
        e.reduced,
    )


def gathered(e, dtype):
    """Most of the indices that the tests draw for it are out of range."""
    table = e.rng.standard_normal((4, *e.extents[1:])).astype(jnp.dtype(dtype))
    return e.gather(table, np.zeros(e.shape_along(0), np.int32)) * e.random(dtype)


def gathering(e, dtype):
    rows = gathered(e, dtype)
    e.store(rows.reduce() if e.reduced else rows, dtype, e.reduced)


VALID = [
    (gathering, (50, 40), (), ()),
    (gathering, (300, 1), (), ()),
    (gathering, (9, 3, 7), (2,), ()),
    (overhanging, (3, 5, 40), (), ()),
    (overhanging, (9, 7), (0,), ()),
    (cpu_cases.affine, (3, 5, 18), (), ()),
    (cpu_cases.strided, (4, 35), (), ()),
    (cpu_cases.strided, (3, 9, 4), (1,), ()),
    (cpu_cases.norm, (2, 3, 17), (0, 2), ()),
    (cpu_cases.softmax, (2, 2100), (1,), ()),
    (cpu_cases.softmax, (140, 33), (0,), ()),
    (cpu_cases.loss, (5, 7), (1,), ()),
    (cpu_cases.statistics, (9, 2, 3), (0,), ()),
    (cpu_cases.norm_gradient, (2, 5, 40), (2,), (1,)),
]
EXTREMES = [-1, 2**16, 2**31, 2**32, 2**47, 2**48, 2**62, 2**63 - 1, -(2**63)]
MOST_POINTS = 100_000  # of a domain that is run, and not only planned


def mutate(rng, operands, results, attributes):
    name = rng.choice(["buffer", "any", "op", "argument"], p=[0.1, 0.5, 0.2, 0.2])
    if name == "buffer":
        side = operands if rng.random() < 0.5 else results
        at = rng.integers(len(side))
        shape = np.maximum(side[at].shape + rng.choice([-1, 0, 0, 0, 1], side[at].ndim), 0)
        dtype = jnp.dtype(rng.choice(TYPES)) if rng.random() < 0.5 else side[at].dtype
        side[at] = jax.ShapeDtypeStruct(tuple(map(int, shape)), dtype)
    elif name == "any":
        name = rng.choice(["extents", "views", "views", "nodes", "reduced", "across", "results"])
        values = np.array(attributes[name])
        at = rng.integers(values.size)
        near = int(values.flat[at]) % 2**62 + rng.integers(-2, 3)
        values.flat[at] = rng.choice([near, near, rng.integers(8), rng.choice(EXTREMES)])
        attributes[name] = values[()]
    else:
        nodes = attributes["nodes"].reshape(-1, 6).copy()
        at = rng.integers(len(nodes))
        field, limit = (0, len(OPS)) if name == "op" else (rng.integers(2, 5), at + 1)
        nodes[at, field] = rng.integers(limit)
        attributes["nodes"] = nodes.ravel()


def mutants(rng, count):
    for _ in range(count):
        write, *domain = VALID[rng.integers(len(VALID))]
        e = Expression(*domain)
        write(e, rng.choice(["float32", "bfloat16", "float64"]))
        request = list(e.operands), list(e.results), e.attributes()
        for _ in range(rng.integers(1, 4)):
            mutate(rng, *request)
        yield request


def is_accepted(request):
    try:
        for threads in 1, 16:
            _native.plan_cpu(TARGET, *as_request(*request), threads)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("seed", seeds(seed_count(10), quick=1))
def test_mutated_expressions_are_refused_or_run(seed, x64):
    """Under `make sanitize`, this also shows that none touches memory out of bounds."""
    rng = np.random.default_rng(seed)
    accepted = list(filter(is_accepted, mutants(rng, 600)))
    assert 50 < len(accepted) < 400
    for request in accepted:
        with contextlib.suppress(ValueError):  # a GPU has limits of its own
            _native.plan_cuda(TARGET, *as_request(*request), SHARED_BYTES[90])
    small = [each for each in accepted if math.prod(each[2]["extents"].tolist()) <= MOST_POINTS]
    arrays = [[rng.integers(-9, 9, a.shape).astype(a.dtype) for a in each[0]] for each in small]

    def run_all(arrays):
        return [
            jax.ffi.ffi_call(TARGET, results)(*operands, **attributes)
            for operands, (_, results, attributes) in zip(arrays, small, strict=True)
        ]

    with jax.default_device(jax.devices("cpu")[0]):
        assert len(jax.block_until_ready(jax.jit(run_all)(arrays))) > 50
