"""What the layouts of nequip and nequip-allegro share."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import torch
from ase.data import atomic_numbers
from torch import Tensor

from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.constants import EMPTY
from xnn_ml.layers.mlp import MLP
from xnn_ml.models.nequip_family import ZBL_COULOMB, Family
from xnn_ml.potential import float64
from xnn_ml.transplant.layout import Layout, need, with_prefix

PREFIX = "model.func."
_SCALES, _SHIFTS = (f"{PREFIX}per_type_energy_scale_shift.{name}" for name in ("scales", "shifts"))
IGNORED = """_target_ seed model_dtype compile_mode do_derivatives type_names chemical_species chemical_symbols
    pair_potential bessel_trainable per_type_energy_scales per_type_energy_shifts per_type_energy_scales_trainable
    per_type_energy_shifts_trainable categorical_graph_field_embed""".split()  # noqa: SIM905


def common_settings(hyper: dict[str, Any]) -> dict[str, Any]:
    """The hyper-parameters with types as elements, and the pair potential as settings."""
    pair = hyper.get("pair_potential") or {}
    by_symbol = hyper.get("chemical_symbol_to_type") or {}
    symbols = hyper.get("chemical_species") or hyper.get("chemical_symbols") or pair.get("chemical_species")
    symbols = symbols or sorted(by_symbol, key=by_symbol.__getitem__) or hyper.get("type_names") or []
    if not symbols or not all(symbol in atomic_numbers for symbol in symbols):
        raise FFEngineError(f"the types {symbols} are not elements; give type_names, and chemical_species for them")
    symbol_of = dict(zip(hyper.get("type_names") or symbols, symbols, strict=False))

    def by_element(value: Any) -> Any:
        return (
            {symbol_of.get(key, key): by_element(x) for key, x in value.items()} if isinstance(value, dict) else value
        )

    settings = hyper | {key: by_element(hyper.get(key)) for key in ("avg_num_neighbors", "per_edge_type_cutoff")}
    if pair:
        if not str(pair.get("_target_", "ZBL")).endswith("ZBL"):
            raise FFEngineError(f"the pair potential {pair['_target_']} is not supported; ZBL is")
        settings |= {"zbl": pair.get("units", "metal"), "zbl_cutoff_p": pair.get("polynomial_cutoff_p", 6)}
    return settings | {"elements": symbols}


class FamilyLayout(Layout):
    first_module: ClassVar[str]
    inert = r"\._compiled_\w+\.|(^|\.)_empty$|\._rtoi$"
    float64_buffers = True

    def name(self, ours: str) -> str:
        return PREFIX + super().name(ours)

    def usual_names(self, names: Collection[str]) -> dict[str, str]:
        return with_prefix(names, self.first_module, PREFIX)

    def views(self, model: Family) -> dict[str, Tensor]:
        """Upstream counts activations among a perceptron's layers, and has other names in a linear one."""
        linear = [
            path for path, x in model.named_modules() if isinstance(x, MLP) and not x.activation and len(x.weights) > 1
        ]
        views = {}
        for name, value in model.state_dict().items():
            if match := re.fullmatch(r"(.*)\.weights\.(\d+)", name):
                last = f"weights.{match[2]}" if match[1] in linear else f"{2 * int(match[2])}.weight"
                name = f"{match[1]}.mlp.{last}"
            if name not in ("offsets", "scales"):
                views[self.name(name)] = value
        return views

    def constants(self, model: Family) -> dict[str, Tensor]:
        return super().constants(model) | {"model._empty": EMPTY}

    def stated(self, model: Family) -> dict[str, Tensor]:
        stated = {}
        for name, values, default in ((_SCALES, model.scales, 1), (_SHIFTS, model.offsets[model.numbers], 0)):
            size = model.upstream_constants.get(name, values).numel()  # upstream may hold one for all, or none
            short = (values == (values[0] if size else default)).all()
            stated[name] = values[: size if short else None, None]
        if model.config.zbl:
            stated[f"{PREFIX}pair_potential.atomic_numbers"] = float64(model.numbers)
            stated[f"{PREFIX}pair_potential._qqr2exesquare"] = float64(ZBL_COULOMB[model.config.zbl] / 2)
        return stated

    def absorb(self, model: Family, weights: Mapping[str, Tensor]) -> None:
        scales, shifts = (need(weights, name, len(model.numbers), 1, 0).flatten() for name in (_SCALES, _SHIFTS))
        model.scales[:] = scales if len(scales) else 1.0
        model.offsets[model.numbers] = shifts if len(shifts) else 0.0

    def hyper(self, model: Family) -> dict[str, Any]:
        config, stated = model.config, self.stated(model)
        hyper = config.model_dump(exclude={"elements", "zbl", "zbl_cutoff_p"})
        hyper |= {
            "type_names": model.elements,
            "seed": model.seed,
            "model_dtype": str(model.dtype).removeprefix("torch."),
        }
        hyper["avg_num_neighbors"] = config.avg_num_neighbors or model.neighbour_norm[0].pow(-2).item()
        for key, name in (("per_type_energy_scales", _SCALES), ("per_type_energy_shifts", _SHIFTS)):
            values = torch.flatten(stated.get(name, EMPTY)).tolist()
            hyper[key] = dict(zip(model.elements, values, strict=True)) if len(values) > 1 else next(iter(values), None)
        if config.zbl:
            pair = {"units": config.zbl, "chemical_species": model.elements, "polynomial_cutoff_p": config.zbl_cutoff_p}
            hyper["pair_potential"] = {"_target_": "nequip.nn.pair_potential.ZBL", **pair}
        return hyper
