import re
import runpy
import shlex
from pathlib import Path

import ase.io
import pytest

from tests.cli.test_commands import run  # noqa: F401
from tests.hybrid.samples import network
from tests.structures import rattled

# ruff: noqa: F811


def test_relax_scan_and_md(run):
    ase.io.write("two frames.xyz", [rattled("H2O"), rattled("H2O2")])
    assert len(run("relax CHO_cho_2008", "two frames.xyz").splitlines()) == 4
    assert all(abs(atoms.get_forces()).max() < 0.01 for atoms in ase.io.read("relaxed.extxyz", ":"))
    assert "already exists" in run("relax CHO_cho_2008 O", fails=True)
    assert "must end in .extxyz" in run("relax CHO_cho_2008 O -o out.cif", fails=True)
    run("scan CHO_cho_2008 relaxed.extxyz 2 0 1 3 --start -60 --stop 180 --points 3")
    assert [atoms.get_dihedral(2, 0, 1, 3) for atoms in ase.io.read("scan.extxyz", ":")] == pytest.approx(
        [300, 60, 180]
    )
    network().save("net.safetensors")
    command = "md CHO_cho_2008 CO --steps 4 --interval 2 -o run --dtype float32 --network net.safetensors --region"
    assert "Species at the end: 1 CH4O" in run(command, "0 - 4, 5")
    assert Path("run/plot.png").read_bytes()[:4] == Path("scan.png").read_bytes()[:4] == b"\x89PNG"
    assert "write them as 0-8,12" in run(command, "4-2", fails=True)
    assert "would delete" in run("md CHO_cho_2008 run/final.extxyz --steps 4 -o run --overwrite", fails=True)
    assert "Drive the engine from Python" in run("export CHO_cho_2008+net.safetensors O --to lammps -o x", fails=True)
    with pytest.warns(UserWarning, match="only the classical part"):
        assert "Wrote" in run("export CHO_cho_2008+net.safetensors --to ffield -o ffield")
    assert "knows only" in run("parameterize CCl --teacher net.safetensors", fails=True)


def test_the_hybrid_how_to(run):
    page = (Path(__file__).parents[2] / "docs/how-to-hybrid.md").read_text(encoding="utf-8")
    blocks = re.findall(r"(?ms)^ *```(python|sh)\n(.*?)^ *```", page)
    lines = {
        kind: [line.removeprefix("   ") for own, code in blocks if own == kind for line in code.splitlines()]
        for kind, _ in blocks
    }
    Path("how_to.py").write_text("\n".join(lines["python"]), encoding="utf-8")
    names = runpy.run_path("how_to.py")
    assert names["run"].atoms.info["step"] == 20 and abs(names["run"].drift) < 100
    for line in lines["sh"]:
        assert "Wrote" in run("", *shlex.split(line)[1:])
