"""The FFI targets, called directly. Exported programs rely on these names and attributes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

X = np.float32([[1, 5, 2, 4, 3]])
DY = np.float32([[1, 2, 4, 8]])
OFFSETS = np.uint8([[1, 0, 1, 0]])
AVERAGE = {"count_include_pad": False, "divisor": np.float64(0)}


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
        **(AVERAGE if "avg" in target else {}),
        **changes,
    }
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    given = {name: value for name, value in attributes.items() if value is not None}
    outputs = jax.ffi.ffi_call(f"baracuda_{target}_v1", types)(*operands, **given)
    return [output.tolist()[0] for output in outputs]


def test_each_target_keeps_its_meaning():
    assert call("max_pool", [DY], X) == [[5, 5, 4, 4]]
    assert call("max_pool", [DY, OFFSETS], X) == [[5, 5, 4, 4], [1, 0, 1, 0]]
    assert call("max_pool_backward", [X], DY, OFFSETS) == [[0, 3, 0, 12, 0]]
    assert call("avg_pool", [DY], X) == [[3, 3.5, 3, 3.5]]
    assert call("avg_pool_backward", [X], DY) == [[0.5, 1.5, 3, 6, 4]]


def test_offsets_outside_the_window_are_skipped():
    offsets = np.uint8([[2, 200, 255, 1]])
    assert call("max_pool_backward", [X], DY, offsets) == [[0, 0, 0, 0, 8]]


@pytest.mark.parametrize(
    ("target", "results", "operands", "changes", "message"),
    [
        ("max_pool", [X], [X], {}, r"output the shape \(1, 4\), but its buffer has \(1, 5\)"),
        ("max_pool", [DY.astype(jnp.float16)], [X], {}, "same element type"),
        ("max_pool", [DY.astype(np.int32)], [X.astype(np.int32)], {}, "f16, bf16, f32 or f64"),
        ("max_pool", [DY, OFFSETS[:, 1:]], [X], {}, "offsets the shape"),
        ("max_pool", [DY, OFFSETS.astype(np.uint16)], [X], {}, "offsets must be u8"),
        ("max_pool", [DY], [X, X], {}, "number of operands"),
        ("max_pool", [DY], [X], {"stride": integers(0)}, "from 1"),
        ("max_pool", [DY], [X], {"stride": integers(1, 1)}, "as long as window"),
        ("max_pool", [DY], [X], {"pad_low": integers(-1)}, "from 0"),
        ("max_pool", [DY], [X], {"window": integers(9)}, "no output"),
        ("max_pool", [DY], [X], {"window": integers()}, "1, 2 or 3"),
        ("max_pool", [DY], [X], {"window": None}, "attribute window"),
        ("max_pool", [DY], [X], {"window": np.int32([2])}, "attribute window"),
        ("max_pool", [DY], [X[0]], {"channels_last": True}, "too few axes"),
        ("max_pool_backward", [X], [DY], {}, "number of operands"),
        ("max_pool_backward", [DY], [DY, OFFSETS], {}, "output the shape"),
        ("avg_pool", [DY], [X], {"divisor": np.float64("inf")}, "finite"),
        ("avg_pool_backward", [X], [X], {}, "output the shape"),
    ],
)
def test_buffers_and_attributes_must_agree(target, results, operands, changes, message):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        call(target, results, *operands, **changes)
