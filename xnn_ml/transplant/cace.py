"""The layout of CACE: a representation, and an atomwise read-out as the first output module."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from xnn_ml.models.cace import CACE
from xnn_ml.potential import float64
from xnn_ml.transplant.layout import Layout, settings_among, warn_of_offsets

_REQUIRED = ["elements", "cutoff", "n_atom_basis", "n_rbf", "max_l", "max_nu", "num_message_passing"]


def cace_settings(hyper: dict[str, Any]) -> dict[str, Any]:
    """Our settings, from upstream's hyper-parameters and its defaults."""
    upstream = {"embed_receiver_nodes": False, "avg_num_neighbors": 10.0, "n_radial_basis": hyper.get("n_rbf")}
    given = {"elements" if key == "zs" else key: value for key, value in hyper.items() if value is not None}
    return settings_among(upstream | given, CACE, _REQUIRED, ())


class CACELayout(Layout):
    renames: ClassVar[Mapping[str, str]] = {
        "^(sender|receiver)$": r"node_embedding_\1.embedding_weights",
        "^frequencies": "radial_basis.bessel_weights",
        "^prefactor": "radial_basis.prefactor",
        "^mixing": "radial_transform.weights",
        r"^steps\.(\d+)\.memory_coef": r"message_passing_list.\1.0.memory_coef",
        r"^steps\.(\d+)\.(prefactor|invr0)": r"message_passing_list.\1.1.\2",
        r"^steps\.(\d+)\.hnet": r"message_passing_list.\1.2.hnet.0.linear",
        r"(outnet\.\d+|linear_nn)": r"\1.linear",
        "^(?!readout)": "representation.",
        "^readout": "output_modules.0",
    }

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> CACE:
        return CACE(**cace_settings(hyper))

    def views(self, model: CACE) -> dict[str, Tensor]:
        views: dict[str, Tensor] = {}
        for name, x in super().views(model).items():
            is_stacked = x.dim() > 2
            views |= {f"{name}.{degree}": table for degree, table in enumerate(x)} if is_stacked else {name: x}
        return views

    def stated(self, model: CACE) -> dict[str, Tensor]:
        config, places = model.config, torch.full([max(model.numbers) + 1], -1)
        places[model.numbers] = torch.arange(len(model.numbers))
        stated = {"node_onehot.index_map": places}
        stated |= {f"{module}.cutoff": float64(config.cutoff) for module in ("radial_basis", "cutoff_fn")}
        if config.cutoff_fn == "polynomial":
            stated["cutoff_fn.p"] = float64(config.p)
        if model.receiver is None:
            stated["node_embedding_receiver.embedding_weights"] = model.sender.detach()
        return {f"representation.{name}": x for name, x in stated.items()}

    def constants(self, model: CACE) -> dict[str, Tensor]:
        config, modules = model.config, ["radial_transform"]
        for place, kind in enumerate(("M", "Ar")):
            if kind in config.type_message_passing:
                modules += [f"message_passing_list.{step}.{place}" for step in range(config.num_message_passing)]
        spans = torch.tensor([[math.comb(k + 2, 3), math.comb(k + 3, 3)] for k in range(config.max_l + 1)])
        return {f"representation.{module}.angular_dim_groups": spans for module in modules}

    def export(self, model: CACE) -> dict[str, Tensor]:
        warn_of_offsets(model)
        return super().export(model)

    def hyper(self, model: CACE) -> dict[str, Any]:
        hyper = model.config.model_dump(exclude={"elements"})
        return {"zs": model.numbers, **hyper, "avg_num_neighbors": hyper["avg_num_neighbors"] or 10.0}
