"""The settings of a fit, from Python or a TOML file."""

from __future__ import annotations

import tomllib
from os import PathLike
from typing import Annotated, Any, Literal, Self

from ase.data import atomic_numbers
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.files import plain, read_text

Listed = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
Names = Annotated[list[str], Listed]
Weight = Annotated[FiniteFloat, Field(ge=0)]
Spelt = BeforeValidator(lambda value: value.lower().replace("-", "").strip() if isinstance(value, str) else value)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, values: Any) -> Any:
        """Names may have capitals and hyphens. A number is never true or false."""
        if not isinstance(values, dict):
            return values
        found: dict[str, Any] = {}
        for key, value in values.items():
            if (name := str(key).strip().lower().replace("-", "_")) in found:
                raise ValueError(f"{name} is given twice")
            if name in FitConfig.model_fields and name not in cls.model_fields:
                raise ValueError(f"{name} belongs above the first [section] of the file")
            if isinstance(value, bool) and name in cls.model_fields and cls.model_fields[name].annotation is not bool:
                raise ValueError(f"{name} cannot be {str(value).lower()}")
            found[name] = value
        return found

    @classmethod
    def checked(cls, values: dict[str, Any], where: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = [
                f"{'.'.join(map(str, fault['loc']))}: " * bool(fault["loc"])
                + (
                    "no such setting"
                    if fault["type"] == "extra_forbidden"
                    else _uncapitalised(fault["msg"].removeprefix("Value error, "))
                )
                for fault in error.errors()
            ]
            raise FFEngineError(f"{where}: {'; '.join(faults)}. docs/fit-settings.md lists the settings.") from None


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]


class Entries(Settings):
    """Entries of the parameter tables. What is left out matches everything; columns may use ``*``."""

    table: str | None = None
    rows: Names | None = None  # keys with spaces between their parts, such as "C H"
    columns: Names | None = None


class Free(Entries):
    bounds: tuple[float, float] | None = None  # in eV, Å, e and degrees
    scale: Annotated[FiniteFloat, Field(gt=0)] | None = None
    tie: bool = False  # all these entries change by the same amount

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.bounds and not self.bounds[0] < self.bounds[1]:
            raise ValueError("the lower bound must be less than the upper")
        return self


class Weights(Settings):
    """Factors of the mean squared errors in the loss."""

    energy: Weight = 10.0  # of the energy over the root of the number of atoms, per eV²
    forces: Weight = 1.0  # per (eV/Å)²
    stress: Weight = 100.0  # per (eV/Å³)²
    charges: Weight = 10.0  # per e²
    dipole: Weight = 1.0  # per (e Å)²


class DataOptions(Settings):
    """Where labels are found, and the units of a file that is not in eV and Å."""

    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    charges_key: str | None = None
    dipole_key: str | None = None
    energy_unit: str | None = None
    length_unit: str | None = None
    forces_unit: str | None = None  # energy_unit / length_unit unless given
    stress_unit: str | None = None  # energy_unit / length_unit³ unless given
    dipole_unit: str | None = None  # e · length_unit unless given
    head: str | None = None  # of frames that state one, only those of this head are read


class NeuralOptions(Settings):
    """For neural potentials only."""

    architecture: dict[str, Any] = {}  # hyper-parameters of a new network
    learning_rate: Annotated[FiniteFloat, Field(gt=0)] = 1.0  # a factor on the model's own
    batch_atoms: Annotated[int, Field(ge=1)] = 64  # in a mini-batch, which has at least one frame
    precision: Annotated[Literal["float32", "float64"], Spelt] = (
        "float32"  # of the updates; the fitted model keeps its dtype
    )


class ActiveOptions(Settings):
    """For a fit with a teacher."""

    rounds: Annotated[int, Field(ge=1, le=1000)] = 3  # of dynamics, labelling and fitting again
    frames: Annotated[int, Field(ge=1)] = 20  # that the teacher labels in a round
    kelvin: Annotated[FiniteFloat, Field(gt=0)] = 1000.0
    picoseconds: Annotated[FiniteFloat, Field(gt=0)] = 1.0  # of dynamics in a round, over all its runs


class FitConfig(Settings):
    optimizer: Annotated[Literal["lm", "lbfgs", "adam"], Spelt] = "lm"
    max_time: Annotated[float, Field(gt=0)] | None = None  # seconds of optimisation
    max_steps: Annotated[int, Field(ge=0)] | None = None
    validation_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.1
    prior: Weight = 1.0  # how strongly parameters are pulled towards their starting values
    starts: Annotated[int, Field(ge=1)] = 1  # descents from different starting points
    workers: Annotated[int, Field(ge=1)] | None = None  # processes that share them; by default one per core
    seed: Annotated[int, Field(ge=0)] = 0
    train: Annotated[Literal["all", "classical", "network"], Spelt] = "all"  # which parts of a sum of models
    rounds: Annotated[int, Field(ge=1, le=100)] = 6  # in which the parts of a sum take turns
    target: str | None = None  # the key of the property that a model such as Crystalformer predicts
    weights: Weights = Weights()
    offsets: dict[str, FiniteFloat] = {}  # eV per atom, by element; these are not fitted
    free: Annotated[list[Free], Listed] = []  # none: whatever the data depends on
    fixed: Annotated[list[Entries], Listed] = []
    data: DataOptions = DataOptions()
    neural: NeuralOptions = NeuralOptions()
    active: ActiveOptions = ActiveOptions()
    anchor: Weight = 1.0  # how firmly the chemistry that the data does not show is held
    config_types: dict[str, Weight] = {}  # factors on the weights of frames, by their config_type
    screen: bool = True  # whether the data is searched for wrong units, signs and energies

    @field_validator("offsets")
    @classmethod
    def _of_elements(cls, offsets: dict[str, float]) -> dict[str, float]:
        for symbol in offsets.keys() - atomic_numbers.keys():
            raise ValueError(f"{symbol!r} is not an element")
        return offsets

    def without(self, *names: str) -> FitConfig:
        """With these settings back at their defaults."""
        return FitConfig.model_validate(self.model_dump(exclude_unset=True, exclude=set(names)))

    @classmethod
    def read(cls, path: str | PathLike[str]) -> FitConfig:
        text = plain(read_text(path))
        try:
            values = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise ParseError(f"not valid TOML: {error}", path) from None
        return cls.checked(values, str(path))

    @classmethod
    def of(cls, config: FitConfig | str | PathLike[str] | None, options: dict[str, Any]) -> FitConfig:
        """A configuration, or a file's, with some settings replaced."""
        base = config if isinstance(config, FitConfig) else cls() if config is None else cls.read(config)
        return cls.checked(base.model_dump(exclude_unset=True) | options, "settings")
