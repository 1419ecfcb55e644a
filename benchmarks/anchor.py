"""Fit shipped fields with default settings, and judge them by chemistry that was in neither their data nor anchor.

    python benchmarks/anchor.py [CASE ...] [--anchor WEIGHT] [--picture FILE]

"Reactions" is the mean absolute error of twelve C/H/O reactions against W4-11's electronic energies. "Drift" is the
mean change in the atomisation energies of the G2 molecules of the field that are in neither the data nor the anchor.
Both are in kcal/mol. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ffengine
from ffengine.cli.fitting import DEMO_STEPS
from ffengine.fitting import FitResult
from ffengine.properties import references
from ffengine.properties.check import elements_of
from ffengine.properties.composition import compositions
from ffengine.properties.species import geometry_of, small_species

DFT = Path(__file__).resolve().parents[2] / "shared/data/dft"
W4_11 = dict(zip(references.REACTIONS, [121, 110, 126, 113, 97, 260, -126, -194, -140, 14, -40, -306], strict=False))


class Case(NamedTuple):
    model: str
    data: Path | str
    settings: dict
    frames: int | None = None
    limits: tuple[tuple[str, float], ...] = ()


KEPT = (("reactions", 13.0),)
CASES = {
    "ethanol": Case(
        "CHO_cho_2008",
        DFT / "ethanol/train.extxyz",
        {"max_time": 30},
        None,
        (*KEPT, ("forces", 0.175), ("drift", 10.0)),
    ),
    "demo": Case(
        "CHO_cho_2008", str(files("ffengine.libraries") / "demo/cho.extxyz"), {"max_steps": DEMO_STEPS}, None, KEPT
    ),
    "acetylacetone": Case("CHO_cho_2008", DFT / "acetylacetone/train_300K.extxyz", {"max_time": 30}, 100, KEPT),
    "hybrid": Case("CHO_cho_2008+mace", DFT / "acetylacetone/train_300K.extxyz", {"max_time": 60}, 100, KEPT),
    "combustion": Case("CHO_cho_2008", DFT / "h2-combustion/train.extxyz", {}, None, (("forces", 0.76),)),
    "silicon": Case(
        "CLiSi_Guifo_2023",
        DFT / "elements/Si.extxyz.gz",
        {"max_time": 120},
        None,
        (("forces", 0.26), ("meV/atom", 20.0), ("cohesion moved", 0.3), ("SiC moved", 0.15), ("jump", 2.0)),
    ),
    "3bpa": Case("CHNO_RDX_2003", DFT / "3bpa/train_300K.extxyz", {"max_time": 60}),
    "iron field": Case("CHOFe_FeOH_2010", DFT / "ethanol/train.extxyz", {"max_time": 30}),
    "water": Case("HOZn_ZNOH_2010", DFT / "water/train.extxyz", {"max_time": 120}),
    "lithium": Case("CLiSi_Guifo_2023", DFT / "elements/Li.extxyz.gz", {"max_time": 120}),
}


def unseen_molecules(result: FitResult) -> list[str]:
    """The G2 molecules whose atoms and bonds are those of no molecule in the data or the anchor."""
    anchored = (geometry_of(species) for species in small_species(elements_of(result.model)))
    structures = [*filter(None, anchored), *(frame.atoms for frame in result.data.frames.sample(1000))]
    seen = [each.species for each in compositions(structures)]
    names = references.molecule_names()
    own = compositions([references.molecule(name) for name in names])
    return [name for name, each in zip(names, own, strict=True) if each.species not in seen]


def barrier_error(model: ffengine.Potential) -> float:
    """The mean absolute error, in kcal/mol, of the heights of the reaction paths over each of their ends."""
    paths: dict[str, list] = {}
    for frame in ffengine.read_dataset(DFT / "h2-combustion/irc.extxyz"):
        paths.setdefault(frame.atoms.info["reaction"], []).append(frame)
    errors = []
    for frames in paths.values():
        known = np.array([frame.labels["energy"].item() for frame in frames])
        own = model.evaluate([frame.atoms for frame in frames], forces=False)["energy"].numpy()
        top = known.argmax()
        errors += [own[top] - own[end] - known[top] + known[end] for end in (0, len(known) - 1) if end != top]
    return float(np.abs(errors).mean() * 23.0605)


def figures(name: str, result: FitResult) -> dict[str, float]:
    errors, rows = result.metrics["after"]["validation"], {row.name: row for row in result.check.rows}
    found = {"forces": errors["force_rmse"], "meV/atom": 1e3 * errors["energy_rmse_per_atom"]}
    if reactions := [reaction for reaction in W4_11 if reaction in rows]:
        found["reactions before"] = np.mean([abs(rows[x].against - W4_11[x]) for x in reactions])
        found["reactions"] = np.mean([abs(rows[x].value - W4_11[x]) for x in reactions])
    unseen = [rows[key] for x in unseen_molecules(result) if (key := f"{x} atomisation") in rows]
    if drifts := [abs(row.value - row.against) for row in unseen if None not in (row.value, row.against)]:
        found |= {"unseen molecules": len(drifts), "drift": np.mean(drifts)}
    for kind in ("cohesive energy", "formation energy"):
        if moves := [
            abs(row.value - row.against)
            for key, row in rows.items()
            if key.endswith(kind) and row.against and row.value
        ]:
            found[f"largest move of a {kind}"] = max(moves)
    if name == "silicon":
        carbide = rows["SiC zincblende formation energy"]
        found["cohesion moved"] = abs(rows["Si diamond cohesive energy"].value - 4.41)
        found["SiC moved"] = abs(carbide.value - carbide.against)
        found["jump"] = rows["Si diamond equation of state"].value
    if name == "combustion":
        found |= {"barriers before": barrier_error(result.start), "barriers": barrier_error(result.model)}
        hydrocarbons = [row for key, row in rows.items() if key.endswith("atomisation") and "O" not in key]
        found["hydrocarbon drift"] = np.mean([abs(row.value - row.against) for row in hydrocarbons])
    return found


def run(name: str, anchor: float, picture: str | None = None) -> bool:
    case, began = CASES[name], time.perf_counter()
    data = ffengine.read_dataset(case.data)[: case.frames]
    result = ffengine.fit(ffengine.load(case.model), data, anchor=anchor, progress=False, **case.settings)
    found, limits = figures(name, result), dict(case.limits)
    print(
        f"{name}: {case.model}, {result.metrics['steps']} steps in {result.metrics['seconds']:.0f} s "
        f"({time.perf_counter() - began:.0f} s with the check), {result.stop_reason}"
    )
    print(
        "  "
        + ", ".join(f"{key} {x:.3g}" + (f" ({limits[key]:g})" if key in limits else "") for key, x in found.items())
    )
    print(*(f"  {check}" for check in result.health if not check.passed), sep="\n", end="\n" * (not result.passed))
    if picture and name == "ethanol":
        draw(result, picture)
    return result.passed and all(found[key] <= limit for key, limit in limits.items())


def draw(result: FitResult, path: str) -> None:
    """The README's picture."""
    from matplotlib.figure import Figure

    free = ffengine.fit(result.start, result.data.training.frames, anchor=0, max_time=30, progress=False)
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    forces, reactions = figure.subplots(1, 2, width_ratios=[1, 1.15])
    for label, errors, colour in (("before", result.before, "0.65"), ("after", result.after, "#2b6cb0")):
        own = errors["validation"].labels["forces"]
        rmse = errors["validation"].rmse()["forces"]
        forces.plot(
            own.reference, own.reference + own.error, ".", ms=2, color=colour, label=f"{label}, RMSE {rmse:.2f}"
        )
    forces.set(xlabel="DFT force (eV/Å)", ylabel="ReaxFF force (eV/Å)", ylim=(-12, 12), title="Forces on unseen frames")
    forces.legend(frameon=False, markerscale=5)
    names = [name.replace("->", "→").replace("CH3CH2OH", "ethanol") for name in W4_11]
    reactions.plot(list(W4_11.values()), names, "k|", ms=14, label="reference")
    reactions.plot([result.check[x].against for x in W4_11], names, "o", color="0.65", label="before")
    reactions.plot([result.check[x].value for x in W4_11], names, ".", color="#2b6cb0", label="after")
    reactions.plot([free.check[x].value for x in W4_11], names, "x", color="#dd6b20", label="after, with anchor=0")
    reactions.set(xlabel="Reaction energy (kcal/mol)", title="Reactions that the data does not show")
    reactions.invert_yaxis()
    reactions.legend(frameon=False, fontsize=9)
    figure.savefig(path, dpi=80, metadata={"Software": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--anchor", type=float, default=1.0)
    parser.add_argument("--picture", help="where to save the README's picture of the ethanol fit")
    arguments = parser.parse_args()
    met = [run(name, arguments.anchor, arguments.picture) for name in arguments.cases or CASES]
    sys.exit(not all(met))
