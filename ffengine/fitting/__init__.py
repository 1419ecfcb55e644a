"""Fit a model's parameters to reference data."""

from ffengine.fitting.config import FitConfig
from ffengine.fitting.data.dataset import Dataset, read_dataset
from ffengine.fitting.data.table import read_targets
from ffengine.fitting.data.trainset import read_trainset
from ffengine.fitting.results.result import FitResult
from ffengine.fitting.results.scoring import score
from ffengine.fitting.workflow import fit

__all__ = ["Dataset", "FitConfig", "FitResult", "fit", "read_dataset", "read_targets", "read_trainset", "score"]
