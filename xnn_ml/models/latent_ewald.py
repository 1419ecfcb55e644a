"""Latent Ewald summation: learned long-range electrostatics for any network (Cheng, npj Comput. Mater. 2025)."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
import torch
from ase import Atoms
from ase.geometry import complete_cell
from pydantic import BaseModel, ConfigDict, Field, model_validator
from torch import Tensor

from ffengine.core.batch import Batch, chunks, frame_names, total_charge
from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.energy import Energy, Term
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.electrostatics import with_total
from xnn_ml.layers.latent_sums import PREFACTORS, EwaldSettings, latent_energy
from xnn_ml.layers.mlp import Readout, by_fan_in, normal
from xnn_ml.models import model_class
from xnn_ml.models.cace import ReadoutSettings
from xnn_ml.potential import NeuralPotential
from xnn_ml.settings import Positive, Settings

FINE_TUNING = 0.1  # of its learning rates, for a trained model under a new charge head
SCALES = {"converged": 0.3, "cace": 1.0, "les": 0.1}
_OWN_SETTINGS = {"charge_head", "ewald", "conserve_charge", "bec"}  # the others go to a network given by name


class HeadSettings(ReadoutSettings):
    n_out: Annotated[int, Field(ge=1, le=64)] = 1
    bias: bool = True
    scale: Positive | None = None  # of the head's output; by default the flavour's


class BornSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    remove_mean: bool = True
    epsilon_factor: Positive = 1.0


class LatentEwaldSettings(Settings):
    model: str = "cace"
    architecture: dict[str, Any] = Field(default={})  # that model's hyper-parameters
    charge_head: HeadSettings = Field(default_factory=HeadSettings)
    ewald: EwaldSettings = Field(default_factory=EwaldSettings)
    conserve_charge: bool | None = None  # None: if the training data states charges
    bec: BornSettings | None = None  # with it, ``evaluate`` also gives Born effective charges

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ewald.exponent != 1 and self.ewald.flavour != "cace":
            raise ValueError("only the flavour 'cace' has the kernel of exponent 6")
        if self.conserve_charge and self.ewald.flavour != "converged":
            raise ValueError("upstream's flavours do not conserve charge")
        if self.bec and self.charge_head.n_out > 1:
            raise ValueError("Born effective charges need a charge head with n_out=1")
        return self


class LatentEwald(NeuralPotential[LatentEwaldSettings]):
    """A copy of ``model``, a network or its name, plus the Coulomb energy ``energy_lr`` of charges that are predicted
    from its features. They are learnt from energies and forces alone; ``evaluate`` gives them as ``latent_charges``."""

    name, settings, learning_rate = "les", LatentEwaldSettings, 0.04
    energy_weight = 1.0  # with more, the noise of the energies can hold the charges at zero
    model: NeuralPotential

    def __init__(self, model: NeuralPotential | str = "cace", *, seed: int = 0, **hyper: Any):
        if isinstance(model, str):
            theirs = {key: hyper.pop(key) for key in list(hyper) if key not in _OWN_SETTINGS}
            inner = model_class(model.lower())(seed=seed, **theirs.pop("architecture", {}) | theirs)
        elif isinstance(model, NeuralPotential) and hyper.keys() <= _OWN_SETTINGS:
            inner = copy.deepcopy(model)
        else:
            raise FFEngineError(
                f"LatentEwald takes one of xnn_ml's networks, and the settings {', '.join(sorted(_OWN_SETTINGS))}"
            )
        if type(inner).described is NeuralPotential.described:
            raise FFEngineError(f"LatentEwald cannot be added to {type(inner).__name__}; choose a network such as CACE")
        self.__dict__["_inner"] = inner  # for ``build``; a module cannot be assigned before the base is initialised
        architecture = inner.config.model_dump(mode="json", exclude={"elements"})
        super().__init__(inner.elements, seed=seed, model=inner.name, architecture=architecture, **hyper)
        self.model = self.__dict__.pop("_inner").requires_grad_(False)
        self.to(inner.device, inner.dtype)
        self.offsets, inner.offsets = inner.offsets, self.offsets
        self.lone_atoms, inner.lone_atoms = inner.lone_atoms, None
        self.upstream_constants = dict(inner.upstream_constants)
        self.uses_total_charge = inner.uses_total_charge or bool(self.config.conserve_charge)
        inner.uses_total_charge = self.uses_total_charge  # so that it does not warn of what this model handles

    @property
    def cutoff(self) -> float:
        return self.model.cutoff

    def build(self) -> None:
        head, n_features = self.config.charge_head, self.__dict__["_inner"].n_features
        self.head = Readout([n_features, *head.n_hidden, head.n_out], head.add_linear_nn, head.bias)
        # Some networks give every lone atom the same features.
        is_ours = self.config.ewald.flavour == "converged"
        self.element_charges = normal(len(self.numbers), head.n_out, scale=0.1) if is_ours else None

    def learning_rates(self) -> dict[str, float]:
        factor = FINE_TUNING if self.model.is_trained and not self.is_trained else 1.0
        inner = {f"model.{name}": factor * rate for name, rate in self.model.learning_rates().items()}
        return by_fan_in(self, self.learning_rate) | inner

    def prepared(self, frames: Sequence[Atoms], labels: Collection[str] = ()) -> Self:
        """By default, charge is conserved if the data has charged frames, charges or dipoles."""
        model = self
        if not self.numbers:
            own = self.config.model_dump(include=_OWN_SETTINGS)
            model = type(self)(self.model.prepared(frames, labels), seed=self.seed, **own)
        is_open = self.config.conserve_charge is None and self.config.ewald.flavour == "converged"
        is_charged = (total_charge(atoms, "a frame") for atoms in frames)
        if is_open and not self.is_trained and ({"charges", "dipole"} & set(labels) or any(is_charged)):
            model = copy.deepcopy(model)
            model.config = model.config.model_copy(update={"conserve_charge": True})
            model.uses_total_charge = model.model.uses_total_charge = True
        return model

    def interactions(self, batch: Batch) -> Energy:
        energy, latent = self.latent(batch)
        long_range = latent_energy(batch, latent, self.config.ewald)
        properties = {
            "latent_charges": latent.to(self.dtype),
            "energy_sr": energy.per_structure(batch),
            "energy_lr": batch.sum_by_structure(long_range),
        }
        charges = latent[:, 0] if self.config.conserve_charge and energy.charges is None else energy.charges
        return Energy(energy.terms | {"energy_lr": Term(long_range)}, charges, properties=properties)

    def latent(self, batch: Batch) -> tuple[Energy, Tensor]:
        """The network's own energy, and the latent charges [atoms, channels]. The first channel has the total."""
        energy, features = self.model.described(batch)
        raw = self.head(features())
        if self.element_charges is not None:
            raw = raw + self.element_charges[to_tensor(self.species(batch), raw)]
        charges = (self.config.charge_head.scale or SCALES[self.config.ewald.flavour]) * raw.double()
        if self.config.conserve_charge:
            charges = torch.cat([with_total(batch, charges[:, 0], batch.total_charge)[:, None], charges[:, 1:]], 1)
        return energy, charges

    def evaluate(self, frames: Atoms | Iterable[Atoms], forces: bool = True, stress: bool = False) -> dict[str, Any]:
        frames = [frames] if isinstance(frames, Atoms) else list(frames)
        out = super().evaluate(frames, forces, stress)
        return out if self.config.bec is None else out | {"bec": self.born_charges(frames)}

    def born_charges(self, frames: Atoms | Iterable[Atoms]) -> Tensor:
        """∂Pₐ/∂r_b in e, [atoms, 3, 3], where P is the polarisation of the latent charges."""
        if self.config.charge_head.n_out > 1:
            raise FFEngineError("Born effective charges need a charge head with n_out=1")
        frames = [frames] if isinstance(frames, Atoms) else list(frames)
        names, parts = frame_names(len(frames)), chunks([len(atoms) for atoms in frames], self.atoms_per_batch)
        with torch.inference_mode(False), torch.enable_grad():
            return torch.cat([self._born(Batch.from_atoms(frames[x], names[x], self.device)) for x in parts])

    def _born(self, batch: Batch) -> Tensor:
        """Along a periodic axis, P = Σ q exp(2πis)/2πi in the fractional coordinate s, less the atom's own phase."""
        settings, positions = self.config.bec or BornSettings(), batch.positions.requires_grad_()
        q = self.latent(replace(batch, positions=positions))[1][:, 0] * math.sqrt(settings.epsilon_factor)
        q = q / math.sqrt(PREFACTORS["les"]) if self.config.ewald.flavour == "cace" else q
        q = with_total(batch, q, np.zeros(batch.n_structures)) if settings.remove_mean else q
        full = np.array([complete_cell(cell) for cell in to_array(batch.cells) * batch.pbc[:, :, None]])
        cells, is_periodic = (to_tensor(x, q)[batch.structure] for x in (full, batch.pbc))
        angles = 2 * math.pi * (positions[:, None] @ torch.linalg.inv(cells))[:, 0]
        cos, sin = angles.cos().where(is_periodic, 1.0), angles.sin() * is_periodic

        def slopes(moments: Tensor) -> Tensor:
            return torch.stack([torch.autograd.grad(x, positions, retain_graph=True)[0] for x in q @ moments], 1)

        by_axis = cos[..., None] * slopes(sin.where(is_periodic, angles))
        if batch.pbc.any():
            by_axis = by_axis - sin[..., None] * slopes(cos)
        return (cells.mT @ by_axis / (2 * math.pi)).detach().to(self.dtype)
