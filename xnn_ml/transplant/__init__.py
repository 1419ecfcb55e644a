"""Weights to and from the upstream codes, none of which needs to be installed."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ffengine.parsers.errors import FFEngineError
from xnn_ml.models import MODELS

if TYPE_CHECKING:
    from xnn_ml.potential import NeuralPotential
    from xnn_ml.transplant.layout import Layout


def from_upstream(name: str, weights: Mapping[str, Any], hyper: Mapping[str, Any] | None = None) -> NeuralPotential:
    """A model from upstream's state dict, as arrays or tensors, and its hyper-parameters. It keeps their dtype."""
    name = str(name).lower()
    if name not in MODELS:
        raise FFEngineError(f"there is no model {name!r}; choose one of {', '.join(MODELS)}")
    if not isinstance(weights, Mapping) or not all(isinstance(key, str) for key in weights):
        raise FFEngineError(f"weights must map names to arrays, as state_dict() does; got a {type(weights).__name__}")
    if name == "nequip" and any("chemical_embedding" in key for key in weights):
        name = "nequip-0.6"
    return _layout(name).convert(weights, hyper or {})


def layout_of(model: NeuralPotential) -> Layout:
    return _layout(model.name)


def _layout(name: str) -> Layout:
    module, model = MODELS[name]
    if name == "d3":
        raise FFEngineError("D3 has no weights to transplant; make one with xnn_ml.D3(functional)")
    return getattr(import_module(f"{__name__}.{module}"), f"{model}Layout")()
