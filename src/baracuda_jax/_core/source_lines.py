"""Finds the line of the user's program that an equation came from."""

import os
import sysconfig
from typing import Any

import jax

JAX_AND_OURS = tuple(
    os.path.dirname(each) + os.sep for each in (jax.__file__, os.path.dirname(__file__))
)
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def users_line(source: Any) -> str:
    """Prefers the innermost line outside installed packages, which says which layer it is."""
    frames = source.traceback.frames if source and source.traceback else []
    for folders in JAX_AND_OURS + _INSTALLED, JAX_AND_OURS:
        for each in frames:
            if not each.file_name.startswith(folders):
                return f"{each.file_name}:{each.line_num} ({each.function_name})"
    return "an unknown line"
