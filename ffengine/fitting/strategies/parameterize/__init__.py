"""Parameters for one molecule, taught by a network or any ASE calculator."""

from ffengine.fitting.strategies.parameterize.result import Parameterization
from ffengine.fitting.strategies.parameterize.workflow import parameterize

__all__ = ["Parameterization", "parameterize"]
