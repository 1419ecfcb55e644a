"""The export command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import ffengine
from ffengine.cli import options
from ffengine.cli.export_opls import export_opls


class Format(StrEnum):
    frc = "frc"
    json = "json"
    ffield = "ffield"
    lammps = "lammps"
    openmm = "openmm"
    gromacs = "gromacs"


def export(
    model: options.Model,
    to: Annotated[Format, typer.Option(help="A library format, or ready-to-run inputs for an engine.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The file to write; for an engine, the folder.")],
    structure: Annotated[
        str | None, typer.Argument(help="What to simulate or verify on: a file or, for OPLS, a SMILES.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run the engine on the export, and compare each term.")
    ] = False,
    overlay: Annotated[
        str | None, typer.Option(help="Include this library, and write only the rows that differ.")
    ] = None,
    strict: options.Strict = False,
    define: options.Define = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model as a library file, or as inputs for a simulation engine."""
    potential = ffengine.load(model, define=define, **options.given(strict=strict or None))
    if hasattr(potential, "parts"):
        if to not in (Format.frc, Format.json, Format.ffield):
            raise ffengine.FFEngineError(
                f"no input file can hold {potential.name}. Drive the engine from Python (docs/simulations.md), or "
                "export the classical part alone with --to frc."
            )
        potential = potential.classical_part()
    if not hasattr(potential, "library"):
        raise ffengine.FFEngineError("a neural potential has no library to export; in Python, use model.to_upstream()")
    if potential.library.form != "reaxff":
        if comparison := export_opls(potential, structure, to.value, out, verify, overlay, overwrite):
            _show(comparison)
    elif to in (Format.openmm, Format.gromacs) or overlay:
        raise ffengine.FFEngineError("ReaxFF is exported whole, as frc, json, ffield or lammps")
    else:
        _export_reaxff(potential, structure, to, out, verify, overwrite)


def _export_reaxff(potential: Any, structure: str | None, to: Format, out: Path, verify: bool, overwrite: bool) -> None:
    from ffengine.engines import lammps, lammps_reaxff
    from ffengine.opls.reading import read_structures

    frames = None if structure is None else read_structures(structure, bonds=False)
    if to is Format.lammps:
        if frames is None:
            raise ffengine.FFEngineError("LAMMPS inputs need a structure: ffengine export MODEL STRUCTURE --to lammps")
        options.refuse_to_replace([out / name for name in lammps_reaxff.INPUT_FILES], overwrite)
        written, frames = lammps_reaxff.write_inputs(potential, frames[-1], out), frames[-1:]
        repeated = f", repeated to {len(written)} atoms so that LAMMPS sees every image" * (
            len(written) > len(frames[0])
        )
        print(f"Wrote {out}{repeated}. In that folder, run: lmp -in in.lammps")
    else:
        options.refuse_to_replace([out], overwrite)
        getattr(potential.export_library(), f"save_{to}")(out)
        print(f"Wrote {out}")
    if to in (Format.ffield, Format.lammps) and potential.offsets.any():
        print("An ffield cannot hold the energy offsets, so LAMMPS's energies omit them. Its first line lists them.")
    if verify and lammps.find_program() is None:
        print("Not verified: LAMMPS was not found. Put lmp on the PATH, or name the program in FFENGINE_LAMMPS.")
    elif verify:
        exported = ffengine.read_library(out / "ffield" if to is Format.lammps else out)
        _show(lammps_reaxff.compare(potential, exported, frames))


def _show(comparison: Any) -> None:
    print(f"Largest differences from {comparison.engine} over {comparison.n_structures} structures:")
    for name, deviation in comparison.deviations.items():
        verdict = "ok" if deviation.acceptable else f"OVER {deviation.tolerance:g}"
        print(f"  {name:<40}{deviation.largest:>10.1e} {deviation.unit:<8} {verdict}")
    if not comparison.agrees:
        raise ffengine.FFEngineError(f"{comparison.engine} does not reproduce the model with this export")
