"""A differentiable force-field engine. Names are imported on first use, so that light commands start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ffengine.core.batch import Batch
    from ffengine.core.potential import Potential
    from ffengine.fitting import FitConfig, fit, read_dataset, read_targets, read_trainset, score
    from ffengine.fitting.strategies.parameterize import parameterize
    from ffengine.hybrid import Region, Sum
    from ffengine.loading import load
    from ffengine.opls import OPLS, Typer
    from ffengine.parsers import Library, read_library
    from ffengine.parsers.errors import FFEngineError, FFEngineWarning
    from ffengine.properties.check import check
    from ffengine.reaxff import ReaxFF
    from ffengine.simulate import md, relax, scan

__version__ = "0.1.0"
__all__ = [
    "OPLS",
    "Batch",
    "FFEngineError",
    "FFEngineWarning",
    "FitConfig",
    "Library",
    "Potential",
    "ReaxFF",
    "Region",
    "Sum",
    "Typer",
    "check",
    "fit",
    "load",
    "md",
    "parameterize",
    "read_dataset",
    "read_library",
    "read_targets",
    "read_trainset",
    "relax",
    "scan",
    "score",
]

_HOMES = {
    "core.batch": ["Batch"],
    "core.potential": ["Potential"],
    "fitting": ["FitConfig", "fit", "read_dataset", "read_targets", "read_trainset", "score"],
    "hybrid": ["Region", "Sum"],
    "loading": ["load"],
    "opls": ["OPLS", "Typer"],
    "parsers": ["Library", "read_library"],
    "parsers.errors": ["FFEngineError", "FFEngineWarning"],
    "reaxff": ["ReaxFF"],
    "simulate": ["md", "relax", "scan"],
    "properties.check": ["check"],
    "fitting.strategies.parameterize": ["parameterize"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"ffengine.{module}"), name)
    raise AttributeError(f"module 'ffengine' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
