"""Sizes for each way through the CPU's product. As a program, it checks all and prints hashes."""

import hashlib
import itertools
import os
import sys

if "--one-core" in sys.argv:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_jax import quant
from tests.support import fixed_point as exact

BYTE_PAIRS = list(itertools.product(["int8", "uint8"], repeat=2))
SIZES = [  # (m, k, n)
    (1, 1029, 4500),  # streamed, in several blocks and tasks
    (2, 7, 3),
    (3, 2051, 70),
    (5, 1, 17),  # packed, with each width of a last panel
    (6, 64, 40),
    (13, 1024, 63),
    (800, 67, 64),  # tasks that share one packed block
    (401, 1030, 300),  # several blocks, and tasks both down and across
    (70, 1031, 1),  # dot products
    (1, 5, 1),
]


def check_integers(sizes, types):
    m, k, n = sizes
    rng = np.random.default_rng(0)
    a, b = exact.draw(rng, (m, k), types[0]), exact.draw(rng, (k, n), types[1])
    p, q = exact.draw(rng, (m, 1), types[0]), exact.draw(rng, n, types[1])
    steps = [quant.AddMatMul(a[:, ::-1], b), quant.Add(exact.draw(rng, n, "int32"))]
    y = quant.matmul(a, b, *steps, a_zero_point=p.ravel(), b_zero_point=q)
    assert_array_equal(y, exact.chain(exact.product(a, b, p, q), steps), strict=True)


def check_floats(sizes, dtype):
    """Returns the kernel's own result, which `matmul` would leave to XLA for some sizes."""
    m, k, n = sizes
    rng = np.random.default_rng(0)
    a, b = exact.draw(rng, (m, k), dtype), exact.draw(rng, (1, k, n), dtype)
    accumulator = "float64" if dtype == "float64" else "float32"
    none = np.zeros(0, np.int64)
    flags = dict.fromkeys(["wrap", "a_zero_point", "b_zero_point"], False)
    call = jax.ffi.ffi_call("baracuda_matmul_v1", jax.ShapeDtypeStruct((m, n), accumulator))
    with jax.default_device(jax.devices("cpu")[0]):
        own = call(a, b, steps=none, ties=none, accumulator=accumulator, **flags)
    for y in own, quant.matmul(a, b[0], dtype=accumulator):
        assert_allclose(y, exact.product(a, b[0]), atol=8 * k * np.finfo(accumulator).eps)
    return own


def check_scaling(scalers):
    rng = np.random.default_rng(0)
    x = np.stack([exact.hard_inputs(rng, scaler, 40) for scaler in scalers], axis=1)
    for overflow, dtype in ("saturate", "int32"), ("wrap", "int32"), ("saturate", "int8"):
        y = quant.rescale(x, scalers, dtype=dtype, overflow=overflow)
        assert_array_equal(y, exact.narrowed(exact.scaled(x, scalers), dtype, overflow))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    check_scaling([exact.random_scaler(rng) for _ in range(99)])
    check_scaling(exact.scalers_of_one_shift(rng, 34, "even"))
    for index, sizes in enumerate(SIZES):
        for types in BYTE_PAIRS[1:3]:
            check_integers(sizes, types)
        y = check_floats(sizes, ["float32", "bfloat16", "float64"][index % 3])
        print(sizes, hashlib.sha256(np.asarray(y).tobytes()).hexdigest())
