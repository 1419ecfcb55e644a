"""Open a model by name or from a file."""

from __future__ import annotations

import inspect
from importlib.metadata import EntryPoint, entry_points
from os import PathLike
from typing import Any

import torch

from ffengine.core.potential import Potential
from ffengine.libraries import find_library
from ffengine.parsers import Library, read_library
from ffengine.parsers.errors import FFEngineError

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_GROUP = "ffengine.models"
_SHIPPED = EntryPoint("xnn_ml", "xnn_ml.catalogue:find", _GROUP)  # also in a checkout that is not installed


def load(
    source: str | PathLike[str] | Library,
    *,
    dtype: str | torch.dtype | None = None,
    device: str | torch.device = "cpu",
    define: str | None = None,
    version: str | None = None,
    **options: Any,
) -> Any:
    """A model from a catalogue name, a ``.frc``, ``ffield`` or JSON file, a library, or a neural potential's
    name or file. Without ``dtype``, a saved or pretrained network keeps its own, and other models are float64.

    ``define`` and ``version`` choose among the force fields and row versions of a file. The other options are those
    of the model's class, such as ``charge_response`` of ``ReaxFF`` and ``cutoff`` of ``OPLS``.
    """
    precision = _DTYPES.get(str(dtype).removeprefix("torch."))
    if precision is None and dtype is not None:
        raise FFEngineError(f"dtype must be 'float32' or 'float64', got {dtype!r}")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise FFEngineError("torch finds no CUDA device; leave out device= to run on the CPU")
    if not isinstance(source, Library):
        given = {name: value for name, value in (("define", define), ("version", version)) if value is not None}
        with torch.inference_mode(False):
            if (model := _from_entry_points(source, options | given)) is not None:
                return model.to(device, precision or model.dtype)
        source = read_library(find_library(source), define=define, version=version)
    model_class = _class_for(source)
    known = list(inspect.signature(model_class).parameters)[1:]
    if unknown := set(options) - set(known):
        raise FFEngineError(f"{model_class.__name__} has no option {unknown.pop()!r}; it has {', '.join(known)}")
    with torch.inference_mode(False):
        return model_class(source, **options).to(device, precision or torch.float64)


def _from_entry_points(source: str | PathLike[str], options: dict[str, Any]) -> Potential | None:
    """Each entry point is a function of the source and the options, which returns None for what it does not know."""
    for entry in dict.fromkeys([_SHIPPED, *entry_points(group=_GROUP)]):
        if (model := entry.load()(source, **options)) is not None:
            return model
    return None


def _class_for(library: Library) -> Any:
    if library.form == "reaxff":
        from ffengine.reaxff import ReaxFF

        return ReaxFF
    from ffengine.opls import OPLS  # it refuses other forms by name

    return OPLS
