"""What sums and regions share."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Self

import safetensors
import torch
from ase import Atoms

from ffengine.core.batch import Batch, total_charge
from ffengine.core.energy import Energy, Term
from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.parsers import Library
from ffengine.parsers.errors import FFEngineError, FFEngineWarning

HEADER_KEY = "ffengine-hybrid"  # in the metadata of a saved hybrid


class Composite(Potential):
    """Holds its ``parts``, not copies of them. Each keeps its own precision, offsets and neighbour lists.

    ``interactions`` returns the parts' offsets as the term "offset", to which this model's own are added.
    """

    def __init__(self, parts: Iterable[Potential]):
        super().__init__()
        parts = list(parts)
        self.parts: Any = torch.nn.ModuleList(parts)
        if len({part.device for part in self.parts}) > 1:
            raise FFEngineError("the parts are on different devices; move them to one with .to(device)")
        self.offsets = self.offsets.to(parts[0].device)
        self.dtype = torch.float64 if any(part.dtype == torch.float64 for part in self.parts) else torch.float32
        self.atoms_per_batch = min(part.atoms_per_batch for part in parts)

    def forward(self, batch: Batch) -> Energy:
        energy = self.interactions(batch)
        own = self.offsets[torch.as_tensor(batch.numbers)]
        energy.terms["offset"] = Term(energy.terms.pop("offset").values + own)
        return energy

    @property
    def name(self) -> str:
        return " + ".join(map(name_of, self.parts))

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments besides the parts."""
        return {}

    def with_parts(self, parts: Iterable[Potential]) -> Self:
        """This model, with its offsets and settings, on other parts."""
        model = type(self)(*parts, **self.settings)  # type: ignore[arg-type]
        model.offsets.copy_(self.offsets)
        return model

    def prepared(self, frames: Sequence[Atoms], labels: Collection[str] = ()) -> Self:
        """The model from which to fit these labels of these frames."""
        return self.with_parts(part.prepared(frames, set(labels)) for part in self.parts)

    def settled(self) -> Self:
        """The model as a fit hands it back."""
        return self.with_parts(part.settled() for part in self.parts)

    def remarks(self, frames: Sequence[Atoms]) -> list[str]:
        return [line for part in self.parts for line in part.remarks(frames)]

    def constraints(self, atoms: Atoms) -> list[Any]:
        """The rigid bonds and angles of a structure, for ``atoms.set_constraint``."""
        return next((part.constraints(atoms) for part in self.parts if hasattr(part, "constraints")), [])

    def export_library(self, note: str | None = None) -> Library:
        """The library of the classical part alone, which does not give this model's energies. Its text says so."""
        return self.classical_part(note).library

    def classical_part(self, note: str | None = None) -> Any:
        """A copy of it, whose library says that it is only a part; so does a warning."""
        classical = [part for part in self.modules() if isinstance(part, TablePotential)]
        if len(classical) != 1:
            raise FFEngineError(f"{self.name} has {len(classical)} classical parts; export one of model.parts")
        caveat = f"This library is only the classical part of {self.name}, and alone does not give its energies."
        warnings.warn(f"{caveat} The whole model is saved as .safetensors.", FFEngineWarning, stacklevel=2)
        library = classical[0].export_library(f"{note or classical[0].provenance}\n{caveat}")
        return type(classical[0])(library, **options_of(classical[0])).to(self.device, classical[0].dtype)

    def save(self, path: str | PathLike[str]) -> None:
        """Write all parts to one ``.safetensors`` file that ``ffengine.load`` opens."""
        from ffengine.hybrid import storage

        storage.save(self, path)


def is_saved_hybrid(path: str | PathLike[str]) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as stream:
            return HEADER_KEY in (stream.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def name_of(model: Any) -> str:
    if isinstance(model, TablePotential):
        return model.library.name
    return model.name if isinstance(model, Composite) else type(model).__name__


def options_of(model: Any) -> dict[str, Any]:
    """The arguments that make this classical model of its library."""
    holders = [model, getattr(model, "nonbonded", None), getattr(model, "typer", None)]
    return {
        name: next(getattr(holder, name) for holder in holders if hasattr(holder, name))
        for name in inspect.signature(type(model)).parameters
        if name not in ("library", "networks")
    }


def not_covered(model: Any, atoms: Atoms) -> str | None:
    """What a structure has that a model cannot take, as far as the model says: an element, or a net charge."""
    for part in model.modules() if isinstance(model, Potential) else [model]:
        known = list(getattr(part, "elements", ()))
        if known and (missing := [symbol for symbol in dict.fromkeys(atoms.symbols) if symbol not in known]):
            return f"has {', '.join(missing)}, but {name_of(part)} knows only {', '.join(map(str, known))}"
        if (charge := total_charge(atoms, "the structure")) and not getattr(part, "uses_total_charge", True):
            return f"has a charge of {charge:+g}, but {name_of(part)} knows only neutral structures"
    return None


def with_own_cache(batch: Batch, owner: object) -> Batch:
    """So that two models of one kind do not take each other's lists and charges."""
    return batch.with_fields(cache=batch.cache.setdefault((Composite, owner), {}))


def merged(terms: Iterable[tuple[Potential, Mapping[str, Term]]]) -> dict[str, Term]:
    """All parts' terms, with the offsets as one. A name that is taken gets its model's class in front."""
    found: dict[str, Term] = {}
    for model, own in terms:
        for name, term in own.items():
            if name == "offset" and name in found:
                found[name] = Term(found[name].values + term.values)
                continue
            while name in found:
                name = f"{type(model).__name__} {name}"
            found[name] = term
    return found
