"""What `quant` accepts, and how it refuses the rest."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from baracuda_jax import quant
from baracuda_jax.quant import Add, FloatScale, Scale, Scaler, apply, conv, matmul, pack, rescale

X = np.arange(6, dtype=np.int32).reshape(2, 3)
A, B = np.ones((2, 4), np.uint8), np.ones((4, 3), np.int8)
F = np.float32
HALF = Scaler(0.5)
IMAGE, W = np.ones((4, 5, 5), np.uint8), np.ones((6, 4, 3, 3), np.int8)


def add(a=A, b=A, scales=(1, 1, 1), **keywords):
    return quant.add(a, b, scales=scales, **keywords)


def mean(x=A, axis=0, scales=(1, 1), **keywords):
    return quant.mean(x, axis, scales=scales, **keywords)


def traced(function, *shapes):
    """Bytes of these shapes, which may be symbolic or huge."""
    types = (jax.ShapeDtypeStruct(jax.export.symbolic_shape(each), np.int8) for each in shapes)
    return jax.eval_shape(function, *types)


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
        (lambda: quant.ShiftLeft([1, 32]), "ShiftLeft: bits must be an int from 0 to 31; got 32"),
        (lambda: apply(X, quant.ShiftLeft([1, 2])), "apply: bits must be a single one.* got 2"),
        (lambda: apply(X, quant.ShiftLeft([1, 31])), "apply: bits must be a single one.* got 2"),
        (lambda: apply(X, quant.RoundingShiftRight([])), "bits must be a single one.* got 0"),
        (lambda: apply(X, FloatScale(np.nan)), "FloatScale's scale must be finite .* got nan"),
        (lambda: apply(X, FloatScale([1, 1e39, 1])), "scale must be finite as a float32"),
        (lambda: apply(X, FloatScale([1, 2])), r"FloatScale's scale must broadcast to \(2, 3\)"),
        (lambda: conv(IMAGE, W[0, 0]), r"conv: w must have three axes .* got shape \(3, 3\)"),
        (lambda: conv(IMAGE, pack(B)), r"conv: w must have three axes .* got shape \(4, 3\)"),
        (lambda: conv(IMAGE[1:], W), r"x must have 4 channels on axis -3, .* \(3, 5, 5\)"),
        (lambda: conv(IMAGE[0], W), r"conv: x must have 4 channels on axis -3"),
        (lambda: conv(IMAGE, W, groups=2), "x must have 8 channels .* with groups=2"),
        (lambda: conv(IMAGE, W, channels_last=True), "3 channels on axis -1.*channels_last=True"),
        (lambda: conv(IMAGE, W, groups=4), "groups must be a divisor of the 6 output .* got 4"),
        (lambda: conv(IMAGE, W, groups=0), "conv: groups must be an int from 1 to .* got 0"),
        (lambda: conv(IMAGE, pack(W, groups=2)), "groups must be 2, with which w was packed"),
        (lambda: conv(IMAGE, pack(W), channels_last=True), "channels_last must be False, with"),
        (lambda: conv(IMAGE, W[:, :, :0]), "conv: w must have at least one tap"),
        (lambda: traced(conv, f"{2**30}, 2", f"1, {2**30}, 2"), r"at most 2\*\*31 - 1 weights"),
        (lambda: traced(conv, "4, 5", "n, 4, 3"), "conv: w must have constant sizes"),
        (lambda: traced(conv, "4, n", "6, 4, 3"), "conv: x must have constant .*sizes"),
        (lambda: conv(IMAGE, W, dilation=3), "conv: .* must fit in the padded input"),
        (lambda: conv(IMAGE, W, stride=0), "conv: stride must be .* got 0"),
        (lambda: conv(IMAGE, W, dilation=(1, 1, 1)), "conv: dilation must be .* sequence of 2"),
        (lambda: conv(IMAGE, W, padding=-1), "conv: padding must be .* got -1"),
        (lambda: conv(IMAGE, W, padding="full"), "conv: padding must be .*\"VALID\"; got 'full'"),
        (lambda: conv(IMAGE, W, padding=2**30), "conv: padding must leave a result of at most"),
        (lambda: conv(IMAGE, W, overflow="clip"), 'conv: overflow must be "saturate" or "wrap"'),
        (lambda: conv(IMAGE, W, x_zero_point=-1), "conv: x_zero_point must be from 0 to 255"),
        (lambda: conv(IMAGE, W, x_zero_point=[1] * 4), r"must be a scalar; got shape \(4,\)"),
        (lambda: conv(IMAGE, pack(W), w_zero_point=128), "w_zero_point must be from -128 to 127"),
        (lambda: conv(IMAGE, W, w_zero_point=[0] * 4), "w_zero_point .* for each output channel"),
        (lambda: conv(IMAGE, W, Add([1, 2, 3])), r"conv: Add's v must broadcast to \(6,\)"),
        (lambda: conv(IMAGE, W, Add(np.ones((3, 6), int))), r"must broadcast to \(6, 3, 3\)"),
        (lambda: conv(IMAGE, W, Scale([1, 2, 3])), "scaler must be .* 6 output channels; got 3"),
        (lambda: pack(B[0]), r"pack: weights must be a matrix, or .* got shape \(3,\)"),
        (lambda: pack(W[None]), "pack: weights must be a matrix, or those of a 1-D or 2-D"),
        (lambda: pack(B, groups=3), "pack: groups and channels_last must be left out for a matrix"),
        (lambda: pack(W, groups=4), "pack: groups must be a divisor of the 6 output channels"),
        (lambda: matmul(A, pack(W)), "matmul: b must have been packed from a matrix"),
        (lambda: matmul(A, pack(B[1:])), r"one inner size k; got shapes \(2, 4\) and \(3, 3\)"),
        (lambda: quant.quantize(F(X), 0), "quantize: scale must be positive.* got 0"),
        (lambda: quant.quantize(F(X), 1e-40), r"scale must be positive, and at least 2\*\*-126"),
        (lambda: quant.dequantize(A, [1, 1, 1, -1]), "dequantize: scale must be positive"),
        (lambda: quant.fake_quantize(F(X), np.inf), "fake_quantize: scale must be finite"),
        (lambda: quant.quantize(F(X), [1, 2]), r"each index of axis 1 of shape \(2, 3\); got"),
        (lambda: quant.quantize(F(X), 1, [1, 2]), "quantize: zero_point must be a scalar, or one"),
        (lambda: quant.quantize(F(X), 1, axis=2), "quantize: axis must be an int from -2 to 1"),
        (lambda: quant.quantize(F(X), 1, 128), "zero_point must be from -128 to 127, as int8 is"),
        (lambda: quant.dequantize(A, 1, -1), "zero_point must be from 0 to 255, as uint8 is"),
        (lambda: quant.dequantize(X, 1, 5), "dequantize: zero_point must be 0 for int32"),
        (lambda: add(b=A.T), r"add: a and b must have shapes that broadcast; got \(2, 4\) and"),
        (lambda: add(scales=(1, 1)), "add: scales must be 3 scalars, for a, b and the result"),
        (lambda: add(scales=(1e30, 1, 1e-30)), r"add: scales must be at most 2\*\*64 times"),
        (lambda: add(scales=1), "add: scales must be 3 scalars"),
        (lambda: add(scales=(1, [1, 2], 1)), "add: scales must be 3 scalars"),
        (lambda: add(scales=(1, 1, 0)), r"add: scales\[2\] must be positive"),
        (lambda: add(zero_points=(0, 256, 0)), r"add: zero_points\[1\] must be from 0 to 255"),
        (lambda: mean(zero_points=(0, 0, 0)), "zero_points must be 2 scalars, for x and the"),
        (lambda: mean(scales=(np.nan, 1)), r"mean: scales\[0\] must be finite"),
        (lambda: mean(axis=2), "mean: axis must be from -2 to 1, for x of shape .*; got 2"),
        (lambda: mean(axis=(1, -1)), "mean: axis must be free of duplicate axes"),
        (lambda: mean(A[:0]), r"mean: axis must cover from 1 to 2\*\*23 elements.* covers 0"),
        (lambda: traced(mean, f"{2**23 + 1}"), "which covers 8388609"),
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
        (lambda: matmul(F(A), pack(B)), "both 8-bit or both floats; got float32 and int8"),
        (lambda: matmul(A, B, dtype=F), "dtype must be int8, .* without a FloatScale"),
        (lambda: apply(X, Add(0.5), FloatScale(1), dtype=F), "Add's v must be of an integer type"),
        (lambda: apply(X, FloatScale(1), Add(0.5)), "Add's v must be of an integer type"),
        (lambda: apply(X, FloatScale(HALF)), "FloatScale's scale must be real numbers"),
        (lambda: quant.ShiftLeft([1.0]), "ShiftLeft: bits must be an int"),
        (lambda: jax.jit(quant.ShiftLeft)(X[0]), "ShiftLeft: bits must be known while tracing"),
        (lambda: conv(F(IMAGE), W), "conv: x must have dtype int8 or uint8.* got float32"),
        (lambda: conv(IMAGE, np.int32(W)), "conv: w must have dtype int8 or uint8.* got int32"),
        (lambda: conv(IMAGE, W, X[0]), "conv: each step must be one of quant's"),
        (lambda: conv(IMAGE, W, quant.AddOuter(1, 1)), "conv: AddOuter must not be a step"),
        (lambda: conv(IMAGE, W, quant.AddMatMul(A, B)), "conv: AddMatMul must not be a step"),
        (lambda: conv(IMAGE, W, stride=None), "conv: stride must be an int or a sequence of 2"),
        (lambda: conv(IMAGE, W, channels_last="NHWC"), "conv: channels_last must be True or"),
        (lambda: conv(IMAGE, W, x_zero_point=0.5), "x_zero_point must be of an integer type"),
        (lambda: conv(IMAGE, W, strides=2), "conv: there is no strides; use stride"),
        (lambda: conv(IMAGE, W, group=2), "conv: there is no group; use groups"),
        (lambda: conv(IMAGE, W, bias=1), r"conv: there is no bias; pass the step Add\(bias\)"),
        (lambda: pack(F(B)), "pack: weights must have dtype int8 or uint8.* got float32"),
        (lambda: pack(pack(B)), "pack: weights must be an array; got packed ones"),
        (lambda: quant.quantize(F(X), 1, dtype=F), "quantize: dtype must be int8, .*float32"),
        (lambda: quant.quantize(F(X), 1, 0.5), "zero_point must be of an integer type"),
        (lambda: quant.quantize(F(X), 1, dim=0), "quantize: there is no dim; use axis"),
        (lambda: quant.dequantize(F(X), 1), "dequantize: q must have dtype int8, .* got float32"),
        (lambda: quant.dequantize(A, 1, dtype="int8"), "dequantize: dtype must be float16"),
        (lambda: quant.fake_quantize(X, 1), "fake_quantize: x must have dtype float16.* got int32"),
        (lambda: add(X), "add: a must have dtype int8 or uint8.* got int32"),
        (lambda: add(b=np.int8(A)), "add: b must have dtype uint8, as a has; got int8"),
        (lambda: mean(F(A)), "mean: x must have dtype int8 or uint8.* got float32"),
        (lambda: mean(axis=0.5), "mean: axis must be None, an int or a sequence of ints"),
        (lambda: mean(keepdim=True), "mean: there is no keepdim; use keepdims"),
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
