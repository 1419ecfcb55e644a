"""The layout of Crystalformer: the bare network, or a training checkpoint that also holds the targets' scale."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from xnn_ml.models.crystalformer import TABLE_COLUMNS, Crystalformer
from xnn_ml.transplant.layout import Layout, need, settings_among

EXPORTED_RANGE = 7  # cells, in place of converged sums
_AVERAGED, _SCALE = "swa_model.module.", ("target_mean", "target_std")
_OF_CUDA = ("adaptive_cutoff_sigma", "minimum_range")  # settings of the range in upstream's GPU kernels
_ONLY_CHOICE = {
    "t_fixup_init": True,
    "gauss_state": "q",
    "normalize_gauss": True,
    "value_pe_headed": True,
    "exclude_self": False,
    "norm_func_mode": 0,
    "pre_pooling_op": "no",
    "norm_type": "no",
}


class CrystalformerLayout(Layout):
    renames: ClassVar[Mapping[str, str]] = {"^embedding": "input_embeddings.weight", "^layers": "encoder.layers"}
    inert = r"^model\.|^swa_model\."  # beside the averaged weights, which are the ones used

    def usual_names(self, names: Collection[str]) -> dict[str, str]:
        prefix = _AVERAGED if any(name.startswith(_AVERAGED) for name in names) else "model."
        return {name: name.removeprefix(prefix) for name in names}

    def build(self, weights: Mapping[str, Tensor], hyper: dict[str, Any]) -> Crystalformer:
        for key, choice in _ONLY_CHOICE.items():
            if hyper.get(key, choice) != choice:
                raise FFEngineError(f"Crystalformer: {key}={hyper[key]!r} is not supported, only {choice!r}")
        upstream = {"elements": list(range(1, TABLE_COLUMNS + 1)), "lattice_range": 2, "model_dim": 128, "ff_dim": 512}
        return Crystalformer(
            **settings_among(upstream | hyper, Crystalformer, ["head_num"], [*_ONLY_CHOICE, *_OF_CUDA])
        )

    def views(self, model: Crystalformer) -> dict[str, Tensor]:
        views = {name: x for name, x in super().views(model).items() if name not in _SCALE}
        return {re.sub(r"^mlp\.(\d+)", lambda m: f"mlp.{int(m[1]) // 2 * 3}", name): x for name, x in views.items()}

    def constants(self, model: Crystalformer) -> dict[str, Tensor]:
        names = (f"encoder.layers.{layer}.self_attn.atten_scale" for layer in range(len(model.layers)))
        return {name: torch.ones(1, dtype=model.dtype) for name in names}

    def stated(self, model: Crystalformer) -> dict[str, Tensor]:
        return {name: model.get_buffer(name) for name in _SCALE}

    def absorb(self, model: Crystalformer, weights: Mapping[str, Tensor]) -> None:
        for name in weights.keys() & _SCALE:
            model.get_buffer(name).copy_(need(weights, name, len(model.config.targets)).flatten())

    def export(self, model: Crystalformer) -> dict[str, Tensor]:
        """The bare network has no place for the targets' scale, so its last layer takes it in."""
        tensors = super().export(model)
        if model.config.encodes_values and model.config.domain == "multihead":
            message = "beside Fourier-space heads, only upstream's CUDA code applies this model's value encoding"
            warnings.warn(message, FFEngineWarning, stacklevel=3)
        if "target_std" in model.upstream_constants:
            return tensors
        weight, bias = (model.upstream_names.get(name, name) for name in list(self.views(model))[-2:])
        tensors[weight] *= model.target_std.cpu()[:, None]
        tensors[bias].mul_(model.target_std.cpu()).add_(model.target_mean.cpu())
        return {name: x for name, x in tensors.items() if name not in _SCALE}

    def hyper(self, model: Crystalformer) -> dict[str, Any]:
        hyper = model.config.model_dump(exclude={"elements"}) | _ONLY_CHOICE
        return hyper | {"lattice_range": EXPORTED_RANGE} if hyper["lattice_range"] is None else hyper
