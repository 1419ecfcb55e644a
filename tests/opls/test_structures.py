"""Molecules from geometries and files, and the type command."""

import json
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase import Atoms
from rdkit import Chem
from rdkit.Chem import rdDistGeom
from typer.testing import CliRunner

from ffengine import FFEngineError
from ffengine.cli import app
from ffengine.opls import perception, read_molecules
from ffengine.opls.reading import read_structures
from tests.opls.samples import CAFFEINE, PF6, TFSI, conformer, electrolyte, scans, typer

MOL2 = """@<TRIPOS>MOLECULE
formate
4 3
SMALL
NO_CHARGES
@<TRIPOS>ATOM
1 O1  1.13 -0.53 0.0 O.co2
2 C1  0.00  0.00 0.0 C.2
3 H1  0.00  1.12 0.0 H
4 O2 -1.13 -0.53 0.0 O.co2
@<TRIPOS>BOND
1 1 2 ar
2 2 3 1
3 2 4 ar
"""


@pytest.mark.parametrize(
    "smiles",
    [CAFFEINE, TFSI, "C[N+](=O)[O-]", "[O-][N+](=O)[O-]", "CN=[N+]=[N-]", "CCn1cc[n+](C)c1", "[NH3+]CC(=O)[O-]",
     "CS(C)=O", "COP(=O)([O-])OC", "[O-][n+]1ccccc1", "C[N+]#[C-]", "ClC(Cl)=C(Cl)Cl", "O=C=O", "NC(N)=[NH2+]"],
)  # fmt: skip
def test_geometry_gives_the_charges_of_the_smiles_in_any_order(smiles):
    atoms, expected = conformer(smiles), typer()(smiles)
    order = np.random.default_rng(0).permutation(len(atoms))
    found = typer()(atoms[order])
    assert found.types == [expected.types[atom] for atom in order]
    np.testing.assert_allclose(found.charges, expected.charges[order], atol=1e-12)


def test_scans_are_perceived_as_their_smiles_state():
    for first, *_ in scans():
        bare = Atoms(first.numbers, first.positions, info={"total_charge": first.info["total_charge"]})
        np.testing.assert_allclose(typer()(bare).charges, typer()(first).charges, atol=1e-9)


def test_a_salt_in_solvent_split_across_the_cell():
    typed = typer()(electrolyte())
    found = {molecule.smiles: len(copies) for molecule, copies in typed.mixture.groups.items()}
    assert found == {"[Li+]": 6, PF6: 3, "O=C1OCCO1": 15, Chem.CanonSmiles(TFSI): 3}
    assert (typed.status, typed.charges.sum()) == ("exact", pytest.approx(0, abs=1e-9))


def test_a_stated_charge_decides():
    atoms = conformer("C[C+](C)C")
    with pytest.raises(FFEngineError, match="OPLS has no radicals"):
        typer()(atoms)
    atoms.info["charge"] = 1
    assert typer()(atoms).charges.sum() == pytest.approx(1)
    water = conformer("O")
    water.info["total_charge"] = 1
    with pytest.raises(FFEngineError, match=r"no closed-shell bond orders .* H2O with charge 1.*mapped_smiles"):
        typer()(water)


def test_an_atom_bonded_to_its_own_image_is_refused():
    with pytest.raises(FFEngineError, match="its own periodic image"):
        typer()(Atoms("S", cell=[2.0, 9, 9], pbc=True))


def test_the_search_for_bond_orders_is_bounded(monkeypatch):
    monkeypatch.setattr(perception, "MAX_SEARCH_SECONDS", 0.0)
    with pytest.raises(FFEngineError, match="give the bonds"):
        typer()(conformer("Cc1cc2cc3ncccc3cc2cn1"))


@pytest.mark.parametrize("smiles", ["CCO", "CC(C)=O", "C1CCCCC1"])
def test_missing_hydrogens_are_noticed(smiles):
    atoms = conformer(smiles)
    with pytest.raises(FFEngineError, match="hydrogen"):
        typer()(atoms[atoms.numbers > 1])


def test_files_give_the_types_and_bonds_of_the_smiles(tmp_path):
    mol = Chem.AddHs(Chem.MolFromSmiles("[NH3+]CC(=O)Nc1ccccc1"))
    rdDistGeom.EmbedMolecule(mol, randomSeed=1)
    texts = {"sdf": Chem.MolToMolBlock(mol) + "$$$$\n", "pdb": Chem.MolToPDBBlock(mol), "xyz": Chem.MolToXYZBlock(mol)}
    texts |= {
        "smi": "smiles name\n# a note\n\n[NH3+]CC(=O)Nc1ccccc1 first\n",
        "csv": 'name,SMILES\n"a, b",[NH3+]CC(=O)Nc1ccccc1\n',
    }
    for suffix, text in texts.items():
        (path := tmp_path / f"molecule.{suffix}").write_text(
            text, encoding="utf-8-sig" if suffix != "pdb" else "utf-8", newline="\r\n"
        )
        (record,) = read_molecules(path)
        assert typer()(record.mixture()).types == typer()(mol).types, suffix
        assert ("mapped_smiles" in read_structures(path)[0].info) == (suffix != "xyz")
    (tmp_path / "formate.mol2").write_text(MOL2 * 2)
    assert [record.mixture().smiles for record in read_molecules(tmp_path / "formate.mol2")] == ["O=C[O-]"] * 2


def test_a_conformer_has_the_order_and_the_stereochemistry_of_its_smiles():
    (mapped,) = read_structures("[H:2][O:3][C:1]([H:4])=[O:5]")
    assert str(mapped.symbols) == "CHOHO"
    cis, trans = (read_structures(rf"C/C=C{mark}C")[0].get_dihedral(0, 1, 2, 3) for mark in "\\/")
    assert np.cos(np.radians([cis, trans])) == pytest.approx([1, -1], abs=0.05)
    left, right = (read_structures(f"F[C{mark}H](Cl)Br")[0].get_dihedral(0, 1, 2, 3) for mark in ("@", "@@"))
    assert (left - 180) * (right - 180) < 0


def run(*arguments):
    return CliRunner().invoke(app, ["type", *map(str, arguments)])


def test_json_has_a_line_for_every_entry(tmp_path):
    (tmp_path / "some.smi").write_text("CCO\nC1CC broken\nClCCl\nC[Se]C\n")
    result = run(tmp_path / "some.smi", "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.exit_code, [line["status"] for line in lines]) == (0, ["exact", "failed", "estimated", "failed"])
    assert [bool(line["gaps"]) for line in lines] == [False, True, True, True]
    assert (lines[0]["smiles"], lines[0]["types"][2], lines[0]["charges"][2]) == ("CCO", "opls_96", -0.683)


def test_explain_picture_and_strict(tmp_path):
    result = run("OCCO", "--explain", "--picture", tmp_path / "glycol.svg")
    for expected in (
        "opls_111 wins: [$([OX2H1][CX4][CX4][OX2H1]):1]",
        "opls_96 loses:",
        "R0=1.529 K2=268: row opls_18 opls_18",
        "frc, line",
    ):
        assert expected in result.stdout
    assert "<svg" in (tmp_path / "glycol.svg").read_text()
    refused = run(CAFFEINE, "--strict")
    assert refused.exit_code == 1
    assert "type of aromatic N bonded to C, C, C" in refused.stderr


@pytest.mark.parametrize(("source", "absent"), [("O", "{'torch', 'scipy'}"), ("water.xyz", "{'torch'}")])
def test_typing_does_not_import_torch(source, absent, tmp_path):
    ase.io.write(tmp_path / "water.xyz", conformer("O"))
    script = (
        f"import sys, ffengine.cli as cli; cli.app(standalone_mode=False); print(bool({absent} & {{*sys.modules}}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "type", tmp_path / source if "." in source else source],
        capture_output=True,
        text=True,
    )
    assert "opls_76" in done.stdout
    assert done.stdout.split()[-1] == "False"
