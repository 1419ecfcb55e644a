"""Whole files: limits, atomic writes, our JSON, and damage of any kind."""

import contextlib
import gzip
import json
import subprocess
import sys
import warnings

import pytest

from ffengine.parsers import Library, read_library
from ffengine.parsers.diff import compare_libraries
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import MAX_FILE_BYTES, read_text, write_atomically
from ffengine.parsers.model import Section, Text
from tests.parsers.formats import damaged
from tests.parsers.samples import FRC, edited, line_of, read_from, refusal, saved, shipped, text_of


def test_unreadable_files(tmp_path):
    with (tmp_path / "huge").open("wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    for name, words in (("absent", "no such file"), (".", "cannot read"), ("huge", "limit of 32 MiB")):
        with pytest.raises(FFEngineError, match=words):
            read_text(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("2\n\nH 0 0 0\nH 0 0 1\n", "not a parameter file"),
        (gzip.compress(FRC.encode(), mtime=0), "is not a"),
        ('{"p": {}, "m": {}}', "ReaxFF-nn"),
        ("[" * 500 + "]" * 500, "nested more than"),
    ],
    ids=range(5),
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, words):
    assert words in refusal(tmp_path, content)


def test_write_replaces_whole_files_and_leaves_no_draft(tmp_path):
    target = tmp_path / "new" / "file"
    write_atomically(target, b"old")
    write_atomically(target, "Å")
    assert target.read_bytes() == b"\xc3\x85"
    assert list(target.parent.iterdir()) == [target]
    for bad in (target.parent, target / "below", tmp_path / ("long" * 100)):
        with pytest.raises(FFEngineError, match="cannot write"):
            write_atomically(bad, "text")


def test_text_that_would_read_back_differently_is_not_saved(tmp_path):
    library = read_from(tmp_path, FRC)
    forged = Library([*library.sections, Section("reference", "2", (Text("a\n#charges b"),))], "forged")
    with pytest.raises(FFEngineError, match="was not written"):
        forged.save_frc(tmp_path / "sample")
    assert (tmp_path / "sample").read_text("utf-8") == FRC


def test_json_is_standard_and_may_be_reformatted(tmp_path):
    library = read_from(tmp_path, FRC)
    document = json.loads(text_of(library, "json", tmp_path))
    assert (document["format"], document["format_version"]) == ("ffengine-library", 1)
    assert read_from(tmp_path, json.dumps(document, indent=1, sort_keys=True)).sections == library.sections


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format_version": 1', '"format_version": 2', "upgrade ffengine"),
        ('"R0": 1.11', '"R0": "1.11"', '"R0" must be a number'),
        ('"R0": 1.11', '"R0": NaN', "invalid JSON at 'NaN"),
        ('"R0": 1.11', '"r0": 1.11', "unknown member 'r0'"),
        ('"reference": "1"', '"reference": "Smith"', "number of a reference"),
        ('"R0": 1.11, ', "", '"R0" must be a number'),
        ('["c-1", "c-1"]', '["c-1"]', "must list 2 names"),
        ('["c-1", "c-1"]', '["c-1", "c\\n#end"]', "one word"),
    ],
)
def test_json_fault_names_its_line(tmp_path, old, new, words):
    text = text_of(read_from(tmp_path, FRC), "json", tmp_path)
    message = refusal(tmp_path, edited(text, old, new))
    assert f"sample, line {line_of(text, old)}" in message
    assert words in message


def test_diff_reports_template_precedence(tmp_path):
    reordered = edited(FRC, "templates base patch", "templates patch base")
    differences = compare_libraries(read_from(tmp_path, FRC), read_from(tmp_path, reordered))
    assert [(d.key, d.column) for d in differences] == [(("h+",), "smarts"), (("h+",), "precedence")]


@pytest.mark.parametrize(("form", "spelling"), [("opls", "frc"), ("opls", "json"), ("reax", "frc"), ("reax", "ffield")])
def test_damaged_file_is_refused_or_survives_a_round_trip(tmp_path, form, spelling, trials=40):
    text = text_of(read_from(tmp_path, FRC) if form == "opls" else shipped("CH_2018"), spelling, tmp_path)
    accepted = []
    for seed in range(trials):
        with contextlib.suppress(FFEngineError), warnings.catch_warnings(action="ignore"):
            accepted.append(read_from(tmp_path, damaged(text, seed)))
    assert 0 < len(accepted) < trials
    with warnings.catch_warnings(action="ignore"):
        for library in accepted:
            assert compare_libraries(library, read_library(saved(library, spelling, tmp_path))) == []


def test_import_is_light():
    script = "import sys, ffengine.libraries; print({'torch', 'rdkit', 'pint', 'scipy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
