"""The FFI targets, called directly. Exported programs rely on these names and attributes."""

import jax
import numpy as np
import pytest

X = np.float32([[1, 5, 2, 4, 3]])
DY = np.float32([[1, 2, 4, 8]])
OFFSETS = np.uint8([[1, 0, 1, 0]])
MAX = {"op": "max", "placement": "strided", "saved": "nothing", "propagate_nan": True}
WINNERS = {**MAX, "saved": "winners"}
AVERAGE = {**MAX, "op": "average", "count_include_pad": False, "divisor": np.float64(0)}


def integers(*values):
    return np.array(values, np.int64)


def call(target, results, *operands, **changes):
    attributes = {
        "window": integers(2),
        "stride": integers(1),
        "dilation": integers(1),
        "pad_low": integers(0),
        "pad_high": integers(0),
        "ceil_mode": False,
        "channels_last": False,
        **changes,
    }
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    given = {name: value for name, value in attributes.items() if value is not None}
    outputs = jax.ffi.ffi_call(f"baracuda_{target}_v1", types)(*operands, **given)
    return [output.tolist()[0] for output in outputs]


def test_strided_pools_keep_their_meaning():
    assert call("pool", [DY], X, **MAX) == [[5, 5, 4, 4]]
    assert call("pool", [DY, OFFSETS], X, **WINNERS) == [[5, 5, 4, 4], [1, 0, 1, 0]]
    assert call("pool_backward", [X], DY, OFFSETS, **WINNERS) == [[0, 3, 0, 12, 0]]
    assert call("pool", [DY], X, **AVERAGE) == [[3, 3.5, 3, 3.5]]
    assert call("pool_backward", [X], DY, **AVERAGE) == [[0.5, 1.5, 3, 6, 4]]


def test_a_tangent_is_that_of_the_winner():
    assert call("pool_tangent", [DY], -X, OFFSETS, **WINNERS) == [[-5, -5, -4, -4]]


def test_offsets_outside_the_window_are_skipped():
    offsets = np.uint8([[2, 200, 255, 1]])
    assert call("pool_backward", [X], DY, offsets, **WINNERS) == [[0, 0, 0, 0, 8]]
    assert call("pool_tangent", [DY], X, offsets, **WINNERS) == [[0, 0, 0, 3]]


@pytest.mark.parametrize("window", [(16,), (4, 5)])
def test_false_winners_give_some_result(window):
    """Which one is unspecified. The point is that compute-sanitizer's memcheck stays silent."""
    rank, sizes = len(window), (60,) * len(window)
    outputs = (3, *(size - k + 1 for size, k in zip(sizes, window, strict=True)))
    offsets = np.random.default_rng(0).integers(0, 256, outputs, np.uint8)
    geometry = {name: integers(*[1] * rank) for name in ("stride", "dilation")}
    geometry |= {name: integers(*[0] * rank) for name in ("pad_low", "pad_high")}
    attributes = WINNERS | geometry | {"window": integers(*window)}
    dy, dx = np.zeros(outputs, np.float32), np.zeros((3, *sizes), np.float32)
    assert not np.any(call("pool_backward", [dx], dy, offsets, **attributes))
    attributes |= {name: integers(*[3] * rank) for name in ("pad_low", "pad_high")}
    offsets = np.pad(offsets % np.prod(window, dtype=np.uint8), [(0, 0), *[(3, 3)] * rank], "wrap")
    dy = np.zeros(offsets.shape, np.float32)
    assert not np.any(call("pool_tangent", [dy], dx, offsets, **attributes))


@pytest.mark.parametrize(
    ("target", "results", "operands", "changes", "message"),
    [
        ("pool", [X], [X], MAX, r"output the shape \(1, 4\), but its buffer has \(1, 5\)"),
        ("pool", [DY, OFFSETS[:, 1:]], [X], WINNERS, "offsets the shape"),
        ("pool", [DY, OFFSETS.astype(np.uint16)], [X], WINNERS, "offsets must be u8"),
        ("pool", [DY], [X, X], MAX, "number of operands"),
        ("pool", [DY], [X], MAX | {"stride": integers(0)}, "from 1"),
        ("pool", [DY], [X], MAX | {"stride": integers(1, 1)}, "as long as window"),
        ("pool", [DY], [X], MAX | {"pad_low": integers(-1)}, "from 0"),
        ("pool", [DY], [X], MAX | {"window": integers(9)}, "no output"),
        ("pool", [DY], [X], MAX | {"window": integers()}, "1, 2 or 3"),
        ("pool", [DY], [X], MAX | {"window": None}, "attribute window"),
        ("pool", [DY], [X], MAX | {"window": np.int32([2])}, "attribute window"),
        ("pool", [DY], [X[0]], MAX | {"channels_last": True}, "too few axes"),
        ("pool_backward", [X], [DY], WINNERS, "number of operands"),
        ("pool_backward", [DY], [DY, OFFSETS], WINNERS, "output the shape"),
        ("pool", [DY], [X], AVERAGE | {"divisor": np.float64("inf")}, "finite"),
        ("pool_backward", [X], [X], AVERAGE, "output the shape"),
    ],
)
def test_buffers_and_attributes_must_agree(target, results, operands, changes, message):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        call(target, results, *operands, **changes)


NORMS = np.float32([[5, 5]])
SAMPLES = np.float32([[0.5]])
INDICES = np.int32([[1, 1, 3, 9]])
L2 = {**MAX, "op": "lp", "p": np.float64(2), "stride": integers(2)}
ADAPTIVE = {**MAX, "placement": "adaptive", "outputs": integers(4)}
FRACTIONAL = {**ADAPTIVE, "placement": "fractional"}
UNPOOL = {"rank": np.int64(1)}
SCRATCH = np.zeros((1, 4, 2, 4), np.uint32)


def test_each_general_target_keeps_its_meaning():
    x = np.float32([[3, -4, 0, 5]])
    assert call("pool", [DY, SCRATCH], X, **MAX | {"op": "min"})[0] == [1, 2, 2, 3]
    assert call("pool", [INDICES], X.astype(np.int8), **MAX | {"op": "sum"}) == [[6, 7, 6, 7]]
    adaptive = ADAPTIVE | {"saved": "winners"}
    assert call("pool", [DY, OFFSETS], X, **adaptive) == [[5, 5, 4, 4], [1, 0, 1, 0]]
    assert call("pool", [DY], X, SAMPLES, **FRACTIONAL) == [[5, 5, 4, 4]]
    assert call("pool", [NORMS, NORMS], x, **L2 | {"saved": "norms"}) == [[5, 5], [5, 5]]
    [dx] = call("pool_backward", [x], NORMS, NORMS, x, **L2 | {"saved": "norms"})
    np.testing.assert_allclose(dx, x[0], rtol=1e-6)
    assert call("pool_backward", [X], DY, INDICES, **MAX | {"saved": "indices"}) == [
        [0, 3, 0, 4, 0]
    ]
    assert call("unpool", [X], DY, INDICES, **UNPOOL) == [[0, 2, 0, 4, 0]]
    assert call("unpool_backward", [DY], X, INDICES, **UNPOOL) == [[0, 5, 4, 0]]


@pytest.mark.parametrize(
    ("target", "results", "operands", "attributes", "message"),
    [
        ("pool", [DY], [X], MAX | {"op": "median"}, "unknown op 'median'"),
        ("pool", [DY], [X], MAX | {"placement": "random"}, "unknown placement"),
        ("pool", [DY, OFFSETS], [X], MAX | {"saved": "offsets"}, "unknown saved 'offsets'"),
        ("pool", [DY, DY], [X], MAX | {"saved": "norms"}, "saved does not suit"),
        ("pool", [DY, INDICES], [X], MAX | {"saved": "indices"}, "saved does not suit"),
        ("pool", [INDICES], [X], MAX, "must have a float output"),
        ("pool", [DY], [X.astype(np.complex64)], MAX, "no kernel takes"),
        ("pool", [DY], [X.astype(np.uint32)], MAX, "the element type must be"),
        ("pool", [DY], [X.astype(np.int8)], MAX | {"op": "abs_max"}, "integers take"),
        ("pool", [NORMS], [X], L2 | {"p": np.float64("nan")}, "p must be"),
        ("pool", [DY], [X], ADAPTIVE | {"outputs": integers(0)}, "at least 1"),
        ("pool", [DY], [X], ADAPTIVE | {"op": "sum_squares"}, "adaptive windows take"),
        ("pool", [DY], [X], FRACTIONAL, "number of operands"),
        ("pool", [DY], [X, SAMPLES[0]], FRACTIONAL, "samples the shape"),
        ("pool", [DY], [X, SAMPLES.astype(np.int32)], FRACTIONAL, "samples must be f32"),
        ("pool", [DY], [X, SAMPLES], FRACTIONAL | {"window": integers(3)}, "must fit"),
        ("pool", [DY, SCRATCH[:, 1:]], [X], MAX, "scratch the shape"),
        ("pool", [DY, SCRATCH[:, :, :0]], [X], MAX, "power of two"),
        ("pool_backward", [X], [DY], MAX, "saved does not suit"),
        ("pool_backward", [X], [DY, OFFSETS], MAX | {"saved": "indices"}, "i32 or i64"),
        ("pool_backward", [X], [NORMS, NORMS, DY], L2 | {"saved": "norms"}, "input the shape"),
        ("pool_tangent", [DY], [X], AVERAGE, "its own tangent"),
        ("pool_tangent", [DY], [X], MAX, "saved does not suit"),
        ("pool_tangent", [DY], [X, INDICES], MAX | {"saved": "indices"}, "saved does not suit"),
        ("pool_tangent", [DY], [X, OFFSETS[:, 1:]], WINNERS, "offsets the shape"),
        ("pool_tangent", [DY], [np.float16(X), OFFSETS], WINNERS, "one element type"),
        ("pool_tangent", [NORMS], [X, NORMS, DY], L2 | {"saved": "norms"}, "input the shape"),
        ("unpool", [X], [X, INDICES], UNPOOL, "values the shape"),
        ("unpool", [X.repeat(2, 0)], [DY, INDICES], UNPOOL, "indices the shape"),
        ("unpool", [X], [DY, DY], UNPOOL, "i32 or i64"),
        ("unpool", [X], [DY, INDICES], {"rank": np.int64(-1)}, "1, 2 or 3"),
        ("unpool_backward", [DY], [X[:, :0], INDICES], UNPOOL, "must have an element"),
    ],
)
def test_general_targets_check_their_buffers(target, results, operands, attributes, message):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        call(target, results, *operands, **attributes)
