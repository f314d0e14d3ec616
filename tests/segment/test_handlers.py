"""The segment targets, called directly. Exported programs rely on these names and attributes."""

import math

import jax
import numpy as np
import pytest

from baracuda_jax import _native
from tests.emulator.kernels import Device, run_call
from tests.fuse.by_hand import Expression
from tests.fuse.test_handlers import gathered, mutate
from tests.support.cuda_plans import SHARED_BYTES
from tests.support.requests import as_request
from tests.support.seeds import seed_count, seeds

X, Y = np.float32([[1], [5], [2]]), np.float32([[0], [0]])
IDS, STARTS, ORDER = np.int32([1, 7, 1]), np.int32([0, 0, 2]), np.int32([0, 2, 1])
FUSED, SOFTMAX = "baracuda_fused_segment_v1", "baracuda_segment_softmax_v1"
ERRORS = ValueError, jax.errors.JaxRuntimeError


def call(target, results, *operands, op="sum", stats=False):
    function = jax.ffi.ffi_call(f"baracuda_{target}_v1", list(map(jax.typeof, results)))
    with jax.default_device("cpu"):
        return [each.ravel().tolist() for each in function(*operands, op=op, stats=stats)]


@pytest.mark.parametrize("position", [np.int32, np.int64])
def test_each_target(position, x64):
    starts, order = position(STARTS), position(ORDER)
    assert call("group", [starts, order], IDS) == [[0, 0, 2], [0, 2, 1]]
    assert call("group", [starts, X], IDS, X) == [[0, 0, 2], [1, 2, 5]]
    assert call("group", [starts], np.sort(IDS)) == [[0, 0, 2]]
    results = call("segment", [Y] * 3, X, starts, order, op="max", stats=True)
    assert results == [[-np.inf, 2], [-np.inf, 2], [0, 1]]
    assert call("segment_backward", [X], Y + 3, IDS, X, Y + 2, Y + 1, op="max") == [[0, 0, 3]]


def test_a_bad_order_reads_some_row():
    [[_, total]] = call("segment", [Y], X, STARTS, np.int32([-9, 2**31 - 1, 0]))
    assert total in {a + b for a in X.ravel() for b in X.ravel()}


@pytest.mark.parametrize("seed", range(2))
def test_bad_starts_and_a_bad_order_stay_in_bounds_on_cuda(seed):
    random = np.random.default_rng(seed)
    starts, order = (random.integers(-50, 1600, size, np.int32) for size in (4, 1200))
    y, scratch = np.zeros((3, 5), np.float32), np.zeros((3, 10), np.uint32)
    operands = [
        np.ones((1200, 5), np.float32),
        np.sort(starts.view(np.uint32)).view(np.int32),
        order,
    ]
    attributes = {"op": "sum", "stats": False}
    run_call(Device(sanitizes=True), "baracuda_segment_v1", attributes, operands, [y, scratch])
    assert 0 <= y[:, 0].sum() <= 1200


@pytest.mark.parametrize("seed", range(2))
def test_bad_starts_and_a_bad_order_keep_a_softmax_in_bounds_on_cuda(seed):
    random = np.random.default_rng(seed)
    starts = np.sort(random.integers(-50, 1600, 4, np.int32).view(np.uint32)).view(np.int32)
    x, y = np.zeros((2, 1200, 5), np.float32)
    order = random.permutation(1200).astype(np.int32)
    order[order == 1199] = -7  # which reads the last row too
    results = [y, np.zeros((3, 20), np.uint32)]
    run_call(Device(sanitizes=True), SOFTMAX, {"gradient": False}, [x, starts, order], results)
    assert ((y >= 0) & (y <= 1)).all()


@pytest.mark.parametrize(
    ("operands", "result", "message"),
    [
        ([X, X, STARTS], Y, "its buffer has"),
        ([X, Y, STARTS], X, "its buffer has"),
        ([X, np.float16(X), STARTS], X, "one type"),
        ([np.int32(X), X, STARTS], X, "only floats"),
        ([X, X, STARTS[:0]], X, "from 0 to"),
        ([X, X, STARTS[None]], X, "the same batch"),
        ([X, X, np.int32([0, 2, 4])], X, "starts must not fall"),
    ],
)
def test_a_bad_softmax_is_refused(operands, result, message):
    with jax.default_device("cpu"), pytest.raises(ERRORS, match=message):
        jax.ffi.ffi_call(SOFTMAX, jax.typeof(result))(*operands, gradient=True).tolist()


def fused_request(rows, width, dtype="float32"):
    e = Expression((rows, width), (0,))
    gathered(e, dtype).then("reduce_max")
    operands = [np.int32([0, 2, 2, rows]), np.arange(rows - 1, -1, -1, np.int32), *e.operands]
    y = jax.ShapeDtypeStruct((3, width), e.nodes[-1].dtype)
    return operands, [y], e.attributes() | {"op": "sum", "stats": False, "sorted": False}


def test_the_fused_target():
    operands, results, attributes = fused_request(5, 6)
    *_, table, _, factors = operands
    operands[3] = np.int32([[1], [0], [3], [3], [2]])
    with jax.default_device("cpu"):
        [y] = jax.ffi.ffi_call(FUSED, results)(*operands, **attributes)
    rows = table[operands[3][:, 0]] * factors
    np.testing.assert_allclose(y, [rows[3:].sum(0), np.zeros(6), rows[:3].sum(0)], 1e-5, 1e-6)


def test_bad_indices_stay_in_bounds_on_cuda():
    operands, _, attributes = fused_request(100, 8)
    operands[1], operands[3] = np.random.default_rng(0).integers(
        -(2**31), 2**31, (2, 100), np.int32
    )
    operands[3] = operands[3][:, None]
    y = np.full((3, 8), np.nan, np.float32)
    run_call(Device(sanitizes=True), FUSED, attributes, operands, [y])
    assert np.isfinite(y).all()


@pytest.mark.parametrize("seed", seeds(seed_count(10), quick=1))
def test_mutated_producers_are_refused_or_run(seed, x64):
    """Under `make sanitize`, this also shows that none touches memory out of bounds."""
    rng, ran = np.random.default_rng(seed), 0
    for _ in range(150):
        dtype = rng.choice(["float32", "bfloat16", "float64"])
        operands, results, attributes = request = fused_request(
            rng.choice([2, 100]), rng.choice([1, 3, 40]), dtype
        )
        starts = operands[0]
        mutate(rng, *request)
        try:
            _native.plan_cpu(FUSED, *as_request(*request), 1)
            _native.plan_cuda(FUSED, *as_request(*request), SHARED_BYTES[90])
        except ValueError:
            continue
        if operands[0] is starts and math.prod(attributes["extents"].tolist()) < 10**5:
            arrays = [rng.integers(-9, 120, each.shape).astype(each.dtype) for each in operands[1:]]
            with jax.default_device("cpu"):
                jax.block_until_ready(
                    jax.ffi.ffi_call(FUSED, results)(starts, *arrays, **attributes)
                )
            ran += 1
    assert 20 < ran < 120


@pytest.mark.parametrize(
    ("target", "results", "operands", "changes", "message"),
    [
        ("group", [STARTS], [np.float32(IDS)], {}, "ids must be i32"),
        ("group", [STARTS], [IDS[None]], {}, "the same batch"),
        ("group", [STARTS, ORDER[:2]], [IDS], {}, "its buffer has"),
        ("group", [STARTS, Y], [IDS, Y], {}, "a row for each id"),
        ("group", [STARTS, np.tile(X, 9)], [IDS, np.tile(X, 9)], {}, "at most 32 bytes"),
        ("segment", [Y], [X, STARTS], {"op": "argmax"}, "no such op"),
        ("segment", [Y], [X, STARTS[:2]], {}, "its buffer has"),
        ("segment", [Y], [X, np.int32([0, 2, 1])], {}, "starts must not fall"),
        ("segment", [Y], [X, np.int32([0, 2, 4])], {}, "starts must not fall"),
        ("segment", [Y], [X, np.int32([-1, 2, 3])], {}, "starts must not fall"),
        ("segment", [Y[:, 0]], [X, STARTS], {}, "too few axes"),
        ("segment", [np.int8(Y)], [np.int8(X), STARTS], {}, "32 or 64 bits"),
        ("segment", [np.int32(Y)], [np.int32(X), STARTS], {"op": "var"}, "only floats"),
        ("segment", [Y] * 6, [X, STARTS], {"op": "prod", "stats": True}, "no stats"),
        ("segment_backward", [X], [Y, IDS[:2]], {}, "its buffer has"),
        ("segment_backward", [X], [Y, IDS, X], {"op": "mean"}, "no stats"),
        ("segment_backward", [X], [Y, IDS, X, Y], {"op": "max"}, "wrong number"),
    ],
)
def test_a_bad_call_is_refused(target, results, operands, changes, message):
    with pytest.raises(ERRORS, match=message):
        call(target, results, *operands, **changes)
