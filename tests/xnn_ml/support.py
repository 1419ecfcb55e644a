"""Structures, small models, and calls to the upstream codes in the environments that .ci/neural-peers makes."""

import json
import os
import pickle
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

import xnn_ml
from tests.support import peer_program, shared

PEERS = Path(os.environ.get("FFENGINE_PEERS", "$FFENGINE_PEERS"))
ELEMENTS = ["H", "C", "N", "O"]
SMALL = {
    "MACE": {"r_max": 3.5, "hidden_irreps": "8x0e+8x1o", "radial_MLP": [16], "pair_repulsion": True},
    "NequIP": {"r_max": 3.5, "num_features": 8, "num_layers": 3, "radial_mlp_width": 16, "avg_num_neighbors": 3.0},
    "Allegro": {"r_max": 3.5, "num_scalar_features": 16, "num_tensor_features": 8},
    "ANI": {"hidden": [16, 8], "members": 2},
    "BAMBOO": {"dim": 16, "num_heads": 8, "num_rbf": 8, "rcut": 3.5},
    "CACE": {"cutoff": 3.5, "n_rbf": 4, "n_radial_basis": 2, "max_l": 2, "readout": {"n_hidden": [8]}},
    "PhysNet": {"F": 8, "K": 8, "sr_cut": 3.5, "lr_cut": 5.0, "num_blocks": 1, "s6": 1.0},
    "SchNet": {"cutoff": 3.5, "n_atom_basis": 8, "n_interactions": 2, "n_rbf": 6},
}


def small(name, elements=ELEMENTS, **changes):
    return getattr(xnn_ml, name)(elements, **SMALL[name] | changes)


def rattled(name, seed=0):
    atoms = molecule(name)
    atoms.rattle(0.05, seed=seed)
    return atoms


def crystal():
    """Triclinic, and shorter than the cutoffs, so that atoms meet their own images."""
    cell = [[3.3, 0.2, 0.0], [0.7, 3.9, 0.1], [-0.4, 0.5, 4.4]]
    positions = [[0.1, 0.0, 0.2], [1.1, 0.3, 0.1], [1.9, 1.9, 1.4], [0.2, 2.4, 3.0], [2.3, 1.2, 2.2], [0.9, 3.2, 3.3]]
    return Atoms("OHCNHH", positions, cell=cell, pbc=True)


def frames():
    """A molecule, a crystal, a lone atom, a close pair and a slab."""
    slab = crystal()
    slab.pbc = [True, True, False]
    slab.wrap()  # torchani wraps an oblique slab wrongly
    close = Atoms("CO", [[0, 0, 0], [0.5, 0.4, 0.3]])
    return [rattled("CH3CONH2"), crystal(), Atoms("N"), close, slab]


def labelled(count, seed=0):
    """Rattled molecules with the energies and forces of ASE's effective medium theory."""
    structures = [rattled(["H2O", "CH4", "NH3"][index % 3], seed + index) for index in range(count)]
    for atoms in structures:
        atoms.calc = EMT()
        atoms.calc = SinglePointCalculator(atoms, energy=atoms.get_potential_energy(), forces=atoms.get_forces())
    return structures


def python_of(environment):
    return peer_program(str(PEERS / environment / "bin" / "python"))


def upstream(environment, *requests):
    """The results of (function, arguments) pairs of upstream.py, run in one process."""
    python = python_of(environment)
    with tempfile.TemporaryDirectory() as folder:
        given, returned = Path(folder, "requests"), Path(folder, "results")
        given.write_bytes(pickle.dumps(requests))
        run = subprocess.run(
            [python, "-P", Path(__file__).with_name("upstream.py"), given, returned], capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr[-3000:]
        return pickle.loads(returned.read_bytes())


def golden(name, variant):
    """A variant's weights and hyper-parameters, and for each of its cases the structures and recorded tensors."""
    folder = shared(f"golden/{name}")
    entry, cases = json.loads((folder / "config.json").read_text())["variants"][variant], []
    with np.load(folder / entry["cases_file"]) as stored:
        for prefix in (f"{variant}/{case}/" for case in entry["cases"]):
            data = {key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)}
            structures = [
                Atoms(data["Z"][data["batch"] == k], data["pos"][data["batch"] == k], cell=cell, pbc=data["pbc"][k])
                for k, cell in enumerate(data["cell"])
            ]
            for atoms, charge in zip(structures, data.get("total_charge", ()), strict=False):
                atoms.info["total_charge"] = charge
            cases.append((structures, data))
    return dict(np.load(folder / entry["weights"])) if entry["weights"] else None, entry["hyper"], cases


def watched(model):
    """A dict that receives the arguments and the result of the latest call of each of the model's layers."""
    seen = {}
    for name, module in model.named_modules():
        module.register_forward_hook(lambda _, given, result, name=name: seen.update({name: (given, result)}))
    return seen


def as_arrays(weights):
    return {name: np.asarray(value) for name, value in weights.items()}


def deviation(actual, expected):
    """The largest difference, over the larger of 1 and the largest expected magnitude."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max(initial=0) / max(1.0, np.abs(expected).max(initial=0))


def deviations(model, structures, expected):
    """Of energies and forces, evaluated as one batch, and of the stress of the frames that have one."""
    out = model.evaluate(structures)
    out["stress"] = model.evaluate([atoms for atoms in structures if atoms.cell.volume], stress=True)["stress"]
    return {name: deviation(out[name], expected[name]) for name in ("energy", "forces", "stress")}
