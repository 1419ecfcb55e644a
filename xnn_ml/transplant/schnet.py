"""The layout of SchNet in SchNetPack 2: a ``NeuralNetworkPotential`` with ``Atomwise`` and perhaps ``AddOffsets``."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from torch import Tensor

from xnn_ml.models.schnet import SchNet
from xnn_ml.potential import float64
from xnn_ml.transplant.layout import Layout, need, settings_among, with_prefix

_ATOMREF, _MEAN = "postprocessors.0.atomref", "postprocessors.0.mean"
_CUTOFF = "representation.cutoff_fn.cutoff"


class SchNetLayout(Layout):
    renames: ClassVar[Mapping[str, str]] = {
        "^embedding": "representation.embedding.weight",
        "^centres": "representation.radial_basis.offsets",
        "^widths": "representation.radial_basis.widths",
        "^blocks": "representation.interactions",
        "^outnet": "output_modules.0.outnet",
    }

    def usual_names(self, names: Collection[str]) -> dict[str, str]:
        bare = with_prefix(names, "representation.", "")
        return {name: re.sub(r"^postprocessors\.\d+", "postprocessors.0", usual) for name, usual in bare.items()}

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> SchNet:
        rows = need(weights, self.name("embedding")).shape[:1].numel()
        found = {"elements": list(range(1, min(rows, 119))), "max_z": rows, "output_activation": "silu"}
        found |= {"cutoff": need(weights, _CUTOFF, 1).item(), "n_rbf": need(weights, self.name("centres")).numel()}
        return SchNet(**settings_among(found | hyper, SchNet, ["n_atom_basis", "n_interactions"], ()))

    def stated(self, model: SchNet) -> dict[str, Tensor]:
        kept = model.upstream_constants
        mean, rows = kept.get(_MEAN, float64([0.0])), kept[_ATOMREF].numel() if _ATOMREF in kept else model.config.max_z
        offsets = model.offsets[:rows].cpu()
        given = kept.get(_ATOMREF, offsets).flatten().double()
        atomref = given.where(given + mean == offsets, offsets - mean)  # unchanged entries keep their last digit
        return {_CUTOFF: float64([model.cutoff]), _MEAN: mean, _ATOMREF: atomref}

    def absorb(self, model: SchNet, weights: Mapping[str, Tensor]) -> None:
        if _ATOMREF in weights or _MEAN in weights:
            atomref = need(weights, _ATOMREF, *range(1, len(model.offsets) + 1)).flatten()
            model.offsets += need(weights, _MEAN, 1).item()
            model.offsets[: len(atomref)] += atomref

    def export(self, model: SchNet) -> dict[str, Tensor]:
        """A transplant that came without offsets gains them if it has since been fitted."""
        tensors = super().export(model)
        if _ATOMREF not in model.upstream_constants and model.offsets.any():
            tensors |= {name: self.stated(model)[name] for name in (_ATOMREF, _MEAN)}
        return tensors

    def hyper(self, model: SchNet) -> dict[str, Any]:
        return model.config.model_dump(exclude={"elements"})
