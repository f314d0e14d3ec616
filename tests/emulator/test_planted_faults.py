"""Plants faults in copies of the kernels' headers, and shows that the emulator catches each."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import emulated
from tests.emulator.kernels import FFI
from tests.support.compare import check_max_unpool, check_pool
from tests.support.geometry import Geometry
from tests.support.reductions import check_reduction
from tests.support.windows import small_numbers

WIDE = Geometry.cubic(2, 9, 1, channels_last=True)
tiled_pool = partial(check_pool, "max", small_numbers((70, 13, 29), "f4"), Geometry.cubic(2, 2, 1))
wide_pool = partial(check_pool, "max", small_numbers((20, 20, 8), "f4"), WIDE)
row_sums = partial(check_reduction, "sum", small_numbers((5, 9001), "f4"), (1,))
unpool = partial(check_max_unpool, small_numbers((30,), "f4"), np.arange(30) * 2, (64,), False)

UNPOOL = "ops/unpool/cuda/unpool.cuh"


class Fault(NamedTuple):
    check: object
    header: str
    right: str
    wrong: str
    report: str
    sanitizes: bool = False


FAULTS = {
    "a read past a buffer, whose value is not used": Fault(
        unpool,
        UNPOOL,
        "pixels.end - 1)",
        "pixels.end)",
        "AddressSanitizer: heap-buffer-overflow",
        sanitizes=True,
    ),
    "an overrun of static shared memory": Fault(
        unpool,
        UNPOOL,
        "i < kTile * kWidth;",
        "i <= kTile * kWidth;",
        "AddressSanitizer: global-buffer-overflow",
        sanitizes=True,
    ),
    "an overrun of dynamic shared memory": Fault(
        wide_pool,
        "ops/pool/cuda/separable/routing.cuh",
        "(shared_memory);",
        "(shared_memory + 1);",
        "AddressSanitizer: heap-buffer-overflow",
        sanitizes=True,
    ),
    "a misaligned vector in global memory": Fault(
        tiled_pool, "cuda/device/flat_copy.cuh", "uint4*>(to)", "uint4*>(to - 1)", "misaligned"
    ),
    "a misaligned vector in shared memory": Fault(
        tiled_pool,
        "cuda/device/flat_copy.cuh",
        "uint4*>(staged + i)",
        "uint4*>(staged + i + 1)",
        "misaligned address",
        sanitizes=True,
    ),
    "a missing barrier in a pool": Fault(
        wide_pool,
        "ops/pool/cuda/separable/sliding.cuh",
        "__syncthreads();\n    RowSlider",
        "RowSlider",
        "order of threads",
    ),
    "a missing barrier in a reduction": Fault(
        row_sums, "cuda/device/team.cuh", "own;\n    __syncthreads();", "own;", "order of threads"
    ),
    "shared memory that is not cleared": Fault(
        unpool, UNPOOL, "owners[i] = 0;", "owners[i] &= 1;", "order of threads"
    ),
    "a tie that goes to the later element": Fault(
        tiled_pool,
        "base/combiners.h",
        "Combiner::beats(later.value, earlier.value)",
        "!Combiner::beats(earlier.value, later.value)",
        "Arrays are not equal",
    ),
}
each_fault = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)


@pytest.mark.slow
@each_fault
def test_the_check_passes_without_the_fault(fault):
    with emulated(sanitizes=fault.sanitizes):
        fault.check()


@each_fault
def test_the_fault_is_caught(fault, tmp_path):
    text = (FFI / fault.header).read_text()
    assert text.count(fault.right) == 1
    copy = tmp_path / fault.header
    copy.parent.mkdir(parents=True)
    copy.write_text(text.replace(fault.right, fault.wrong))
    with (
        pytest.raises((jax.errors.JaxRuntimeError, ValueError, AssertionError), match=fault.report),
        emulated(sanitizes=fault.sanitizes, headers=tmp_path),
    ):
        fault.check()


def test_a_call_is_emulated_inside_the_context_alone():
    x, pool = np.float32([1, 3, 2, 0]), jax.jit(partial(bj.max_pool1d, window=2))
    before = pool(x)
    with emulated() as launches:
        inside = pool(x).block_until_ready()
    after = pool(x)
    assert before.tolist() == inside.tolist() == after.tolist() == [3, 2]
    assert [launch.function for launch in launches] == ["pool_forward_tiled"]
    assert "baracuda_pool" in pool.lower(np.tile(x, 2)).as_text()


def test_running_no_kernel_is_an_error():
    with (
        pytest.raises(AssertionError, match="no CUDA kernel ran"),
        emulated(),
        bj.options(implementation="lax"),
    ):
        bj.max_pool1d(np.float32([1, 3, 2, 0]), 2)
