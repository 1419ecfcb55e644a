"""Commands on parameter libraries."""

from typing import Annotated

import typer

from ffengine.cli.options import Model


def libraries(citations: Annotated[bool, typer.Option("--citations", help="Add what to cite.")] = False) -> None:
    """List the force fields that ship with ffengine."""
    from ffengine.libraries import catalogue

    for entry in catalogue():
        print(f"{entry.name:<23}{entry.form:<8}{entry.description} ({' '.join(entry.elements)})")
        if citations:
            print(f"{'':<23}{entry.citation}")


def diff(a: Model, b: Model) -> None:
    """Show the parameters that differ between two libraries."""
    from ffengine.libraries import find_library
    from ffengine.parsers import read_library
    from ffengine.parsers.diff import compare_libraries

    differences = compare_libraries(*(read_library(find_library(name)) for name in (a, b)))
    for each in differences:
        row = f"{each.table:<16}{' '.join(each.key):<14}"
        if each.column is None:
            print(f"{row} only in {a if each.b is None else b}")
        else:
            old, new = (f"{value:.10g}" if isinstance(value, float) else str(value) for value in (each.a, each.b))
            print(f"{row} {each.column:<16} {old} -> {new} {each.unit}".rstrip())
    print(f"{len(differences) or 'No'} difference{'s' * (len(differences) != 1)}")
