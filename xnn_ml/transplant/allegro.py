"""The layout of nequip-allegro."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.constants import EMPTY
from xnn_ml.models.allegro import Allegro
from xnn_ml.models.nequip_family import Family
from xnn_ml.transplant.layout import settings_among
from xnn_ml.transplant.nequip_family import IGNORED, PREFIX, FamilyLayout, common_settings

_EMBEDDINGS = {"bessel": ("num_bessels", "polynomial_cutoff_p"), "spline": ("num_splines", "spline_span")}
_SPLINE = "radial_chemical_embed.spline"


class AllegroLayout(FamilyLayout):
    first_module = "edge_norm."
    renames: ClassVar[Mapping[str, str]] = {
        "^inverse_cutoff": "edge_norm._rmax_recip",
        "^frequencies": "radial_chemical_embed.bessel_encode.bessel_weights",
        "^centre_embedding": "radial_chemical_embed.type_embed.center_embed.weight",
        "^neighbour_embedding": "radial_chemical_embed.type_embed.neighbor_embed.weight",
        "^basis_linear": "radial_chemical_embed.type_embed.basis_linear",
        "^splines": f"{_SPLINE}.class_embed.weight",
        "^lower": f"{_SPLINE}.lower",
        "^two_body": "scalar_embed_mlp.mlp_module",
        "^tensor_embedding": "tensor_embed.env_embed_linear",
        "^projection": "allegro.first_layer_env_embed_projection",
        "^latents": "allegro.latents",
        "^products": "allegro.tps",
        "^readout": "edge_readout.mlp_module",
    }

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> Allegro:
        if any(".env_embed_mlps." in name for name in weights):
            raise FFEngineError(
                "these weights are from nequip-allegro 0.3 or earlier, whose layers differ from today's in more than "
                "their names. Run them with that release, or train a new Allegro."
            )
        embedding = dict(hyper.get("radial_chemical_embed") or {})
        kind = (
            "spline" if "Spline" in str(embedding.pop("_target_", "")) or self.name("splines") in weights else "bessel"
        )
        hyper = common_settings(hyper) | embedding | {"radial_chemical_embed": kind}
        return Allegro(**settings_among(hyper, Allegro, ["r_max", "l_max", "avg_num_neighbors"], IGNORED))

    def views(self, model: Family) -> dict[str, Tensor]:
        views = super().views(model)
        if model.config.radial_chemical_embed == "spline":
            del views[self.name("frequencies")]
        return views

    def constants(self, model: Family) -> dict[str, Tensor]:
        unused = {} if model.config.weight_individual_irreps else {f"{PREFIX}allegro._env_weighter._rtoi": EMPTY}
        return super().constants(model) | unused

    def stated(self, model: Family) -> dict[str, Tensor]:
        config, stated = model.config, super().stated(model)
        if config.radial_chemical_embed == "spline":
            stated[f"{PREFIX}{_SPLINE}.upper"] = (
                model.get_buffer("lower") + (config.spline_span + 1) / config.num_splines
            )
        return stated

    def hyper(self, model: Family) -> dict[str, Any]:
        """For ``AllegroModel``."""
        hyper, kind = super().hyper(model), model.config.radial_chemical_embed
        sizes = {name: {key: hyper.pop(key) for key in keys} for name, keys in _EMBEDDINGS.items()}
        target = f"allegro.nn.TwoBody{kind.title()}ScalarEmbed"
        return hyper | {"radial_chemical_embed": {"_target_": target, **sizes[kind]}}
