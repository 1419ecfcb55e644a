"""The layout of PhysNet: TensorFlow's variables, as NumPy arrays, with matrices [in, out]."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from torch import Tensor

from xnn_ml.models.physnet import FIRST_DAMPING, TABLE_ROWS, PhysNet
from xnn_ml.transplant.layout import Layout, need, settings_among, with_prefix

_SCOPE = "neural_network/"
_UPSTREAM = {"num_blocks": 3, "num_residual_atomic": 2, "num_residual_interaction": 2, "num_residual_output": 1}
_INITIAL_VALUES = ("Eshift", "Escale", "Qshift", "Qscale", "kehalf", "dtype", "seed", "scope")


class PhysNetLayout(Layout):
    renames: ClassVar[Mapping[str, str]] = {
        r"\.(\d+)": r"\1",
        r"\.weight$": ".W",
        r"\.bias$": ".b",
        "^(centers|widths)": r"rbf_layer.\1",
        r"\.": "/",
        "^": _SCOPE,
    }

    def usual_names(self, names: Collection[str]) -> dict[str, str]:
        return {name: usual.removesuffix(":0") for name, usual in with_prefix(names, "embeddings", _SCOPE).items()}

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> PhysNet:
        hyper = {"elements": list(range(1, TABLE_ROWS))} | _UPSTREAM | hyper
        if "activation_fn" in hyper:
            hyper["activation"] = hyper.pop("activation_fn")
        return PhysNet(**settings_among(hyper, PhysNet, ["F", "K", "sr_cut"], _INITIAL_VALUES))

    def views(self, model: PhysNet) -> dict[str, Tensor]:
        return {name: x.T if name.endswith("/W") else x for name, x in super().views(model).items()}

    def stated(self, model: PhysNet) -> dict[str, Tensor]:
        fixed = [name for name in FIRST_DAMPING if getattr(model.config, name) is not None]
        return {_SCOPE + name: model.get_buffer(name) for name in fixed} | {
            f"{_SCOPE}Eshift": model.offsets[:TABLE_ROWS]
        }

    def absorb(self, model: PhysNet, weights: Mapping[str, Tensor]) -> None:
        model.offsets[:TABLE_ROWS] = need(weights, f"{_SCOPE}Eshift", TABLE_ROWS).flatten()

    def export(self, model: PhysNet) -> dict[str, Any]:
        return {name: value.numpy() for name, value in super().export(model).items()}

    def hyper(self, model: PhysNet) -> dict[str, Any]:
        return model.config.model_dump(exclude={"elements", "ewald_tolerance"})
