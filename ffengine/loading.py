"""Open a model by name or from a file."""

from __future__ import annotations

from os import PathLike

import torch

from ffengine.core.table_potential import TablePotential
from ffengine.libraries import find_library
from ffengine.parsers import Library, read_library
from ffengine.parsers.errors import FFEngineError
from ffengine.reaxff import ReaxFF

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


def load(
    source: str | PathLike[str] | Library,
    *,
    dtype: str | torch.dtype = "float64",
    device: str | torch.device = "cpu",
    define: str | None = None,
    version: str | None = None,
    charge_response: bool = True,
) -> TablePotential:
    """A model from a catalogue name, a ``.frc``, ``ffield`` or JSON file, or a library.

    ``define`` and ``version`` choose among the force fields and row versions of a file.
    """
    precision = _DTYPES.get(str(dtype).removeprefix("torch."))
    if precision is None:
        raise FFEngineError(f"dtype must be 'float32' or 'float64', got {dtype!r}")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise FFEngineError("torch finds no CUDA device; leave out device= to run on the CPU")
    library = (
        source if isinstance(source, Library) else read_library(find_library(source), define=define, version=version)
    )
    if library.form != "reaxff":
        raise FFEngineError(f"{library.name} has the form {library.form!r}, which ffengine does not evaluate")
    with torch.inference_mode(False):
        return ReaxFF(library, charge_response=charge_response).to(device, precision)
