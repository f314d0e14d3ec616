"""What the segment functions accept, and what they refuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.segment.compare import OPS
from tests.support.programs import native_calls

DATA, IDS = np.arange(1, 13).reshape(6, 2), np.int32([2, -1, 0, 2, 9, 0])


@pytest.mark.cover("values")
@pytest.mark.parametrize("name", ["segment_sum", "segment_prod", "segment_max", "segment_min"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float32"])
@pytest.mark.parametrize(
    "keywords",
    [{}, {"num_segments": 4}, {"num_segments": 3, "mode": "clip"}, {"mode": "drop"}],
    ids=str,
)
def test_they_agree_with_jax_ops(name, dtype, keywords):
    data = DATA.astype(dtype)
    is_refused = dtype == "bool" and name in ("segment_sum", "segment_prod")  # by newer JAX
    given = data.astype("uint8") if is_refused else data
    expected = np.asarray(getattr(jax.ops, name)(given, IDS, **keywords), dtype)
    assert_array_equal(getattr(bj, name)(data, IDS, **keywords), expected, strict=True)


@pytest.mark.cover("values")
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "uint32", "int64", "uint64"])
def test_ids_of_any_integer_type(dtype, is_sorted, x64):
    limits = np.iinfo(dtype)
    wrapped = 2**32 + 1 if limits.bits == 64 else limits.max
    ids = jnp.array([limits.min, 1, 1, wrapped, limits.max], dtype)
    y = bj.segment_sum(np.float32([1, 2, 4, 8, 16]), ids, 2, is_sorted)
    assert y.tolist() == [limits.min == 0, 6]


def test_wide_ids_do_not_wrap_without_x64():
    assert bj.segment_sum([1, 2], np.int64([2**32, 0]), 1).tolist() == [2]


def test_new_ids_need_no_new_compilation():
    function = jax.jit(lambda ids: bj.segment_sum(DATA, ids, 3)).lower(IDS).compile()
    for ids in IDS, IDS[::-1]:
        assert_array_equal(function(ids), jax.ops.segment_sum(DATA, ids, 3))


def test_constant_ids_give_the_number_of_segments_under_jit():
    assert jax.jit(lambda x: bj.segment_max(x, [0, 2, 0]))(jnp.ones(3)).shape == (3,)


def test_reductions_over_the_same_ids_share_one_sort():
    def both(x, ids):
        return bj.segment_sum(x, ids, 3), bj.segment_max(jnp.sin(x), ids, 3)

    with jax.default_device("cpu"):
        calls = native_calls(both, np.ones((6, 8), np.float32), IDS)
    assert sorted(calls) == ["baracuda_group_v1", *["baracuda_segment_v1"] * 2]


@pytest.mark.cover("values", lax=3)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("rows", "width", "segments"), [(0, 2, 3), (4, 0, 3), (4, 2, 0), (0, 8, 0)]
)
def test_empty_arrays(op, rows, width, segments, implementation):
    def function(x):
        return getattr(bj, f"segment_{op}")(x, np.zeros(rows, int), segments)

    y, vjp = jax.vjp(function, jnp.ones((rows, width)))
    empty = {"prod": 1, "max": -np.inf, "min": np.inf, "logsumexp": -np.inf}.get(op, 0)
    assert_array_equal(y, np.full((rows if op == "softmax" else segments, width), empty))
    assert_array_equal(*vjp(jnp.ones_like(y)), np.zeros((rows, width)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bj.segment_sum(1.0, [0]), ValueError, "data must have an axis of rows"),
        (lambda: bj.segment_sum([1j], [0]), TypeError, "segment_sum: data must have dtype"),
        (lambda: bj.segment_var([1], [0.0]), TypeError, "segment_var: segment_ids must have dtype"),
        (lambda: bj.segment_max([1], [True]), TypeError, "segment_ids must have dtype"),
        (lambda: bj.segment_mean(DATA, [0]), ValueError, r"segment_ids must have shape \(6,\)"),
        (lambda: bj.segment_min([1], [0], -1), ValueError, "num_segments must be an int from 0"),
        (lambda: bj.segment_min([1], [0], 2.0), TypeError, "num_segments must be an int from 0"),
        (lambda: bj.segment_sum([1], [0], 1, "no"), TypeError, "indices_are_sorted must be True"),
        (lambda: bj.segment_sum([1], [0], mode="wrap"), ValueError, "mode must be None, "),
        (lambda: bj.segment_sum([1], [0], bucket_size=0), ValueError, "bucket_size must be an int"),
        (lambda: jax.jit(bj.segment_softmax)(DATA, IDS), TypeError, "num_segments must be given"),
        (lambda: jax.jit(bj.segment_sum)(DATA, IDS, 3), TypeError, "must be known while tracing"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
