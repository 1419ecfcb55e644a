"""What every potential must satisfy. Subclass it, and provide the fixtures ``model``, ``molecule`` and ``crystal``."""

import copy
from dataclasses import replace

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.fd import calculate_numerical_stress
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from ffengine import Batch, FFEngineError


def energy_of(model, atoms):
    return model.evaluate(atoms, forces=False)["energy"].item()


def moved(atoms, displacement):
    atoms = atoms.copy()
    atoms.positions += displacement
    return atoms


def unit_noise(shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    return noise / np.linalg.norm(noise)


class PotentialContract:
    tolerance = 1e-6  # eV and eV/Å, between evaluations that should be equal
    cutoff = None  # Å; a separation of two fragments past which the energy is constant, if there is one

    @pytest.fixture(params=["molecule", "crystal"])
    def atoms(self, request):
        return request.getfixturevalue(request.param).copy()

    def renumbered(self, atoms, order):
        """Override where a structure carries more than its arrays, such as mapped SMILES."""
        return atoms[order]

    def repeated(self, crystal, counts):
        return crystal.repeat(counts)

    def test_rotation_and_translation(self, model, atoms):
        rotation = Rotation.random(random_state=1).as_matrix()
        turned = atoms.copy()
        turned.positions, turned.cell = atoms.positions @ rotation.T + [3.1, -7.0, 0.4], atoms.cell @ rotation.T
        a, b = model.evaluate(atoms), model.evaluate(turned)
        assert_allclose(b["energy"], a["energy"], rtol=0, atol=self.tolerance)
        assert_allclose(b["forces"], a["forces"].numpy() @ rotation.T, rtol=0, atol=self.tolerance)

    def test_atom_order(self, model, atoms):
        order = np.random.default_rng(2).permutation(len(atoms))
        a, b = model.evaluate(atoms), model.evaluate(self.renumbered(atoms, order))
        assert_allclose(b["energy"], a["energy"], rtol=0, atol=self.tolerance)
        assert_allclose(b["forces"], a["forces"][order], rtol=0, atol=self.tolerance)

    def test_batch_against_single(self, model, molecule, crystal):
        frames = [molecule, crystal, moved(molecule, 0.2 * unit_noise((len(molecule), 3)))]
        together, alone = model.evaluate(frames), [model.evaluate(atoms) for atoms in frames]
        for name in ("energy", "forces", "node_energy"):
            assert_allclose(together[name], torch.cat([out[name] for out in alone]), rtol=0, atol=self.tolerance)

    def test_parts_sum_to_the_energy(self, model, atoms):
        out = model.evaluate(atoms)
        assert_allclose(out["node_energy"].sum(), out["energy"][0], rtol=1e-12)
        assert_allclose(sum(out["terms"].values()), out["energy"], rtol=1e-12)

    def test_supercell_against_cell(self, model, crystal):
        cell, supercell = (model.evaluate(x, stress=True) for x in (crystal, self.repeated(crystal, (2, 1, 2))))
        assert_allclose(supercell["energy"] / 4, cell["energy"], rtol=0, atol=self.tolerance)
        assert_allclose(supercell["forces"], cell["forces"].repeat(4, 1), rtol=0, atol=self.tolerance)
        assert_allclose(supercell["stress"], cell["stress"], rtol=0, atol=self.tolerance)

    def test_choice_of_cell_and_images(self, model, crystal):
        skewed = crystal.copy()
        skewed.cell = np.array([[1, 0, 0], [5, 1, 0], [-3, 7, -1]]) @ crystal.cell  # also left-handed
        skewed.positions += np.random.default_rng(3).integers(-40, 40, (len(crystal), 3)) @ crystal.cell
        a, b = model.evaluate(crystal, stress=True), model.evaluate(skewed, stress=True)
        for name in ("energy", "forces", "stress"):
            assert_allclose(b[name], a[name], rtol=0, atol=self.tolerance)

    def test_forces_are_the_gradient(self, model, atoms):
        forces = model.evaluate(atoms)["forces"].numpy()
        for seed in range(3):
            direction = unit_noise(forces.shape, seed)
            ahead, behind = (energy_of(model, moved(atoms, step * direction)) for step in (1e-4, -1e-4))
            assert_allclose((behind - ahead) / 2e-4, (forces * direction).sum(), rtol=0, atol=2e-5)

    def test_stress_is_the_strain_gradient(self, model, crystal):
        crystal = crystal.copy()
        crystal.calc = model.calculator()
        assert_allclose(crystal.get_stress(), calculate_numerical_stress(crystal, eps=1e-5), rtol=0, atol=1e-5)

    def test_second_derivatives(self, model, atoms):
        batch, direction = Batch.from_atoms([atoms]), unit_noise((len(atoms), 3))
        positions = batch.positions.requires_grad_()
        (gradient,) = torch.autograd.grad(
            model(replace(batch, positions=positions)).total(), positions, create_graph=True
        )
        (curvature,) = torch.autograd.grad(gradient, positions, torch.tensor(direction))
        ahead, behind = (model.evaluate(moved(atoms, step * direction))["forces"] for step in (2e-4, -2e-4))
        assert_allclose(curvature, (behind - ahead) / 4e-4, rtol=0, atol=2e-3)

    def test_parameter_gradient_of_a_force_loss(self, model, atoms):
        model = copy.deepcopy(model).requires_grad_(True)
        weights, parameters = torch.tensor(unit_noise((len(atoms), 3))), list(model.parameters())

        def loss():
            out = model.evaluate(atoms)
            return (out["forces"] * weights).sum() + 0.1 * out["energy"].sum()

        gradients = torch.autograd.grad(loss(), parameters, materialize_grads=True)
        # Only entries with a gradient move, in proportion to their size: the others may be switches.
        steps = [
            torch.tensor(unit_noise(p.shape)) * p.detach() * (g != 0)
            for p, g in zip(parameters, gradients, strict=True)
        ]
        losses = []
        for length in (1e-6, -2e-6):
            with torch.no_grad():
                for parameter, step in zip(parameters, steps, strict=True):
                    parameter += length * step
            losses.append(loss().item())
        expected = sum((gradient * step).sum() for gradient, step in zip(gradients, steps, strict=True))
        assert abs(expected) > 1e-8
        assert_allclose((losses[0] - losses[1]) / 2e-6, expected, rtol=1e-4, atol=1e-6)

    def test_smooth_at_the_cutoff(self, model, molecule):
        if self.cutoff is None:
            pytest.skip("this model has no cutoff")
        # A pair of copies whose nearest atoms are just inside the cutoff, and then just outside.
        offset = (
            molecule.positions[molecule.positions[:, 0].argmax()]
            - molecule.positions[molecule.positions[:, 0].argmin()]
        )
        inside, outside = (
            model.evaluate(molecule + moved(molecule, offset + np.array([self.cutoff + gap, 0, 0])))
            for gap in (-1e-5, 1e-5)
        )
        assert_allclose(inside["energy"], outside["energy"], rtol=0, atol=self.tolerance)
        assert_allclose(inside["forces"], outside["forces"], rtol=0, atol=1e-4)

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    def test_forces_with_gradients_off(self, model, molecule, mode):
        expected, atoms = model.evaluate(molecule)["forces"], molecule.copy()
        with mode():
            atoms.calc = model.calculator()
            assert_allclose(model.evaluate(molecule)["forces"], expected, rtol=0, atol=self.tolerance)
            assert_allclose(atoms.get_forces(), expected, rtol=0, atol=self.tolerance)
        assert expected.abs().max() > 1e-3

    def test_calculator_follows_moves_and_cell_changes(self, model, atoms):
        atoms.calc = model.calculator(skin=0.2)
        for step in range(8):
            atoms.positions += 0.04 * np.sqrt(len(atoms)) * unit_noise((len(atoms), 3), step // 3)
            if step > 3 and atoms.pbc.any():
                atoms.set_cell(atoms.cell * 0.994, scale_atoms=True)
            fresh = model.evaluate(atoms)
            assert_allclose(atoms.get_potential_energy(), fresh["energy"].item(), rtol=0, atol=self.tolerance)
            assert_allclose(atoms.get_forces(), fresh["forces"], rtol=0, atol=10 * self.tolerance)

    def test_calculator_can_be_copied_and_written(self, model, molecule, tmp_path):
        molecule = molecule.copy()
        molecule.calc = model.calculator()
        energy = molecule.get_potential_energy()
        ase.io.write(tmp_path / "frame.traj", molecule)
        assert ase.io.read(tmp_path / "frame.traj").get_potential_energy() == energy
        assert copy.deepcopy(molecule).get_potential_energy() == pytest.approx(energy, abs=self.tolerance)

    def test_float32_keeps_totals_in_float64(self, model, molecule):
        single = copy.deepcopy(model).float()
        single.offsets[molecule.numbers] += 1e6
        a, b = model.evaluate(molecule), single.evaluate(molecule)
        assert (b["energy"].dtype, b["forces"].dtype) == (torch.float64, torch.float32)
        assert_allclose(b["energy"] - 1e6 * len(molecule), a["energy"], rtol=0, atol=1e-3)
        assert_allclose(b["forces"], a["forces"], rtol=0, atol=2e-3)

    def test_bad_geometry_names_frame_and_atoms(self, model, molecule):
        overlapping, undefined, cell_less = molecule.copy(), molecule.copy(), molecule.copy()
        overlapping.positions[2] = overlapping.positions[1]
        undefined.positions[1, 2] = np.nan
        cell_less.set_cell(np.zeros(3))
        cell_less.pbc = True
        for atoms, message in [
            (overlapping, "frame 1, atoms 1 and 2 are at the same place"),
            (undefined, "frame 1, atom 1: the position .* is not a finite"),
            (Atoms(), "frame 1 has no atoms"),
            (cell_less, "frame 1 is marked periodic"),
        ]:
            with pytest.raises(FFEngineError, match=message):
                model.evaluate([molecule, atoms])

    @pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
    def test_cuda_against_cpu(self, model, atoms):
        on_gpu, on_cpu = copy.deepcopy(model).cuda().evaluate(atoms), model.evaluate(atoms)
        for name in ("energy", "forces"):
            assert_allclose(on_gpu[name].cpu(), on_cpu[name], rtol=0, atol=10 * self.tolerance)
