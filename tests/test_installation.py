"""The self-check, and the messages for an environment that cannot run the kernels."""

import jax
import numpy as np
import pytest
from cuda import pathfinder

import baracuda_jax as bj
from baracuda_jax import _native
from baracuda_jax._core import extension, nvrtc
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


def test_without_nvrtc_the_gpu_gets_the_twin_and_one_warning(cuda_12_driver, monkeypatch):
    def not_found(name):
        raise pathfinder.DynamicLibNotFoundError(f"no lib{name}.so")

    def lowered(window):
        traced = jax.jit(lambda x: bj.max_pool1d(x, window)).trace(np.zeros(23, np.float32))
        return traced.lower(lowering_platforms=("cuda",)).as_text()

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", not_found)
    monkeypatch.setattr(nvrtc, "STATUS", nvrtc.load_for_driver())
    with pytest.warns(RuntimeWarning, match=r'pip install "jax\[cuda12\]"') as caught:
        texts = [lowered(17), lowered(19)]
    assert len(caught) == 1
    assert not any("custom_call" in text for text in texts)


def test_an_nvrtc_newer_than_the_driver(cuda_12_driver, monkeypatch):
    monkeypatch.setattr(nvrtc, "load", lambda: (13, 0))
    assert "NVRTC 13 is too new" in nvrtc.load_for_driver().problem


def test_a_library_that_is_not_there():
    with pytest.raises(RuntimeError, match="no-such-nvrtc"):
        _native.load_nvrtc("no-such-nvrtc.so")
