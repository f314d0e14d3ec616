"""The layout of the project: dependencies point one way, and nothing outgrows a screen."""

import ast
import graphlib
import inspect
from pathlib import Path

import pytest

import baracuda_jax as bj

ROOT = Path(__file__).parents[2]

# The parts of the package, lowest first. A module may import from its own part and earlier ones.
PYTHON_ORDER = (
    "_native",
    "_core",
    "_reduction",
    "_pooling",
    "quant",
    "_accelerate",
    "lax",
    "flax",
    "__init__",
    "__main__",
)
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
    assert not {name: text for name, text in shown.items() if "numpy." in text}


def test_help_shows_a_docstring(public_callables):
    assert not [name for name, value in public_callables.items() if not value.__doc__]
