"""Random structures, written by ASE and RDKit, come back from our readers."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.geometry import cellpar_to_cell
from numpy.testing import assert_allclose
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from ffengine.opls.reading import read_structures
from ffengine.opls.typer import as_mixture

PARTS = ["C", "C(Cl)", "CO", "C(=O)", "C[NH2+]C", "c1ccc(cc1)", "CS", "C(Br)", "C(C(=O)[O-])", "[Si](C)(C)"]


@pytest.mark.parametrize("suffix", ["pdb", "cif", "xyz"])
@pytest.mark.parametrize("seed", range(4))
def test_crystals_written_by_ase(suffix, seed, tmp_path):
    rng = np.random.default_rng(seed)
    cell = cellpar_to_cell([*rng.uniform(20, 150, 3), *rng.uniform(70, 110, 3)])
    numbers = rng.integers(1, 84, 30)  # ASE writes those of the first frame for all models of a PDB file
    frames = [Atoms(numbers, scaled_positions=rng.random((30, 3)), cell=cell, pbc=True) for _ in "ab"]
    ase.io.write(tmp_path / f"random.{suffix}", frames)
    for atoms, read in zip(frames, read_structures(tmp_path / f"random.{suffix}", bonds=False), strict=True):
        assert (read.numbers.tolist(), read.pbc.all()) == (atoms.numbers.tolist(), True)
        assert_allclose(read.positions, atoms.positions, atol=6e-4)
        assert_allclose(read.cell.cellpar(), atoms.cell.cellpar(), atol=6e-3)


@pytest.mark.parametrize("seed", range(6))
def test_molecules_written_by_rdkit(seed, tmp_path):
    rng = np.random.default_rng(seed)
    mol = Chem.AddHs(Chem.MolFromSmiles("C" + "".join(rng.choice(PARTS, 3)) + "C"))
    mol = Chem.RenumberAtoms(mol, rng.permutation(mol.GetNumAtoms()).tolist())
    rdDistGeom.EmbedMolecule(mol, randomSeed=1)
    writers = {"sdf": Chem.MolToMolBlock, "mol": Chem.MolToV3KMolBlock, "pdb": Chem.MolToPDBBlock}
    for suffix, write in writers.items():
        (tmp_path / f"random.{suffix}").write_text(write(mol))
        (read,) = read_structures(tmp_path / f"random.{suffix}")
        assert (as_mixture(read).smiles, read.info["total_charge"]) == (
            as_mixture(mol).smiles,
            Chem.GetFormalCharge(mol),
        )
        assert_allclose(read.positions, mol.GetConformer().GetPositions(), atol=6e-4)
