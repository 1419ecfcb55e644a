"""Arguments that several commands share."""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ffengine

if TYPE_CHECKING:
    from ffengine.fitting import FitConfig

Model = Annotated[
    str, typer.Argument(help="A name from 'ffengine libraries', a neural model's name, a model file, or a sum: a+b.")
]
Data = Annotated[
    list[Path], typer.Argument(help="Labelled structures in any format that ASE reads, tables of targets, trainset.in.")
]
Geo = Annotated[Path | None, typer.Option(help="The geo file of a trainset.in, if not the one beside it.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Define = Annotated[str | None, typer.Option(help="Which force field of the file to use; by default its first.")]
Device = Annotated[str, typer.Option(help="Where to compute: cpu, or cuda for a GPU.")]
Strict = Annotated[bool, typer.Option("--strict", help="Refuse molecules that need estimated OPLS parameters.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is already there.")]
EnergyKey = Annotated[str | None, typer.Option(help="The key of the energies, if it is not a usual one.")]
ForcesKey = Annotated[str | None, typer.Option(help="The key of the forces, if it is not a usual one.")]
EnergyUnit = Annotated[str | None, typer.Option(help="The data's energy unit, such as hartree or kcal/mol.")]
LengthUnit = Annotated[str | None, typer.Option(help="The data's length unit, such as bohr.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def load(model: str, device: str, **options: Any) -> Any:
    """Under torchrun, "cuda" is the rank's own GPU."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device := device.lower()):
        raise ffengine.FFEngineError(f"--device must be cpu, cuda, or one GPU such as cuda:1, not {device!r}")
    if device == "cuda" and "LOCAL_RANK" in os.environ:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    return ffengine.load(model, device=device, **given(**options))


@dataclass
class Inputs:
    """A model and labelled data, as ``fit`` and ``score`` take them."""

    model: Model
    data: Data
    config: Config = None
    geo: Geo = None
    define: Define = None
    device: Device = "cpu"
    energy_key: EnergyKey = None
    forces_key: ForcesKey = None
    energy_unit: EnergyUnit = None
    length_unit: LengthUnit = None

    def potential(self, **options: Any) -> Any:
        return load(self.model, self.device, define=self.define, **options)

    def settings(self, **settings: Any) -> FitConfig:
        """The file's settings, with those of the command line in their place."""
        from ffengine.fitting.config import DataOptions, FitConfig

        config = FitConfig.of(self.config, given(**settings))
        labels = given(**{name: getattr(self, name, None) for name in DataOptions.model_fields})
        return FitConfig.of(config, {"data": config.data.model_dump() | labels})

    def sources(self, params: Path | None = None) -> list[Any]:
        """The data, with a trainset.in read if its geo or params file is named."""
        from ffengine.fitting.data.trainset import is_trainset, read_trainset

        if not (self.geo or params):
            return list(self.data)
        trainsets = [path for path in self.data if is_trainset(path)] or self.data
        if len(trainsets) > 1:
            raise ffengine.FFEngineError("--geo and --params go with one trainset.in, which must have that in its name")
        return [read_trainset(path, self.geo, params) if path in trainsets else path for path in self.data]


def with_inputs(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of ``Inputs`` in place of a command's first parameter."""
    shared = inspect.signature(Inputs, eval_str=True).parameters
    own = list(inspect.signature(command).parameters.values())[1:]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]

    def run(**arguments: Any) -> None:
        command(Inputs(**{name: arguments.pop(name) for name in shared}), **arguments)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def show_remarks(model: Any, frames: Sequence[Any]) -> None:
    for remark in model.remarks(frames):
        print(remark, file=sys.stderr)


def refuse_to_replace(paths: list[Path], overwrite: bool) -> None:
    from ffengine.parsers.errors import FFEngineError

    if not overwrite and (taken := [str(path) for path in paths if path.exists()]):
        raise FFEngineError(f"{', '.join(taken)} already exists. Choose another path, or use --overwrite.")
