"""The self-check, and the messages for an environment that cannot run the kernels."""

import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from cuda import pathfinder

import baracuda_jax as bj
from baracuda_jax import _native
from baracuda_jax._core import extension, nvrtc
from tests.support.cuda_plans import launches
from tests.support.programs import output_of, run_python


def test_the_self_check_reports_each_platform():
    report = output_of("-m", "baracuda_jax", BARACUDA_JAX_MAX_ISA="baseline")
    assert f"jax {jax.__version__}" in report
    assert "CPU instruction set: baseline" in report
    assert "cpu: native kernels run" in report
    has_gpu = jax.default_backend() == "gpu"
    assert f"cuda: {'native kernels run' if has_gpu else 'not available'}" in report


def test_an_unknown_instruction_set_fails_at_import():
    finished = run_python("-c", "import baracuda_jax", BARACUDA_JAX_MAX_ISA="sse9")
    assert "'sse9'; it must be baseline, avx2, avx2_vnni, avx512" in finished.stderr


def test_a_jaxlib_older_than_the_headers():
    major, minor = _native.FFI_VERSION
    with pytest.raises(ImportError, match="pip install --upgrade jax jaxlib"):
        extension.check_ffi_version((major, minor + 100))


@pytest.fixture
def cuda_12_driver(monkeypatch):
    monkeypatch.setattr(_native, "cuda_driver_version", lambda: 12080)


def test_without_nvrtc_the_gpu_gets_lax_and_one_warning(cuda_12_driver, monkeypatch):
    def not_found(name):
        raise pathfinder.DynamicLibNotFoundError(f"no lib{name}.so")

    def lowered(window):
        traced = jax.jit(lambda x: bj.max_pool1d(x, window)).trace(np.zeros(23, np.float32))
        return traced.lower(lowering_platforms=("cuda",)).as_text()

    monkeypatch.setattr(nvrtc, "_WHEELS", {})
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", not_found)
    monkeypatch.setattr(nvrtc, "STATUS", nvrtc.load_for_driver())
    with pytest.warns(RuntimeWarning, match=r'pip install "jax\[cuda12\]"') as caught:
        texts = [lowered(17), lowered(19)]
    assert len(caught) == 1
    assert not any("custom_call" in text for text in texts)


def test_an_nvrtc_newer_than_the_driver(cuda_12_driver, monkeypatch):
    monkeypatch.setattr(nvrtc, "load", lambda driver: (13, 0))
    assert "NVRTC 13 is too new" in nvrtc.load_for_driver().problem


@pytest.mark.parametrize(
    ("driver", "plugin", "chosen"),
    [(12080, 12, 12), (12080, 13, 12), (13000, 12, 12), (13000, 13, 13)],
)
def test_of_two_nvrtcs_the_one_that_fits_is_loaded(driver, plugin, chosen, tmp_path, monkeypatch):
    def install(name, file=""):
        folder = tmp_path / f"{name.replace('-', '_')}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}")
        (folder / "RECORD").write_text(f"{file},,")
        (tmp_path / file).touch()

    install("nvidia-cuda-nvrtc", "libnvrtc.so.13")
    install("nvidia-cuda-nvrtc-cu12", "libnvrtc.so.12")
    install(f"jax-cuda{plugin}-plugin", "plugin.so")
    builtins, loaded = {n: tmp_path / f"libnvrtc-builtins.so.{n}.0" for n in (12, 13)}, []
    for each in builtins.values():
        each.touch()
    monkeypatch.setattr(nvrtc.ctypes, "CDLL", loaded.append)
    monkeypatch.setattr(_native, "cuda_driver_version", lambda: driver)
    monkeypatch.setattr(_native, "load_nvrtc", lambda path: (int(path[-2:]), 0))
    with monkeypatch.context() as only_these:
        only_these.setattr(sys, "path", [str(tmp_path)])
        status = nvrtc.load_for_driver()
    assert status.versions.endswith(f"NVRTC {chosen}.0") and not status.problem
    assert loaded == [str(builtins[chosen])]


def test_a_gpu_that_nvrtc_does_not_know(compiler):
    [kernel] = launches(bj.var, (4096,), training=False)
    newest = re.search(rb"\.target sm_(\d+)", _native.compile_cuda(kernel.source, 990))[1]
    assert int(newest) >= 90
    assert _native.compile_cuda(kernel.source, int(newest)).startswith(b"\x7fELF")
    with pytest.raises(RuntimeError, match="cannot compile for sm_20"):
        _native.compile_cuda(kernel.source, 20)


def test_cuda_kernels_are_loaded_before_a_program_executes():
    stages = [set(each["CUDA"]) for each in _native.handlers().values() if "CUDA" in each]
    assert stages and all(each == {"instantiate", "initialize", "execute"} for each in stages)


MAY_USE_AMX = """
import ctypes, numpy as np, baracuda_jax as bj

def report():
    states = ctypes.c_uint64()
    ctypes.CDLL(None).syscall(158, 0x1022, ctypes.byref(states))  # arch_prctl: permitted states
    print(states.value >> 18 & 1)

report()
bj.quant.matmul(np.ones((64, 64), np.int8), np.ones((64, 64), np.int8)).block_until_ready()
report()
"""


@pytest.mark.skipif(_native.cpu_instruction_set() != "avx512_amx", reason="needs AMX")
def test_amx_is_asked_for_at_its_first_use():
    assert output_of("-c", MAY_USE_AMX, JAX_PLATFORMS="cpu").split() == ["0", "1"]


def test_no_advice_for_huge_pages_outlives_a_call():
    def is_advised(address):
        text = Path("/proc/self/smaps").read_text()
        areas = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", text, re.DOTALL | re.MULTILINE)
        [flags] = [f for start, end, f in areas if int(start, 16) <= address < int(end, 16)]
        return "hg" in flags.split()

    with jax.default_device(jax.devices("cpu")[0]):
        y = bj.max_pool1d(jax.numpy.zeros(2**25), 2).block_until_ready()
    assert not is_advised(y.unsafe_buffer_pointer() + y.nbytes // 2)


def test_a_library_that_is_not_there():
    with pytest.raises(RuntimeError, match="no-such-nvrtc"):
        _native.load_nvrtc("no-such-nvrtc.so")
