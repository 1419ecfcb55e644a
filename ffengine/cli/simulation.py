"""Commands that move atoms."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import ffengine
from ffengine.cli import options

Structure = Annotated[str, typer.Argument(help="A structure file, or a SMILES.")]
Dtype = Annotated[str | None, typer.Option(help="float32 or float64; by default the model's own.")]
Fmax = Annotated[float, typer.Option(help="Relaxed means that no force is larger, eV/Å.")]
Network = Annotated[str | None, typer.Option(help="A model for the atoms of --region; MODEL is their environment.")]
Chosen = Annotated[str | None, typer.Option(help="Atoms counted from 0, such as 0-8,12, or a SMARTS pattern.")]
Embedding = Annotated[str, typer.Option(help="mechanical, or electrostatic for a network with charges.")]


def relax(
    model: options.Model,
    structure: Structure,
    out: Annotated[Path, typer.Option("-o", "--out", help="The extxyz file to write.")] = Path("relaxed.extxyz"),
    fmax: Fmax = 0.01,
    steps: Annotated[int, typer.Option(help="Give up after this many steps.")] = 2000,
    cell: Annotated[bool, typer.Option("--cell", help="Relax the periodic cell too.")] = False,
    pressure: Annotated[float, typer.Option(help="On the cell, bar.")] = 0.0,
    network: Network = None,
    region: Chosen = None,
    embedding: Embedding = "mechanical",
    dtype: Dtype = None,
    device: options.Device = "cpu",
    define: options.Define = None,
    strict: options.Strict = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Relax each structure to its nearest minimum. Exits with 1 if any did not converge."""
    _check_output([out], overwrite)
    potential = _load(model, network, region, embedding, define, strict, dtype=dtype, device=device)
    frames, given = [], _read(potential, structure)
    print(f"{'frame':>6} {'formula':<20}{'energy (eV)':>20}{'max force (eV/Å)':>20}{'steps':>8}")
    try:
        for index, atoms in enumerate(given):
            frames.append(
                done := ffengine.relax(potential, atoms, fmax=fmax, steps=steps, cell=cell, pressure=pressure)
            )
            numbers = f"{done.get_potential_energy():>20.8f}{done.info['fmax']:>20.6f}{done.info['steps']:>8}"
            print(f"{index:>6} {done.get_chemical_formula():<20}{numbers}", flush=True)
    finally:
        if frames:
            _write({out: frames}, f" with the first {len(frames)} structures" * (len(frames) < len(given)))
    if not all(atoms.info["converged"] for atoms in frames):
        raise typer.Exit(1)


def scan(
    model: options.Model,
    structure: Structure,
    atoms: Annotated[list[int], typer.Argument(help="2, 3 or 4 atoms, counted from 0: a distance, angle or dihedral.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The extxyz file; a plot goes beside it.")] = Path(
        "scan.extxyz"
    ),
    start: Annotated[float | None, typer.Option(help="The first value, Å or degrees; a dihedral goes round.")] = None,
    stop: Annotated[float | None, typer.Option(help="The last value.")] = None,
    points: Annotated[int, typer.Option(min=1, max=10_000, help="How many values.")] = 24,
    rigid: Annotated[bool, typer.Option("--rigid", help="Do not relax the other coordinates.")] = False,
    fmax: Fmax = 0.01,
    network: Network = None,
    region: Chosen = None,
    embedding: Embedding = "mechanical",
    dtype: Dtype = None,
    device: options.Device = "cpu",
    define: options.Define = None,
    strict: options.Strict = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Scan a distance, angle or dihedral, as in: ffengine scan oplsaa CCCC 0 1 2 3"""
    import numpy as np

    from ffengine.simulate.plots import png, profile_figure

    _check_output([out, picture := out.with_name(f"{out.stem}.png")], overwrite)
    if (start is None) != (stop is None):
        raise ffengine.FFEngineError("give both --start and --stop")
    circle = np.linspace(-180, 180, points + 1)[1:] if len(atoms) == 4 else None
    values = circle if start is None or stop is None else np.linspace(start, stop, points)
    potential = _load(model, network, region, embedding, define, strict, dtype=dtype, device=device)
    found = ffengine.scan(
        potential, _read(potential, structure, last=True)[0], atoms, values, relaxed=not rigid, fmax=fmax
    )
    print(f"{found.label:>28}{'energy (eV)':>16}")
    print(
        "\n".join(f"{value:>28.3f}{energy:>16.6f}" for value, energy in zip(found.values, found.energies, strict=True))
    )
    _write({out: found.frames, picture: png(profile_figure(found.label, found.values, {"": found.energies}, "eV"))})


def md(
    model: options.Model,
    structure: Structure,
    steps: Annotated[int, typer.Option(help="The length of the whole run; raise it later to extend the run.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The folder for the records and the checkpoint.")],
    ensemble: Annotated[str, typer.Option(help="nve, nvt or npt.")] = "nvt",
    temperature: Annotated[float, typer.Option(help="K; for nve, that of the first velocities.")] = 300.0,
    pressure: Annotated[float | None, typer.Option(help="For npt, bar; by default one atmosphere.")] = None,
    timestep: Annotated[
        float | None, typer.Option(help="fs; by default 0.25 to 2, as the model and atoms allow.")
    ] = None,
    thermostat_time: Annotated[float, typer.Option(help="How fast the temperature relaxes, fs.")] = 100.0,
    barostat_time: Annotated[float, typer.Option(help="How fast the volume of a liquid relaxes, fs.")] = 2000.0,
    interval: Annotated[int, typer.Option(help="Steps between records.")] = 100,
    checkpoint: Annotated[int, typer.Option(help="Steps between the points from which a run can resume.")] = 500,
    trajectory: Annotated[str, typer.Option(help="extxyz, dcd or none.")] = "extxyz",
    seed: Annotated[int, typer.Option(help="For the first velocities and the thermostat.")] = 0,
    network: Network = None,
    region: Chosen = None,
    embedding: Embedding = "mechanical",
    dtype: Dtype = None,
    device: options.Device = "cpu",
    define: options.Define = None,
    strict: options.Strict = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Run molecular dynamics. Run the same command again to resume."""
    from ffengine.simulate.folder import FILES

    settings = options.given(
        ensemble=ensemble, temperature=temperature, pressure=pressure, timestep=timestep, seed=seed
    )
    settings |= {"thermostat_time": thermostat_time, "barostat_time": barostat_time, "trajectory": trajectory}
    settings |= {"interval": interval, "checkpoint": checkpoint}
    potential = _load(model, network, region, embedding, define, strict, dtype=dtype, device=device)
    atoms = _read(potential, structure, last=True)[0]
    if overwrite and any(
        (out / name).exists() and (out / name).resolve() == Path(structure).resolve() for name in FILES
    ):
        raise ffengine.FFEngineError(
            f"--overwrite would delete the starting structure {structure}; choose another --out"
        )
    if not os.path.exists(structure):  # noqa: PTH110 (pathlib raises on long SMILES)
        atoms = ffengine.relax(potential, atoms, fmax=0.05)  # a conformer built from a SMILES is strained
    print(ffengine.md(potential, atoms, steps, out=out, overwrite=overwrite, **settings))
    print("Wrote " + ", ".join(str(out / name) for name in FILES if (out / name).exists()))


def _load(
    name: str, network: str | None, region: str | None, embedding: str, define: str | None, strict: bool, **placing: Any
) -> Any:
    if (network is None) != (region is None) or (network is None and embedding != "mechanical"):
        raise ffengine.FFEngineError("a region needs both --network and --region")
    model = ffengine.load(name, define=define, **placing, **options.given(strict=strict or None))
    if network is None or region is None:
        return model
    return ffengine.Region(ffengine.load(network, **placing), model, _chosen(region), embedding)


def _chosen(text: str) -> list[int] | str:
    if not re.fullmatch(r"[\d\s,-]+", text):
        return text
    spans = [
        re.fullmatch(r"(\d{1,7})(?:-(\d{1,7}))?", span)
        for span in re.split(r"[\s,]+", re.sub(r"\s*-\s*", "-", text))
        if span
    ]
    if not all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans):
        raise ffengine.FFEngineError(f"cannot read the atoms {text!r}; write them as 0-8,12")
    return [atom for span in spans if span for atom in range(int(span[1]), int(span[2] or span[1]) + 1)]


def _read(model: Any, structure: str, last: bool = False) -> list[Any]:
    from ffengine.opls.reading import read_structures
    from ffengine.simulate.working import has_fixed_bonds

    frames = read_structures(structure, bonds=has_fixed_bonds(model))
    if last and len(frames) > 1:
        print(f"Starting from the last of {len(frames)} structures.")
    frames = frames[-1:] if last else frames
    options.show_remarks(model, frames)
    return frames


def _check_output(paths: list[Path], overwrite: bool) -> None:
    if paths[0].suffix.lower() not in (".xyz", ".extxyz"):
        raise ffengine.FFEngineError(f"{paths[0]} must end in .extxyz or .xyz; 'ase convert' makes other formats of it")
    options.refuse_to_replace(paths, overwrite)


def _write(contents: dict[Path, Any], remark: str = "") -> None:
    from ffengine.parsers.files import write_together
    from ffengine.simulate.formats import extxyz

    write_together({path: data if isinstance(data, bytes) else extxyz(data) for path, data in contents.items()})
    print(f"Wrote {', '.join(map(str, contents))}{remark}")
