"""Molecular dynamics, step by step, on ASE's integrators."""

from __future__ import annotations

from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from ase import Atoms, units
from ase.md.bussi import Bussi
from ase.md.velocitydistribution import Stationary, ZeroRotation
from ase.md.verlet import VelocityVerlet
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError

from ffengine.core.potential import Potential
from ffengine.parsers.errors import FFEngineError
from ffengine.simulate.barostat import CellRescaling, Virial
from ffengine.simulate.working import Model, calculator_of, has_bond_orders, rigid_bonds, snapshot, working_copy

Positive = Annotated[FiniteFloat, Field(gt=0)]
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

LONGEST_MOVE = 1.0  # Å in one step; no stable run comes near it
_G_PER_CM3 = 1e27 * units._amu


class MDSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    ensemble: Annotated[Literal["nve", "nvt", "npt"], Lower] = "nvt"
    temperature: Annotated[FiniteFloat, Field(ge=0)] = 300.0  # K; for nve, that of the first velocities
    pressure: FiniteFloat = 1.01325  # bar
    timestep: Positive | None = None  # fs; by default it follows from the model and the lightest free atom
    thermostat_time: Positive = 100.0  # fs
    barostat_time: Positive = 2000.0  # fs
    seed: Annotated[int, Field(ge=0)] = 0

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        try:
            settings = cls.model_validate(values)
        except ValidationError as error:
            faults = (f"{fault['loc'][0]}: {fault['msg'].lower()}" for fault in error.errors())
            raise FFEngineError(f"{'; '.join(faults)}. docs/simulations.md lists the settings.") from None
        if "pressure" in values and settings.ensemble != "npt":
            raise FFEngineError(f"{settings.ensemble} has no pressure; choose the ensemble npt, or leave it out")
        if settings.ensemble != "nve" and not settings.temperature:
            raise FFEngineError(f"{settings.ensemble} needs a temperature above 0 K; use relax to reach a minimum")
        return settings


class Dynamics:
    """A moving copy of a structure. ``advance`` takes steps, and ``frame`` and ``observe`` say where it is.

    Momenta that the structure has are kept; otherwise they are drawn at the temperature.
    """

    def __init__(self, model: Model, atoms: Atoms, **settings: Any):
        self.model, self.settings = model, MDSettings.checked(settings)
        self.atoms, self._given = working_copy(model, atoms), atoms.copy()
        self.timestep = self.settings.timestep or _default_timestep(model, self.atoms)
        self.step, self.rng = 0, np.random.default_rng(self.settings.seed)
        self._forces = self.atoms.get_forces(md=True)
        self.degrees_of_freedom = self._start_moving()
        self._integrator = self._make_integrator()

    def advance(self, steps: int) -> None:
        speed_limit = LONGEST_MOVE / (self.timestep * units.fs) * self.atoms.get_masses()[:, None]
        try:
            for _ in range(steps):
                self._forces = self._integrator.step(self._forces)
                self.step += 1
                if not (calm := np.abs(self.atoms.arrays["momenta"]) < speed_limit).all():
                    raise FFEngineError(f"atom {calm.all(axis=1).argmin()} moves over {LONGEST_MOVE:g} Å in a step")
        except FFEngineError as error:
            raise FFEngineError(
                f"the run became unstable after step {self.step}: {str(error).rstrip('.')}. Relax the structure "
                f"first, or use a timestep under {self.timestep:g} fs."
            ) from error

    def frame(self) -> Atoms:
        """A copy with momenta, energy and forces. Positions are not wrapped into the cell."""
        frame = snapshot(self.atoms, self._given, step=self.step, time_fs=self.step * self.timestep)
        frame.set_momenta(self.atoms.get_momenta(), apply_constraint=False)
        return frame

    def observe(self) -> dict[str, float]:
        """``conserved`` is the total energy less what the thermostat has added; a barostat changes it."""
        potential, kinetic = self.atoms.get_potential_energy(), self.atoms.get_kinetic_energy()
        values = {
            "step": self.step,
            "time_fs": self.step * self.timestep,
            "temperature_K": 2 * kinetic / (self.degrees_of_freedom * units.kB),
            "potential_eV": potential,
            "kinetic_eV": kinetic,
        }
        if self.settings.ensemble != "npt":
            values["conserved_eV"] = potential + kinetic - getattr(self._integrator, "transferred_energy", 0.0)
        if self.atoms.pbc.all() and "stress" in self.atoms.calc.implemented_properties:
            values["pressure_bar"] = self._virial.pressure(self.atoms) / units.bar
            values["density_g_cm3"] = self.atoms.get_masses().sum() / self.atoms.get_volume() * _G_PER_CM3
        return values

    def state(self) -> dict[str, Any]:
        """All that ``restore`` needs."""
        return {
            "step": self.step,
            "heat": getattr(self._integrator, "transferred_energy", 0.0),
            "rng": self.rng.bit_generator.state,
            "positions": self.atoms.get_positions(),
            "momenta": self.atoms.get_momenta(),
            "cell": self.atoms.cell.array.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a state with fresh neighbour lists and charges, so that what follows depends on it alone."""
        self.step, self._integrator.transferred_energy = state["step"], state["heat"]
        self.rng.bit_generator.state = state["rng"]
        self.atoms.positions, self.atoms.cell = state["positions"], state["cell"]
        self.atoms.set_momenta(state["momenta"], apply_constraint=False)
        if isinstance(self.model, Potential):
            self.atoms.calc = calculator_of(self.model)
        self._forces = self.atoms.get_forces(md=True)

    @cached_property
    def _virial(self) -> Virial:
        return Virial(self.atoms)

    def _start_moving(self) -> int:
        """Set the momenta, and count the degrees of freedom that share the kinetic energy."""
        atoms, drawn = self.atoms, not self.atoms.get_momenta().any()
        thermal = units.kB * self.settings.temperature
        if drawn:
            atoms.set_momenta(
                self.rng.standard_normal((len(atoms), 3)) * np.sqrt(atoms.get_masses() * thermal)[:, None]
            )
        count = atoms.get_number_of_degrees_of_freedom()
        floats = all(each is rigid_bonds(atoms) for each in atoms.constraints)
        if floats and (drawn or self.settings.ensemble != "nve"):
            Stationary(atoms, preserve_temperature=False)
            count -= 3
            if not atoms.pbc.any() and len(atoms) > 1:
                ZeroRotation(atoms, preserve_temperature=False)
                count -= 2 if len(atoms) == 2 else 3
        if count < 1 or (thermal and self.settings.ensemble != "nve" and atoms.get_kinetic_energy() < 1e-11):
            raise FFEngineError("nothing in this structure can vibrate: it is one atom, rigid, or wholly fixed")
        scale = np.sqrt(count * thermal / 2 / atoms.get_kinetic_energy()) if drawn and thermal else 1.0
        atoms.set_momenta(scale * atoms.get_momenta())
        return count

    def _make_integrator(self) -> Any:
        settings, timestep = self.settings, self.timestep * units.fs
        if settings.ensemble == "nve":
            return VelocityVerlet(self.atoms, timestep)
        options: dict[str, Any] = {"timestep": timestep, "temperature_K": settings.temperature, "rng": self.rng}
        options["taut"] = settings.thermostat_time * units.fs
        integrator = (
            CellRescaling(self.atoms, settings.pressure * units.bar, settings.barostat_time * units.fs, **options)
            if settings.ensemble == "npt"
            else Bussi(self.atoms, **options)
        )
        integrator.ndof = self.degrees_of_freedom  # ASE also counts the motion of the whole, which is zero here
        integrator.target_kinetic_energy = integrator.temp * self.degrees_of_freedom / 2
        return integrator


def _default_timestep(model: Model, atoms: Atoms) -> float:
    """fs: a twentieth of the quickest vibration or less, and half of that for ReaxFF, whose bond orders are steep."""
    rigid = rigid_bonds(atoms)
    free = np.delete(atoms.get_masses(), [] if rigid is None else rigid.pairs.ravel())
    timestep = 0.5 if free.min(initial=np.inf) < 4 else 1.0 if len(free) else 2.0
    return timestep / 2 if has_bond_orders(model) else timestep
