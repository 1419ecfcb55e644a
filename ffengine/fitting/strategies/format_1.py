"""How checkpoints of format version 1 named their fits, so that they can be recognised and resumed."""

from __future__ import annotations

from ffengine.core.potential import Potential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.optimize.checkpoint import digest_of
from ffengine.fitting.strategies.setup import Setup
from ffengine.hybrid import Sum
from xnn_ml.models.crystalformer import Crystalformer

_SETTINGS = {
    "optimizer",
    "validation_fraction",
    "prior",
    "seed",
    "rounds",
    "weights",
    "offsets",
    "free",
    "fixed",
    "neural",
}
_OPTIMIZERS = ("LevenbergMarquardt", "LBFGS", "Adam", "Direct", "MultiStart", "NeuralAdam", "PropertyAdam")


def fingerprints(setup: Setup) -> list[str]:
    """Of the fit of one model, with each optimiser that it may have used."""
    data = setup.data
    digest = f"{data.as_read.digest()} {len(data.training.frames)}"
    if data.training.sets:
        digest = f"{data.training.sets[0].digest()} {setup.extra_files}"
    elif isinstance(setup.start, Crystalformer):
        digest += f" {setup.start.config.model_dump_json()}"
    settings = setup.config.model_dump_json(include=_SETTINGS)
    return [digest_of(f"{settings} {name} {digest}", setup.start) for name in _OPTIMIZERS]


def fingerprint_of_stages(model: Potential, config: FitConfig, data: FitData) -> str:
    """Of a sum, or else of a fit with a teacher."""
    if isinstance(model, Sum):
        settings = f"{config.model_dump_json(include=_SETTINGS | {'train'})} {model.name}"
    else:
        settings = config.model_dump_json(include=_SETTINGS) + config.active.model_dump_json(exclude={"rounds"})
    return digest_of(f"{settings} {data.as_read.digest()}", model)
