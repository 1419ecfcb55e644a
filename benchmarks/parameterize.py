"""Torsion profiles of molecules parameterised with ANI-2x, against DFT on the neutral scans.

Each error is the RMSE after removing the mean difference. "relaxed" minimises the force field from each DFT geometry
with the scanned dihedral held; "as is" takes the DFT geometry.

Usage: python benchmarks/parameterize.py [--refit-all]
"""

from __future__ import annotations

import sys
import tempfile
import time
import warnings

import ase.io
import numpy as np
from one_core import DATA
from rdkit import Chem

import ffengine
from ffengine.fitting.strategies.parameterize.refitting import relaxed
from ffengine.opls.lookup import KCAL_PER_MOL
from ffengine.simulate import Scan


def errors(model: ffengine.Potential, dft: Scan, relax: bool = True) -> list[float]:
    profiles = [model.evaluate(dft.frames, forces=False)["energy"].numpy()]
    profiles += [relaxed(model, dft, [dft.indices]).energies] if relax else []
    return [float(np.std(energies - dft.energies)) / KCAL_PER_MOL for energies in profiles]


def main() -> None:
    warnings.simplefilter("ignore", ffengine.FFEngineWarning)
    teacher, base = ffengine.load(DATA.parent / "golden/ani/ani-2x_8x.info"), ffengine.load("oplsaa")
    scans: dict[int, list[ase.Atoms]] = {}
    for atoms in ase.io.read(DATA / "dft/torsions/scans.extxyz", ":"):
        if not atoms.info["total_charge"]:
            scans.setdefault(atoms.info["scan"], []).append(atoms)
    print(
        f"{'kcal/mol':<44}{'teacher':>8}{'before, as is':>15}{'relaxed':>9}{'after, as is':>14}{'relaxed':>9}{'s':>6}"
    )
    rows = []
    for frames in scans.values():
        mol = Chem.MolFromSmiles(frames[0].info["mapped_smiles"])
        for atom in mol.GetAtoms():
            atom.SetAtomMapNum(0)
        smiles, began = Chem.MolToSmiles(mol), time.process_time()
        with tempfile.TemporaryDirectory() as out:
            ffengine.parameterize(smiles, teacher, refit_all="--refit-all" in sys.argv, out=out, progress=False)
            seconds, fitted = time.process_time() - began, ffengine.load(f"{out}/overlay.frc")
        dft = Scan(tuple(frames[0].info["dihedral_indices"]), np.arange(len(frames)), frames)
        rows.append([*errors(teacher, dft, relax=False), *errors(base, dft), *errors(fitted, dft), seconds])
        show(smiles, rows[-1])
    show(f"median of {len(rows)}", np.median(rows, axis=0))
    show("largest", np.max(rows, axis=0))


def show(name: str, row: list[float]) -> None:
    print(f"{name[:43]:<44}" + "{:>8.2f}{:>15.2f}{:>9.2f}{:>14.2f}{:>9.2f}{:>6.0f}".format(*row), flush=True)


if __name__ == "__main__":
    main()
