"""The layout of the project: dependencies point one way, and nothing outgrows a screen."""

import ast
import graphlib
import inspect
import os
import re
from pathlib import Path

import pytest

import baracuda_jax as bj

ROOT = Path(__file__).parents[2]

# The parts of the package, lowest first. A module may import from its own part and earlier ones.
PYTHON_ORDER = (
    "_native",
    "_core",
    "_reduction",
    "_scans",
    "_segments",
    "_rolling",
    "_pooling",
    "quant",
    "_fusion",
    "_numpy",
    "_layers",
    "_accelerate",
    "lax",
    "flax",
    "__init__",
    "__main__",
)
# The parts of ffi/, lowest first. A file may include from its own part and earlier ones.
NATIVE_ORDER = (
    "base",
    "cpu",
    "cuda",
    "xla",
    "expression",
    "ops/reduce",
    "ops/scan",
    "ops/rolling",
    "ops/segment",
    "ops/pool",
    "ops/unpool",
    "ops/map",
    "ops/fuse",
    "ops/matmul",
    "module.cc",
)
NOT_IN_FFI = ("xla/ffi/api/", "device_headers.inc")  # from third_party, and generated
MAX_FILES = 25  # in a folder
NOT_COUNTED = {ROOT / name for name in ("build", "dist", "third_party")}
MAX_SIGNATURE = 5 * 80  # characters


def assert_no_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail("a cycle: " + " -> ".join(map(str, reversed(error.args[1]))))


def imported_names(path, package):
    """Every dotted name that the file imports, inside functions and `if` blocks too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*base, *module, alias.name] for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """Maps each module to those that it imports. A module is a path such as `quant/_chain`."""
    source = ROOT / "src" / "baracuda_jax"
    files = {path.relative_to(source).with_suffix(""): path for path in source.rglob("*.py")}
    files[Path("_native")] = source / "_native.pyi"

    def module_of(name):
        """The longest prefix of the name that is a module or a package."""
        path = Path(*name[1:])
        prefixes = (
            each for prefix in (path, *path.parents) for each in (prefix, prefix / "__init__")
        )
        return next(each for each in prefixes if each in files)

    return {
        module: {
            module_of(name)
            for name in imported_names(path, ("baracuda_jax", *module.parent.parts))
            if name[0] == "baracuda_jax"
        }
        for module, path in files.items()
    }


def test_python_imports_point_down(imports):
    assert {module.parts[0] for module in imports} == set(PYTHON_ORDER)
    assert Path("_core/primitive") in imports[Path("_pooling/primitives")]
    upward = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if PYTHON_ORDER.index(other.parts[0]) > PYTHON_ORDER.index(module.parts[0])
    ]
    assert not upward


def test_python_imports_have_no_cycle(imports):
    assert_no_cycle(imports)


@pytest.fixture(scope="module")
def includes():
    """Maps each file of ffi/ to those that it includes. All are paths from ffi/."""
    return {
        path.relative_to(ROOT / "ffi"): {
            Path(name)
            for name in re.findall(r'^\s*#\s*include\s*"(.+?)"', path.read_text(), re.MULTILINE)
            if not name.startswith(NOT_IN_FFI)
        }
        for path in (ROOT / "ffi").rglob("*")
        if path.suffix in (".h", ".cc", ".cuh", ".cu", ".inc")
    }


def native_part(path):
    parts = [part for part in NATIVE_ORDER if path.is_relative_to(part)]
    assert parts, f"NATIVE_ORDER has no place for {path}"
    return parts[0]


def backend_of(path):
    """The backend whose folder holds the file, or None for code that serves both."""
    return next((name for name in ("cpu", "cuda") if name in path.parts), None)


def may_include(file, header):
    if NATIVE_ORDER.index(native_part(header)) > NATIVE_ORDER.index(native_part(file)):
        return False
    if backend_of(file):
        return backend_of(header) in (None, backend_of(file))
    # Of the files at the top of a family, only the handlers may call into its backends.
    is_own_backend = backend_of(header) and native_part(header) == native_part(file)
    return file.suffix == ".cc" or not is_own_backend


def test_the_rule_for_includes():
    for file, header, is_allowed in [
        ("ops/pool/cpu/a.cc", "ops/reduce/cpu/b.h", True),
        ("ops/pool/handlers.cc", "ops/pool/cuda/b.h", True),
        ("ops/reduce/a.h", "ops/pool/b.h", False),
        ("ops/pool/a.h", "ops/pool/cpu/b.h", False),
        ("ops/pool/cpu/a.cc", "ops/pool/cuda/b.h", False),
        ("cuda/a.cc", "cpu/b.h", False),
        ("cuda/a.cc", "xla/b.h", False),
    ]:
        assert may_include(Path(file), Path(header)) == is_allowed, (file, header)


def test_native_includes_point_down(includes):
    assert set(map(native_part, includes)) == set(NATIVE_ORDER)
    pairs = [(file, header) for file, headers in includes.items() for header in headers]
    assert pairs
    unknown = [f"{file} includes {header}" for file, header in pairs if header not in includes]
    assert not unknown, "an include is written as a path from ffi/"
    assert not [f"{file} includes {h}" for file, h in pairs if not may_include(file, h)]


def test_native_includes_have_no_cycle(includes):
    assert_no_cycle(includes)


def is_counted(folder):
    is_cache = folder.name.startswith(".") or folder.name == "__pycache__"
    is_recorded = folder.parent == ROOT / "tests" / "stored"
    return not (is_cache or is_recorded or folder in NOT_COUNTED)


def test_no_folder_is_crowded():
    counts = {}
    for folder, subfolders, files in os.walk(ROOT):
        subfolders[:] = [name for name in subfolders if is_counted(Path(folder, name))]
        counts[os.path.relpath(folder, ROOT)] = len(files)
    assert counts["src/baracuda_jax/quant"] > 0
    assert not {folder: count for folder, count in counts.items() if count > MAX_FILES}


@pytest.fixture(scope="module")
def public_callables():
    """The public functions and classes, and the public methods that those classes define."""
    found = {
        f"{module.__name__}.{name}": value
        for module in (bj, bj.flax, bj.lax, bj.quant)
        for name in module.__all__
        if callable(value := getattr(module, name))
    }
    methods = {
        f"{owner}.{name}": getattr(cls, name)
        for owner, cls in found.items()
        if inspect.isclass(cls)
        for name in vars(cls)
        if not name.startswith("_") and inspect.isroutine(getattr(cls, name))
    }
    assert "baracuda_jax.max_pool2d" in found
    assert "baracuda_jax.quant.Scaler.from_params" in methods
    return found | methods


def test_help_shows_short_signatures(public_callables):
    """`from __future__ import annotations` keeps an alias from expanding to its whole union."""
    shown = {name: str(inspect.signature(value)) for name, value in public_callables.items()}
    assert not {name: text for name, text in shown.items() if len(text) > MAX_SIGNATURE}
    expanded = re.compile(r"(?<!= <class 'jax\.)numpy\.")  # a default may be a type of jax.numpy
    assert not {name: text for name, text in shown.items() if expanded.search(text)}


def test_help_shows_a_docstring(public_callables):
    assert not [name for name, value in public_callables.items() if not value.__doc__]
