"""OPLS-AA. Names are imported on first use, so that typing molecules does not load torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ffengine.opls.assignment import Assignment, TypedStructure
    from ffengine.opls.model import OPLS
    from ffengine.opls.reading import read_molecules
    from ffengine.opls.typer import Typer

__all__ = ["OPLS", "Assignment", "TypedStructure", "Typer", "read_molecules"]

_HOMES = {
    "Assignment": "assignment",
    "OPLS": "model",
    "TypedStructure": "assignment",
    "Typer": "typer",
    "read_molecules": "reading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
