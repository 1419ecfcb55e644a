"""Limits under a memory cap, damaged files, and writes that fail."""

import contextlib
import errno
import os
import sys
import warnings

import pytest
from ase.build import molecule

from ffengine import FFEngineError
from ffengine.engines import lammps_reaxff, opls
from ffengine.parsers.structure_files import read_structures
from tests.opls.samples import model
from tests.parsers.formats import damaged, meaning_of, samples
from tests.parsers.limits import CASES, under_memory_cap
from tests.parsers.samples import shipped

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's resource limits")


@on_linux
@pytest.mark.parametrize("case", [name for name in CASES if name != "SMILES of 10⁶ atoms"])  # that one takes seconds
def test_limit_holds_under_a_memory_cap(case, tmp_path):
    prepare, words = CASES[case]
    assert words in under_memory_cap(prepare(tmp_path))[0]


@pytest.mark.parametrize("sample", list(samples()))
def test_damage_is_read_or_refused_with_our_error(sample, tmp_path, trials=60):
    n_read = 0
    for seed in range(trials):
        with contextlib.suppress(FFEngineError), warnings.catch_warnings(action="ignore"):
            meaning_of(sample, damaged(samples()[sample], seed), tmp_path)
            n_read += 1
    assert 0 < n_read < trials


@pytest.mark.parametrize("text", ["&GLOBAL\n&END GLOBAL\n", "&SUBSYS\n&COORD\nH 0 0 0\n&END COORD\n"])
def test_an_unfinished_cp2k_restart_file_is_refused(text, tmp_path):
    (tmp_path / "run.restart").write_text(text)
    with pytest.raises(FFEngineError, match="needs &SUBSYS, and an &END"):
        read_structures(tmp_path / "run.restart")


@pytest.fixture(params=["frc", "json", "ffield", "reaxff", "lammps", "gromacs"])
def export(request, cho, tmp_path):
    """A function that writes one of two different exports to the same place."""

    def write(second):
        atoms = molecule("CH3OH" if second else "H2O")
        if request.param == "reaxff":
            lammps_reaxff.write_inputs(cho, atoms, tmp_path)
        elif request.param in opls.ENGINES:
            opls.write_inputs(model(), atoms, request.param, tmp_path)
        else:
            getattr(shipped("CH_2018" if second else "CHO_cho_2008"), f"save_{request.param}")(tmp_path / "field")

    write(second=False)
    return write


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("call", "code"), [("fsync", errno.ENOSPC), ("open", errno.EROFS)])
def test_a_failure_at_any_file_leaves_the_earlier_export_whole(export, call, code, tmp_path, monkeypatch):
    before, owner = contents(tmp_path), os if call == "fsync" else type(tmp_path)
    real, left = getattr(owner, call), 0

    def failing(*arguments, **options):
        nonlocal left
        if call == "fsync" or "xb" in arguments:
            left -= 1
            if left < 0:
                raise OSError(code, os.strerror(code))
        return real(*arguments, **options)

    monkeypatch.setattr(owner, call, failing)
    for n_written in range(len(before)):
        left = n_written
        with pytest.raises(FFEngineError, match=f"cannot write .*{os.strerror(code).lower()}"):
            export(second=True)
        assert contents(tmp_path) == before
    monkeypatch.undo()
    export(second=True)
    assert contents(tmp_path) != before


@on_linux
def test_a_write_that_the_system_cuts_short_damages_nothing(export, tmp_path):
    import resource

    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        with pytest.raises(FFEngineError, match="file too large"):
            export(second=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before
