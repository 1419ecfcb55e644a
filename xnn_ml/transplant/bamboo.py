"""The layout of BAMBOO: the released class, and the older one of the published checkpoint."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from torch import Tensor

from xnn_ml.models.bamboo import BAMBOO
from xnn_ml.transplant.layout import Layout, need, settings_among, warn_of_offsets

_OURS_ONLY = {
    "elements",
    "dispersion",
    "ewald_cutoff",
    "ewald_tolerance",
    "embedding_rows",
    "dispersion_rows",
    "prior_rows",
}


class BAMBOOLayout(Layout):
    renames: ClassVar[Mapping[str, str]] = {
        "^embedding": "atom_embtab.weight",
        "^(means|betas)": r"dis_rbf.\1",
        "^edge_weight": "rbf_proj.0.weight",
        "^electronegativity_mlp": "pred_electronegativity_mlp",
        "^hardness_mlp": "pred_electronegativity_hardness_mlp",
        "^(c6|r0)": r"\1_emb.weight",
        "^charge_prior": "oplsaa_charge.weight",
        "^electronegativity_prior": "electronegativity_table.weight",
    }

    def usual_names(self, names: Collection[str]) -> dict[str, str]:
        return {name: re.sub(r"^dv_proj\.", "rbf_proj.", name).replace(".o_proj.", ".output_proj.") for name in names}

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> BAMBOO:
        priors = [self.name(name) for name in ("charge_prior", "electronegativity_prior")]
        tables = {"embedding_rows": self.name("embedding"), "dispersion_rows": self.name("c6")}
        if any(name in weights for name in priors):
            tables["prior_rows"] = priors[0]
        rows = {key: need(weights, name).shape[:1].numel() for key, name in tables.items()}
        elements = list(range(1, min(rows["embedding_rows"], rows.get("prior_rows", 119))))
        hyper = {"elements": elements} | hyper | rows
        return BAMBOO(**settings_among(hyper, BAMBOO, ["rcut", "num_heads", "gnn_activation"], ()))

    def views(self, model: BAMBOO) -> dict[str, Tensor]:
        last = model.config.n_layers - 1
        places = {0: "first_attn", **{layer: f"attns.{layer - 1}" for layer in range(1, last)}, last: "last_attn"}
        views = super().views(model).items()
        return {re.sub(r"^layers\.(\d+)", lambda match: places[int(match[1])], name): x for name, x in views}

    def export(self, model: BAMBOO) -> dict[str, Tensor]:
        warn_of_offsets(model)
        return super().export(model)

    def hyper(self, model: BAMBOO) -> dict[str, Any]:
        return model.config.model_dump(exclude=_OURS_ONLY)
