"""The layout of mace-torch, and the hyper-parameters of one of its modules."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.constants import EMPTY
from xnn_ml.layers.irreps import format_irreps
from xnn_ml.models.mace import MACE
from xnn_ml.potential import float64
from xnn_ml.transplant.layout import Layout, need, plain, settings_among

_ENERGIES, _SCALE, _SHIFT = "atomic_energies_fn.atomic_energies", "scale_shift.scale", "scale_shift.shift"
_REQUIRED = "elements r_max max_ell hidden_irreps correlation interaction_cls interaction_cls_first avg_num_neighbors"
_IGNORED = """atomic_numbers num_elements atomic_energies atomic_inter_scale atomic_inter_shift use_reduced_cg
    readout_cls cueq_config oeq_config lammps_mliap embedding_specs use_embedding_readout"""


class MACELayout(Layout):
    renames: ClassVar[Mapping[str, str]] = {
        r"^embedding\.": "node_embedding.linear.",
        r"^basis\.functions": "radial_embedding.bessel_fn",
        r"^basis\.transform": "radial_embedding.distance_transform",
        r"^repulsion": "pair_repulsion_fn",
        r"^layers\.(\d+)\.product_linear": r"products.\1.linear",
        r"^layers\.(\d+)\.product\.": r"products.\1.symmetric_contractions.",
        r"^layers": "interactions",
        r"\.convolution\.": ".conv_tp.",
        r"\.skip\.": ".skip_tp.",
        r"\.radial\.weights\.(\d+)": r".conv_tp_weights.layer\1.weight",
        r"\.density\.weights\.0": ".density_fn.layer0.weight",
    }
    inert = r"\._compiled_\w+\.|^pair_repulsion_fn\.(r_max|cutoff\.(p|r_max))$"

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> MACE:
        found = {
            "r_max": "r_max",
            "atomic_numbers": "atomic_numbers",
            "num_interactions": "num_interactions",
            "num_polynomial_cutoff": "radial_embedding.cutoff_fn.p",
            "avg_num_neighbors": "interactions.0.avg_num_neighbors",
        }
        hyper = {key: weights[name].tolist() for key, name in found.items() if name in weights} | hyper
        hyper = {key: value for key, value in hyper.items() if value is not None or key == "gate"}
        hyper["elements"] = hyper.get("atomic_numbers")
        if "r_max" in weights and abs((stored := need(weights, "r_max", 1).item()) - float(hyper["r_max"])) < 1e-5:
            hyper["r_max"] = stored  # as rounded by a float32 model
        if hyper.get("distance_transform") == "Soft" and "radial_embedding.distance_transform.b" in weights:
            hyper["distance_transform"] = "OlderSoft"
        if isinstance(hyper.get("gate"), str):
            hyper["gate"] = None if hyper["gate"] == "None" else hyper["gate"].lower()
        if "atomic_inter_scale" in hyper:
            need(weights, _SCALE)
        head = hyper.pop("head", 0)
        return MACE(**settings_among(hyper, MACE, _REQUIRED.split(), _IGNORED.split())).with_head(head, copied=False)

    def views(self, model: MACE) -> dict[str, Tensor]:
        views = {}
        for name, value in super().views(model).items():
            if match := re.fullmatch(r"products\.(\d+)(\.symmetric_contractions)\.weights\.(\d+)\.(\d+)", name):
                below_top = model.config.correlations[int(match[1])] - 1 - int(match[4])
                last = f"weights.{below_top - 1}" if below_top else "weights_max"
                name = f"products.{match[1]}{match[2]}.contractions.{match[3]}.{last}"
            if name not in ("atomic_energies", "scale", "shift") and not name.endswith("avg_num_neighbors"):
                views[name] = value
        return self._with_second_linear(views)

    def constants(self, model: MACE) -> dict[str, Tensor]:
        return self._with_second_linear(super().constants(model))

    @staticmethod
    def _with_second_linear(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """In a readout with a hidden layer, upstream calls the last map ``linear_2``."""
        readouts = tuple(name.partition("_1.")[0] + "." for name in tensors if ".linear_1." in name)
        return {
            name.replace(".linear.", ".linear_2.") if name.startswith(readouts) else name: x
            for name, x in tensors.items()
        }

    def stated(self, model: MACE) -> dict[str, Tensor]:
        config, energies = model.config, model.atomic_energies.clone()
        energies[config.head] = model.offsets[model.numbers]
        r_max, power = float64(config.r_max), float64(config.num_polynomial_cutoff)
        stated = {
            "atomic_numbers": torch.tensor(model.numbers),
            "r_max": r_max,
            "num_interactions": torch.tensor(config.num_interactions),
            "radial_embedding.cutoff_fn.p": power,
            "radial_embedding.cutoff_fn.r_max": r_max,
            _ENERGIES: energies.squeeze(0),
            _SCALE: model.scale.squeeze(0),
            _SHIFT: model.shift.squeeze(0),
            "radial_embedding.bessel_fn.r_max": r_max if config.radial_type == "bessel" else EMPTY,
            "radial_embedding.bessel_fn.n": float64([range(1, config.num_bessel + 1)])
            if config.radial_type == "chebyshev"
            else EMPTY,
            "pair_repulsion_fn.p": power if config.pair_repulsion else EMPTY,
            **{
                f"interactions.{k}.avg_num_neighbors": x.get_buffer("avg_num_neighbors")
                for k, x in enumerate(model.layers)
            },
        }
        return {name: value for name, value in stated.items() if value is not EMPTY}

    def absorb(self, model: MACE, weights: Mapping[str, Tensor]) -> None:
        energies, n_heads = model.atomic_energies, len(model.config.heads)
        energies.copy_(need(weights, _ENERGIES, energies.numel()).view_as(energies))
        model.offsets[model.numbers] = energies[model.config.head]
        if _SCALE in weights or _SHIFT in weights:
            model.scale.copy_(need(weights, _SCALE, n_heads).flatten())
            model.shift.copy_(need(weights, _SHIFT, n_heads).flatten())
        for place, layer in enumerate(model.layers):
            if (name := f"interactions.{place}.avg_num_neighbors") in weights:
                layer.get_buffer("avg_num_neighbors").fill_(need(weights, name, 1).item())

    def hyper(self, model: MACE) -> dict[str, Any]:
        stated, hyper = self.stated(model), model.config.model_dump(exclude={"elements", "head"})
        hyper["distance_transform"] = hyper["distance_transform"].removeprefix("Older")
        hyper["num_polynomial_cutoff"] = int(hyper["num_polynomial_cutoff"])
        names = {
            "atomic_numbers": "atomic_numbers",
            "atomic_energies": _ENERGIES,
            "avg_num_neighbors": "interactions.0.avg_num_neighbors",
        }
        if _SCALE in model.upstream_constants or not model.upstream_constants:
            names |= {"atomic_inter_scale": _SCALE, "atomic_inter_shift": _SHIFT}
        for key, name in names.items():
            hyper[key] = stated[name].reshape(model.upstream_constants.get(name, stated[name]).shape).tolist()
        return hyper | {"num_elements": len(model.numbers), "use_reduced_cg": False}


def hyper_of_module(module: Any) -> dict[str, Any]:
    """The hyper-parameters of a mace-torch model, or of its stand-in from a pickle."""
    if (kind := type(module).__name__) not in ("MACE", "ScaleShiftMACE"):
        raise FFEngineError(f"expected a MACE or ScaleShiftMACE energy model, got {kind}")
    embedding, readout = module.radial_embedding, _children(module.readouts)[-1]
    layers, products = _children(module.interactions), _children(module.products)
    heads, radial = list(getattr(module, "heads", ["Default"])), layers[0].conv_tp_weights.hs
    hidden = format_irreps(products[0].linear.irreps_out)
    contractions = [_children(product.symmetric_contractions.contractions)[0] for product in products]
    transform = type(getattr(embedding, "distance_transform", None)).__name__
    hyper = {
        "num_bessel": radial[0],
        "radial_MLP": list(radial[1:-1]),
        "radial_type": type(embedding.bessel_fn).__name__.removesuffix("Basis").lower().replace("chev", "shev"),
        "distance_transform": transform.removesuffix("Transform").removesuffix("Type"),
        "apply_cutoff": getattr(embedding, "apply_cutoff", True),
        "max_ell": module.spherical_harmonics._lmax,
        "interaction_cls_first": type(layers[0]).__name__,
        "interaction_cls": type(layers[-1]).__name__,
        "hidden_irreps": hidden,
        "keep_last_layer_irreps": "+" in format_irreps(products[-1].linear.irreps_out),
        "correlation": [len(contraction.weights._parameters) + 1 for contraction in contractions],
        "avg_num_neighbors": plain(layers[0].avg_num_neighbors),
        "pair_repulsion": hasattr(module, "pair_repulsion"),
        "heads": heads,
    }
    for flag in ("use_so3", "use_agnostic_product", "use_last_readout_only", "use_edge_irreps_first"):
        hyper[flag] = getattr(module, flag, False)
    if getattr(module, "edge_irreps", None) is not None:
        hyper["edge_irreps"] = format_irreps(module.edge_irreps)
    if hasattr(readout, "non_linearity"):
        activations = _children(readout.non_linearity.acts)
        hyper["gate"] = plain(activations[0].f) if activations[0] is not None else None
        hyper["MLP_irreps"] = f"{sum(n for n, _ in readout.linear_1.irreps_out) // len(heads)}x0e"
    return hyper


def _children(module_list: Any) -> list[Any]:
    return list(module_list._modules.values())
