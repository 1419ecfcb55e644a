"""Drives the upstream codes. It runs in their own environments.

As a program it reads a pickled list of (function name, arguments) and writes the list of results.
"""

import importlib.metadata
import pickle
import sys
import typing
import warnings
from types import SimpleNamespace

import ase
import numpy as np
import torch
from ase.neighborlist import neighbor_list
from ase.stress import full_3x3_to_voigt_6_stress
from ase.units import Hartree

warnings.simplefilter("ignore")
torch.serialization.add_safe_globals([slice])  # for e3nn 0.4.4


def build(name, hyper, dtype="float64", weights=None):
    """An upstream model with seeded random weights, or with these, loaded strictly."""
    torch.set_default_dtype(getattr(torch, dtype))
    torch.manual_seed(0)
    model = BUILDERS[name](dict(hyper), dtype)
    if weights is not None:
        model.load_state_dict({key: torch.as_tensor(value) for key, value in weights.items()}, strict=True)
    return model.eval()


def _mace(hyper, dtype):
    from e3nn import o3
    from mace import modules

    for key in ("hidden_irreps", "MLP_irreps", "edge_irreps"):
        if hyper.get(key):
            hyper[key] = o3.Irreps(hyper[key])
    for key in ("interaction_cls", "interaction_cls_first"):
        hyper[key] = getattr(modules, hyper[key])
    hyper["gate"] = {"silu": torch.nn.functional.silu, "tanh": torch.tanh, None: None}[hyper["gate"]]
    hyper["atomic_energies"] = np.array(hyper["atomic_energies"])
    return (modules.ScaleShiftMACE if "atomic_inter_scale" in hyper else modules.MACE)(**hyper)


def _nequip(hyper, dtype, allegro=False):
    from nequip.utils.global_state import set_global_state

    set_global_state()
    from allegro.model import AllegroModel
    from nequip.model import FullNequIPGNNModel, NequIPGNNModel

    builder = AllegroModel if allegro else FullNequIPGNNModel if "irreps_edge_sh" in hyper else NequIPGNNModel
    return builder(**{"seed": 1, **hyper, "model_dtype": dtype})


def _older_nequip(hyper, dtype):
    from nequip.model import model_from_config
    from nequip.utils import Config

    builders = ["SimpleIrrepsConfig", "EnergyModel", "PerSpeciesRescale", "StressForceOutput", "RescaleEnergyEtc"]
    config = {"model_builders": builders, "default_dtype": "float64", "model_dtype": dtype, **hyper}
    return model_from_config(Config.from_dict(config), initialize=True)


def _ani(hyper, dtype):
    from torchani import neurochem
    from torchani.aev import ANIAngular, ANIRadial
    from torchani.arch import ANI, Assembler

    if folder := hyper.get("folder"):
        computer, symbols = neurochem.load_aev_computer_and_symbols(next(folder.glob("*.params")))
        networks = neurochem.load_ensemble(symbols, folder / "train", len(list(folder.glob("train*"))))
        return ANI(symbols, computer, networks, neurochem.load_sae(folder / "sae_linfit.dat")).to(getattr(torch, dtype))
    assembler = Assembler()
    assembler.set_symbols(hyper["symbols"])
    assembler.set_global_cutoff_fn(hyper["cutoff_fn"])
    radial = ANIRadial(*(hyper[f"radial_{key}"] for key in ("eta", "shifts", "cutoff")))
    keys = ("angular_eta", "zeta", "angular_shifts", "sections", "angular_cutoff")
    assembler.set_aev_computer(radial=radial, angular=ANIAngular(*(hyper[key] for key in keys)))
    dims = {symbol: tuple(widths) for symbol, widths in hyper["hidden"].items()}
    sizes = {"dims": dims, "activation": hyper["activation"], "bias": hyper["bias"]}
    assembler.set_atomic_networks(ctor="build", kwargs=sizes)
    assembler.set_self_energies({symbol: -0.5 - place for place, symbol in enumerate(hyper["symbols"])})
    return assembler.assemble(hyper["members"]).to(getattr(torch, dtype))


def _schnet(hyper, dtype):
    torch.utils.data.dataloader.T_co = typing.TypeVar("T_co")  # which torch has since removed
    from schnetpack import atomistic, model, nn, representation, transform

    cutoff, width = hyper["cutoff"], hyper["n_atom_basis"]
    torch.set_default_dtype(torch.float32)  # its basis cannot be made in float64, so the constants are made again
    basis = nn.GaussianRBF(hyper["n_rbf"], cutoff)
    torch.set_default_dtype(getattr(torch, dtype))
    basis.offsets = torch.linspace(0, cutoff, hyper["n_rbf"])
    basis.widths = torch.full_like(basis.offsets, basis.offsets[1])
    network = representation.SchNet(width, hyper["n_interactions"], basis, nn.CosineCutoff(cutoff), hyper["n_filters"])
    activation = nn.shifted_softplus if hyper["output_activation"] == "ssp" else torch.nn.functional.silu
    offsets = transform.AddOffsets("energy", add_mean=True, add_atomrefs=True)
    offsets.atomref.normal_(), offsets.mean.normal_()
    return model.NeuralNetworkPotential(
        network,
        [atomistic.Strain(), atomistic.PairwiseDistances()],
        [atomistic.Atomwise(width, activation=activation, output_key="energy"), atomistic.Forces(calc_stress=True)],
        [offsets],
    ).to(getattr(torch, dtype))


BUILDERS = {
    "schnet": _schnet,
    "mace": _mace,
    "nequip": _nequip,
    "allegro": lambda hyper, dtype: _nequip(hyper, dtype, allegro=True),
    "nequip-0.6": _older_nequip,
    "ani": _ani,
}


def graph_inputs(name, hyper, frames, head=0):
    """The batch that mace-torch, nequip or schnetpack takes."""
    if name == "schnet":
        data = graph_inputs("mace", {"atomic_numbers": list(range(100)), "r_max": hyper["cutoff"]}, frames)
        atoms = {"_atomic_numbers": data["node_attrs"].argmax(1), "_positions": data["positions"]}
        pairs = {"_idx_i": data["edge_index"][0], "_idx_j": data["edge_index"][1], "_offsets": data["shifts"]}
        return (
            atoms
            | pairs
            | {"_idx_m": data["batch"], "_n_atoms": data["ptr"].diff(), "_cell": data["cell"].view(-1, 3, 3)}
        )
    known = hyper.get("atomic_numbers") or [ase.data.atomic_numbers[symbol] for symbol in hyper["type_names"]]
    starts = np.cumsum([0, *map(len, frames)])
    edges = [neighbor_list("ijS", atoms, hyper["r_max"]) for atoms in frames]
    dtype = torch.get_default_dtype() if name == "mace" else torch.float64
    species = torch.tensor([known.index(number) for atoms in frames for number in atoms.numbers])
    positions, cells, unit_shifts, shifts = (
        torch.tensor(np.concatenate(parts), dtype=dtype)
        for parts in zip(
            *((x.positions, x.cell[None], s, s @ x.cell) for x, (*_, s) in zip(frames, edges, strict=True)), strict=True
        )
    )
    data = {
        "edge_index": torch.tensor(np.hstack([np.array(e[:2]) + k for e, k in zip(edges, starts, strict=False)])),
        "batch": torch.tensor(np.repeat(np.arange(len(frames)), np.diff(starts))),
        "ptr": torch.tensor(starts),
    }
    if name == "mace":
        attributes, heads = torch.eye(len(known))[species], torch.full((len(frames),), head)
        geometry = {"positions": positions, "cell": cells.view(-1, 3), "unit_shifts": unit_shifts, "shifts": shifts}
        return data | geometry | {"node_attrs": attributes, "head": heads}
    data |= {"pos": positions, "cell": cells, "edge_cell_shift": unit_shifts, "atom_types": species[:, None]}
    if name == "nequip-0.6":
        return data
    del data["ptr"]
    return data | {"num_atoms": torch.tensor(np.diff(starts)), "atom_types": species}


def ani_energy(model, atoms, strain=None):
    """In eV, with the positions that it is a function of."""
    dtype = next(model.parameters()).dtype
    positions = torch.tensor(atoms.positions, dtype=dtype, requires_grad=True)
    moved, cell = positions, torch.tensor(atoms.cell.array, dtype=dtype)
    if strain is not None:
        moved, cell = moved + moved @ strain, cell + cell @ strain
    box = {"cell": cell, "pbc": torch.tensor(atoms.pbc)} if atoms.pbc.any() else {}
    return Hartree * model((torch.tensor(atoms.numbers)[None], moved[None]), **box).energies.sum(), positions


def predict(name, hyper, model, frames, head=0):
    """Energies, forces, and the stress of those frames that have a volume."""
    if name == "ani":
        rows = []
        for atoms in frames:
            strain = torch.zeros(3, 3, requires_grad=True)
            energy, positions = ani_energy(model, atoms, strain)
            gradient, virial = torch.autograd.grad(energy, (positions, strain))
            rows.append((energy[None], -gradient, virial[None] / (atoms.cell.volume or 1)))
        energy, forces, stress = map(torch.cat, zip(*rows, strict=True))
    elif name in ("mace", "schnet"):
        out = model(graph_inputs(name, hyper, frames, head), **{"compute_stress": True} if name == "mace" else {})
        energy, forces, stress = out["energy"], out["forces"], out["stress"]
    else:
        out = model(graph_inputs(name, hyper, frames))
        energy, forces, stress = out["total_energy"].flatten(), out["forces"], out["stress"]
    stress = stress.detach().numpy()[[atoms.cell.volume > 0 for atoms in frames]]
    return {
        "energy": energy.detach().numpy(),
        "forces": forces.detach().numpy(),
        "stress": full_3x3_to_voigt_6_stress(stress),
    }


def evaluate(name, hyper, frames, weights=None, head=0, save=None, dtype="float64"):
    """A model's predictions and its state dict. ``save`` is a path for the pickled module, or ANI's state dict."""
    model = build(name, hyper, dtype, weights)
    if save:
        torch.save(model.state_dict() if name == "ani" else model, save)
    state = {key: value.numpy().copy() for key, value in model.state_dict().items()}
    torch.set_default_dtype(torch.float64)
    return predict(name, hyper, model.double(), frames, head) | {"weights": state}


def trajectory(name, hyper, weights, atoms, steps, timestep):
    """Positions along an NVE run with upstream's own ASE calculator."""
    from ase.md.verlet import VelocityVerlet

    model = build(name, hyper, weights=weights)
    if name == "mace":
        from mace.calculators import MACECalculator

        atoms.calc = MACECalculator(models=[model], default_dtype="float64", device="cpu")
    else:
        atoms.calc = model.ase()
    return np.array([atoms.get_positions() for _ in VelocityVerlet(atoms, timestep).irun(steps)])


def converted_live(hyper, frames, checkout):
    """What ffengine makes of a loaded mace-torch module, and what that module predicts."""
    sys.path.append(checkout)
    import xnn_ml

    module = build("mace", hyper)
    forces = xnn_ml.MACE.from_foundation(module).evaluate(frames)["forces"].numpy()
    return forces, predict("mace", hyper, module, frames)["forces"]


def older_torchani(folder, save):
    """Save the state dict that torchani 2.2.4 makes of a NeuroChem folder."""
    # It looks up its own version through two packages that the standard library has since replaced.
    sys.modules["importlib_metadata"] = importlib.metadata
    sys.modules["pkg_resources"] = SimpleNamespace(
        get_distribution=importlib.metadata.distribution, DistributionNotFound=KeyError
    )
    from torchani import AEVComputer, SpeciesConverter, models, neurochem

    torch.set_default_dtype(torch.float32)
    constants = neurochem.Constants(next(folder.glob("*.params")))
    shifter, energies = neurochem.load_sae(folder / "sae_linfit.dat", return_dict=True)
    networks = neurochem.load_model_ensemble(constants.species, str(folder / "train"), 8)
    parts = SpeciesConverter(constants.species), AEVComputer(**constants), networks, shifter
    model = models.BuiltinEnsemble(*parts, constants.species_to_tensor, constants, energies, True)
    torch.save(model.state_dict(), save)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as requests, open(sys.argv[2], "wb") as results:  # noqa: PTH123
        pickle.dump([globals()[function](**arguments) for function, arguments in pickle.load(requests)], results)
