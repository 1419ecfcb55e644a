"""Open a model by name or from a file."""

from __future__ import annotations

import inspect
from os import PathLike
from typing import Any

import torch

from ffengine.core.table_potential import TablePotential
from ffengine.libraries import find_library
from ffengine.parsers import Library, read_library
from ffengine.parsers.errors import FFEngineError

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def load(
    source: str | PathLike[str] | Library,
    *,
    dtype: str | torch.dtype = "float64",
    device: str | torch.device = "cpu",
    define: str | None = None,
    version: str | None = None,
    **options: Any,
) -> TablePotential:
    """A model from a catalogue name, a ``.frc``, ``ffield`` or JSON file, or a library.

    ``define`` and ``version`` choose among the force fields and row versions of a file. The other options are those
    of the model's class, such as ``charge_response`` of ``ReaxFF`` and ``cutoff`` of ``OPLS``.
    """
    precision = _DTYPES.get(str(dtype).removeprefix("torch."))
    if precision is None:
        raise FFEngineError(f"dtype must be 'float32' or 'float64', got {dtype!r}")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise FFEngineError("torch finds no CUDA device; leave out device= to run on the CPU")
    if not isinstance(source, Library):
        source = read_library(find_library(source), define=define, version=version)
    model_class = _class_for(source)
    known = list(inspect.signature(model_class).parameters)[1:]
    if unknown := set(options) - set(known):
        raise FFEngineError(f"{model_class.__name__} has no option {unknown.pop()!r}; it has {', '.join(known)}")
    with torch.inference_mode(False):
        return model_class(source, **options).to(device, precision)


def _class_for(library: Library) -> Any:
    if library.form == "reaxff":
        from ffengine.reaxff import ReaxFF

        return ReaxFF
    from ffengine.opls import OPLS  # it refuses other forms by name

    return OPLS
