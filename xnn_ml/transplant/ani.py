"""The layout of torchani. Its state dicts hold all but the cutoffs and the activation."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from ase.units import Hartree
from torch import Tensor

from ffengine.parsers.errors import FFEngineError
from xnn_ml.models.ani import ANI
from xnn_ml.potential import float64
from xnn_ml.transplant.layout import Layout, need, settings_among

AEV, NETWORKS = "potentials.nnp.aev_computer.", "potentials.nnp.neural_networks."
SELF_ENERGIES = "energy_shifter.self_energies"
# Our setting, and its names in torchani's current and older releases. The older are NeuroChem's.
CONSTANTS = {
    "radial_eta": ("radial.eta", "EtaR"),
    "radial_shifts": ("radial.shifts", "ShfR"),
    "angular_eta": ("angular.eta", "EtaA"),
    "zeta": ("angular.zeta", "Zeta"),
    "angular_shifts": ("angular.shifts", "ShfA"),
    "sections": ("angular.sections", "ShfZ"),
}
_SYNONYMS = {"Rcr": "radial_cutoff", "Rca": "angular_cutoff", "symbols": "elements", "species": "elements"}
_IGNORED = [*itertools.chain(*CONSTANTS.values()), "angular_zeta", "num_species", "self_energies", "ensemble_size"]
_LAYER = re.compile(re.escape(NETWORKS) + r"(?:members\.(\d+)\.)?atomics\.(\w+)\.(?:layers\.(\d+)|final_layer)\.(\w+)")
_OLDER_LAYER = re.compile(re.escape(NETWORKS) + r"(\d+\.)?([A-Z][a-z]?)\.(\d+)\.(weight|bias)")


def layer_name(member: int | None, symbol: str, layer: int, n_layers: int) -> str:
    place = "final_layer" if layer == n_layers - 1 else f"layers.{layer}"
    return f"{NETWORKS}{'' if member is None else f'members.{member}.'}atomics.{symbol}.{place}"


class ANILayout(Layout):
    inert = r"\.default_(cell|shifts)$"

    def usual_names(self, names: Collection[str]) -> dict[str, str]:
        usual = {name: re.sub(r"^(?=aev_computer|neural_networks)", "potentials.nnp.", name) for name in names}
        older = {name: match for name in names if (match := _OLDER_LAYER.fullmatch(usual[name]))}
        for name, match in older.items():  # numbered as in a Sequential with activations
            n_layers = max(int(other[3]) for other in older.values() if other[2] == match[2]) // 2 + 1
            member = None if match[1] is None else int(match[1][:-1])
            usual[name] = f"{layer_name(member, match[2], int(match[3]) // 2, n_layers)}.{match[4]}"
        current = {last: AEV + name for name, last in CONSTANTS.values()}
        for name in names:
            if usual[name].startswith(AEV):
                usual[name] = current.get(name.rpartition(".")[2], usual[name].replace("_terms.", "."))
        if not any(".members.1." in name for name in usual.values()):  # an ensemble of one is that one
            return {name: other.replace(".members.0.", ".") for name, other in usual.items()}
        return usual

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> ANI:
        layers = [match for name in weights if (match := _LAYER.fullmatch(name))]
        if not layers:
            raise FFEngineError(
                "the weights have no tensors of atomic networks; give the state dict of a torchani model"
            )
        hidden: dict[str, dict[int, int]] = {match[2]: {} for match in layers}
        for match in (match for match in layers if match[3] and weights[match[0]].dim()):
            hidden[match[2]].setdefault(int(match[3]), len(weights[match[0]]))
        has_bias = any(match[4] == "bias" for match in layers)
        found = {
            "elements": _elements(weights) or list(hidden),
            "hidden": {symbol: [widths[layer] for layer in sorted(widths)] for symbol, widths in hidden.items()},
            "members": max(int(match[1] or 0) for match in layers) + 1,
            "bias": has_bias,
            "activation": "celu" if has_bias else "gelu",  # as in the published models
        }
        constants = {key: need(weights, AEV + names[0]).flatten().tolist() for key, names in CONSTANTS.items()}
        constants = {key: x[0] if len(x) == 1 and not key.endswith("s") else x for key, x in constants.items()}
        hyper = {_SYNONYMS.get(key, key): value for key, value in hyper.items()}
        if isinstance(hyper.get("activation"), str):
            hyper["activation"] = hyper["activation"].lower().removeprefix("tight")
        cutoffs = {f"{part}_cutoff": _cutoff(constants[f"{part}_shifts"]) for part in ("radial", "angular")}
        return ANI(**settings_among(found | cutoffs | hyper | constants, ANI, cutoffs, _IGNORED))

    def views(self, model: ANI) -> dict[str, Tensor]:
        views, n_members = {}, model.config.members
        for (name, value), member in itertools.product(model.named_parameters(), range(n_members)):
            _, species, kind, layer = name.split(".")
            symbol = model.elements[int(species)]
            name = layer_name(
                member if n_members > 1 else None, symbol, int(layer), len(model.config.hidden_of(symbol)) + 1
            )
            view = value.detach()[:, member]
            views[f"{name}.weight" if kind == "weights" else f"{name}.bias"] = view.T if kind == "weights" else view[0]
        return views

    def stated(self, model: ANI) -> dict[str, Tensor]:
        n_species = len(model.numbers)
        pair_index = np.zeros((n_species, n_species), np.int64)
        pair_index[np.triu_indices(n_species)] = np.arange(n_species * (n_species + 1) // 2)
        size = len(model.upstream_constants.get("species_converter.conv_tensor", range(120)))
        converter = torch.full((max(size, max(model.numbers) + 1),), -1)
        converter[model.numbers] = torch.arange(n_species)
        return {
            "atomic_numbers": torch.tensor(model.numbers),
            SELF_ENERGIES: model.offsets[model.numbers] / Hartree,
            "species_converter.conv_tensor": converter,
            f"{AEV}triu_index": torch.from_numpy(np.maximum(pair_index, pair_index.T)),
            **{AEV + names[0]: float64(getattr(model.config, key)).flatten() for key, names in CONSTANTS.items()},
        }

    def absorb(self, model: ANI, weights: Mapping[str, Tensor]) -> None:
        model.offsets[model.numbers] = Hartree * need(weights, SELF_ENERGIES, len(model.numbers)).flatten()

    def hyper(self, model: ANI) -> dict[str, Any]:
        hidden = {symbol: model.config.hidden_of(symbol) for symbol in model.elements}
        return model.config.model_dump(mode="json", exclude={"elements"}) | {
            "symbols": model.elements,
            "hidden": hidden,
        }


def _elements(weights: Mapping[str, Tensor]) -> list[Any]:
    if "atomic_numbers" in weights:
        return weights["atomic_numbers"].flatten().tolist()
    species = weights.get("species_converter.conv_tensor", torch.zeros(0)).flatten().tolist()
    return sorted((number for number, place in enumerate(species) if place >= 0), key=species.__getitem__)


def _cutoff(shifts: list[float]) -> float | None:
    """torchani spaces the shifts evenly up to the cutoff, which is left out."""
    steps = np.diff(shifts)
    return round(shifts[-1] + float(steps.mean()), 4) if len(steps) and np.ptp(steps) < 1e-5 else None
