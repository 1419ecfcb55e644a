"""The command line: thin commands over the Python interface. Each imports what it needs when it runs."""

import atexit
import gc
import io
import pkgutil
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from ffengine import __version__
from ffengine.cli import atom_types, evaluation, export, fitting, libraries

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    fitting.demo,
    libraries.libraries,
    libraries.diff,
    evaluation.energy,
    fitting.fit,
    evaluation.score,
    export.export,
):
    app.command()(command)
app.command("type")(atom_types.type_molecules)
for module in pkgutil.iter_modules(__path__):
    for name, function in getattr(import_module(f"{__name__}.{module.name}"), "COMMANDS", {}).items():
        app.command(name)(function)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ffengine {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Evaluate force fields, fit them to DFT data, and export them. Units are eV, Å and e."""


def main() -> None:
    gc.set_threshold(20_000)  # or collecting takes a fifth of the time that importing torch and Numba does
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="ffengine")
    except (ValueError, OSError, MemoryError) as error:
        from ffengine.parsers.errors import FFEngineError

        if isinstance(error, ValueError) and not isinstance(error, FFEngineError):
            raise
        sys.exit(f"Error: {error or 'out of memory'}")
