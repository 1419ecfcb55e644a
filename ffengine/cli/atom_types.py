"""The type command."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

import ffengine
from ffengine.cli import options


def type_molecules(
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A SMILES, or a .smi, SDF, MOL2, PDB or XYZ file.")],
    library: Annotated[str, typer.Option(help="A name from 'ffengine libraries', or a .frc or JSON file.")] = "oplsaa",
    strict: Annotated[bool, typer.Option("--strict", help="Refuse a molecule that would need an estimate.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Show each type's patterns, and each row used.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each molecule.")] = False,
    picture: Annotated[Path | None, typer.Option(help="Draw the typed molecules in this .png or .svg file.")] = None,
    define: options.Define = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Give molecules their OPLS atom types and charges, and say what had to be estimated."""
    from ffengine.libraries import find_library
    from ffengine.opls import Typer, explanation, read_molecules

    options.refuse_to_replace([picture] if picture else [], overwrite)
    records = read_molecules(source)
    assign = Typer(ffengine.read_library(find_library(library), define=define), strict=strict)
    counts, drawn = Counter[str](), []
    for record in records:
        typed, summary, refusal = _attempt(assign, record)
        title = f"{record.name}: " if record.name else ""
        counts[summary["status"]] += 1
        drawn += [typed] if typed and picture else []
        if typed and explain:
            summary["explanation"] = explanation.explain(assign, typed)
        if as_json:
            print(json.dumps(summary))
        elif typed:
            print(f"{title}{_shortened(summary['smiles'])}  {summary['status']}")
            gaps = [] if refusal or not summary["gaps"] else ["Estimated:", *(f"  {gap}" for gap in summary["gaps"])]
            print("\n".join([*explanation.atom_table(assign, typed), *gaps, *summary.get("explanation", ())]))
        if refusal and (len(records) == 1 or not as_json):
            print(f"Error: {title}{refusal}", file=sys.stderr)
    if picture and drawn:
        explanation.save_picture(drawn, picture)
    if len(records) > 1:
        print(", ".join(f"{counts[status]} {status}" for status in ("exact", "estimated", "failed")), file=sys.stderr)
    if counts["failed"] == len(records) or (strict and counts["failed"]):
        raise typer.Exit(1)


def _attempt(assign: Any, record: Any) -> tuple[Any, dict[str, Any], str | None]:
    """The typed structure if it could be read, its line of JSON, and the reason if it is refused."""
    summary = {"name": record.name, "smiles": record.smiles, "status": "failed", "types": [], "charges": []}
    try:
        typed = assign.attempt(record.mixture())
    except ffengine.FFEngineError as error:
        return None, summary | {"gaps": [str(error)]}, str(error)
    summary |= {"smiles": record.smiles or typed.smiles, "types": typed.types}
    if refusal := assign.refusal(typed):
        return typed, summary | {"gaps": typed.describe_gaps(with_estimates=typed.status == "failed")}, refusal
    summary |= {"status": typed.status, "charges": typed.charges.round(12).tolist(), "gaps": typed.gaps}
    return typed, summary, None


def _shortened(smiles: str) -> str:
    return smiles if len(smiles) <= 200 else smiles[:197] + "..."
