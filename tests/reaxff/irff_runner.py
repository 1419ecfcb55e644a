"""Print I-ReaxFF's terms as JSON; run in its environment. Arguments: single|double, then library and structure files.

I-ReaxFF keeps distances and parameters in single precision. With "double" it is handed float64 under that name.
"""

import contextlib
import json
import sys
from pathlib import Path

import ase.io
import numpy as np
from irff.irff_np import IRFF_NP

TERMS = {
    "bond": "Ebond", "lone_pair": "Elone", "over_coordination": "Eover", "under_coordination": "Eunder",
    "angle": "Eang", "penalty": "Epen", "coalition": "Etcon", "torsion": "Etor", "conjugation": "Efcon",
    "hydrogen_bond": "Ehb", "van_der_waals": "Evdw", "coulomb": "Ecoul", "polarization": "Eself", "energy": "E",
}  # fmt: skip


def evaluate(library, atoms):
    has_networks = bool(json.loads(Path(library).read_text())["m"])
    if not atoms.pbc.any():
        atoms.cell = 2 * np.ptp(atoms.positions, axis=0) + 10.1  # no larger, or rounding grows
    evaluator = IRFF_NP(atoms=atoms, libfile=library, nn=has_networks)
    evaluator.calculate(atoms)
    return {name: float(getattr(evaluator, theirs)) for name, theirs in TERMS.items()}


if __name__ == "__main__":
    if sys.argv[1] == "double":
        np.float32 = np.float64
    with contextlib.redirect_stdout(sys.stderr):
        jobs = zip(sys.argv[2::2], sys.argv[3::2], strict=True)
        results = [[evaluate(library, atoms) for atoms in ase.io.read(frames, ":")] for library, frames in jobs]
    json.dump(results, sys.stdout)
