"""How good the typing, the estimates and the torsion fits are, on the reference data.

Usage: python benchmarks/opls_accuracy.py DATA_FOLDER [typing] [coverage] [geometry] [fits]
"""

from __future__ import annotations

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from itertools import combinations, groupby
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.geometry import get_angles
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem import rdForceFieldHelpers

import ffengine
from ffengine.opls import Typer, molecules
from ffengine.opls.lookup import KCAL_PER_MOL

Relax = Callable[[Atoms, bool], tuple[float, np.ndarray]]  # frame, hold its dihedral -> kcal/mol, positions


def records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def typing(data: Path) -> None:
    seamm, ours = Typer(data / "frc/oplsaa.frc"), Typer()
    expected = records(data / "typing/seamm_oplsaa.jsonl") + records(data / "typing/seamm_clp.jsonl")
    for name, typer in (("SEAMM's file", seamm), ("oplsaa", ours)):
        agree = sum(typer(record["mapped_smiles"]).types == record["types"] for record in expected)
        print(f"SEAMM's types with {name}: {agree} of {len(expected)}")
    charged = [record for record in records(data / "typing/foyer_oplsaa.jsonl") if record["charges"]]
    missed = [r["smiles"] for r in charged if np.abs(ours(r["mapped_smiles"]).charges - r["charges"]).max() > 1e-3]
    print(f"foyer's charges: {len(charged) - len(missed)} of {len(charged)}; not {' '.join(missed)}")


def nci_smiles() -> list[str]:
    elements, lines = {1, 6, 7, 8, 9, 15, 16, 17, 35, 53}, Path(RDConfig.RDDataDir, "NCI/first_5K.smi").read_text()
    with rdBase.BlockLogs():
        parsed = [(text, Chem.MolFromSmiles(text)) for text in lines.split()[::2] if "." not in text]
    return [text for text, mol in parsed if mol and {atom.GetAtomicNum() for atom in mol.GetAtoms()} <= elements]


def coverage(data: Path) -> None:
    everything = nci_smiles()
    for title, chosen in (("first 1,000", everything[:1000]), (f"other {len(everything) - 1000:,}", everything[1000:])):
        typer, began = Typer(), time.process_time()
        counts, wrong = Counter[str](), 0
        for smiles in chosen:
            typed = typer.attempt(smiles)
            counts[typed.status] += 1
            wrong += typed.status != "failed" and abs(typed.charges.sum() - typed.mixture.charge) > 1e-9
        rate = len(chosen) / (time.process_time() - began)
        print(f"NCI, {title}: {dict(counts)}, {wrong} wrong net charges, {rate:.0f} molecules a CPU second")


def scans(data: Path) -> list[list[Atoms]]:
    frames = sorted(ase.io.read(data / "dft/torsions/scans.extxyz", ":"), key=lambda atoms: str(atoms.info["scan"]))
    return [list(scan) for _, scan in groupby(frames, lambda atoms: atoms.info["scan"])]


def with_opls(first: Atoms) -> Relax:
    import openmm

    from ffengine.engines import openmm_opls

    system, restraint = openmm_opls.build(MODEL.system(first)), openmm.CustomTorsionForce("k*(1-cos(theta-target))")
    restraint.addTorsion(*map(int, first.info["dihedral_indices"]))
    restraint.addGlobalParameter("k", 0.0)
    restraint.addGlobalParameter("target", 0.0)
    system.addForce(restraint)
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName("Reference"))

    def relax(atoms: Atoms, hold: bool) -> tuple[float, np.ndarray]:
        context.setParameter("k", 2e4 * hold)
        context.setParameter("target", np.radians(atoms.get_dihedral(*atoms.info["dihedral_indices"])))
        context.setPositions(atoms.positions / 10)
        openmm.LocalEnergyMinimizer.minimize(context, 0.5, 3000)
        relaxed = atoms.copy()
        relaxed.positions = context.getState(getPositions=True).getPositions(asNumpy=True)._value * 10
        return MODEL.evaluate(relaxed, forces=False)["energy"].item() / KCAL_PER_MOL, relaxed.positions

    return relax


def with_mmff(first: Atoms) -> Relax:
    mol = Chem.MolFromSmiles(first.info["mapped_smiles"], sanitize=False)
    mol = Chem.RenumberAtoms(mol, np.argsort([atom.GetAtomMapNum() for atom in mol.GetAtoms()]).tolist())
    Chem.SanitizeMol(mol)
    mol.AddConformer(Chem.Conformer(len(first)))
    properties = rdForceFieldHelpers.MMFFGetMoleculeProperties(mol)

    def relax(atoms: Atoms, hold: bool) -> tuple[float, np.ndarray]:
        mol.GetConformer().SetPositions(atoms.positions)
        field = rdForceFieldHelpers.MMFFGetMoleculeForceField(mol, properties)
        if hold:
            field.MMFFAddTorsionConstraint(*map(int, atoms.info["dihedral_indices"]), True, 0.0, 0.0, 10.0)
        field.Minimize(maxIts=5000)
        return rdForceFieldHelpers.MMFFGetMoleculeForceField(
            mol, properties
        ).CalcEnergy(), mol.GetConformer().GetPositions()

    return relax


def internal_coordinates(atoms: Atoms, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ((molecule, (index,)),) = molecules.mixture_from_smiles(atoms.info["mapped_smiles"]).groups.items()
    points = positions[index]
    bends = np.array([(i, j, k) for j, others in enumerate(molecule.neighbours) for i, k in combinations(others, 2)])
    lengths = np.linalg.norm(np.subtract(*points[np.array(molecule.bonds).T]), axis=1)
    return lengths, get_angles(points[bends[:, 0]] - points[bends[:, 1]], points[bends[:, 2]] - points[bends[:, 1]])


def geometry(data: Path) -> None:
    for name, make in (("oplsaa", with_opls), ("MMFF94", with_mmff)):
        rows = []
        for scan in scans(data):
            relax, dft = make(scan[0]), np.array([atoms.get_potential_energy() for atoms in scan]) / KCAL_PER_MOL
            lowest = scan[dft.argmin()]
            pairs = zip(
                *(internal_coordinates(lowest, x) for x in (lowest.positions, relax(lowest, False)[1])), strict=True
            )
            errors = np.array([relax(atoms, True)[0] for atoms in scan]) - dft
            aligned = np.sqrt(np.mean((errors - errors[dft.argmin()]) ** 2))
            rows.append([*(np.sqrt(np.mean((a - b) ** 2)) for a, b in pairs), errors.std(), aligned])
        print(
            "{}: median RMSE over scans {:.4f} Å, {:.2f}°; relaxed torsions {:.2f} kcal/mol about the mean, "
            "{:.2f} from the lowest frame".format(name, *np.median(rows, axis=0))
        )


def fits(data: Path) -> None:
    rows = []
    for scan in scans(data):
        began = time.perf_counter()
        fitted = ffengine.fit(MODEL, scan, progress=False).model
        seconds, dft = time.perf_counter() - began, np.array([atoms.get_potential_energy() for atoms in scan])
        errors = [
            np.std(m.evaluate(scan, forces=False)["energy"].numpy() - dft) / KCAL_PER_MOL for m in (MODEL, fitted)
        ]
        rows.append([*errors, seconds])
    print("Fits: median RMSE {:.2f} before and {:.2f} kcal/mol after, in {:.1f} s".format(*np.median(rows, axis=0)))
    print("      largest     {:.2f} before and {:.2f} kcal/mol after, in {:.1f} s".format(*np.max(rows, axis=0)))


if __name__ == "__main__":
    from ffengine.opls import OPLS

    MODEL = OPLS()
    for part in (typing, coverage, geometry, fits):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part(Path(sys.argv[1]))
