"""Runs the examples of the manual."""

import contextlib
import doctest
import io
import re

from tests.support.programs import ROOT


def examples_in(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run(example, namespace):
    shown = re.findall(r"^ *print\(.*\)\s+# (.*\n)", example, re.MULTILINE)
    assert shown, f"This example shows no result:\n{example}"
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(example, namespace)
    matches = doctest.OutputChecker().check_output
    assert matches("".join(shown), printed.getvalue(), doctest.ELLIPSIS), (
        f"{example}\nprinted:\n{printed.getvalue()}"
    )


def recipe_for(runtime):
    """The names that the runtime's one example in docs/runtimes.md defines."""
    opening, *sections = (ROOT / "docs/runtimes.md").read_text().split("\n## ")
    [section] = [each for each in sections if each.startswith(f"{runtime}\n")]
    [setup], [recipe], namespace = examples_in(opening), examples_in(section), {}
    run(setup, namespace)
    run(recipe, namespace)
    return namespace
