"""The parameterize command."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ffengine
from ffengine.cli import options
from ffengine.cli.simulation import Dtype


def parameterize(
    molecule: Annotated[str, typer.Argument(help="A SMILES, or a file with one molecule.")],
    teacher: Annotated[str, typer.Option(help="A trained model's name or file, such as ani2x.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The folder for the results.")] = Path("parameterized"),
    library: Annotated[str, typer.Option(help="The OPLS library to add to.")] = "oplsaa",
    spacing: Annotated[float, typer.Option(help="Degrees between the points of a scan.")] = 15.0,
    refit_all: Annotated[
        bool, typer.Option("--refit-all", help="Also refit the bonds, angles and impropers that the library has.")
    ] = False,
    dtype: Dtype = None,
    device: options.Device = "cpu",
    define: options.Define = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a molecule's torsions and estimated terms to a teacher; write an overlay, engine inputs and a report."""
    from ffengine.fitting.strategies.parameterize.result import ENGINE_PLACES, RESULT_FILES
    from ffengine.opls.reading import read_structures

    atoms, *others = read_structures(molecule)
    if others:
        raise ffengine.FFEngineError(f"{molecule} holds {len(others) + 1} structures; give one at a time")
    model, network = ffengine.load(library, define=define), ffengine.load(teacher, dtype=dtype, device=device)
    settings: dict[str, Any] = {"spacing": spacing, "refit_all": refit_all, "teacher_name": Path(teacher).name}
    print(ffengine.parameterize(atoms, network, model=model, out=out, overwrite=overwrite, **settings))
    print(f"Wrote {out}: " + ", ".join(name for name in (*RESULT_FILES, *ENGINE_PLACES) if (out / name).exists()))
