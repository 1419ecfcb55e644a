"""The how-tos for typing and exporting run as printed, with no engine installed; the reference names every table."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ffengine.cli import app
from ffengine.parsers.schema import LAYOUTS

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "printed", "written"),
    [
        ("typing.md", ["  exact", "nearest type", '"status": "estimated"'], ["types.svg", "mine.frc"]),
        ("exporting.md", ["No differences", "Not verified"], ["ffield", "reactive/in.lammps", "run/topol.top"]),
    ],
)
def test_how_to(page, printed, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FFENGINE_LAMMPS", "absent")
    output = ""
    for line in re.search(r"(?s)```sh\n(.*?)```", (DOCS / page).read_text("utf-8"))[1].splitlines():
        program, *arguments = shlex.split(line, comments=True)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert (program, result.exit_code) == ("ffengine", 0), result.output
        output += result.output
    assert [words for words in printed if words not in output] == []
    assert all(Path(name).is_file() for name in written)


def test_the_reference_names_every_kind_of_table():
    text = (DOCS / "formats.md").read_text("utf-8")
    assert [kind for kind in LAYOUTS if re.sub(r"_\d+-\d+$", "", kind) not in text] == []
