"""The sum of potentials."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ase import Atoms

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy
from ffengine.core.potential import Potential
from ffengine.hybrid.composite import Composite, merged, with_own_cache
from ffengine.parsers.errors import FFEngineError


class Sum(Composite):
    """E = Σ E(part), as ``classical + network`` makes it. Charges and bonds are those of the first part with any."""

    def __init__(self, *parts: Potential):
        if not parts or not all(isinstance(part, Potential) for part in parts):
            raise FFEngineError("a Sum takes models, such as ffengine.load('oplsaa') + ffengine.load('mace')")
        super().__init__(inner for part in parts for inner in (part.parts if isinstance(part, Sum) else [part]))
        for part in parts:
            if isinstance(part, Sum):
                self.offsets += part.offsets

    def interactions(self, batch: Batch) -> Energy:
        energies = [part(with_own_cache(batch, index)) for index, part in enumerate(self.parts)]
        return Energy(
            merged(zip(self.parts, (energy.terms for energy in energies), strict=True)),
            next((energy.charges for energy in energies if energy.charges is not None), None),
            next((energy.bond_orders for energy in energies if energy.bond_orders is not None), None),
            {name: value for energy in reversed(energies) for name, value in energy.properties.items()},
        )

    def energy_groups(self, frames: Sequence[Atoms]) -> list[Hashable] | None:
        """A part whose energies all compare can learn what sets the other parts' groups apart."""
        groups = [part.energy_groups(frames) for part in self.parts]
        return None if any(own is None for own in groups) else list(zip(*groups, strict=True))
