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
    device: options.Device = "cpu",
    strict: options.Strict = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Print the energy and the largest force of each structure."""
    options.refuse_to_replace([out] if out else [], overwrite)
    potential = _with_energies(options.load(model, device, define=define, strict=strict or None))
    frames = _read_for(potential, file)
    options.show_remarks(potential, frames)
    stress = out is not None and all(atoms.pbc.any() and atoms.cell.volume > 0 for atoms in frames)
    result = _on_cpu(potential.evaluate(frames, stress=stress))
    sizes = [len(atoms) for atoms in frames]
    print(f"{'frame':>6} {'formula':<20}{'energy (eV)':>20}{'max force (eV/Å)':>20}")
    for index, (atoms, forces) in enumerate(zip(frames, result["forces"].split(sizes), strict=True)):
        total, largest = result["energy"][index], forces.norm(dim=1).max()
        print(f"{index:>6} {atoms.get_chemical_formula():<20}{total:>20.8f}{largest:>20.6f}")
        for name, values in result["terms"].items() if terms else ():
            print(f"{'':>7}{name:<20}{values[index]:>20.8f}")
    if out is not None:
        _write_results(out, frames, result)


def _on_cpu(result: dict[str, Any]) -> dict[str, Any]:
    return {name: _on_cpu(value) if isinstance(value, dict) else value.cpu() for name, value in result.items()}


def _with_energies(potential: Any) -> Any:
    if potential.predicts_property:
        raise ffengine.FFEngineError("this model predicts a property, not energies; use 'ffengine predict'")
    return potential


def _read_for(potential: Any, file: str) -> list[Any]:
    """A model that types molecules needs the bonds that a file states."""
    from ffengine.opls.reading import read_structures

    return read_structures(file, bonds=any(hasattr(part, "typer") for part in potential.modules()))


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


@options.with_inputs
def score(
    inputs: options.Inputs,
    as_json: options.Json = False,
    refit_offsets: Annotated[
        bool, typer.Option("--refit-offsets", help="Fit the energy offsets to this data, even if the model has some.")
    ] = False,
    lines: Annotated[bool, typer.Option("--lines", help="Print each target beside its reference.")] = False,
) -> None:
    """Print a model's errors on labelled data, in eV, Å and e."""
    from ffengine.fitting.data.references import References

    settings, potential = inputs.settings(), _with_energies(inputs.potential())
    given = References.read(inputs.sources(), settings.data)
    options.show_remarks(potential, given.structures)
    sources = [given.frames, *given.sets]
    scores = ffengine.score(potential, sources, settings, refit_offsets=refit_offsets, lines=lines)
    if as_json:
        print(json.dumps(scores))
        return
    _print_lines(scores.pop("targets", []))
    others = list(scores.pop("files", {}).values())
    for source, own in zip(filter(None, sources), [scores, *others], strict=False):
        print(source if source is given.frames else f"{source.path}: {source}")  # type: ignore[attr-defined]
        _print_scores(own)


def _print_lines(lines: list[dict[str, Any]]) -> None:
    if not lines:
        return
    width, total = min(max(len(line["name"]) for line in lines), 70) + 2, 0.0
    print(f"{'':<{width}}{'model':>14}{'reference':>14}{'tolerance':>11}{'loss':>12}{'total':>12}")
    for line in lines:
        total += line["loss"]
        numbers = f"{line['value']:>14.4f}{line['reference']:>14.4f}{line['tolerance']:>11.4g}{line['loss']:>12.4g}"
        print(f"{line['name']:<{width}}{numbers}{total:>12.6g}  {line['kind']} ({line['unit']})")
    print()


def _print_scores(scores: dict[str, Any]) -> None:
    from ffengine.fitting.targets.residuals import describe_config_types

    if offsets := scores.pop("fitted_offsets", None):
        print("Offsets fitted to this data (eV): " + ", ".join(f"{symbol} {x:.4f}" for symbol, x in offsets.items()))
    if unconverged := scores.pop("unconverged", None):
        print("Not converged (RMS force, eV/Å): " + ", ".join(f"{name} {x:.2g}" for name, x in unconverged.items()))
    types = scores.pop("config_types", {})
    for name, value in scores.items():
        print(f"{name:<24}{value:.6g}")
    if types:
        print("By config_type", *describe_config_types(types), sep="\n")


def check(
    model: options.Model,
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="Another model, to print beside it.")] = None,
    elements: Annotated[str | None, typer.Option(help="Such as C,H,O; by default all of the model's.")] = None,
    as_json: options.Json = False,
    define: options.Define = None,
) -> None:
    """Print a model's reaction energies, geometries and crystal properties beside reference values."""
    symbols = None if elements is None else [word.capitalize() for word in elements.replace(",", " ").split()]
    other = None if against is None else options.load(against, "cpu")
    result = ffengine.check(options.load(model, "cpu", define=define), other, elements=symbols)
    print(json.dumps(result.as_dict()) if as_json else result)
    if not result.passed:
        raise typer.Exit(1)
