"""Relaxation, scans and dynamics with any potential or ASE calculator."""

from ffengine.simulate.dynamics import Dynamics, MDSettings
from ffengine.simulate.molecules import species
from ffengine.simulate.relaxation import relax
from ffengine.simulate.run import MDResult, md
from ffengine.simulate.scans import Scan, scan

__all__ = ["Dynamics", "MDResult", "MDSettings", "Scan", "md", "relax", "scan", "species"]
