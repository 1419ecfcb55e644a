"""Commands that fit a model."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

import ffengine
from ffengine.cli import options

Out = Annotated[Path, typer.Option(help="The folder for the results and the checkpoint.")]

DEMO_FIELD, DEMO_STEPS = "CHO_cho_2008", 30


def fit(
    model: options.Model,
    data: options.Data,
    out: Out,
    max_time: Annotated[float | None, typer.Option(help="Stop optimising after this many seconds.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="Stop after this many steps.")] = None,
    optimizer: Annotated[str | None, typer.Option(help="lm (the default), lbfgs or adam.")] = None,
    validation: Annotated[Path | None, typer.Option(help="Validation frames; by default a tenth of DATA.")] = None,
    starts: Annotated[int | None, typer.Option(help="Descend from this many starting points, on all cores.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="KEY", help="The property to learn, for a model such as Crystalformer.")
    ] = None,
    networks: Annotated[
        bool, typer.Option("--networks", help="Grow a ReaxFF-nn model from a classical field, and fit that.")
    ] = False,
    geo: options.Geo = None,
    params: Annotated[
        Path | None, typer.Option(help="The params file of a trainset.in, if not the one beside it.")
    ] = None,
    config: options.Config = None,
    define: options.Define = None,
    energy_key: options.EnergyKey = None,
    forces_key: options.ForcesKey = None,
    energy_unit: options.EnergyUnit = None,
    length_unit: options.LengthUnit = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a model to labelled data. Run the same command again to resume."""
    labels = {
        "energy_key": energy_key,
        "forces_key": forces_key,
        "energy_unit": energy_unit,
        "length_unit": length_unit,
    }
    settings = options.read_config(
        config, labels, max_time=max_time, max_steps=max_steps, optimizer=optimizer, starts=starts, target=target
    )
    potential = ffengine.load(model, define=define, **options.given(networks=networks or None))
    _fit_and_show(
        potential,
        options.trainset_or_files(data, geo, params),
        out,
        config=settings,
        validation=validation,
        overwrite=overwrite,
    )


def demo(out: Out = Path("ffengine-demo"), overwrite: options.Overwrite = False) -> None:
    """Fit a shipped ReaxFF field to a small DFT set, and write the field and a report."""
    print(f"Fitting {DEMO_FIELD} to PBE/def2-SVP energies and forces of small molecules, with bonds pulled apart.")
    print("The first run also compiles the CPU kernels.", flush=True)
    data = str(files("ffengine.libraries") / "demo" / "cho.extxyz")
    _fit_and_show(ffengine.load(DEMO_FIELD), data, out, max_steps=DEMO_STEPS, overwrite=overwrite)


def _fit_and_show(model: Any, data: Any, out: Path, **arguments: Any) -> None:
    from ffengine.fitting.result import RESULT_FILES

    print(f"\n{ffengine.fit(model, data, out=out, **arguments)}\n")
    print("Wrote " + ", ".join(str(out / name) for name in RESULT_FILES if (out / name).exists()))
