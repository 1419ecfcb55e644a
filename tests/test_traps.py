"""Inputs on which neighbouring programs go wrong, where the tests of a single module do not already hold them."""

import copy
import sys
from dataclasses import replace

import ase.build
import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import ffengine
from ffengine import FFEngineError
from ffengine.engines import lammps_reaxff
from ffengine.opls.reading import read_structures
from ffengine.parsers.reaxff import reaxff_tables, with_values
from tests.opls.samples import conformer, energy, model, typer
from tests.parsers.limits import under_memory_cap
from tests.parsers.samples import FRC, SPELLINGS, edited, read_from, saved, shipped
from tests.reaxff.test_model import straight
from tests.support import peer_program


def forces_and_gradient(atoms):
    trained = copy.deepcopy(model()).requires_grad_(True)
    forces = trained.evaluate(atoms)["forces"]
    gradients = torch.autograd.grad(forces.square().sum(), list(trained.parameters()), materialize_grads=True)
    return forces.detach().numpy(), torch.cat([gradient.ravel() for gradient in gradients]).numpy()


@pytest.mark.parametrize("name", ["acetylene", "allene", "O-H...O"])
def test_straight_opls_molecules_have_forces_that_turn_with_them(name):
    atoms, rotation = straight(name), Rotation.random(random_state=2).as_matrix()
    forces, gradient = forces_and_gradient(atoms)
    turned_forces, turned_gradient = forces_and_gradient(Atoms(atoms.numbers, (atoms.positions @ rotation.T).round(8)))
    assert max(np.abs(forces).max() / 20, np.abs(gradient).max() / 1e4) < 1
    assert_allclose(turned_forces, forces @ rotation.T, atol=1e-4)
    assert_allclose(turned_gradient, gradient, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("height", [-0.95, 0.5], ids=["180", "0"])
def test_an_opls_torsion_over_three_collinear_atoms_is_finite(height):
    atoms = Atoms("OOHH", [(0, 0, 0), (0, 0, 1.45), (0, 0, height), (0.9, 0, 1.75)])
    atoms.info["mapped_smiles"] = "[H:3][O:1][O:2][H:4]"
    assert all(np.isfinite(values).all() for values in forces_and_gradient(atoms))


def test_one_opls_atom_has_empty_lists():
    out = model().evaluate([Atoms("Ar"), Atoms("Na")])
    assert not out["energy"].any()
    assert not out["forces"].any()


def test_other_images_of_a_molecule_interact_in_full():
    """A row of ethanes, 4.6 Å apart: the energy beyond one molecule's is the sum of the dimers' interactions."""
    one = conformer("CC")
    row, shifts = one.copy(), 4.6 * np.arange(1, 12)[:, None] * [1, 0, 0]
    row.cell, row.pbc = [4.6, 0, 0], [True, False, False]
    dimers = [one + Atoms(one.numbers, one.positions + shift) for shift in shifts]
    far_sighted, alone = ffengine.OPLS(model().library, cutoff=25.0), energy(model(), one)[0]
    expected = (energy(model(), dimers) - 2 * alone).sum()
    assert abs(expected) > 1e-3
    assert energy(far_sighted, row)[0] - alone == pytest.approx(expected, abs=2e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's resource limits")
def test_a_large_slab_needs_no_dense_charge_matrix(cho):
    """That matrix would take 1.3 GB."""
    cho.evaluate(ase.build.graphene() * (15, 15, 1))  # kernels load outside the cap

    def evaluate():
        torch.set_num_threads(1)
        cho.evaluate(ase.build.graphene() * (80, 80, 1))

    assert under_memory_cap(evaluate, spare=2**29)[0] == "accepted"


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_taper_radii_are_written_back_unchanged(spelling, tmp_path):
    general = reaxff_tables(shipped("CH_2018"))["general"]
    values = general.values.copy()
    values[0, general.columns.index("taper_lower")] = 1.25
    loaded = ffengine.load(with_values(shipped("CH_2018"), {"general": replace(general, values=values)}, "taper"))
    assert ffengine.load(saved(loaded.export_library(), spelling, tmp_path)).taper_radii == (1.25, 7.0)


@pytest.mark.parametrize("key", ["charge", "total_charge"])
def test_a_charge_given_in_the_file_decides_the_bonds(key, tmp_path):
    for charge, smiles in ((1, "C[C+](C)C"), (-1, "C[C-](C)C")):
        atoms = conformer("C[C+](C)C")
        atoms.info[key] = charge
        ase.io.write(tmp_path / "ion.xyz", atoms)
        assert typer().attempt(read_structures(tmp_path / "ion.xyz")[0]).smiles == smiles


def test_a_listed_section_of_unknown_terms_is_never_left_out_of_the_energy(tmp_path):
    text = edited(FRC, "1.0 1 atom_types base", "1.0 1 atom_types base\n1.0 1 morse_bond base")
    with pytest.warns(ffengine.FFEngineWarning, match="unknown kind"):
        library = read_from(tmp_path, text + "#morse_bond base\n1.0 1 c-1 h+ 1.1 100 1.8\n#end\n")
    with pytest.raises(FFEngineError, match="needs morse_bond"):
        ffengine.load(library)
    text = saved(shipped(), "frc", tmp_path).read_text(encoding="utf-8").replace("hydrogen-bond", "hydrogen_bond")
    with pytest.raises(FFEngineError, match="ReaxFF has no terms #reaxff_hydrogen_bond_parameters"):
        read_from(tmp_path, text)


def test_isotopes_keep_their_masses_in_lammps(cho, tmp_path):
    peer_program("lmp")
    atoms = ase.build.molecule("H2O")
    atoms.set_masses([None, 2.014, None])
    lammps_reaxff.write_inputs(cho, atoms, tmp_path)
    read = ase.io.read(tmp_path / "data.lammps", format="lammps-data", atom_style="charge", units="real")
    assert_allclose(read.get_masses(), atoms.get_masses(), rtol=1e-6)
    assert lammps_reaxff.compare(cho, cho.library, [atoms]).agrees
