"""What the export command does for an OPLS model."""

from pathlib import Path
from typing import Any

import ffengine
from ffengine.cli import options


def export_opls(
    model: Any, structure: str | None, to: str, out: Path, verify: bool, overlay_on: str | None, overwrite: bool
) -> Any:
    """Write the files, and return the comparison with an engine if one was asked for and could be made."""
    from ffengine.engines import opls
    from ffengine.opls.extension import save_overlay
    from ffengine.opls.reading import read_structures

    frames = [] if structure is None else read_structures(structure)
    if to == "ffield" or (overlay_on and to != "frc"):
        raise ffengine.FFEngineError(
            "an ffield holds only ReaxFF; use --to lammps" if to == "ffield" else "an overlay needs --to frc"
        )
    if not frames and (verify or to in opls.ENGINES):
        raise ffengine.FFEngineError(f"this needs a structure or SMILES: ffengine export MODEL STRUCTURE --to {to}")
    if to in opls.ENGINES:
        options.refuse_to_replace(opls.ENGINES[to].paths(out), overwrite)
        system = opls.write_inputs(model, frames[-1], to, out)
        repeated = f", repeated to {len(system.atoms)} atoms to hold the cutoff" * (len(system.atoms) > len(frames[-1]))
        print("\n".join([*system.notes(), f"Wrote {out}{repeated}. To run it: {opls.ENGINES[to].command(out)}"]))
        return _if_installed(to, lambda: opls.compare(model, system, to, out)) if verify else None
    options.refuse_to_replace([out], overwrite)
    library = (model.with_molecules(frames) if frames else model).export_library()
    if overlay_on:
        print(f"Wrote {out}, which includes {save_overlay(library, out, overlay_on)}; keep them together")
    else:
        getattr(library, f"save_{to}")(out)
        print(f"Wrote {out}")
    engine = next((name for name, module in opls.ENGINES.items() if module.installed()), "openmm")
    return _if_installed(engine, lambda: opls.compare_library(model, out, frames[-1], engine)) if verify else None


def _if_installed(engine: str, compare: Any) -> Any:
    from ffengine.engines.opls import ENGINES

    if ENGINES[engine].installed():
        return compare()
    print(f"Not verified: {ENGINES[engine].MISSING}")
    return None
