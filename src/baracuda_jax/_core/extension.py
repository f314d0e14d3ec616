"""Registers the extension's handlers with XLA."""

import re
from pathlib import Path

import jax

from baracuda_jax import _native


def check_ffi_version(built: tuple[int, int]) -> None:
    """Refuses an extension that was built for a newer XLA FFI than jaxlib has.

    Its handlers would register without an error, and then break the whole CPU backend.
    """
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    major, minor = map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header))
    if built > (major, minor):
        raise ImportError(
            f"baracuda_jax was built for XLA FFI {built[0]}.{built[1]}, but this jaxlib has "
            f"{major}.{minor}. Run `pip install --upgrade jax jaxlib`."
        )


def _register_targets() -> list[str]:
    check_ffi_version(_native.FFI_VERSION)
    _native.cpu_instruction_set()  # refuses a bad BARACUDA_JAX_MAX_ISA now, not inside a program
    jax.ffi.register_ffi_type("baracuda_call_site", _native.call_site_type(), platform="CUDA")
    handlers = _native.handlers()
    for target, by_platform in handlers.items():
        for platform, handler in by_platform.items():
            jax.ffi.register_ffi_target(target, handler, platform=platform)
        jax.ffi.register_ffi_target_as_batch_partitionable(target)
    return list(handlers)


EXPORT_CHECKS = tuple(map(jax.export.DisabledSafetyCheck.custom_call, _register_targets()))
"""Pass as `disabled_checks` to `jax.export.export`."""
