"""Commands that evaluate a model."""

import io
import json
from pathlib import Path
from typing import Annotated, Any

import typer

import ffengine
from ffengine.cli import options


def energy(
    model: options.Model,
    file: Annotated[str, typer.Argument(help="Structures, in any format that ASE reads; for OPLS also a SMILES.")],
    terms: Annotated[bool, typer.Option("--terms", help="Print each term of the energy.")] = False,
    out: Annotated[Path | None, typer.Option("-o", "--out", help="Write the results to this extxyz file.")] = None,
    define: options.Define = None,
    strict: options.Strict = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Print the energy and the largest force of each structure."""
    options.refuse_to_replace([out] if out else [], overwrite)
    potential = ffengine.load(model, define=define, **options.given(strict=strict or None))
    frames = _read_for(potential, file)
    options.show_remarks(potential, frames)
    stress = out is not None and all(atoms.pbc.any() and atoms.cell.volume > 0 for atoms in frames)
    result = potential.evaluate(frames, stress=stress)
    sizes = [len(atoms) for atoms in frames]
    print(f"{'frame':>6} {'formula':<20}{'energy (eV)':>20}{'max force (eV/Å)':>20}")
    for index, (atoms, forces) in enumerate(zip(frames, result["forces"].split(sizes), strict=True)):
        total, largest = result["energy"][index], forces.norm(dim=1).max()
        print(f"{index:>6} {atoms.get_chemical_formula():<20}{total:>20.8f}{largest:>20.6f}")
        for name, values in result["terms"].items() if terms else ():
            print(f"{'':>7}{name:<20}{values[index]:>20.8f}")
    if out is not None:
        _write_results(out, frames, result)


def _read_for(potential: Any, file: str) -> list[Any]:
    """A model that types molecules needs the bonds that a file states."""
    from ffengine.parsers.structure_files import read_structures

    if hasattr(potential, "library") and potential.library.form != "reaxff":
        from ffengine.opls import reading

        return reading.read_structures(file)
    return read_structures(file)


def _write_results(path: Path, frames: list[Any], result: dict[str, Any]) -> None:
    """A frame's own energy, forces and so on are kept under the keys REF_energy, REF_forces."""
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.io.extxyz import write_xyz

    from ffengine.parsers.files import write_atomically

    sizes = [len(atoms) for atoms in frames]
    columns: dict[str, Any] = {name: result[name].numpy() for name in ("energy", "stress") if name in result}
    for name, key in {"forces": "forces", "charges": "charges", "energies": "node_energy"}.items():
        if key in result:
            columns[name] = [part.numpy() for part in result[key].split(sizes)]
    for index, atoms in enumerate(frames):
        for name, value in getattr(atoms.calc, "results", {}).items():
            per_atom = name in ("forces", "charges", "energies", "stresses", "magmoms")
            (atoms.arrays if per_atom else atoms.info).setdefault(f"REF_{name}", value)
        atoms.calc = SinglePointCalculator(atoms, **{name: values[index] for name, values in columns.items()})
    text = io.StringIO()
    write_xyz(text, frames)
    write_atomically(path, text.getvalue())


def score(
    model: options.Model,
    data: options.Data,
    as_json: options.Json = False,
    refit_offsets: Annotated[
        bool, typer.Option("--refit-offsets", help="Fit the energy offsets to this data, even if the model has some.")
    ] = False,
    geo: options.Geo = None,
    config: options.Config = None,
    define: options.Define = None,
    energy_key: options.EnergyKey = None,
    forces_key: options.ForcesKey = None,
    energy_unit: options.EnergyUnit = None,
    length_unit: options.LengthUnit = None,
) -> None:
    """Print a model's errors on labelled data, in eV, Å and e."""
    labels = {
        "energy_key": energy_key,
        "forces_key": forces_key,
        "energy_unit": energy_unit,
        "length_unit": length_unit,
    }
    settings, potential = options.read_config(config, labels), ffengine.load(model, define=define)
    dataset = options.trainset_or_files(data, geo)
    if dataset is data:
        dataset = ffengine.read_dataset(data, **settings.data.model_dump())
        options.show_remarks(potential, dataset.structures)
    scores = ffengine.score(potential, dataset, settings, refit_offsets=refit_offsets)
    if as_json:
        print(json.dumps(scores))
        return
    print(dataset)
    if offsets := scores.pop("fitted_offsets", None):
        print("Offsets fitted to this data (eV): " + ", ".join(f"{symbol} {x:.4f}" for symbol, x in offsets.items()))
    if unconverged := scores.pop("unconverged", None):
        print("Not converged (RMS force, eV/Å): " + ", ".join(f"{name} {x:.2g}" for name, x in unconverged.items()))
    for name, value in scores.items():
        print(f"{name:<24}{value:.6g}")
