"""The long-range energy of latent charges [atoms, channels], which are Gaussians of width σ. Channels add."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.ewald import COULOMB
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.electrostatics import coulomb_sum, ewald_for, molecular_sum, with_total
from xnn_ml.layers.padding import padded_groups

PREFACTORS = {"cace": 1.0, "les": 90.4756}  # 2π times the Coulomb constant, in each flavour's unit of charge
MOST_WAVES = 2**24  # of one structure


class EwaldSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    flavour: Literal["converged", "cace", "les"] = "converged"
    sigma: Annotated[FiniteFloat, Field(ge=0.1, le=4)] = 2.0  # Å; narrower charges train slowly
    remove_self_interaction: bool = True
    tolerance: Annotated[float, Field(ge=1e-14, le=0.01)] = 1e-6  # of the converged sum
    dl: Annotated[FiniteFloat, Field(ge=0.1)] = 2.0  # Å, the shortest wavelength of upstream's sums
    exponent: Literal[1, 6] = 1  # of upstream's kernel


def latent_energy(batch: Batch, charges: Tensor, settings: EwaldSettings) -> Tensor:
    """Per atom, in eV."""
    return (_converged if settings.flavour == "converged" else _upstream)(batch, charges, settings)


def _smeared_inverse(lengths: Tensor, sigma: float, guard: float = 0.0) -> Tensor:
    return torch.erf(lengths / (math.sqrt(2) * sigma)) / (lengths + guard)


def _self_energy(charges: Tensor, sigma: float) -> Tensor:
    """In e²/Å."""
    return charges.square().sum(1) / (sigma * math.sqrt(2 * math.pi))


def _converged(batch: Batch, charges: Tensor, settings: EwaldSettings) -> Tensor:
    """Σᵢ<ⱼ qᵢqⱼ erf(r/√2σ)/r by the engine's Ewald sum, with charges in e.

    A cell's net charge has a uniform background. That of a slab or wire would have no finite energy, so it is removed.
    """
    sigma, is_open = settings.sigma, np.asarray(batch.pbc.any(axis=1) & ~batch.pbc.all(axis=1))
    for index in np.flatnonzero(is_open * batch.total_charge)[:1]:
        raise FFEngineError(f"{batch.names[index]}: a charged slab or wire has no finite energy; add counter-ions")
    ewald = ewald_for(batch, sigma * math.sqrt(-2 * math.log(settings.tolerance)), settings.tolerance)
    total = _self_energy(charges, sigma) * (not settings.remove_self_interaction)
    for q in charges.unbind(1):
        if is_open.any():
            q = torch.where(to_tensor(is_open, q)[batch.structure], with_total(batch, q, np.zeros(len(is_open))), q)
        total = total + coulomb_sum(batch, q, lambda r: _smeared_inverse(r, sigma), ewald)
    return COULOMB * total


def _upstream(batch: Batch, charges: Tensor, settings: EwaldSettings) -> Tensor:
    """Upstream's sums: all pairs of a molecule, and a cell's waves down to ``dl`` with no real-space part."""
    is_periodic, is_cace = np.asarray(batch.pbc.any(axis=1)), settings.flavour == "cace"
    own, total = _self_energy(charges, settings.sigma), torch.zeros_like(charges[:, 0])
    in_cell = to_tensor(is_periodic, charges)[batch.structure]
    if not is_periodic.all():
        if settings.exponent == 6:
            raise FFEngineError(f"{batch.names[int(is_periodic.argmin())]}: the kernel of exponent 6 needs a cell")
        total = molecular_sum(batch, charges, lambda r: _smeared_inverse(r, settings.sigma, 1e-6 * is_cace))
    if is_periodic.any():
        total = total + _reciprocal(batch, np.flatnonzero(is_periodic), charges, settings)
    if not settings.remove_self_interaction:
        total = total + own * ~in_cell
    elif settings.exponent == 1:  # the cace flavour takes the self energy of all channels off each channel
        total = total - own * in_cell * (charges.shape[1] if is_cace else 1)
    return PREFACTORS[settings.flavour] / (2 * math.pi) * total


def _reciprocal(batch: Batch, structures: np.ndarray, charges: Tensor, settings: EwaldSettings) -> Tensor:
    """(2π/V) Σₖ w(k) |S(k)|², shared among the atoms. A plane wave is a product of one along each axis, so the
    structure factors are one matrix product, and no array has atoms times waves."""
    cells = to_array(batch.cells)
    limits = np.maximum(np.linalg.norm(cells, axis=2) / settings.dl, 1).astype(int)
    for index in structures[np.abs(np.linalg.det(cells[structures])) < 1e-6][:1]:
        raise FFEngineError(f"{batch.names[index]}: upstream's Ewald sum needs three cell vectors; give it a full cell")
    for index in structures[(2.0 * limits[structures] + 1).prod(axis=1) > MOST_WAVES][:1]:
        raise FFEngineError(f"{batch.names[index]}: the cell has over {MOST_WAVES} waves; set pbc=False for a molecule")
    total = torch.zeros_like(charges[:, 0])
    for group, places, is_atom in padded_groups(batch, structures, limits):
        atoms, cell = to_tensor(places, charges), batch.cells[to_tensor(group, charges)]
        steps = [torch.arange(-n, n + 1, device=total.device).double() for n in limits[group].max(axis=0).tolist()]
        steps[0] = steps[0][len(steps[0]) // 2 :]  # the other half holds the opposite waves
        duals = 2 * math.pi * torch.linalg.inv(cell)
        weights = _weights(steps, duals, to_tensor(limits[group], charges), settings)
        weights = weights * (2 * math.pi / torch.linalg.det(cell).abs())[:, None, None, None]
        angles = (batch.positions[atoms] @ duals).unbind(2)
        x, y, z = (torch.exp(1j * angle[..., None] * n) for angle, n in zip(angles, steps, strict=True))
        q = charges[atoms] * to_tensor(is_atom, charges)[..., None]
        plane, line = (x[..., None] * y[:, :, None]).flatten(2), (z[..., None] * q[:, :, None]).flatten(2)
        factors = (plane.mT @ line).unflatten(2, (len(steps[2]), -1)) * weights.flatten(1, 2)[..., None]
        energies = ((plane @ factors.flatten(2).conj()) * line).real.sum(2)
        total = total.index_add(0, atoms.flatten(), energies.flatten())
    return total


def _weights(steps: list[Tensor], duals: Tensor, limits: Tensor, settings: EwaldSettings) -> Tensor:
    """exp(−b²)/k² or, for exponent 6, −k³(√π erfc b + (1/2b³ − 1/b) exp(−b²)), with b = σk/√2; zero off the sphere."""
    grid = torch.stack(torch.meshgrid(steps, indexing="ij"), 3)
    squares = torch.einsum("xyza,sba->sxyzb", grid, duals).square().sum(4)
    is_kept = (squares > 0) & (squares <= (2 * math.pi / settings.dl) ** 2)
    is_kept &= (grid.abs() <= limits[:, None, None, None]).all(4)
    squares = squares.where(is_kept, 1.0)
    decay = torch.exp(-(settings.sigma**2) / 2 * squares)
    if settings.exponent == 1:
        weights = decay / squares
    else:
        b = settings.sigma * (squares / 2).sqrt()
        weights = -(squares**1.5) * (math.sqrt(math.pi) * torch.erfc(b) + (0.5 / b**3 - 1 / b) * decay)
    return weights * is_kept * (1 + (grid[..., 0] > 0))
