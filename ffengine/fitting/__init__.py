"""Fit a model's parameters to reference data."""

from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, read_dataset
from ffengine.fitting.fit import fit
from ffengine.fitting.result import FitResult
from ffengine.fitting.scoring import score

__all__ = ["Dataset", "FitConfig", "FitResult", "fit", "read_dataset", "score"]
