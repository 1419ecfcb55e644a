"""Crystalformer: a transformer for the properties of crystals (Taniai et al., ICLR 2024)."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any, Literal, NoReturn, Self

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from pydantic import BeforeValidator, Field, FiniteFloat, model_validator
from torch import Tensor, nn

from ffengine.core.batch import Batch, chunks, frame_names
from ffengine.core.compiled import to_tensor
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.lattice import Lattice
from xnn_ml.layers.mlp import ACTIVATIONS, normal, perceptron
from xnn_ml.layers.periodic_attention import PeriodicAttention, xavier_linear
from xnn_ml.potential import NeuralPotential, float64
from xnn_ml.settings import Layers, Settings, Width

TABLE_COLUMNS = 98  # hydrogen to californium
TOLERANCES = {torch.float64: 1e-14, torch.float32: 1e-7}

_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Radii = Annotated[list[Annotated[FiniteFloat, Field(ge=0.1, le=5)]], _Listed, Field(min_length=1)]  # Å, by block
Floor = Annotated[FiniteFloat, Field(ge=0.05, lt=1)]


class CrystalformerSettings(Settings):
    targets: Annotated[list[str], _Listed, Field(min_length=1)] = Field(default=["output"])
    num_layers: Layers = 4
    model_dim: Width = 64
    head_num: Width = 8
    ff_dim: Width = 256
    embedding_dim: Annotated[list[Width], Field(max_length=16)] = Field(default=[128])
    t_activation: Literal["relu", "gelu"] = "relu"
    pooling: Literal["avr", "max"] = "avr"
    domain: Literal["real", "multihead"] = "real"
    lattice_range: Annotated[int, Field(ge=0, le=20)] | None = None  # None: converged sums
    positive_func: Annotated[str, Field(pattern=r"^elu=\d{1,2}(\.\d+)?$")] = "elu=0.1"
    gauss_lb_real: Floor = 0.5
    gauss_lb_reci: Floor = 0.5
    scale_real: Radii = Field(default=[1.4])
    scale_reci: Radii = Field(default=[2.2])
    value_pe_dist_real: Annotated[int, Field(ge=0, le=1024)] = 64
    value_pe_dist_max: FiniteFloat = -10.0  # Å or, if negative, in units of scale_real
    value_pe_width_scale: Annotated[FiniteFloat, Field(gt=0)] = 1.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.model_dim % self.head_num or (self.domain == "multihead" and self.head_num % 2):
            raise ValueError("model_dim must be a multiple of head_num, which must be even for domain='multihead'")
        if not self.value_pe_dist_max:
            raise ValueError("value_pe_dist_max must not be zero")
        return self

    @property
    def encodes_values(self) -> bool:
        """Upstream's fixed-range code leaves the value encoding out of blocks with Fourier-space heads."""
        return self.value_pe_dist_real > 0 and (self.domain == "real" or self.lattice_range is None)


class Crystalformer(NeuralPotential[CrystalformerSettings]):
    """One number per crystal for each of ``targets``. It has no energy or forces.

    Images weaker than ``tolerance`` are skipped; by default that is near the round-off of the model's dtype.
    """

    name, settings, learning_rate, predicts_property = "crystalformer", CrystalformerSettings, 2e-3, True
    atoms_per_batch = 250
    tolerance: float | None = None
    target_mean: Tensor
    target_std: Tensor

    def build(self) -> None:
        config, dim = self.config, self.config.model_dim
        if not 0 < min(self.numbers) <= max(self.numbers) <= TABLE_COLUMNS:
            raise FFEngineError(f"Crystalformer takes the elements H to {chemical_symbols[TABLE_COLUMNS]}")
        self.embedding = normal(dim, TABLE_COLUMNS, scale=dim**-0.5 * (9 * config.num_layers) ** -0.25)
        self.layers = nn.ModuleList(_Block(config, layer) for layer in range(config.num_layers))
        self.mlp = perceptron([dim, *config.embedding_dim, len(config.targets)], nn.ReLU)
        self.register_buffer("target_mean", float64([0.0] * len(config.targets)))
        self.register_buffer("target_std", float64([1.0] * len(config.targets)))

    def evaluate(self, frames: Atoms | Iterable[Atoms], forces: bool = False, stress: bool = False) -> dict[str, Any]:
        """``output`` [structures, targets], in the units of the training data."""
        frames = [frames] if isinstance(frames, Atoms) else list(frames)
        if not frames or not all(isinstance(atoms, Atoms) for atoms in frames):
            raise FFEngineError("evaluate takes an ase.Atoms or a non-empty list of them; read files with ase.io.read")
        if stress:
            self.interactions()
        return {"output": self.predict_frames(frames, frame_names(len(frames)))}

    def predict_frames(self, frames: Sequence[Atoms], names: Sequence[str]) -> Tensor:
        """The output for any number of crystals, which errors call by these names."""
        parts = chunks([len(atoms) for atoms in frames], self.atoms_per_batch)
        output = torch.cat([self.predict(Batch.from_atoms(frames[part], names[part], self.device)) for part in parts])
        if not (is_finite := output.isfinite().all(1)).all():
            raise FFEngineError(
                f"{names[int(is_finite.int().argmin())]}: the prediction is not finite. Check the model."
            )
        return output

    def predict(self, batch: Batch) -> Tensor:
        x, lattice = self.embed(batch), Lattice(batch, self.config.lattice_range)
        for layer in self.layers:
            x = layer(x, lattice, TOLERANCES[self.dtype] if self.tolerance is None else self.tolerance)
        mode = {"avr": "mean", "max": "max"}[self.config.pooling]
        pooled = torch.segment_reduce(x, mode, lengths=to_tensor(lattice.sizes, x), unsafe=True)
        return (self.mlp(pooled) * self.target_std + self.target_mean).to(self.dtype)

    def embed(self, batch: Batch) -> Tensor:
        """The table's column for each atom, or the weighted sum of columns for a site of mixed occupancy."""
        self.species(batch)
        shares = np.zeros((batch.n_atoms, TABLE_COLUMNS))
        shares[np.arange(batch.n_atoms), batch.numbers - 1] = 1
        for atoms, start, name in zip(batch.frames, batch.starts, batch.names, strict=False):
            for atom, site in occupancies(atoms, name).items():
                if unknown := set(site) - set(self.numbers):
                    raise FFEngineError(
                        f"{batch.locate(start + atom)} is partly {chemical_symbols[unknown.pop()]}, "
                        "which this Crystalformer does not know. Use a model that covers it, or train a new one."
                    )
                shares[start + atom] = 0
                shares[start + atom, np.array(list(site)) - 1] = list(site.values())
        return to_tensor(shares, self.embedding).to(self.dtype) @ self.embedding.T

    def prepared(self, frames: Sequence[Atoms], labels: Collection[str] = ()) -> Self:
        return self if self.numbers else self.rebuilt(elements=sorted(set().union(*map(elements_of, frames))))

    def interactions(self, batch: Batch | None = None) -> NoReturn:
        raise FFEngineError(
            "Crystalformer predicts a property, and has no energy, forces or stress. "
            "Use evaluate(frames)['output'], or 'ffengine predict'."
        )

    def calculator(self, skin: float = 1.0) -> NoReturn:
        self.interactions()


class _Block(nn.Module):
    """Attention and a feed-forward network, each added to its input. T-Fixup's scaling takes the place of norms."""

    def __init__(self, config: CrystalformerSettings, layer: int):
        super().__init__()
        gain, self._activation = 0.67 * config.num_layers**-0.25, config.t_activation
        self.self_attn = PeriodicAttention(config, layer, gain)
        self.linear1 = xavier_linear(config.model_dim, config.ff_dim, gain)
        self.linear2 = xavier_linear(config.ff_dim, config.model_dim, gain)

    def forward(self, x: Tensor, lattice: Lattice, tolerance: float) -> Tensor:
        x = x + self.self_attn(x, lattice, tolerance)
        return x + self.linear2(ACTIVATIONS[self._activation](self.linear1(x)))


def occupancies(atoms: Atoms, name: str = "a crystal") -> dict[int, dict[int, float]]:
    """By atom, the share of each atomic number at the sites that are not simply full, as ASE reads them from a CIF."""
    if (kinds := atoms.info.get("occupancy")) is None:
        return {}
    try:
        sites = {
            int(kind): {atomic_numbers[symbol]: float(share) for symbol, share in site.items()}
            for kind, site in kinds.items()
            if list(site.values()) != [1]
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FFEngineError(f"{name}: info['occupancy'] must give each kind of site its elements' shares") from None
    kind_of_atom = atoms.arrays.get("spacegroup_kinds", atoms.get_tags()).tolist()
    return {atom: sites[kind] for atom, kind in enumerate(kind_of_atom) if kind in sites}


def elements_of(atoms: Atoms) -> set[int]:
    """Atomic numbers, with those that share a site."""
    return set(atoms.numbers.tolist()).union(*occupancies(atoms).values())
