"""What ``ffengine.load`` finds in this package. It imports nothing heavy until a source proves to be a network."""

from __future__ import annotations

import glob
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ffengine.parsers.errors import FFEngineError
from xnn_ml.models import MODELS, model_class
from xnn_ml.pretrained import ANI_PRESETS, FOUNDATIONS, is_file, is_url

if TYPE_CHECKING:
    from xnn_ml.potential import NeuralPotential


def find(source: str | PathLike[str], **options: Any) -> NeuralPotential | None:
    """The network that a name, file or URL stands for, or None if it is not one."""
    name, path = str(source).lower(), Path(source)
    is_name = isinstance(source, str) and not is_file(path)
    if is_name and name in MODELS:
        return model_class(name)(**options)
    if is_name and name.startswith("d3-") and "." not in name:
        return model_class("d3")(**{"functional": name.removeprefix("d3-"), **options})
    if is_name and name.startswith("les-") and name.removeprefix("les-") in MODELS:
        return model_class("les")(**{"model": name.removeprefix("les-"), **options})
    if path.suffix == ".model" or (is_name and (name in FOUNDATIONS or is_url(name) or _is_foundation_like(name))):
        from xnn_ml.models.mace import MACE

        return MACE.from_foundation(source, **_only(options, "head"))
    if is_name and name in ANI_PRESETS:
        return getattr(model_class("ani"), name)(**_only(options, "member"))
    if path.suffix in (".pt", ".info") or glob.glob("*.params", root_dir=path):  # noqa: PTH207  (never raises)
        from xnn_ml.models.ani import ANI

        return ANI.from_file(path, **_only(options, "member"))
    if path.suffix == ".safetensors" or (is_file(path) and _starts_like_safetensors(path)):
        from xnn_ml import storage

        model: Any = storage.load(path)
        _only(options, *{"mace": ["head"], "ani": ["member"]}.get(model.name, []))
        if options.get("head") is not None:
            return model.with_head(options["head"])
        return model if options.get("member") is None else model.member(options["member"])
    return None


def _is_foundation_like(name: str) -> bool:
    """A misspelt alias deserves the list of aliases."""
    return name.startswith("mace-") and "." not in name and "/" not in name


def _starts_like_safetensors(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(10)[4:] == b'\0\0\0\0{"'
    except (OSError, ValueError):
        return False


def _only(options: dict[str, Any], *known: str) -> dict[str, Any]:
    if unknown := set(options) - set(known):
        raise FFEngineError(f"this trained model has no option {unknown.pop()!r}; it has {', '.join(known) or 'none'}")
    return options
