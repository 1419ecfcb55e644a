"""The command line: thin commands over the Python interface. Each imports what it needs when it runs."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from ffengine import __version__
from ffengine.cli import atom_types, evaluation, export, fitting, libraries, parameterize, predict, simulation

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": fitting.demo,
    "libraries": libraries.libraries,
    "diff": libraries.diff,
    "type": atom_types.type_molecules,
    "energy": evaluation.energy,
    "predict": predict.predict,
    "fit": fitting.fit,
    "score": evaluation.score,
    "check": evaluation.check,
    "parameterize": parameterize.parameterize,
    "export": export.export,
    "relax": simulation.relax,
    "scan": simulation.scan,
    "md": simulation.md,
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for name, command in _COMMANDS.items():
    app.command(name, short_help=(command.__doc__ or "").splitlines()[0].split(". ")[0].rstrip(".") + ".")(command)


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
