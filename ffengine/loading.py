"""Open a model by name or from a file."""

from __future__ import annotations

import inspect
import os
from importlib.metadata import EntryPoint, entry_points
from os import PathLike
from typing import Any

import torch

from ffengine.core.potential import Potential
from ffengine.hybrid import Sum
from ffengine.hybrid.composite import is_saved_hybrid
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
    name or file, or a saved hybrid. "oplsaa+mace" is the sum of two such models. Without ``dtype``, a saved or
    pretrained network keeps its own, and other models are float64.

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
            for opener in (_hybrid, _from_entry_points):
                if (model := opener(source, options | given)) is not None:
                    return model.to(device, precision)
        source = read_library(find_library(source), define=define, version=version)
    model_class = _class_for(source)
    known = _options_of(model_class)
    if unknown := set(options) - set(known):
        raise FFEngineError(f"{model_class.__name__} has no option {unknown.pop()!r}; it has {', '.join(known)}")
    with torch.inference_mode(False):
        return model_class(source, **options).to(device, precision or torch.float64)


def _hybrid(source: str | PathLike[str], options: dict[str, Any]) -> Potential | None:
    """A saved hybrid, or the sum of sources joined by "+". Classical parts get their options, networks the others."""
    if os.path.isfile(source):  # noqa: PTH113 (pathlib raises on long names)
        if not is_saved_hybrid(source):
            return None
        from ffengine.hybrid import storage

        if options:
            raise FFEngineError(f"a saved hybrid keeps its own settings; leave out {next(iter(options))}")
        return storage.load(source, load)
    names = _summands(source) if isinstance(source, str) and "://" not in source else []
    if len(names) < 2:
        return None
    libraries = {name: _library_or_none(name, options) for name in names}
    classes = {name: _class_for(library) for name, library in libraries.items() if library}
    classical = {"define", "version", *(option for own in classes.values() for option in _options_of(own))}
    others = {option: value for option, value in options.items() if option not in classical or not classes}
    if others and len(classes) == len(libraries):
        raise FFEngineError(f"no part of {source} has the option {next(iter(others))!r}")
    return Sum(
        *(
            load(library, **{option: options[option] for option in _options_of(classes[name]) if option in options})
            if (library := libraries[name])
            else load(name, **others)
            for name in names
        )
    )


def _summands(source: str) -> list[str]:
    """The pieces between plus signs, where those are not part of a file's name."""
    pieces, names = source.split("+"), []
    while pieces:
        files = [n for n in range(2, len(pieces) + 1) if os.path.isfile("+".join(pieces[:n]).strip())]  # noqa: PTH113
        count = max(files, default=1)
        names.append("+".join(pieces[:count]).strip())
        del pieces[:count]
    return names if all(names) else []


def _library_or_none(name: str, options: dict[str, Any]) -> Library | None:
    """None for what is no library; loading it on its own then finds a network, or says what is wrong."""
    try:
        return read_library(find_library(name), define=options.get("define"), version=options.get("version"))
    except FFEngineError:
        if options and _library_or_none(name, {}):
            raise
        return None


def _options_of(model_class: type) -> list[str]:
    return list(inspect.signature(model_class).parameters)[1:]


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
