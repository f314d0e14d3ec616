"""A case for each path through the CPU's matrix product, and programs that run the cases."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_jax import quant
from tests.support import fixed_point as exact
from tests.support.cpu_plans import SEVERAL

BYTE_PAIRS = list(itertools.product(["int8", "uint8"], repeat=2))
STREAMED, PACKED, DOTS = ({"method": name} for name in ("streamed", "packed", "dots"))
BLOCKS, DOWN, ACROSS = ({name: SEVERAL} for name in ("blocks", "tiles_down", "tiles_across"))

# The sizes (m, k, n), and the facts of their path on every instruction set.
PRODUCTS = {
    "streamed, in several blocks and tiles": ((1, 1029, 4500), STREAMED | BLOCKS | ACROSS),
    "streamed, in one block": ((2, 7, 3), STREAMED | {"blocks": 1}),
    "streamed, three rows": ((3, 2051, 70), STREAMED | BLOCKS),
    # With AVX-512, the last panels of these are one to four vectors wide.
    "packed, 5 columns": ((7, 9, 5), PACKED),
    "packed, 17 columns": ((5, 1, 17), PACKED),
    "packed, 40 columns": ((6, 64, 40), PACKED),
    "packed, 63 columns": ((13, 1024, 63), PACKED),
    "tiles that reuse one packed block": ((800, 67, 64), PACKED | DOWN | {"blocks": 1}),
    "several blocks, and tiles both ways": ((401, 1030, 300), PACKED | BLOCKS | DOWN | ACROSS),
    "dot products": ((70, 1031, 1), DOTS),
    "one dot product": ((1, 5, 1), DOTS),
}


PREPACKED, DEPTHWISE = ({"method": name} for name in ("prepacked", "depthwise"))
PATCHES = PREPACKED | {"gathers_patches": 1}

# The shapes of x and w with channels last, the keywords, and the facts on every instruction set.
CONVOLUTIONS = {
    "one row of a matrix": ((1, 1, 1101), (1, 1101, 330), {}, PREPACKED | BLOCKS | ACROSS),
    "two rows of a matrix": ((1, 2, 6), (1, 6, 9), {}, PREPACKED | {"gathers_patches": 0}),
    "many rows of a matrix": ((1, 700, 1101), (1, 1101, 21), {}, PREPACKED | BLOCKS | DOWN),
    "pointwise": ((2, 20, 21, 19), (1, 1, 19, 40), {}, PREPACKED | DOWN | {"gathers_patches": 0}),
    "three channels": ((2, 23, 29, 3), (7, 7, 3, 17), {"stride": 2, "padding": 3}, PATCHES),
    "blocks that cut a tap": ((3, 4, 5, 150), (3, 3, 150, 63), {"padding": 1}, PATCHES | BLOCKS),
    "dilated groups": (
        (2, 9, 8, 15),
        (2, 3, 5, 60),
        {"groups": 3, "dilation": 2, "padding": 2},
        PATCHES,
    ),
    "groups that make one vector": ((3, 20, 8), (3, 4, 16), {"groups": 2}, PATCHES),
    "depthwise, 3 by 3": (
        (2, 5, 40, 300),
        (3, 3, 1, 300),
        {"groups": 300, "padding": 1},
        DEPTHWISE | ACROSS,
    ),
    "depthwise, few channels": (
        (2, 21, 22, 3),
        (5, 2, 1, 3),
        {"groups": 3, "stride": (1, 2), "padding": 2},
        DEPTHWISE,
    ),
}


class Program(NamedTuple):
    function: Callable
    arguments: tuple
    check: Callable  # compares a result with the oracle

    def run_and_check(self):
        self.check(jax.jit(self.function)(*self.arguments))


def integer_product(sizes, types):
    m, k, n = sizes
    rng = np.random.default_rng(0)
    a, b = exact.draw(rng, (m, k), types[0]), exact.draw(rng, (k, n), types[1])
    p, q = exact.draw(rng, (m, 1), types[0]), exact.draw(rng, n, types[1])
    steps = [quant.AddMatMul(a[:, ::-1], b), quant.Add(exact.draw(rng, n, "int32"))]

    def function(a, b, p, q, steps):
        return quant.matmul(a, b, *steps, a_zero_point=p, b_zero_point=q)

    def check(y):
        assert_array_equal(y, exact.chain(exact.product(a, b, p, q), steps), strict=True)

    return Program(function, (a, b, p.ravel(), q, steps), check)


def check_integers(sizes, types):
    integer_product(sizes, types).run_and_check()


def convolution(x_shape, w_shape, keywords, types=("uint8", "int8"), largest=None):
    """A layer with a bias, a scale and a zero point. Unsigned weights have zero points too."""
    rng, outputs = np.random.default_rng(0), w_shape[-1]
    x, w = exact.draw(rng, x_shape, types[0]), exact.draw(rng, w_shape, types[1])
    w = w if largest is None else (np.sign(w) * largest).astype(w.dtype)
    keywords = keywords | {"channels_last": True, "x_zero_point": exact.draw(rng, (), types[0])}
    if types[1] == "uint8":
        keywords["w_zero_point"] = exact.draw(rng, outputs, types[1])
    scales = np.float32(rng.uniform(0.5, 1, outputs) / 200 / np.sqrt(w.size / outputs))
    steps = [
        quant.Add(exact.draw(rng, outputs, "int16")),
        quant.FloatScale(scales),
        quant.Add(np.int8(70)),
    ]

    def function(x, w, steps):
        return [
            quant.conv(x, w, *own, dtype=dtype, **keywords)
            for own, dtype in ((steps, x.dtype), (steps[:1], None))
        ]

    def check(results):
        sums = exact.convolution(x, w, steps[0], **keywords)
        assert_array_equal(results[1], sums, strict=True)
        rounded = np.rint(np.float32(sums) * scales) + 70
        limits = np.iinfo(x.dtype)
        assert_array_equal(
            results[0], rounded.clip(limits.min, limits.max).astype(x.dtype), strict=True
        )

    return Program(function, (x, w, steps), check)


def float_product(sizes, dtype, *, is_direct=True):
    """A direct call always runs the kernel, whereas `matmul` leaves some sizes to XLA."""
    m, k, n = sizes
    rng = np.random.default_rng(0)
    a, b = exact.draw(rng, (m, k), dtype), exact.draw(rng, (k, n), dtype)
    accumulator = "float64" if dtype == "float64" else "float32"

    def function(a, b):
        if not is_direct:
            return quant.matmul(a, b, dtype=accumulator)
        none = np.zeros(0, np.int64)
        flags = dict.fromkeys(["wrap", "a_zero_point", "b_zero_point"], False)
        call = jax.ffi.ffi_call("baracuda_matmul_v1", jax.ShapeDtypeStruct((m, n), accumulator))
        return call(a, b[None], steps=none, ties=none, accumulator=accumulator, **flags)

    def check(y):
        assert_allclose(y, exact.product(a, b), atol=8 * k * np.finfo(accumulator).eps)

    return Program(function, (a, b), check)


def rescaling(has_one_shift):
    """Scalers with one long shift take a loop of their own."""
    rng = np.random.default_rng(0)
    if has_one_shift:
        scalers = exact.scalers_of_one_shift(rng, 34, "even")
    else:
        scalers = [exact.random_scaler(rng) for _ in range(99)]
    x = np.stack([exact.hard_inputs(rng, scaler, 40) for scaler in scalers], axis=1)
    outputs = ("int32", "saturate"), ("int32", "wrap"), ("int8", "saturate")

    def function(x):
        return [quant.rescale(x, scalers, dtype=dtype, overflow=how) for dtype, how in outputs]

    def check(results):
        scaled = exact.scaled(x, scalers)
        for y, output in zip(results, outputs, strict=True):
            assert_array_equal(y, exact.narrowed(scaled, *output))

    return Program(function, (x,), check)
