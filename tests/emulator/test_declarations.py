"""The extension builds without CUDA's headers. This checks what it copies from them."""

import importlib.metadata
import re
import subprocess

import pytest

from tests.emulator.kernels import FFI, HERE

DRIVER = (FFI / "cuda" / "driver.cc").read_text()


def folder_of(header, package):
    for name in (package, f"{package}-cu12"):
        for installed in importlib.metadata.distributions(name=name):
            for file in installed.files:
                if file.parts[-2:] == ("include", header):
                    return file.locate().parent
    pytest.skip(f"needs {header}: pip install {package}, or {package}-cu12")


def errors_with(driver, folder):
    headers = folder_of("cuda.h", "nvidia-cuda-runtime"), folder_of("nvrtc.h", "nvidia-cuda-nvrtc")
    (folder / "device_headers.inc").write_text('{"", ""}')  # the build generates the real one
    (folder / "cuda").mkdir()
    (folder / "cuda" / "driver.cc").write_text(driver)
    includes = [f"-I{each}" for each in (folder, FFI, *headers)]
    command = ["g++", "-std=c++17", "-fsyntax-only", "-w", *includes, HERE / "declarations.cc"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


def test_the_copies_agree_with_the_headers(tmp_path):
    assert errors_with(DRIVER, tmp_path) == ""


def test_every_constant_is_checked():
    checked = re.findall(r"static_assert\((k\w+) ==", (HERE / "declarations.cc").read_text())
    assert sorted(checked) == sorted(re.findall(r"\b(k[A-Z]\w+) = \d", DRIVER))


def test_a_wrong_constant_layout_and_signature_are_each_caught(tmp_path):
    wrong = (
        DRIVER.replace("OptIn = 97", "OptIn = 96")
        .replace("int value[16]", "int value[14]")
        .replace("cuDeviceGet, int*, int", "cuDeviceGet, int*, long")
    )
    assert errors_with(wrong, tmp_path).count("static assertion failed") == 3
