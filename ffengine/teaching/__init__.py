"""Parameters for one molecule, taught by a network or any ASE calculator."""

from ffengine.teaching.result import Parameterization
from ffengine.teaching.workflow import parameterize

__all__ = ["Parameterization", "parameterize"]
