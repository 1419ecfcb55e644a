"""The base class of every model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import torch
from ase import Atoms
from ase.data import chemical_symbols
from torch import Tensor

from ffengine.core.batch import Batch, chunks, frame_names
from ffengine.core.compiled import to_tensor
from ffengine.core.derivatives import Prediction, predict
from ffengine.core.energy import Energy, Term
from ffengine.parsers.errors import FFEngineError

if TYPE_CHECKING:
    from ffengine.core.calculator import Calculator

ATOMS_PER_BATCH = 8000  # longer lists of frames are evaluated in pieces, which bounds memory and fits the CPU's cache


class Potential(torch.nn.Module):
    """A map from a batch to named energy terms. Subclasses implement ``interactions``."""

    offsets: Tensor  # eV added per atom, by atomic number; float64 whatever the model's dtype
    atoms_per_batch = ATOMS_PER_BATCH
    elements: Sequence[str] = ()  # those that it knows; none if it takes any, or does not say
    predicts_property = False  # if so, it has no energy
    provenance = ""  # how its parameters were made

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.zeros(len(chemical_symbols), dtype=torch.float64))
        self.dtype = torch.float64

    def interactions(self, batch: Batch) -> Energy:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Energy:
        energy = self.interactions(batch)
        energy.terms["offset"] = Term(self.offsets.index_select(0, to_tensor(batch.numbers, self.offsets)))
        return energy

    def energy_groups(self, frames: Sequence[Atoms]) -> list[Hashable] | None:
        """For a model whose energies compare only within groups, such as one molecule's conformers: each frame's
        group. None if all energies compare, given per-element offsets."""
        return None

    def remarks(self, frames: Sequence[Atoms]) -> list[str]:
        """What a user should know about this model on these frames, such as parameters that it has to estimate."""
        return []

    def prepared(self, frames: Sequence[Atoms], labels: Collection[str]) -> Self:
        """The model from which to fit these labels of these frames."""
        return self

    def settled(self) -> Self:
        """The model as a fit hands it back."""
        return self

    def __add__(self, other: Potential) -> Potential:
        """The sum of two models. It lives a layer above the core, so it is found by name."""
        return import_module("ffengine.hybrid").Sum(self, other) if isinstance(other, Potential) else NotImplemented

    @property
    def device(self) -> torch.device:
        return self.offsets.device

    def evaluate(self, frames: Atoms | Iterable[Atoms], forces: bool = True, stress: bool = False) -> dict[str, Any]:
        """Evaluate one structure or many, in eV, Å and e.

        Per structure: ``energy``, ``terms`` (a dict), ``stress`` (Voigt) and ``dipole``. Per atom, concatenated:
        ``forces``, ``node_energy`` and ``charges``. Per bond: ``bonds`` (two atom indices) and ``bond_orders``.
        The tensors carry gradients if any parameter requires them and gradients are switched on.
        """
        frames = [frames] if isinstance(frames, Atoms) else list(frames)
        if not frames or not all(isinstance(atoms, Atoms) for atoms in frames):
            raise FFEngineError("evaluate takes an ase.Atoms or a non-empty list of them; read files with ase.io.read")
        differentiable = torch.is_grad_enabled() and any(parameter.requires_grad for parameter in self.parameters())
        names, pieces, first_atom = frame_names(len(frames)), [], 0
        with torch.inference_mode(False), torch.set_grad_enabled(differentiable):
            for part in chunks([len(atoms) for atoms in frames], self.atoms_per_batch):
                batch = Batch.from_atoms(frames[part], names[part], self.device)
                prediction = predict(
                    self, batch, derivatives=forces or stress, stress=stress, differentiable=differentiable
                )
                pieces.append(self._outputs(prediction, forces, stress, first_atom))
                first_atom += batch.n_atoms
            return _concatenate(pieces)

    def calculator(self, skin: float = 1.0) -> Calculator:
        """An ASE calculator. Between steps it keeps the charges, and neighbour lists ``skin`` Å past the cutoff."""
        from ffengine.core.calculator import Calculator

        return Calculator(self, skin)

    def _outputs(self, prediction: Prediction, forces: bool, stress: bool, first_atom: int) -> dict[str, Any]:
        batch, energy = prediction.batch, prediction.energy
        per_atom_terms = energy.per_atom_terms(batch)
        terms = batch.sum_by_structure(per_atom_terms)
        out = {"energy": terms.sum(1), "node_energy": per_atom_terms.sum(1), **energy.properties}
        if forces and prediction.forces is not None:
            out["forces"] = prediction.forces.to(self.dtype)
        if stress:
            out["stress"] = prediction.stress().to(self.dtype)
        if energy.charges is not None and (dipole := energy.dipole(batch)) is not None:
            out["charges"], out["dipole"] = energy.charges.to(self.dtype), dipole.to(self.dtype)
        if energy.bond_orders is not None and energy.bond_orders.atoms is not None:
            out["bonds"] = energy.bond_orders.atoms.T.sort(dim=1).values + first_atom
            out["bond_orders"] = energy.bond_orders.values
        check_finite(batch, out["node_energy"], prediction.forces)
        if not torch.is_grad_enabled():
            out = {name: value.detach() for name, value in out.items()}
        return {**out, "terms": dict(zip(energy.terms, terms.unbind(1), strict=True))}

    def _float64_tensors(self) -> list[Tensor]:
        """The parameters and buffers that ``float()`` must not round."""
        return [self.offsets]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Potential:
        converted = fn(torch.zeros(0, dtype=self.dtype, device=self.device))
        if converted.dtype not in (torch.float32, torch.float64):
            raise FFEngineError(f"a model computes in float32 or float64, not in {converted.dtype}")
        self.dtype = converted.dtype
        kept = {id(tensor) for tensor in self._float64_tensors()}
        kept |= {id(parameter.grad) for parameter in self.parameters() if id(parameter) in kept}
        return super()._apply(lambda tensor: tensor.to(converted.device) if id(tensor) in kept else fn(tensor), recurse)


def check_finite(batch: Batch, *per_atom: Tensor | None) -> None:
    for values in per_atom:
        if values is not None and not values.detach().sum().isfinite():
            atom = int(values.isfinite().view(batch.n_atoms, -1).all(1).int().argmin())
            raise FFEngineError(
                f"{batch.locate(atom)}: the energy or force is not finite. Check the model's parameters, "
                "and look for atoms that nearly overlap."
            )


def _concatenate(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], dict):
        return {name: _concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    return torch.cat(pieces)
