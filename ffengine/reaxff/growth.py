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
from ffengine.reaxff.field import Field, any_copy
from ffengine.reaxff.networks import Networks

MESSAGE_LAYERS, ENERGY_LAYERS = [9, 1], [9, 1]  # the width, and how many hidden layers follow the first
ORDER_CUTOFF = 0.01  # in hundredths, as files have it; the published libraries' value
ANGLE_ORDER = HYDROGEN_BOND_ORDER = 1e-3
ROOM = 1.4  # bonds count in angles up to this many times their classical range
DEPTH = 2.0  # a bond's greatest energy per unit of order, over the largest of its classical De
# A pair without π bonds gets short-ranged ones, as inputs for the networks: (decay, power, share of the σ radius).
SPARE_CHANNELS, SPARE_DECAY = {"r_pi": ("p_bo3", "p_bo4", 0.8), "r_pipi": ("p_bo5", "p_bo6", 0.7)}, -0.3
# Published fields switch so steeply on the sums of bond orders that a fit could move the networks only in tiny steps.
GENTLE = {"p_val6": 3.0, "p_val9": 2.0, "p_ovun3": 5.0, "p_ovun4": 1.0, "p_ovun8": 2.0, "p_tor3": 2.0, "p_lp1": 4.0}
SAMPLES_PER_PAIR, ITERATIONS = 256, 150
_ENERGY_PER_ORDER = 5.0  # eV; an error of this size counts as much as one of a whole bond order
_DECAY = 1e-6
_OFFERS = 12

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
    symbols = field.layout.symbols
    rows: dict[str, dict[Key, Row]] = {}
    for name, table in model.current_tables().items():
        if name not in nn_parameters.NAMES:
            continue
        rows[name] = {}
        for key, values in zip(table.keys, table.values.tolist(), strict=True):
            if {*key} <= {*symbols, "*"} and not (name == "angles" and key[::-1] in rows[name]):
                rows[name].setdefault(key, dict(zip(table.columns, values, strict=True)))
    rows["general"][()] |= GENTLE | {"bond_order_cutoff": ORDER_CUTOFF}
    rows["thresholds"] = {(): {"angle_order": ANGLE_ORDER, "hydrogen_bond_order": HYDROGEN_BOND_ORDER}}
    rows["offsets"] = {(symbol,): rows["offsets"].get((symbol,), {"energy": 0.0}) for symbol in symbols}
    rows["angles"] = {key: row for key, row in rows["angles"].items() if key[1] != "H"}
    rows["off_diagonal"] = {}
    for (a, b), bond in rows["bonds"].items():
        pair = _adapt_bond(bond, field, symbols.index(a) * len(symbols) + symbols.index(b))
        if a == b:
            rows["atoms"][a,] |= pair
        else:
            rows["off_diagonal"][a, b] = pair
    for atom in rows["atoms"].values():
        atom["p_lp2"] = 0.0  # its switch is nearly a step
        atom["gamma_w"] = atom["gamma_w"] if field.van_der_waals.shielded else 100.0
        atom["valency_boc"] = atom["valency_angle" if atom["mass"] < conventions.LIGHT_MASS else "valency_boc"]
    return rows


def _adapt_bond(bond: Row, field: Field, kind: int) -> Row:
    """Prepare a bond's row for the networks, and return the radii and van der Waals values of its pair."""
    pair = {column: float(any_copy(field.mixed[column])[kind]) for column in nn_parameters.NAMES["off_diagonal"]}
    for radius, (decay, power, share) in SPARE_CHANNELS.items():
        if not any_copy(field.bond_order_columns[radius.replace("r_", "height_")])[kind]:
            pair[radius] = share * pair["r_sigma"]
            bond |= {decay: SPARE_DECAY, power: bond["p_bo2"]}
    depth = DEPTH * max(bond["de_sigma"], bond["de_pi"], bond["de_pipi"], 0.1)
    bond |= {"de_sigma": depth, "p_ovun1": bond["p_ovun1"] * bond["de_sigma"] / depth}
    return pair


def _document(rows: dict[str, dict[Key, Row]], field: Field) -> dict[str, Any]:
    """Everything that I-ReaxFF looks for, with random weights."""
    p = {"swa": 0.0, "swb": nn_parameters.TAPER_RADIUS, "lp3": 75.0}
    p |= dict.fromkeys(["kc2", "trip1", "trip2", "trip3", "trip4"], 0.0)
    for table, keyed in rows.items():
        for key, values in keyed.items():
            p |= nn_parameters.row_members(table, key, values, {})
    p |= {f"hbond_{symbol}": atom["hbond_role"] for (symbol,), atom in rows["atoms"].items()}
    rng = np.random.default_rng(0)
    weights: dict[str, Any] = {}
    for shape, keys in zip(_shapes(), (rows["atoms"], rows["bonds"]), strict=True):
        for key in keys:
            weights |= nn_networks.row_members(shape, key, rng.normal(0, 0.7, sum(shape.sizes)))
    pairs = ["-".join(pair) for pair in itertools.product(field.layout.symbols, repeat=2)]
    reach = np.minimum(ROOM * field.bond_ranges, conventions.BOND_RANGE).round(2).ravel().tolist()
    cutoffs = dict(zip(pairs, reach, strict=True)) | {"others": max(reach)}
    radii = any_copy(field.bond_order_columns["log_r_sigma"].exp()).round(2).tolist()
    return {
        "BOFunction": 0, "EnergyFunction": 3, "MessageFunction": 1, "VdwFunction": 0, "messages": 1,
        "bo_layer": None, "be_layer": ENERGY_LAYERS, "mf_layer": MESSAGE_LAYERS, "vdw_layer": None, "MolEnergy": {},
        "rEquilibrium": dict(zip(pairs, radii, strict=True)) | {"others": max(radii)},
        "rcut": dict.fromkeys(cutoffs, conventions.BOND_RANGE), "rcutBond": cutoffs, "p": p, "m": weights,
    }  # fmt: skip


def _shapes() -> list[nn_networks.Shape]:
    return [nn_networks.Shape.of("fm", MESSAGE_LAYERS, 7, 3, False), nn_networks.Shape.of("fe", ENERGY_LAYERS, 3, 1)]


def _imitate(library: NetworkLibrary, field: Field) -> dict[str, Any]:
    """Fit the networks to the field's orders and energies of single bonds, whose atoms have a range of other bonds."""
    kind_of = {symbol: kind for kind, symbol in enumerate(field.layout.symbols)}
    keys = library.tables["bonds"].keys
    pairs = np.repeat(np.arange(len(keys)), SAMPLES_PER_PAIR)
    ends = np.array([[kind_of[symbol] for symbol in key] for key in keys])[pairs].T
    parts, others, orders, energies = _samples(field, ends)
    depths = torch.tensor(library.tables["bonds"].column("de_sigma")[pairs])
    weights = {name: torch.tensor(library.tables[name].values, requires_grad=True) for name in library.shapes}
    rows = {"message_network": ends.ravel(), "bond_energy_network": pairs}

    def loss() -> Tensor:
        message, energy = (partial(Networks(weights[name], library.shapes[name]), rows=rows[name]) for name in rows)
        imitated = nn_terms.pass_message(parts, others, message)
        energy_errors = (nn_terms.neural_bond_energy(imitated, depths, energy, 3) - energies) / _ENERGY_PER_ORDER
        misfit = ((imitated - orders).square().sum() + energy_errors.square().sum()) / SAMPLES_PER_PAIR
        return misfit + _DECAY * sum(values.square().sum() for values in weights.values())

    _minimise(loss, list(weights.values()))
    return {name: replace(library.tables[name], values=values.numpy(force=True)) for name, values in weights.items()}


def _samples(field: Field, ends: np.ndarray) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For bonds between these kinds: the networks' inputs (uncorrected orders, and their sums over each end's other
    bonds), and the field's corrected orders and energies."""
    rng, count = np.random.default_rng(1), ends.shape[1]
    pair_kinds = torch.tensor(ends[0] * field.n_kinds + ends[1])
    p, atom = field.bond_orders.take(pair_kinds), field.atoms.take(torch.tensor(ends.ravel()))
    stretch = torch.tensor(0.6 + 1.3 * rng.beta(1.5, 2.5, count))
    parts = bond_orders.cut_off(bond_orders.uncorrected_orders(p.log_r_sigma.exp() * stretch, p), p)
    inputs = parts.clone()
    for place, (*_, share) in enumerate(SPARE_CHANNELS.values(), start=1):
        spare = (SPARE_DECAY * (stretch / share) ** p.p_bo2).exp()
        inputs[place] += spare * ((p.height_pi, p.height_pipi)[place - 1] == 0)

    order = parts.sum(0).repeat(2).numpy()  # of each end's bond
    fullness = rng.uniform(0, 3, 2 * count).clip(max=1)  # most atoms are saturated
    room = (atom.valency.numpy() - order).clip(0) * fullness + rng.exponential(0.3, 2 * count)
    neighbours, taken = _fill(ends.ravel(), order, room, rng)
    others = (inputs[:, neighbours % count] * torch.tensor(taken)).sum(1).view(3, 2, count)
    totals, bonded = torch.tensor(order + (order[neighbours] * taken).sum(0)), torch.arange(2 * count).view(2, count)
    orders = bond_orders.corrected_orders(parts, bonded, p, atom, totals)
    energies = bond_terms.bond_energy(bond_orders.Bonds(bonded, atom.valency, *orders), field.bonds.take(pair_kinds))
    return inputs, others, orders[1:], energies


def _fill(
    kinds: np.ndarray, order: np.ndarray, room: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Offer each end the bonds of other ends of its kind, [offers, ends], and say which of them fit into its room."""
    offers = np.empty((_OFFERS, len(kinds)), int)
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        offers[:, alike] = rng.choice(alike, (_OFFERS, len(alike)))
    taken = np.empty(offers.shape, bool)
    for turn, offered in enumerate(order[offers]):
        taken[turn] = offered <= room
        room = room - offered * taken[turn]
    return offers, taken


def _minimise(loss: Callable[[], Tensor], weights: list[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(weights, max_iter=ITERATIONS, history_size=30, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(step)
