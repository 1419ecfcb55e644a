"""The layouts of nequip: the current one, and that of release 0.6."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from torch import Tensor

from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.irreps import Irrep, format_irreps, harmonic_irreps, parse_irreps
from xnn_ml.models.nequip import NequIP, OlderNequIP
from xnn_ml.models.nequip_family import Family
from xnn_ml.potential import float64
from xnn_ml.transplant.layout import Layout, need, settings_among
from xnn_ml.transplant.nequip_family import IGNORED, PREFIX, FamilyLayout, common_settings

_SIMPLE = ("num_layers", "l_max", "parity", "num_features")
_LAYERS = {
    r"^layers\.(\d+)\.nonlinearity": r"layer\1_convnet.equivariant_nonlin",
    r"^layers\.(\d+)": r"layer\1_convnet.conv",
}


def _harmonics_text(max_degree: int, parity: int = -1) -> str:
    return format_irreps((1, irrep) for irrep in harmonic_irreps(max_degree, parity))


class NequIPLayout(FamilyLayout):
    first_module = "type_embed."
    renames: ClassVar[Mapping[str, str]] = {
        "^embedding": "type_embed.embed_module.weight",
        "^inverse_cutoff": "edge_norm._rmax_recip",
        "^frequencies": "bessel_encode.bessel_weights",
        "^readout": "per_atom_energy_readout.mlp_module",
        **_LAYERS,
        r"\.convolution\.": ".tp_scatter.tp.",
        r"\.radial\.": ".edge_mlp.",
    }

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> NequIP:
        if isinstance(hyper.get("irreps_edge_sh"), int):
            hyper["irreps_edge_sh"] = _harmonics_text(hyper["irreps_edge_sh"])
        return NequIP(**settings_among(common_settings(hyper), NequIP, ["r_max", "avg_num_neighbors"], IGNORED))

    def hyper(self, model: Family) -> dict[str, Any]:
        """For ``NequIPGNNModel``, or for ``FullNequIPGNNModel`` if they have ``feature_irreps_hidden``."""
        hyper = super().hyper(model)
        unused = _SIMPLE if hyper["feature_irreps_hidden"] else ("feature_irreps_hidden", "irreps_edge_sh")
        return {key: value for key, value in hyper.items() if key not in unused}


class OlderNequIPLayout(NequIPLayout):
    """Its energy is ``scale_by`` × (shifts + scales × network)."""

    first_module = "radial_basis."
    inert = FamilyLayout.inert + r"|(^|\.)(scale|shift)_by$"
    renames: ClassVar[Mapping[str, str]] = {
        "^chemical_embedding": "chemical_embedding.linear",
        "^frequencies": "radial_basis.basis.bessel_weights",
        "^to_hidden": "conv_to_output_hidden.linear",
        "^to_energy": "output_hidden_to_scalar.linear",
        **_LAYERS,
        r"\.convolution\.": ".tp.",
        r"\.radial\.weights\.(\d+)": r".fc.layer\1.weight",
    }
    _keys: ClassVar[Mapping[str, str]] = {
        "num_basis": "num_bessels",
        "PolynomialCutoff_p": "polynomial_cutoff_p",
        "invariant_layers": "radial_mlp_depth",
        "invariant_neurons": "radial_mlp_width",
        "use_sc": "convnet_sc",
        "resnet": "convnet_resnet",
        "nonlinearity_type": "convnet_nonlinearity_type",
        "nonlinearity_scalars": "convnet_nonlinearity_scalars",
        "nonlinearity_gates": "convnet_nonlinearity_gates",
    }
    _rescale = f"{PREFIX}per_species_rescale."

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> OlderNequIP:
        hyper = {"num_layers": 3, "invariant_neurons": 8, "learnable_shift": True} | common_settings(hyper)
        if "feature_irreps_hidden" not in hyper:
            l_max, parity, width = (settings_among(hyper, OlderNequIP, _SIMPLE, None)[key] for key in _SIMPLE[1:])
            hidden = [(width, Irrep(k, p)) for p in ((1, -1) if parity else (1,)) for k in range(l_max + 1)]
            hyper["feature_irreps_hidden"] = format_irreps(hidden)
            hyper["irreps_edge_sh"] = _harmonics_text(l_max, -1 if parity else 1)
            hyper["chemical_embedding_irreps_out"] = f"{width}x0e"
            hyper["conv_to_output_hidden_irreps_out"] = f"{max(1, width // 2)}x0e"
        elif isinstance(hyper.get("irreps_edge_sh"), int):
            hyper["irreps_edge_sh"] = _harmonics_text(hyper["irreps_edge_sh"])
        required = ["r_max", "irreps_edge_sh", "chemical_embedding_irreps_out", "conv_to_output_hidden_irreps_out"]
        settings = settings_among(
            {self._keys.get(key, key): x for key, x in hyper.items()}, OlderNequIP, required, None
        )
        settings["feature_irreps_hidden"] = [hyper["feature_irreps_hidden"]] * hyper["num_layers"]
        settings["type_embed_num_features"] = parse_irreps(hyper["chemical_embedding_irreps_out"])[0][0]
        settings["avg_num_neighbors"] = hyper["avg_num_neighbors"] or 1.0
        return OlderNequIP(**settings)

    def views(self, model: Family) -> dict[str, Tensor]:
        views = Layout.views(self, model)
        views[self.name("frequencies")] = model.frequencies[0]
        return {name: x for name, x in views.items() if name not in (self.name("scales"), self.name("inverse_cutoff"))}

    def stated(self, model: Family) -> dict[str, Tensor]:
        factor, stated = _overall(model.upstream_constants, "scale_by", 1.0), {}
        for name, values, default in (("scales", model.scales, 1), ("shifts", model.offsets[model.numbers], 0)):
            values, was_empty = values / factor, not model.upstream_constants.get(self._rescale + name, values).numel()
            stated[self._rescale + name] = values[:0] if was_empty and (values == default).all() else values
        return stated

    def absorb(self, model: Family, weights: Mapping[str, Tensor]) -> None:
        if _overall(weights, "shift_by", 0.0):
            raise FFEngineError(
                "the tensor shift_by adds a constant per structure, which has no meaning per atom; zero it"
            )
        factor, names = _overall(weights, "scale_by", 1.0), [self._rescale + name for name in ("scales", "shifts")]
        given = any(name in weights for name in names)
        scales, shifts = (need(weights, name, len(model.numbers), 0) if given else float64([]) for name in names)
        model.scales[:] = factor * scales if len(scales) else factor
        model.offsets[model.numbers] = factor * shifts if len(shifts) else 0.0

    def hyper(self, model: Family) -> dict[str, Any]:
        config = model.config
        return {theirs: config.model_dump()[ours] for theirs, ours in self._keys.items()} | {
            "r_max": config.r_max,
            "type_names": model.elements,
            "num_types": len(model.elements),
            "num_layers": len(config.hidden),
            "avg_num_neighbors": config.avg_num_neighbors,
            "irreps_edge_sh": format_irreps((1, irrep) for irrep in config.harmonics),
            "feature_irreps_hidden": format_irreps(config.hidden[0]),
            "chemical_embedding_irreps_out": f"{config.type_embed_num_features}x0e",
            "conv_to_output_hidden_irreps_out": config.conv_to_output_hidden_irreps_out,
        }


def _overall(tensors: Mapping[str, Tensor], last: str, default: float) -> float:
    names: Collection[str] = [name for name, x in tensors.items() if name.rpartition(".")[2] == last and x.numel()]
    return next((need(tensors, name, 1).item() for name in names), default)
