"""Compiles planned CUDA kernels for the host, and runs them in a child process (runner.cc).

BARACUDA_EMULATOR_ASAN=1 compiles them with AddressSanitizer, and with checks of alignment.
"""

import atexit
import functools
import os
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.cuda_plans import SHARED_BYTES, plan

HERE = Path(__file__).parent
FFI = HERE.parents[1] / "ffi"

KERNEL_FLAGS = [
    *("-O0", "-shared", "-fPIC", "-nostdlib", "-fno-exceptions", "-fno-asynchronous-unwind-tables"),
    *("-D__CUDACC__", "-include", HERE / "builtins.h"),
    *("-ffp-contract=off", "-fwrapv"),  # the GPU's arithmetic
    "-fwhole-program",  # or AddressSanitizer would not guard the static variables of templates
]
SANITIZER_FLAGS = [
    *("-fsanitize=address,alignment", "-fno-sanitize-recover=all"),
    # These save compile time. So does leaving out -g, which gives reports their line numbers.
    "--param=asan-instrumentation-with-call-threshold=0",
    *("--param=asan-use-after-return=0", "-fno-sanitize-address-use-after-scope"),
]
# The runner is only linked with the sanitizers, which would not follow its switches of stack.
RUNNER_FLAGS = ["-O1", "-rdynamic", "-fcf-protection=none", "-Wl,--no-as-needed"]
ENTRY = """
extern "C" {
[[gnu::externally_visible]] void enter(const Config::Arguments* arguments) { %s(*arguments); }
[[gnu::visibility("hidden")]] extern char __bss_start[], _end[];
[[gnu::externally_visible]] char* bss_bounds[] = {__bss_start, _end};
}
"""
# Of the two runs. The first is NaN in every float type, and the second is large and finite.
GARBAGE = 0xFF, 0x7A


class KernelError(Exception):
    pass


class Device(NamedTuple):
    architecture: int = 90
    misalignment: int = 0  # the elements by which operands and results miss a multiple of 16 bytes
    sanitizes: bool = os.environ.get("BARACUDA_EMULATOR_ASAN") == "1"
    headers: Path = FFI  # searched before ffi/


def _output_of(command, given=b""):
    environment = {**os.environ, "LD_PRELOAD": "", "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(command, input=given, capture_output=True, env=environment, timeout=600)
    if done.returncode != 0:
        raise KernelError(f"{command[0]} ended with {done.returncode}:\n{done.stderr.decode()}")
    return done.stdout


@functools.cache
def _folder():
    folder = tempfile.TemporaryDirectory(prefix="baracuda-emulator-")
    atexit.register(folder.cleanup)
    return folder.name


def _built(*arguments, source=""):
    path = Path(tempfile.mkdtemp(dir=_folder())) / "built"
    _output_of(["g++", "-std=c++17", "-pipe", *arguments, "-o", path], source.encode())
    return path


@functools.cache
def _runner(sanitizes):
    return _built(*RUNNER_FLAGS, HERE / "runner.cc", *["-lasan", "-lubsan"] * sanitizes, "-ldl")


@functools.cache
def _library(source, architecture, sanitizes, headers):
    name = re.search(r"(\w+)\(const Config::Arguments", source)[1]
    return _built(
        *KERNEL_FLAGS,
        *SANITIZER_FLAGS * sanitizes,
        f"-D__CUDA_ARCH__={architecture}0",
        *(f"-I{folder}" for folder in (HERE / "shadow", headers, FFI)),
        *("-xc++", "-"),
        source=source + ENTRY % name,
    )


def _packed(*items):
    return b"".join(
        struct.pack("Q", item) if isinstance(item, int) else struct.pack("Q", len(item)) + item
        for item in items
    )


def _placeholder(device, number, array):
    """An address for the planner. The runner puts a real one of the same alignment in its place."""
    unit = 8 if array.dtype == np.uint32 else array.itemsize  # as handlers demand of scratch
    return 0x5EED << 48 | number << 8 | device.misalignment * unit % 16


def _run_once(device, launches, addresses, operands, results, is_reversed):
    """Returns the bytes of the results, joined."""
    garbage = GARBAGE[is_reversed]
    given = [each.tobytes() for each in operands]
    buffers = given + [bytes([garbage]) * each.nbytes for each in results]
    items = [is_reversed, garbage, len(buffers)]
    for address, buffer in zip(addresses, buffers, strict=True):
        items += [address, buffer]
    items.append(len(launches))
    for launch in launches:
        source, blocks, threads, shared_bytes, arguments = launch
        grid = blocks, threads, launch.facts.get("Cluster", 1), shared_bytes
        library = _library(source, device.architecture, device.sanitizes, device.headers)
        items += [bytes(library) + b"\0", *grid, arguments]
    output = _output_of([_runner(device.sanitizes)], _packed(*items))
    if not output.startswith(b"".join(given)):
        raise KernelError("a kernel wrote to an operand")
    return np.frombuffer(output, np.uint8, offset=sum(map(len, given)))


def run_call(device, target, attributes, operands, results, aliases=None):
    """Plans an FFI call, fills `results`, and returns the launches.

    It runs twice, with the threads in opposite orders and with different garbage in all memory that
    is not an operand. Every byte that is written must come out the same.
    """
    addresses = [_placeholder(device, *each) for each in enumerate([*operands, *results])]
    limit = SHARED_BYTES[device.architecture]
    launches = plan(target, operands, results, attributes, limit, addresses)
    if any(launch.shared_bytes > limit for launch in launches):
        raise KernelError("a launch asks for more shared memory than the device has")
    first, second = (
        _run_once(device, launches, addresses, operands, results, is_reversed)
        for is_reversed in (False, True)
    )
    is_written = (first != GARBAGE[0]) | (second != GARBAGE[1])
    if (is_written & (first != second)).any():
        raise KernelError(f"{target} depends on the order of threads, or on unwritten memory")
    earlier = {result: operands[operand] for operand, result in (aliases or {}).items()}
    for number, result in enumerate(results):
        own = first[: result.nbytes]
        if number in earlier:
            before = np.frombuffer(earlier[number].tobytes(), np.uint8)
            own = np.where(is_written[: result.nbytes], own, before)
        result[...] = own.view(result.dtype).reshape(result.shape)
        first, is_written = first[result.nbytes :], is_written[result.nbytes :]
    return launches
