"""Grow a ReaxFF-nn library from a classical field.

The classical parameters carry over, under I-ReaxFF's conventions. The networks start as imitations of the field's own
bond-order correction and bond energy, so that a fit begins near the field and falls back on it where data is absent.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers
from torch import Tensor

from ffengine.core.table_potential import TablePotential
from ffengine.parsers import nn_networks, nn_parameters
from ffengine.parsers.errors import FFEngineWarning
from ffengine.parsers.model import Key
from ffengine.parsers.nn_library import NetworkLibrary
from ffengine.parsers.reaxff import reaxff_requirements
from ffengine.reaxff import bond_orders, bond_terms, conventions, nn_terms
from ffengine.reaxff.field import Field, any_copy, mix
from ffengine.reaxff.networks import Blocks, Networks

MESSAGE_LAYERS, ENERGY_LAYERS = [9, 1], [9, 1]  # the width, and how many hidden layers follow the first
ORDER_CUTOFF = 0.01  # in hundredths, as files have it; the published libraries' value
ANGLE_ORDER = HYDROGEN_BOND_ORDER = 1e-3
ROOM = 1.4  # how much further than now a fit may make bonds reach
DEPTH = 2.0  # a bond's greatest energy per unit of order, over the largest of its classical De
SAMPLES_PER_PAIR, ITERATIONS = 256, 150
_ENERGY_PER_ORDER = 5.0  # eV; an error of this size counts as much as one of a whole bond order
_DECAY = 1e-6

Row = dict[str, float]


def grow(model: TablePotential, field_for: Callable[[list[int]], Field]) -> NetworkLibrary:
    """``model`` is the classical field, and ``field_for`` gives its coefficients for some atomic numbers."""
    library = model.library
    field = field_for(
        [atomic_numbers[symbol] for (symbol,) in model.loaded["atoms"].keys if atomic_numbers.get(symbol)]
    )
    needs, form = reaxff_requirements(library), field.van_der_waals
    features = {
        "ACKS2 (charges become QEq's)": needs.charges == "acks2",
        "low-gradient dispersion": form.low_gradient,
        "the inner wall": form.inner_wall,
    }
    if lost := [name for name, used in features.items() if used]:
        message = (
            f"ReaxFF-nn cannot state all of {library.name}, and leaves out {' and '.join(lost)}. Fit it before use."
        )
        warnings.warn(message, FFEngineWarning, stacklevel=2)
    rows = _rows(model, field)
    for atom in rows["atoms"].values() if needs.charges == "none" else ():
        atom |= {"chi": 0.0, "eta": 10.0, "gamma": 0.7}  # equal electronegativities move no charge
    start = NetworkLibrary(_document(rows, field), f"{library.name}-nn")
    with torch.inference_mode(False), torch.enable_grad():
        return start.with_tables(_imitate(start, field), f"Grown with ffengine from {library.name}.")


def _rows(model: TablePotential, field: Field) -> dict[str, dict[Key, Row]]:
    """The rows of the real elements, with every pair's mixed values spelt out."""
    symbols, layout, rows = field.layout.symbols, field.layout, {}
    for name, table in model.current_tables().items():
        if name not in nn_parameters.NAMES:
            continue
        rows[name] = {}
        for key, values in zip(table.keys, table.values.tolist(), strict=True):
            if {*key} <= {*symbols, "*"} and not (name == "angles" and key[::-1] in rows[name]):
                rows[name].setdefault(key, dict(zip(table.columns, values, strict=True)))
    rows["general"][()]["bond_order_cutoff"] = ORDER_CUTOFF
    rows["thresholds"] = {(): {"angle_order": ANGLE_ORDER, "hydrogen_bond_order": HYDROGEN_BOND_ORDER}}
    rows["offsets"] = {(symbol,): rows["offsets"].get((symbol,), {"energy": 0.0}) for symbol in symbols}
    rows["angles"] = {key: row for key, row in rows["angles"].items() if key[1] != "H"}
    mixed = mix(model.columns("atoms", layout.atoms), model.columns("off_diagonal", layout.off_diagonal.ravel()))
    rows["off_diagonal"] = {}
    for (a, b), bond in rows["bonds"].items():
        kind = symbols.index(a) * len(symbols) + symbols.index(b)
        pair = {column: float(any_copy(mixed[column])[kind]) for column in nn_parameters.NAMES["off_diagonal"]}
        for radius in ("r_pi", "r_pipi"):
            pair[radius] = pair[radius] if min(rows["atoms"][a,][radius], rows["atoms"][b,][radius]) > 0 else -1.0
        if a == b:
            rows["atoms"][a,] |= pair
        else:
            rows["off_diagonal"][a, b] = pair
        depth = DEPTH * max(bond["de_sigma"], bond["de_pi"], bond["de_pipi"], 0.1)
        bond |= {"de_sigma": depth, "p_ovun1": bond["p_ovun1"] * bond["de_sigma"] / depth}
    for atom in rows["atoms"].values():
        atom["gamma_w"] = atom["gamma_w"] if field.van_der_waals.shielded else 100.0
        atom["valency_boc"] = atom["valency_angle" if atom["mass"] < conventions.LIGHT_MASS else "valency_boc"]
    return rows


def _document(rows: dict[str, dict[Key, Row]], field: Field) -> dict[str, Any]:
    """Everything that I-ReaxFF looks for, with random weights."""
    p = {"swa": 0.0, "swb": nn_parameters.TAPER_RADIUS, "lp3": 75.0}
    p |= dict.fromkeys(["kc2", "trip1", "trip2", "trip3", "trip4"], 0.0)
    for table, keyed in rows.items():
        for key, values in keyed.items():
            p |= nn_parameters.row_members(table, key, values, {})
    p |= {f"hbond_{symbol}": atom["hbond_role"] for (symbol,), atom in rows["atoms"].items()}
    rng, weights = np.random.default_rng(0), {}
    for shape, keys in zip(_shapes(), (rows["atoms"], rows["bonds"]), strict=True):
        for key in keys:
            weights |= nn_networks.row_members(shape, key, rng.normal(0, 0.7, sum(shape.sizes)))
    pairs = ["-".join(pair) for pair in itertools.product(field.layout.symbols, repeat=2)]
    reach = np.minimum(ROOM * field.bond_ranges, conventions.BOND_RANGE).round(2).ravel().tolist()
    cutoffs = dict(zip(pairs, reach, strict=True)) | {"others": max(reach)}
    radii = any_copy(field.bond_order_columns["log_r_sigma"].exp()).round(2).tolist()
    return {
        "BOFunction": 0, "EnergyFunction": 3, "MessageFunction": 3, "VdwFunction": 0, "messages": 1,
        "bo_layer": None, "be_layer": ENERGY_LAYERS, "mf_layer": MESSAGE_LAYERS, "vdw_layer": None, "MolEnergy": {},
        "rEquilibrium": dict(zip(pairs, radii, strict=True)) | {"others": max(radii)},
        "rcut": cutoffs, "rcutBond": dict(cutoffs), "p": p, "m": weights,
    }  # fmt: skip


def _shapes() -> list[nn_networks.Shape]:
    return [nn_networks.Shape.of("fm", MESSAGE_LAYERS, 3, 3, False), nn_networks.Shape.of("fe", ENERGY_LAYERS, 3, 1)]


def _imitate(library: NetworkLibrary, field: Field) -> dict[str, Any]:
    """Fit the networks to the field's orders and energies of single bonds, whose atoms have a range of other bonds."""
    kind_of = {symbol: kind for kind, symbol in enumerate(field.layout.symbols)}
    keys = library.tables["bonds"].keys
    pairs = np.repeat(np.arange(len(keys)), SAMPLES_PER_PAIR)
    ends = np.array([[kind_of[symbol] for symbol in key] for key in keys])[pairs].T
    parts, others, orders, energies = _samples(field, ends)
    depths = torch.tensor(library.tables["bonds"].column("de_sigma")[pairs])
    weights = {name: torch.tensor(library.tables[name].values, requires_grad=True) for name in library.shapes}
    blocks = {"message_network": Blocks(ends.ravel(), depths), "bond_energy_network": Blocks(pairs, depths)}

    def loss() -> Tensor:
        message, energy = (
            partial(Networks(weights[name][None], library.shapes[name]), blocks=blocks[name]) for name in blocks
        )
        imitated = nn_terms.pass_message(parts, others, message)
        energy_errors = (nn_terms.neural_bond_energy(imitated, depths, energy, 3) - energies) / _ENERGY_PER_ORDER
        misfit = ((imitated - orders).square().sum() + energy_errors.square().sum()) / SAMPLES_PER_PAIR
        return misfit + _DECAY * sum(values.square().sum() for values in weights.values())

    _minimise(loss, list(weights.values()))
    return {name: replace(library.tables[name], values=values.numpy(force=True)) for name, values in weights.items()}


def _samples(field: Field, ends: np.ndarray) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For bonds between these kinds: uncorrected orders, each end's other orders, corrected orders and energies."""
    rng, count = np.random.default_rng(1), ends.shape[1]
    pair_kinds = torch.tensor(ends[0] * field.n_kinds + ends[1])
    p, atom = field.bond_orders.take(pair_kinds), field.atoms.take(torch.tensor(ends.ravel()))
    distances = p.log_r_sigma.exp() * torch.tensor(0.6 + 1.3 * rng.beta(1.5, 2.5, count))
    parts = bond_orders.cut_off(bond_orders.uncorrected_orders(distances, p), p)
    vacancy = (atom.valency.view(2, count) - parts.sum(0)).relu()
    others = vacancy * torch.tensor(rng.uniform(0, 2, (2, count))).clamp(max=1) + torch.tensor(
        rng.exponential(0.3, (2, count))
    )
    bonded = torch.arange(2 * count).view(2, count)
    orders = bond_orders.corrected_orders(parts, bonded, p, atom, (others + parts.sum(0)).flatten())
    energies = bond_terms.bond_energy(bond_orders.Bonds(bonded, atom.valency, *orders), field.bonds.take(pair_kinds))
    return parts, others[None], orders[1:], energies


def _minimise(loss: Callable[[], Tensor], weights: list[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(weights, max_iter=ITERATIONS, history_size=30, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(step)
