"""The CUDA kernels that a function would launch. Finding them needs no GPU."""

import re
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp

from baracuda_jax import _native
from tests.support.requests import as_request

SHARED_BYTES = {60: 48 << 10, 75: 64 << 10, 80: 163 << 10, 90: 227 << 10}  # of a block
BAND = ["tasks", "rows", "columns", "channels", "segment"]
TILES = ["length", "outputs", "before", "window", "tile", "run"]
LAYOUTS = {  # the fields of the structs in each layout.h
    "SlidingLayout": [
        *BAND,
        "first_loaded",
        "loaded",
        "pitch",
        "result_pitch",
        "totals",
        "run",
        "along",
        "lanes_along_rows",
        "gathered_bytes",
        "results_in_cell",
    ],
    "ScatteringLayout": [*BAND, "ring"],
    "RoutingLayout": [*BAND, "segments", "lanes"],
    "RollingLayout": [*TILES, "columns", "across", "down", "inputs", "results", "total_words"],
}


class Launch(NamedTuple):
    source: str
    blocks: int
    threads: int
    shared_bytes: int
    arguments: bytes

    @property
    def function(self):
        return re.search(r"cuda::(\w+)<Config>", self.source)[1]

    @property
    def facts(self):
        """The kernel's name, its types, and its whole-number constants, a layout's among them."""
        facts = {"kernel": self.function.removeprefix("pool_"), "blocks": self.blocks}
        facts |= re.findall(r"using (\w+) = (\w+);", self.source)
        facts |= {name: int(value) for name, value in re.findall(r" k(\w+)\{(\d+)\};", self.source)}
        if layout := re.search(r"(\w+) kLayout(.*)", self.source):
            facts |= zip(LAYOUTS[layout[1]], map(int, re.findall(r"-?\d+", layout[2])), strict=True)
        return facts


def plan(target, operands, results, attributes, shared_limit, addresses=()):
    """The launches of one FFI call. `addresses` are those of the operands and then the results."""
    request = as_request(operands, results, attributes)
    places = addresses[: len(operands)], addresses[len(operands) :]
    return [Launch(*each) for each in _native.plan_cuda(target, *request, shared_limit, *places)]


def native_requests(function, *arguments):
    """The target, operands, results and attributes of each FFI call in a program for CUDA."""
    requests, ffi_lowering = [], jax.ffi.ffi_lowering

    def recording_lowering(target, **options):
        def lower(ctx, *operands, **attributes):
            requests.append((target, ctx.avals_in, ctx.avals_out, attributes))
            return ffi_lowering(target, **options)(ctx, *operands, **attributes)

        return lower

    with mock.patch.object(jax.ffi, "ffi_lowering", recording_lowering), jax.enable_x64(True):
        jax.jit(lambda *arrays: function(*arrays)).trace(*arguments).lower(
            lowering_platforms=("cuda",)
        )
    return requests


def launches_of(function, *arguments, shared_limit=SHARED_BYTES[90]):
    return [
        each for call in native_requests(function, *arguments) for each in plan(*call, shared_limit)
    ]


def launches(function, shape, dtype="bfloat16", *, training=True, shared_limit=SHARED_BYTES[90]):
    """Forward and, for floats in training, backward."""

    def both_ways(x):
        if not training or not jnp.issubdtype(x.dtype, jnp.floating):
            return function(x)
        y, vjp = jax.vjp(function, x)
        return vjp(y)

    return launches_of(both_ways, jax.ShapeDtypeStruct(shape, dtype), shared_limit=shared_limit)


def assert_compiles(kernels, architecture):
    for launch in kernels:
        assert launch.threads <= 1024
        assert _native.compile_cuda(launch.source, architecture).startswith(b"\x7fELF")
