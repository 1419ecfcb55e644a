"""Commands that fit a model."""

import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

import ffengine
from ffengine.cli import options

Out = Annotated[Path, typer.Option(help="The folder for the results and the checkpoint.")]

DEMO_FIELD, DEMO_STEPS = "CHO_cho_2008", 30


@options.with_inputs
def fit(
    inputs: options.Inputs,
    out: Out,
    max_time: Annotated[float | None, typer.Option(help="Stop optimising after this many seconds.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="Stop after this many steps.")] = None,
    optimizer: Annotated[str | None, typer.Option(help="lm (the default), lbfgs or adam.")] = None,
    validation: Annotated[Path | None, typer.Option(help="Validation frames; by default a tenth of DATA.")] = None,
    anchor: Annotated[
        float | None,
        typer.Option(help="How firmly chemistry that the data does not show is held: 1 by default, 0 frees it."),
    ] = None,
    starts: Annotated[int | None, typer.Option(help="Descend from this many starting points, on all cores.")] = None,
    train: Annotated[
        str | None, typer.Option(help="Which parts of a sum of models: all (the default), classical or network.")
    ] = None,
    teacher: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Active learning: this model labels frames from a ReaxFF fit's dynamics."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="KEY", help="The property to learn, for a model such as Crystalformer.")
    ] = None,
    networks: Annotated[
        bool, typer.Option("--networks", help="Grow a ReaxFF-nn model from a classical field, and fit that.")
    ] = False,
    params: Annotated[
        Path | None, typer.Option(help="The params file of a trainset.in, if not the one beside it.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a model to labelled data. Run the same command again to resume, or under torchrun to share the work."""
    settings = inputs.settings(
        max_time=max_time,
        max_steps=max_steps,
        optimizer=optimizer,
        starts=starts,
        train=train,
        target=target,
        anchor=anchor,
    )
    _fit_and_show(
        inputs.potential(networks=networks or None),
        inputs.sources(params),
        out,
        config=settings,
        validation=validation,
        teacher=teacher and options.load(teacher, inputs.device),
        overwrite=overwrite,
    )


def demo(out: Out = Path("ffengine-demo"), overwrite: options.Overwrite = False) -> None:
    """Fit a shipped ReaxFF field to a small DFT set, and write the field and a report."""
    print(f"Fitting {DEMO_FIELD} to PBE/def2-SVP energies and forces of small molecules, with bonds pulled apart.")
    print("The first run also compiles the CPU kernels.", flush=True)
    data = str(files("ffengine.libraries") / "demo" / "cho.extxyz")
    _fit_and_show(ffengine.load(DEMO_FIELD), data, out, max_steps=DEMO_STEPS, overwrite=overwrite)


def _fit_and_show(model: Any, data: Any, out: Path, **arguments: Any) -> None:
    result = ffengine.fit(model, data, out=out, **arguments)
    if result.files:  # only the leader among ranks has written any
        print(f"\n{result}\n\nWrote {', '.join(map(str, result.files))}")
        if not result.passed:
            failed = ", ".join(dict.fromkeys(check.name for check in result.health if not check.passed))
            sys.exit(f"The fitted model failed its health check ({failed}); see {out / 'report.html'}.")
