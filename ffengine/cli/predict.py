"""The command that predicts a property of crystals."""

import io
import json
from pathlib import Path
from typing import Annotated, Any

import typer

import ffengine
from ffengine.cli import options


def predict(
    model: Annotated[str, typer.Argument(help="A trained property model, such as run/fitted.safetensors.")],
    files: Annotated[list[Path], typer.Argument(help="Crystals: CIF, POSCAR, extxyz, or any format that ASE reads.")],
    out: Annotated[Path | None, typer.Option("-o", "--out", help="Write the results to this extxyz file.")] = None,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Print a property of each crystal, as a trained Crystalformer predicts it."""
    from ffengine.parsers.errors import FFEngineError
    from ffengine.parsers.structure_files import read_structures

    options.refuse_to_replace([out] if out else [], overwrite)
    network = ffengine.load(model)
    if not network.predicts_property:
        raise FFEngineError(f"{model} is a potential, not a model of a property; use 'ffengine energy'")
    places, frames = [], []
    for path in files:
        frames += (read := read_structures(path))
        places += [(str(path), index) for index in range(len(read))]
    output = network.predict_frames(frames, [f"{file}, frame {index}" for file, index in places])
    results = [dict(zip(network.config.targets, row, strict=True)) for row in output.tolist()]
    width = max(len(file) for file, _ in [("file", 0), *places])
    if not as_json:
        print(f"{'file':<{width}} {'frame':>5} {'formula':<20}" + "".join(f" {key:>14}" for key in results[0]))
    for (file, index), atoms, values in zip(places, frames, results, strict=True):
        formula = atoms.get_chemical_formula()
        columns = "".join(f" {value:>{max(14, len(key))}.6f}" for key, value in values.items())
        record = json.dumps({"file": file, "frame": index, "formula": formula, "output": values})
        print(record if as_json else f"{file:<{width}} {index:>5} {formula:<20}{columns}")
    if out is not None:
        _write(out, frames, results)


def _write(path: Path, frames: list[Any], results: list[dict[str, float]]) -> None:
    """Under keys of their own, so that a frame's reference values stay."""
    import ase.io

    from ffengine.parsers.files import write_atomically

    for atoms, values in zip(frames, results, strict=True):
        atoms.info.update({f"predicted_{key}": value for key, value in values.items()})
    ase.io.write(text := io.StringIO(), frames, format="extxyz")
    write_atomically(path, text.getvalue())
