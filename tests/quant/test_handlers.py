"""The chain targets, called directly. Exported programs rely on these names and numbers."""

from fractions import Fraction

import jax
import numpy as np
import pytest

from tests.support import fixed_point as exact

X = np.int32([[7], [-5]])
A, B = np.uint8([[1, 2], [3, 4]]), np.int8([[[1, 0], [-1, 2]]])
Y = np.zeros((2, 2), np.int32)


def word(value):
    return np.array([[value]], getattr(value, "dtype", np.int32))


def call(target, result, *operands, steps=(), ties=None, **changes):
    attributes = dict.fromkeys(["wrap", "a_zero_point", "b_zero_point"], False)
    attributes |= {"accumulator": "int32", "steps": np.array(steps, np.int64)}
    attributes |= {"ties": np.array(ties or [0] * len(steps), np.int64), **changes}
    function = jax.ffi.ffi_call(
        f"baracuda_{target}_v1", jax.ShapeDtypeStruct(result.shape, result.dtype)
    )
    has_added_product = target == "matmul" and 9 in steps  # which only a CPU takes
    with jax.default_device(jax.devices("cpu" if has_added_product else None)[0]):
        return function(*operands, **attributes).ravel().tolist()


@pytest.mark.parametrize(
    ("step", "ties", "values", "expected"),
    [
        (0, 0, [2], [9, -3]),
        (1, 0, [2], [5, -7]),
        (2, 0, [2], [-5, 7]),
        (3, 0, [2], [14, -10]),
        (4, 0, [2], [2, -5]),
        (5, 0, [2], [7, 2]),
        (6, 0, [2, 3], [13, 1]),
        (7, 0, [3, 1], [11, -7]),
        (7, 1, [3, 1], [10, -8]),
        (7, 2, [3, 1], [10, -7]),
        (7, 8, [3, 1, 5], [11, -7]),
        (8, 0, [-1, 0, 0, 9], [2**31 - 1, -(2**31)]),
        (8, 4, [-1, 1, -1, 9], [5, 11]),
        (16, 0, [2**31 - 1], [2**31 - 1, 2**31 - 6]),
        (19, 0, [2**30], [2**31 - 1, -(2**31)]),
        (26, 0, [3, 94, 0, 9], [9, 9]),
        (27, 0, [np.float32(0.5)], [4, -2]),
        (11, 0, [np.float32(2**30)], [-(2**30)] * 2),
        (13, 0, [3, *np.float32([0.5, 2, 1]).view(np.int32)], [10, 4]),
        (38, 0, [2**16, 2**16], [2**31 - 1] * 2),
    ],
)
def test_each_step_keeps_its_number(step, ties, values, expected):
    assert call("apply", X, X, *map(word, values), steps=[step], ties=[ties]) == expected


@pytest.mark.parametrize("shift", [31, 32, 33, 34, 35])
def test_one_shift_rounds_alike_on_either_side_of_a_word(shift):
    x = np.arange(-70, 71, dtype=np.int32)[:, None]
    for mult in 2**30, 2**30 + 1:
        expected = [round(Fraction(each * mult, 2**shift)) for each in x.ravel().tolist()]
        assert call("apply", x, x, word(mult), word(shift), steps=[7], ties=[4]) == expected


def test_a_short_axis_is_read_at_its_start():
    x = np.int32([[1], [2], [3]])
    assert call("apply", x, x, X, steps=[0]) == [8, 9, 10]


def test_any_shift_and_tie_rule_give_some_result():
    assert len(call("apply", X, X, *map(word, [-(2**31), -1, 99]), steps=[7], ties=[8])) == 2
    for shift in -1, 2**31 - 1:
        values = map(word, [exact.LOW] * 2 + [-1, shift, exact.LOW, exact.HIGH, 99])
        assert len(call("apply", X, X, *values, steps=[38, 26], ties=[0, 8])) == 2


def test_the_matmul_keeps_its_meaning():
    both = {"a_zero_point": True, "b_zero_point": True}
    assert call("matmul", Y, A, B) == [-1, 4, -1, 8]
    assert call("matmul", Y, A, B, word(1), word(2), A, B, steps=[9], **both) == [-4, 4, -12, 4]


@pytest.mark.parametrize(
    ("target", "result", "operands", "changes", "message"),
    [
        ("apply", X, [X], {"steps": [0]}, "wrong number of operands"),
        ("apply", X, [X, X], {}, "wrong number of operands"),
        ("apply", X, [X] * 200, {"steps": [0] * 199}, "too many operands"),
        ("apply", X, [X, X], {"steps": [9]}, "unknown step"),
        ("apply", X, [X] * 5, {"steps": [10]}, "unknown step"),
        ("apply", X, [X, X], {"steps": [14]}, "unknown step"),
        ("apply", X, [X] * 5, {"steps": [29]}, "unknown step"),
        ("apply", X, [X, X], {"steps": [11]}, "must hold every operand's type"),
        ("apply", X, [X, np.float16(X)], {"steps": [11]}, "a float scale must be f32"),
        ("apply", X, [X, np.float32(X)], {"steps": [12]}, "must hold the result's type"),
        ("apply", X, [X, *[np.float32(X)] * 2], {"steps": [12, 11]}, "take no floats"),
        ("matmul", Y, [A, B, np.float32(X), A, B], {"steps": [12, 9]}, "unknown step"),
        ("apply", X, [X, X], {"steps": [48]}, "unknown step"),
        ("apply", X, [X], {"axis_order": np.int64([0, 1, 0])}, "axis_order must permute"),
        ("apply", X, [X], {"axis_order": np.int64([0, 1, 1, 1])}, "axis_order must permute"),
        ("apply", X, [X], {"axis_order": np.int64([0, 2, 0, 1])}, "axis_order must permute"),
        ("apply", X, [X], {"axis_order": np.int64([0, 1] * 3)}, "axis_order must permute"),
        ("apply", X, [X, X], {"steps": [-1]}, "unknown step"),
        ("apply", X, [X, X], {"steps": [0], "ties": [1]}, "unknown tie rule"),
        ("apply", X, [X, X], {"steps": [0], "ties": [0, 0]}, "the same length"),
        ("apply", X, [X], {"accumulator": "int64"}, "unknown accumulator"),
        ("apply", X, [np.float32(X)], {}, "must hold every operand's type"),
        ("apply", np.float32(X), [X], {}, "must hold the result's type"),
        (
            "apply",
            np.float32(X),
            [np.float32(X)] * 3,
            {"steps": [7], "accumulator": "float32"},
            "take no floats",
        ),
        ("apply", X, [X.ravel()], {}, "the wrong rank"),
        ("apply", X, [X[:0]], {}, "an operand is empty"),
        ("apply", X, [X[:, :0]], {}, "an operand is empty"),
        ("apply", X[:1], [X], {}, "longer than the result"),
        ("apply", Y, [Y], {}, "the last axis must have size 1"),
        ("apply", X[0, 0], [X[0, 0]], {}, "must have an axis"),
        ("matmul", Y, [A, B[:, :1]], {}, "the same inner size"),
        ("matmul", X, [A, B], {}, "as many columns"),
        ("matmul", Y, [Y, B], {}, "must be i8 or u8"),
        ("matmul", Y, [A, B, A], {"b_zero_point": True}, "a zero point must be i32"),
        ("matmul", Y, [A, B, Y], {"a_zero_point": True}, "must not vary by column"),
    ],
)
def test_buffers_must_agree_with_the_attributes(target, result, operands, changes, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        call(target, result, *operands, **changes)


def test_the_steps_after_a_scale_to_float_take_floats():
    values = word(np.float32(0.5)), word(np.float32(0.25))
    assert call("apply", np.float32(X), X, *values, steps=[12, 0]) == [3.75, -2.25]


def conv_call(*, x=(1, 3, 1), y=(1, 3, 2), packed_bytes=1088, zero_point=(), **changes):
    """Two taps along a line of 1, 2, 3. The columns weigh them by (1, 10) and by (-1, 0)."""
    weights = np.zeros((1, 1, packed_bytes), np.int8)
    weights[..., :5] = 1, 10, 0, 0, -1
    weights[..., 1024:1036] = np.int32([11, -1, 10]).view(np.int8)
    others = [np.full(zero_point, 1, np.int32)] if zero_point else []
    geometry = {
        "window": [1, 2],
        "stride": [1, 1],
        "dilation": [1, 1],
        "pad_low": [0, 1],
        "groups": 1,
    }
    attributes = {name: np.int64(value) for name, value in (geometry | changes).items()}
    image = np.resize(np.uint8([1, 2, 3]), x)
    return call(
        "conv",
        np.zeros(y, np.int32),
        image,
        weights,
        *others,
        a_zero_point=bool(zero_point),
        **attributes,
    )


def test_the_conv_keeps_its_meaning_and_its_layout():
    assert conv_call() == [10, 0, 21, -1, 32, -2]
    assert conv_call(zero_point=(1, 1, 1)) == [0, 0, 10, 0, 21, -1]
    assert conv_call(pad_low=[0, -1]) == [32, -2, 3, -3, 0, 0]


def test_windows_far_outside_the_input_read_only_padding():
    far = {"pad_low": [-(2**60), 2**60], "stride": [2**31 - 1] * 2, "dilation": [2**31 - 1] * 2}
    assert conv_call(**far) == [0] * 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window": [2]}, "no axis or two"),
        ({"stride": [1]}, "as long as window"),
        ({"window": [1, 0]}, "out of range"),
        ({"dilation": [1, 2**31]}, "out of range"),
        ({"pad_low": [0, 2**61]}, "out of range"),
        ({"window": [1, 2**31 - 1], "dilation": [1, 2**31 - 1]}, "reach too far"),
        ({"window": [2**16, 2**16]}, "the weights are too many"),
        ({"window": [1, 65]}, "do not match"),
        ({"packed_bytes": 1087}, "do not match"),
        ({"packed_bytes": 1089}, "do not match"),
        ({"groups": 0}, "groups must divide"),
        ({"groups": 2}, "groups must divide"),
        ({"groups": 2, "x": (1, 3, 2), "y": (1, 3, 4)}, "do not match"),
        ({"x": (3, 1)}, "the wrong rank"),
        ({"x": (3, 1), "y": (3, 2)}, "the wrong rank"),
        ({"zero_point": (1, 3, 1)}, "must not vary by pixel"),
    ],
    ids=str,
)
def test_a_conv_must_agree_with_its_buffers(changes, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        conv_call(**changes)
