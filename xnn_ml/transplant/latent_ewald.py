"""The layouts of latent Ewald summation on CACE: the module in CACE's repository, and the separate LES library."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ffengine.parsers.errors import FFEngineError
from xnn_ml.models.cace import CACE
from xnn_ml.models.latent_ewald import LatentEwald
from xnn_ml.transplant import layout_of
from xnn_ml.transplant.cace import CACELayout, cace_settings
from xnn_ml.transplant.layout import Layout, warn_of_offsets

_HEADS = {"cace": "output_modules.1.", "les": "output_modules.1.les.atomwise."}
_OURS = ("charge_head", "ewald", "bec")


class LatentEwaldLayout(Layout):
    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> LatentEwald:
        own = {key: hyper.pop(key) for key in _OURS if hyper.get(key) is not None}
        ewald = own.get("ewald")
        if not isinstance(ewald, dict) or ewald.get("flavour") not in _HEADS or "remove_self_interaction" not in ewald:
            raise FFEngineError(
                "LatentEwald: the hyper-parameters need ewald={'flavour': 'cace' or 'les', 'dl': ..., 'sigma': ..., "
                "'remove_self_interaction': ...}, as in upstream's model"
            )
        own["ewald"] = {"sigma": 1.0} | ewald
        return LatentEwald(CACE(**cace_settings(hyper)), **own)

    def views(self, model: Any) -> dict[str, Tensor]:
        prefix, head = _HEADS[model.config.ewald.flavour], model.head.state_dict()
        own = {prefix + re.sub(r"\.(weight|bias)$", r".linear.\1", name): x for name, x in head.items()}
        return CACELayout().views(model.model) | own

    def stated(self, model: Any) -> dict[str, Tensor]:
        return CACELayout().stated(model.model)

    def constants(self, model: Any) -> dict[str, Tensor]:
        return CACELayout().constants(model.model)

    def adopt(self, model: Any, constants: dict[str, Tensor]) -> None:
        """They are those of the inner network, whichever it is."""
        layout_of(model.model).adopt(model.model, constants)
        model.upstream_constants = constants

    def export(self, model: Any) -> dict[str, Tensor]:
        _require_upstream_form(model)
        warn_of_offsets(model)
        return super().export(model)

    def hyper(self, model: Any) -> dict[str, Any]:
        _require_upstream_form(model)
        own = model.config.model_dump(include=set(_OURS), exclude_none=True)
        del own["ewald"]["tolerance"]
        return CACELayout().hyper(model.model) | own


def _require_upstream_form(model: LatentEwald) -> None:
    if model.config.model != "cace" or model.config.ewald.flavour not in _HEADS:
        raise FFEngineError(
            "upstream cannot run this LatentEwald: it has neither the converged sum nor networks other than CACE. "
            "To train a model for upstream, use CACE with ewald={'flavour': 'les'} or 'cace'."
        )
