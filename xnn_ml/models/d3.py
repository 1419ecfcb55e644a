"""D3(BJ) dispersion as a potential of its own, to add to any model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from ase import Atoms
from ase.units import Bohr, Hartree
from pydantic import Field, FiniteFloat
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy, Term
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.d3_tables import LAST_ELEMENT, damping_of
from xnn_ml.layers.dispersion import COORDINATION_CUTOFF, CUTOFF, Dispersion
from xnn_ml.potential import NeuralPotential, float64
from xnn_ml.settings import Settings

_DAMPING = ("s6", "s8", "a1", "a2")
Reach = Annotated[FiniteFloat, Field(gt=0, le=60)]  # Å


class D3Settings(Settings):
    functional: str | None = None
    s6: FiniteFloat | None = None
    s8: FiniteFloat | None = None
    a1: FiniteFloat | None = None
    a2: FiniteFloat | None = None  # bohr
    cutoff: Reach = CUTOFF * Bohr
    coordination_cutoff: Reach = COORDINATION_CUTOFF * Bohr


class D3(NeuralPotential[D3Settings]):
    """Two-body DFT-D3 with Becke-Johnson damping, for a density functional: PBE, unless it or s8, a1 and a2 are given.

    Its one term is ``dispersion``. It has nothing to train, and computes in float64.
    """

    name, settings, uses_total_charge = "d3", D3Settings, True  # by definition, D3 is the same for ions
    damping: Tensor

    def __init__(self, functional: str | None = None, **hyper: Any):
        given = {name for name in _DAMPING if hyper.get(name) is not None}
        if functional is None and given and (missing := {"s8", "a1", "a2"} - given):
            raise FFEngineError(f"D3: name a functional, or also give {' and '.join(sorted(missing))}")
        functional = "pbe" if functional is None and not given else functional
        published = {"s6": 1.0} if functional is None or len(given) == len(_DAMPING) else damping_of(str(functional))
        hyper |= {name: value for name, value in published.items() if name not in given}
        super().__init__(**{"elements": list(range(1, LAST_ELEMENT + 1)), "functional": functional, **hyper})
        self.is_trained = True

    @property
    def cutoff(self) -> float:
        return self.config.cutoff

    def build(self) -> None:
        if not 0 < min(self.numbers) <= max(self.numbers) <= LAST_ELEMENT:
            raise FFEngineError("D3 has reference data for the elements H to Lr")
        self.register_buffer("damping", float64([getattr(self.config, name) for name in _DAMPING]), persistent=False)
        self._dispersion = Dispersion(Bohr, self.config.cutoff / Bohr, self.config.coordination_cutoff / Bohr)

    def interactions(self, batch: Batch) -> Energy:
        self.species(batch)
        return Energy({"dispersion": Term(Hartree * self._dispersion.energies(batch, self.damping))})

    def remarks(self, frames: Sequence[Atoms]) -> list[str]:
        return [f"D3(BJ) dispersion has the parameters of {self.config.functional}."] * bool(self.config.functional)
