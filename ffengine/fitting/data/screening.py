"""Look data over before a fit. Where the cause of a fault is clear, it is mended; where not, the fit stops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols

from ffengine.core.potential import Potential
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.evidence import Evidence, grouped
from ffengine.fitting.data.frames import Amendment
from ffengine.fitting.data.outliers import stray_energies, wrong_forces
from ffengine.fitting.data.units_and_signs import check_units, find_flips
from ffengine.parsers.errors import FFEngineError

FEWEST_FOR_A_ZERO = 5  # energies that stray together; fewer are left out
SAME_ENERGY = 0.02  # eV, of two calculations of one lone atom
MOST_GROUPS, NAMED_RUNS = 200, 8


class Screened(NamedTuple):
    dataset: Dataset
    evidence: Evidence  # of the frames' geometries, and of their labels before any were left out
    repairs: list[str]


def screen(dataset: Dataset, model: Potential | None) -> Screened:
    """``model`` is the starting one, if it knows anything yet."""
    evidence, groups = Evidence.of(dataset, model), _groups(dataset)
    check_units(evidence, groups)
    flips = find_flips(evidence, groups)
    for flip in flips:
        dataset = dataset.amended(dict.fromkeys(flip.places.tolist(), Amendment(factors={flip.label: -1.0})))
    repairs = [flip.remark for flip in flips]
    if flips:
        evidence = Evidence.of(dataset, model)
    for number, stray in enumerate(stray_energies(evidence), 1):
        name = frames_named(dataset, stray.places)
        check_units(evidence, {name: stray.places})
        size = f"{np.median(stray.shifts):+.4g} eV"
        if len(stray.places) >= FEWEST_FOR_A_ZERO:
            shifts = zip(stray.places.tolist(), _by_formula(evidence, stray.places, stray.shifts), strict=True)
            dataset = dataset.amended({place: Amendment(shift=-x, zero=f"stray {number}") for place, x in shifts})
            repairs.append(f"{name}: the energies lie {size} from the rest, so they get a zero of energy of their own.")
        else:
            dataset = dataset.amended(dict.fromkeys(stray.places.tolist(), Amendment(left_out=("energy",))))
            repairs.append(f"{name}: the energy lies {size} from that of like frames, so it is left out.")
    if wrong := wrong_forces(evidence):
        dataset = dataset.amended(dict.fromkeys(wrong, Amendment(left_out=("forces",))))
        repairs.append(
            f"{frames_named(dataset, wrong)}: the forces are unlike those of like frames, so they are left out."
        )
    return Screened(dataset, evidence, repairs)


def with_one_lone_atom_each(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """An element's lowest lone atom fixes its offset, so no other may contradict it."""
    lone = [place for place, x in enumerate(dataset.outlines) if x.is_lone_atom and "energy" in x.labels]
    higher, remarks = [], []
    for places in grouped(lone, ((dataset.outlines[x].formula, dataset.outlines[x].zero) for x in lone)).values():
        energies = np.array([frame.labels["energy"].item() for frame in dataset.take(places)])
        places = np.delete(places, energies.argmin())
        higher += places.tolist()
        if np.ptp(energies) > SAME_ENERGY:
            symbol = chemical_symbols[dataset.outlines[places[0]].formula[0]]
            remarks.append(
                f"{frames_named(dataset, places)}: another lone {symbol} has a lower energy, and counts instead."
            )
    return dataset.amended(dict.fromkeys(higher, Amendment(left_out=("energy",)))), remarks


def with_heads(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """The model's offsets are those of frames without a head, or of the head "default", or else of the largest."""
    heads = Counter(outline.zero for outline in dataset.outlines)
    if not any(heads):
        return dataset, []
    main = max(heads, key=lambda head: (head.lower() == "default", heads[head]))
    is_main = [outline.zero == main for outline in dataset.outlines]
    dataset = dataset.amended(dict.fromkeys(np.flatnonzero(is_main).tolist(), Amendment(zero="")))
    others = [head for head in heads if head not in (main, "")]
    if not others:
        return dataset, []
    return dataset, [
        f"Each of the heads {', '.join(others)} has its own zero of energy, and the model's offsets are those of "
        f"{main or 'the frames without one'}. To fit one head alone, set head in [data]."
    ]


def with_config_types(dataset: Dataset, weights: Mapping[str, float]) -> Dataset:
    types = [outline.config_type for outline in dataset.outlines]
    if unknown := weights.keys() - set(types):
        known = ", ".join(sorted(set(types) - {""})) or "none"
        raise FFEngineError(f"no frame has the config_type {min(unknown)!r}; the data has {known}")
    return dataset.amended({place: Amendment(weight=weights[x]) for place, x in enumerate(types) if x in weights})


def frames_named(dataset: Dataset, places: Sequence[int] | np.ndarray) -> str:
    """Such as "a.extxyz, frames 3 and 70 to 99", or just the file if they are all of its frames."""
    paths, names = dataset.paths, []
    for path, members in grouped(places, (paths[place] for place in places)).items():
        if path and len(members) == paths.count(str(path)) > 1:
            names.append(str(path))
            continue
        runs = np.split(members, np.flatnonzero(np.diff(members) != 1) + 1)
        ends = [
            dict.fromkeys(x.name.rpartition(" ")[2] for x in dataset.take(run[[0, -1]])) for run in runs[:NAMED_RUNS]
        ]
        listed = ", ".join(" to ".join(each) for each in ends)
        if len(runs) > NAMED_RUNS:
            listed += f" and {sum(map(len, runs[NAMED_RUNS:]))} more"
        frames = f"frame {listed}" if len(members) == 1 else f"frames {listed}"
        names.append(f"{path}, {frames}" if path else frames)
    return "; ".join(names)


def _groups(dataset: Dataset) -> dict[str, np.ndarray]:
    """Each file, and then each config_type of a file that has several."""
    everything = range(len(dataset))
    files = grouped(everything, dataset.paths)
    groups = {str(path or "the data"): places for path, places in files.items()}
    types = grouped(everything, zip(dataset.paths, (outline.config_type for outline in dataset.outlines), strict=True))
    for places in list(types.values())[:MOST_GROUPS]:
        path = dataset.paths[places[0]]
        if len(places) < len(files[path]):
            groups[f"{path or 'the data'}, config_type {dataset.outlines[places[0]].config_type!r}"] = places
    if len(files) > 1:
        groups["the data as a whole"] = np.array(everything)
    return groups


def _by_formula(evidence: Evidence, places: np.ndarray, shifts: np.ndarray) -> list[float]:
    """The shifts as energies per element, so that differences between the frames stay as they are."""
    formulas = [evidence.dataset.outlines[place].formula for place in places]
    numbers = sorted(set().union(*formulas))
    counts = np.array([[formula.count(number) for number in numbers] for formula in formulas], float)
    return (counts @ np.linalg.lstsq(counts, shifts)[0]).tolist()
