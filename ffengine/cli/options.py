"""Arguments that several commands share."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ffengine.fitting import FitConfig

Model = Annotated[str, typer.Argument(help="A name from 'ffengine libraries', a neural model's name, or a model file.")]
Data = Annotated[list[Path], typer.Argument(help="Labelled structures in any format that ASE reads, or a trainset.in.")]
Geo = Annotated[Path | None, typer.Option(help="The geo file of a trainset.in, if not the one beside it.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Define = Annotated[str | None, typer.Option(help="Which force field of the file to use; by default its first.")]
Strict = Annotated[bool, typer.Option("--strict", help="Refuse molecules that need estimated OPLS parameters.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is already there.")]
EnergyKey = Annotated[str | None, typer.Option(help="The key of the energies, if it is not a usual one.")]
ForcesKey = Annotated[str | None, typer.Option(help="The key of the forces, if it is not a usual one.")]
EnergyUnit = Annotated[str | None, typer.Option(help="The data's energy unit, such as hartree or kcal/mol.")]
LengthUnit = Annotated[str | None, typer.Option(help="The data's length unit, such as bohr.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def trainset_or_files(data: list[Path], geo: Path | None, params: Path | None = None) -> Any:
    from ffengine.fitting.trainset.data import is_trainset, read_trainset
    from ffengine.parsers.errors import FFEngineError

    if len(data) > 1 and (geo or params or any(map(is_trainset, data))):
        raise FFEngineError("a trainset.in must be the only data file")
    return read_trainset(data[0], geo, params) if geo or params or is_trainset(data) else data


def show_remarks(model: Any, frames: list[Any]) -> None:
    for remark in model.remarks(frames):
        print(remark, file=sys.stderr)


def read_config(path: Path | None, data: dict[str, Any], **settings: Any) -> FitConfig:
    """The file's settings, with those of the command line in their place."""
    from ffengine.fitting import FitConfig

    config = FitConfig.of(path, given(**settings))
    return FitConfig.of(config, {"data": config.data.model_dump() | given(**data)})


def refuse_to_replace(paths: list[Path], overwrite: bool) -> None:
    from ffengine.parsers.errors import FFEngineError

    if not overwrite and (taken := [str(path) for path in paths if path.exists()]):
        raise FFEngineError(f"{', '.join(taken)} already exists. Choose another path, or use --overwrite.")
