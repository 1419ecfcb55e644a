"""The manual's links lead somewhere, its reference is complete, and its example of a model runs."""

import re
from pathlib import Path

import ase
import pytest
import typer
from numpy.testing import assert_allclose

from ffengine.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


def text_of(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", text_of(target))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], name


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help_and_is_in_the_reference(name):
    (row,) = re.findall(rf"(?m)^\| `{name}\b.*", page := text_of(ROOT / "docs/commands.md"))
    shared = page[page.index("## Shared options") :]
    for parameter in COMMANDS[name].params:
        assert parameter.help, parameter.name
        flag = max(parameter.opts, key=len)
        assert not flag.startswith("-") or f"`{flag}`" in row + shared, flag


def test_the_example_of_a_model():
    scope = {}
    exec(re.findall(r"```python\n(.*?)```", text_of(ROOT / "docs/architecture.md"), re.DOTALL)[0], scope)
    dimer = ase.Atoms("Cu2", [[0, 0, 0], [2.9, 0, 0]])
    assert_allclose(scope["Morse"]().evaluate(dimer)["energy"], -0.34 * (1 - (2.9 / 6) ** 8) ** 2)
