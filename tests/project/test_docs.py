"""The manual's examples print what they show, and every relative link leads somewhere.

An example is a `python` block. The comment after each `print(...)` shows its output, in which `...`
stands for any text. The examples of a page run in order, in one namespace.
"""

import re

import jax
import pytest
from numpy.testing import assert_allclose

import baracuda_jax as bj
from tests.support.manual import examples_in, run
from tests.support.programs import ROOT

RECIPES = ROOT / "docs/recipes.md"
USER_PAGES = [ROOT / "README.md"] + [
    page
    for page in sorted(ROOT.glob("docs/*.md"))
    if not page.name.startswith(("design", "development"))
]
FOLDERS = "benchmarks", "conformance", "docs", "examples", "ffi", "src", "tests", "third_party"
LIBRARY_OF_RECIPE = {
    "Flax Linen": "flax.linen",
    "Flax NNX": "flax.nnx",
    "Equinox": "equinox",
    "Keras": "keras",
    "Haiku": "haiku",
}


def sections_of_recipes():
    """The opening, and each later section by its heading."""
    opening, *sections = RECIPES.read_text().split("\n## ")
    return opening, dict(section.split("\n", 1) for section in sections)


@pytest.mark.parametrize("page", [p for p in USER_PAGES if p != RECIPES], ids=lambda p: p.name)
def test_a_page_prints_what_it_shows(page):
    text, namespace = page.read_text(), {"__name__": "__main__"}
    assert examples_in(text.split("\n## ")[0]), "a page opens with an example"
    for example in examples_in(text):
        run(example, namespace)


def test_an_example_that_shows_a_wrong_result_fails():
    with pytest.raises(AssertionError, match=r"printed:\s+2"):
        run("print(1 + 1)  # 3\n", {})


def test_every_recipe_is_run():
    assert list(sections_of_recipes()[1]) == list(LIBRARY_OF_RECIPE)


def targets_called_by(example, namespace, folder):
    """Runs it. The programs come from JAX's dump, because Keras compiles its own out of reach."""
    folder.mkdir()
    before = jax.config.read("jax_dump_ir_to")
    jax.config.update("jax_dump_ir_to", str(folder))
    try:
        run(example, namespace)
    finally:
        jax.config.update("jax_dump_ir_to", before)
    programs = [program.read_text() for program in folder.glob("*.mlir")]
    assert programs
    return set(re.findall(r"custom_call @(baracuda_\w+)", "".join(programs)))


@pytest.fixture
def quick_random_numbers(recipe):
    """Threefry takes longer to compile than a training step does, but Keras knows no other."""
    with jax.default_prng_impl("threefry2x32" if recipe == "Keras" else "unsafe_rbg"):
        yield


@pytest.mark.parametrize("recipe", LIBRARY_OF_RECIPE)
@pytest.mark.usefixtures("exact_products", "quick_random_numbers")
def test_a_recipe_runs_the_kernels_and_trains_as_stock_jax_does(recipe, monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))  # it writes its settings at import
    for library in "optax", LIBRARY_OF_RECIPE[recipe]:
        pytest.importorskip(library, exc_type=ImportError)
    opening, sections = sections_of_recipes()
    [setup], [accelerated, direct] = examples_in(opening), examples_in(sections[recipe])
    namespace = {"__name__": "__main__"}
    run(setup, namespace)

    with monkeypatch.context() as patch:
        patch.setattr(bj, "accelerate", lambda function: function)
        assert not targets_called_by(accelerated, namespace, tmp_path / "stock")
    expected = namespace.pop("losses")

    targets = targets_called_by(accelerated, namespace, tmp_path / "accelerated")
    assert targets == {"baracuda_pool_v1", "baracuda_pool_backward_v1"}
    assert_allclose(namespace["losses"], expected, rtol=1e-5)
    assert targets_called_by(direct, namespace, tmp_path / "direct") == {"baracuda_pool_v1"}


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_relative_link_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *(p for name in FOLDERS for p in (ROOT / name).rglob("*.md"))]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([^\s):]+)\)", re.sub(r"`[^`]*`", "", prose_of(page)))
    ]
    assert (ROOT / "README.md", "docs/recipes.md") in links
    assert [(str(page), link) for page, link in links if not leads_somewhere(page, link)] == []
