"""Fit a model's parameters to reference data."""

from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, read_dataset
from ffengine.fitting.result import FitResult
from ffengine.fitting.scoring import score
from ffengine.fitting.trainset.data import read_trainset
from ffengine.fitting.workflow import fit

__all__ = ["Dataset", "FitConfig", "FitResult", "fit", "read_dataset", "read_trainset", "score"]
