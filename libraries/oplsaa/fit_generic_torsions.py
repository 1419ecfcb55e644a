"""Fit the increments of the generic torsions to relaxed DFT torsion profiles.

Usage: python libraries/oplsaa/fit_generic_torsions.py TORSIONS_FOLDER [ROUNDS]

The folder holds profiles.jsonl, and scans.extxyz, whose molecules are left out. The profiles have no geometries, so
each round relaxes the scans with the current torsions (in OpenMM), then solves a ridge regression at those geometries.
"""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import ase.io
import numpy as np
import openmm
import scipy.sparse
from ase import Atoms
from ase.geometry import get_dihedrals
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdMolTransforms
from scipy.sparse.linalg import lsqr

from ffengine.engines import openmm_opls
from ffengine.opls import Typer
from ffengine.opls.generic_torsions import Context, bond_character
from ffengine.opls.lookup import KCAL_PER_MOL
from ffengine.opls.reference import Reference
from ffengine.opls.system import Nonbonded, System

OUTPUT = Path(__file__).with_name("generic_torsions.json")
RIDGE = np.array([4.0, 2.0, 3.5, 7.0])  # for V1 to V4, chosen by cross-validation over molecules
STRIDE = 2  # every second point of a profile is used
FOLDS = 5

Increments = dict[str, np.ndarray]


class Profile(NamedTuple):
    molecule: str
    errors: np.ndarray  # DFT minus the model without increments, kcal/mol
    heights: np.ndarray  # DFT above its minimum
    columns: Increments  # for each feature, the energy of a unit increment: [points, 4]

    @property
    def usable(self) -> np.ndarray:
        """Points where the relaxation did not go astray."""
        return np.abs(self.errors - np.sort(self.errors)[len(self.errors) // 2]) < 15


def identity(smiles: str) -> str:
    return Chem.MolToInchiKey(Chem.MolFromSmiles(smiles)).split("-")[0]


def training_records(folder: Path) -> list[dict]:
    held_out = {identity(text) for text in {a.info["mapped_smiles"] for a in ase.io.read(folder / "scans.extxyz", ":")}}
    records = [json.loads(line) for line in (folder / "profiles.jsonl").read_text().splitlines()]
    return [record for record in records if identity(record["smiles"]) not in held_out]


def relaxed_scan(
    system: System, mol: Chem.Mol, dihedral: list[int], angles: np.ndarray, heights: np.ndarray
) -> Iterator[tuple[float, np.ndarray]]:
    """At each angle, the lowest energy in kcal/mol and its positions: from the previous point, or from the first."""
    built = openmm_opls.build(system)
    restraint = openmm.CustomTorsionForce("5000*(1-cos(theta-target))")
    restraint.addGlobalParameter("target", 0.0)
    restraint.addTorsion(*dihedral)
    restraint.setForceGroup(31)
    built.addForce(restraint)
    context = openmm.Context(built, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName("Reference"))

    def relax(positions: np.ndarray, angle: float) -> tuple[float, np.ndarray]:
        conformer = mol.GetConformer()
        conformer.SetPositions(positions)
        if not mol.GetBondBetweenAtoms(*dihedral[1:3]).IsInRing():
            rdMolTransforms.SetDihedralDeg(conformer, dihedral[0], dihedral[1], dihedral[2], dihedral[3], float(angle))
        context.setPositions(conformer.GetPositions() / 10)
        context.setParameter("target", np.radians(angle))
        openmm.LocalEnergyMinimizer.minimize(context, 8.0, 300)
        state = context.getState(getEnergy=True, getPositions=True, groups=set(range(31)))
        energy = state.getPotentialEnergy().value_in_unit(openmm.unit.kilocalorie_per_mole)
        return energy, state.getPositions(asNumpy=True).value_in_unit(openmm.unit.angstrom)

    starts = [conformer.GetPositions() for conformer in mol.GetConformers()]
    best = last = min((relax(start, angles[0]) for start in starts), key=itemgetter(0))
    for angle, height in zip(angles, heights, strict=True):
        last = relax(last[1], angle)
        if last[0] - best[0] > height + 1.5:  # it may be caught in a poor conformer
            last = min(last, relax(best[1], angle), key=itemgetter(0))
        yield last


def profile_of(typer: Typer, record: dict, increments: Increments) -> Profile | None:
    mol = Chem.MolFromSmiles(record["torsion_smiles"], sanitize=False)
    marked = {atom.GetAtomMapNum(): atom.GetIdx() for atom in mol.GetAtoms()}
    for atom in mol.GetAtoms():
        atom.SetAtomMapNum(0)
    Chem.SanitizeMol(mol)
    Chem.AssignStereochemistry(mol, cleanIt=True, force=True)
    mol = Chem.AddHs(mol)
    typed = typer.attempt(mol)
    if typed.status == "failed":
        return None
    ((assignment, (index,)),) = typed.groups
    reference, dihedral = Reference(assignment.molecule), [marked[number] for number in (1, 2, 3, 4)]
    generic = [atoms for atoms, row, _ in assignment.torsions if row.is_estimate]
    if not any({*index[list(atoms[1:3])]} == {*dihedral[1:3]} for atoms in generic):
        return None
    if not rdDistGeom.EmbedMultipleConfs(mol, 4, randomSeed=1):
        return None
    energies = np.array(record["relative_energies"]) / KCAL_PER_MOL
    chosen = np.roll(np.arange(len(energies)), -energies.argmin())[::STRIDE]
    system = System(Atoms(typed.mixture.numbers), typed, Nonbonded(), "")
    model, positions = map(
        np.array,
        zip(*relaxed_scan(system, mol, dihedral, np.array(record["angles"])[chosen], energies[chosen]), strict=True),
    )
    columns: Increments = defaultdict(lambda: np.zeros((len(chosen), 4)))
    for atoms in generic:
        points = positions[:, index[list(atoms)]]
        phi = np.radians(get_dihedrals(*np.diff(points, axis=1).swapaxes(0, 1)))[:, None]
        context = Context(*bond_character(reference, *atoms[1:3]), tuple(reference.groups[atom] for atom in atoms))
        for feature in context.features():
            columns[feature] += (1 + np.cos(phi * [1, 2, 3, 4]) * [1, -1, 1, -1]) / 2
    present = sum((column @ increments[name] for name, column in columns.items() if name in increments), 0.0)
    return Profile(identity(record["smiles"]), energies[chosen] - model + present, energies[chosen], dict(columns))


def solve(profiles: list[Profile], ridge: np.ndarray = RIDGE) -> Increments:
    """Each profile has its own zero. High points count less, and so do profiles that fit badly (soft L1)."""
    names = {name: place for place, name in enumerate(sorted({name for p in profiles for name in p.columns}))}
    blocks, targets = [], []
    for profile in profiles:
        weights = profile.usable / (1 + profile.heights / 10)
        centring = weights[:, None] * (np.eye(len(weights)) - weights**2 / (weights**2).sum())
        block = centring @ np.hstack([np.zeros((len(weights), 0)), *(c / ridge for c in profile.columns.values())])
        places = np.array([4 * names[name] + order for name in profile.columns for order in range(4)], int)
        indices = np.repeat(np.arange(len(block)), len(places)), np.tile(places, len(block))
        blocks.append(scipy.sparse.csr_array((block.ravel(), indices), shape=(len(block), 4 * len(names))))
        targets.append(centring @ profile.errors)
    design, target = scipy.sparse.vstack(blocks).tocsr(), np.concatenate(targets)
    owner, trust = np.repeat(np.arange(len(targets)), list(map(len, targets))), np.ones(len(target))
    for _ in range(3):
        solution = lsqr(design.multiply(trust[:, None]).tocsr(), target * trust, damp=1.0, iter_lim=300)[0]
        squares = np.bincount(owner, (design @ solution - target) ** 2) / np.bincount(owner)
        trust = (1 + squares[owner] / 0.5) ** -0.25
    return dict(zip(names, solution.reshape(-1, 4) / ridge, strict=True))


def error(profile: Profile, increments: Increments) -> float:
    fitted = sum((column @ increments[name] for name, column in profile.columns.items() if name in increments), 0.0)
    return float(np.std((profile.errors - fitted)[profile.usable]))


def cross_validate(profiles: list[Profile], ridge: np.ndarray = RIDGE) -> list[float]:
    fold = {name: place % FOLDS for place, name in enumerate(sorted({profile.molecule for profile in profiles}))}
    fits = [solve([p for p in profiles if fold[p.molecule] != held], ridge) for held in range(FOLDS)]
    return [error(profile, fits[fold[profile.molecule]]) for profile in profiles]


def collect(records: list[dict], increments: Increments) -> list[Profile]:
    typer = Typer("oplsaa")
    typer.analogies.increments = {name: values.tolist() for name, values in increments.items()}
    return [profile for record in records if (profile := profile_of(typer, record, increments))]


def write(increments: Increments) -> None:
    kept = {name: values.round(3).tolist() for name, values in increments.items() if np.abs(values).max() >= 0.005}
    rows = ",\n".join(f"{json.dumps(name)}: {values}" for name, values in kept.items())
    credit = "V1 to V4 in kcal/mol, fitted to B3LYP-D3BJ/DZVP profiles of the Open Force Field Initiative (CC BY 4.0)"
    OUTPUT.write_text(f'{{"about": "{credit}",\n"increments": {{\n{rows}\n}}}}\n')


if __name__ == "__main__":
    fitted: Increments = {}
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 2):
        found = collect(training_records(Path(sys.argv[1])), fitted)
        before = [error(profile, {}) for profile in found]
        fitted = solve(found)
        print(
            f"{len(found)} profiles; median RMSE in kcal/mol: {np.median(before):.2f} without increments, "
            f"{np.median(cross_validate(found)):.2f} cross-validated"
        )
    write(fitted)
