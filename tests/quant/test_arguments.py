"""What `quant` accepts, and how it refuses the rest."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from baracuda_jax import quant
from baracuda_jax.quant import Add, Scale, Scaler, apply, matmul, rescale

X = np.arange(6, dtype=np.int32).reshape(2, 3)
A, B = np.ones((2, 4), np.uint8), np.ones((4, 3), np.int8)
F = np.float32
HALF = Scaler(0.5)


@pytest.mark.cover("pairs", lax=0)
@pytest.mark.parametrize("wide", [False, True], ids=["x32", "x64"])
def test_arguments_as_people_type_them(wide, implementation, strict_promotion):
    with jax.enable_x64(wide):
        y = rescale(
            [[10], [20]], np.array([0.5, 2]), axis=np.int8(0), zero_point=[1, 2], dtype="i1"
        )
        assert (y.dtype, y.tolist()) == (np.int8, [[6], [42]])
        assert quant.shift_left(3, np.int64(2)) == 12
        assert Scaler(jnp.float32(0.5)) == Scaler(np.array(0.5)) == HALF
        steps = Add([1, 2, 3]), quant.Mul(np.int64(2)), quant.AddOuter([1, 0], 100)
        y = matmul(A, B, *steps, a_zero_point=[0, 1], b_zero_point=jnp.int32(-1))
        assert y.tolist() == [[118, 120, 122], [2, 4, 6]]
        assert jax.jit(lambda v: apply(X, Add(v), Add([v, v, 0])))(1).tolist() == [
            [2, 3, 3],
            [5, 6, 6],
        ]
        y = apply(jnp.bfloat16([1, 2]), Add(1), quant.Mul(np.float64(0.5)), Add(np.int8([0, 1])))
        assert (y.dtype, y.tolist()) == (jnp.bfloat16, [1, 2.5])
        assert matmul(np.float16(A), B.astype(jnp.bfloat16)).dtype == np.float32
        assert rescale(jnp.array([2, 4]), [HALF], zero_point=np.array([3])).tolist() == [4, 5]
        assert rescale(F([2]), HALF, zero_point=jnp.array(0)).tolist() == [1]
        assert apply(F([2, 3]), quant.Mul(jnp.array([True, False]))).tolist() == [2, 0]


@pytest.mark.parametrize("dtype", [np.uint32, np.int64])
def test_wide_traced_bounds_saturate_even_where_steps_wrap(dtype, x64):
    function = jax.jit(lambda v: apply(np.int32([5]), Add(v), quant.Min(v), overflow="wrap"))
    assert function(dtype(2**32 - 1)).tolist() == [4]


def test_a_traced_bound_may_be_narrower_than_a_byte():
    function = jax.jit(lambda v: apply(np.int32([-9, 9]), quant.Max(v)))
    assert function(jnp.array(-3, jnp.int4)).tolist() == [-3, 9]


def test_int64_is_refused_where_int32_would_change_the_answer(x64):
    weakly_typed = jnp.full(2, 10**10)
    with pytest.raises(TypeError, match="got int64"):
        jax.jit(HALF.__mul__)(weakly_typed)
    with pytest.raises(TypeError, match="got int64"):
        quant.shift_left(jnp.arange(3), 31)


def test_a_subnormal_scale_counts_in_float64(implementation, x64):
    assert rescale(np.float64([2.0**100]), Scaler(2.0**-140)).tolist() == [2.0**-40]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Scaler(np.nan), "Scaler: scale must be finite as a float32; got nan"),
        (lambda: Scaler(-np.inf), "scale must be finite"),
        (lambda: Scaler(1e39), "scale must be finite"),
        (lambda: Scaler(10**400), "scale must be finite"),
        (lambda: Scaler(1, "up"), 'rounding must be "zero", "away", .* or "odd"; got \'up\''),
        (lambda: Scaler.from_params(2**31, 0), "mult must be an int from -2147483648 to"),
        (lambda: Scaler.from_params(1, -(10**9)), "shift must be large enough"),
        (lambda: Scaler.from_params(1, 0, None), "from_params: rounding must be"),
        (lambda: quant.shift_left(X, 32), "shift_left: bits must be an int from 0 to 31; got 32"),
        (lambda: quant.rounding_shift_right(X, -1), "rounding_shift_right: bits must be"),
        (lambda: quant.rounding_shift_right(X, 1, "up"), "rounding_shift_right: rounding must"),
        (lambda: quant.ShiftLeft(32), "ShiftLeft: bits must be"),
        (lambda: quant.RoundingShiftRight(1, "up"), "RoundingShiftRight: rounding must be"),
        (lambda: rescale(X, np.nan), "rescale: scaler must be finite"),
        (lambda: rescale(X, [HALF] * 2), r"one for each index of axis -1 of shape \(2, 3\); got 2"),
        (lambda: rescale(1, [HALF] * 2), "scaler must be a single one"),
        (lambda: rescale(X, HALF, axis=2), "rescale: axis must be an int from -2 to 1; got 2"),
        (lambda: rescale(X, HALF, overflow="clip"), 'overflow must be "saturate" or "wrap"'),
        (lambda: rescale(X, HALF, zero_point=128, dtype="int8"), "zero_point must be from -128"),
        (lambda: rescale(X, HALF, zero_point=jnp.int8(-1), dtype="uint8"), "from 0 to 255"),
        (lambda: rescale(X, HALF, zero_point=[1, 2]), "zero_point must be a single one"),
        (lambda: rescale(X, HALF, zero_point=X), "zero_point must be a scalar, or one for each"),
        (lambda: rescale(F(X), HALF, zero_point=1), "zero_point must be 0 for a float x"),
        (lambda: rescale(np.int64([2**31]), HALF), "x must be from -2147483648 to 2147483647"),
        (lambda: apply(X, Add([1, 2])), r"apply: Add's v must broadcast to \(2, 3\).*\(2,\)"),
        (lambda: apply(X, Add(X[None])), "Add's v must broadcast"),
        (lambda: apply(X, Add(2**31)), "Add's v must be from -2147483648"),
        (lambda: apply(X, quant.AddOuter([1, 2, 3], 1)), "AddOuter's rows must broadcast"),
        (lambda: apply(X, quant.AddOuter(1, X)), "AddOuter's cols must broadcast"),
        (lambda: apply(X, quant.AddMatMul(A, B[:, :1])), "AddMatMul's product must have"),
        (lambda: apply(X, Scale([HALF] * 2)), "apply: scaler must be a single one"),
        (lambda: apply(X, *[Add(1)] * 33), "at most 32 steps; got 33"),
        (lambda: matmul(A, B[1:]), r"one inner size k; got shapes \(2, 4\) and \(3, 3\)"),
        (lambda: matmul(A[0], B), r"matmul: a and b must be \(..., m, k\)"),
        (lambda: matmul(np.stack([A] * 2), np.stack([B] * 3)), "leading axes that broadcast"),
        (lambda: matmul(A, B, a_zero_point=-1), "a_zero_point must be from 0 to 255"),
        (lambda: matmul(A, B, b_zero_point=128), "b_zero_point must be from -128 to 127"),
        (lambda: matmul(A, B, a_zero_point=[1, 2, 3]), "a_zero_point must .* one for each row"),
        (lambda: matmul(A, B, b_zero_point=[[1], [2]]), "b_zero_point must .* each column"),
        (lambda: matmul(F(A), F(B), a_zero_point=1), "a_zero_point must be 0 for float"),
    ],
)
def test_bad_values(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Scaler("1"), "scale must be a real number"),
        (lambda: jax.jit(Scaler)(1.0), "scale must be known while tracing"),
        (lambda: Scaler.from_params(0.5, 0), "mult must be an int"),
        (lambda: quant.shift_left(X, 1.0), "bits must be an int"),
        (lambda: Scale(None), "Scale: scaler must be a Scaler, or a sequence of them"),
        (lambda: rescale(X * 1j, HALF), "rescale: x must be real numbers"),
        (lambda: jax.jit(HALF.__mul__)(np.uint32(X)), "x must have dtype int8, .* got uint32"),
        (lambda: rescale(F(X), HALF, dtype="int8"), "dtype must be float16, .* for float32 input"),
        (lambda: rescale(X, HALF, dtype=F), "dtype must be int8, .* for int32 input"),
        (lambda: rescale(X, HALF, zero_point=0.5), "zero_point must be of an integer type"),
        (lambda: apply(X, Add(1.0)), "Add's v must be of an integer type, because the acc"),
        (lambda: apply(X, Add("one")), "Add's v must be real numbers"),
        (lambda: rescale(X, HALF, zero_point=2**70), "zero_point must be real .* at most 64 bits"),
        (lambda: quant.shift_left(np.uint32(X), 31), "shift_left: x must be .* got uint32"),
        (lambda: apply(X, Add([[1], [2, 3]])), "Add's v must be a number or an array"),
        (lambda: apply(X, HALF), "each step must be one of quant's"),
        (lambda: apply(X, [Add(1)]), "each step must be one of quant's"),
        (lambda: apply(F(X), quant.AddMatMul(A, B)), "AddMatMul's factors must be floats"),
        (lambda: matmul(X, X.T), "matmul: a must have dtype int8, uint8, .* got int32"),
        (lambda: matmul(A, F(B)), "both 8-bit or both floats; got uint8 and float32"),
    ],
)
def test_bad_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.slow
def test_plain_numbers_as_scales_pass_a_type_checker(tmp_path):
    api = pytest.importorskip("mypy.api")
    program = """
from baracuda_jax import quant
import numpy as np
quant.apply(np.ones(2, np.int32), quant.Scale(0.5), quant.Scale([0.5, quant.Scaler(2)]))
quant.rescale(np.ones(2, np.int32), np.array([0.5, 2], np.float32))
quant.Scale("half")
"""
    options = ["--config-file=", "--cache-dir", str(tmp_path), "--follow-imports=silent"]
    report, errors, _ = api.run([*options, "-c", program])
    assert re.findall(r":(\d+): error", report) == ["6"], report + errors
