"""Find files, and groups of frames, that are in other units or have a label with the wrong sign."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ffengine.fitting.data.dataset import all_electron_ratio
from ffengine.fitting.data.evidence import Evidence, Witness, spread
from ffengine.parsers.errors import FFEngineError

FEWEST_FRAMES = 3  # to judge forces or stress by
FEWEST_ENERGIES = 5
AGREES = 0.5  # a cosine or correlation beyond which two things go together, or against each other
_REMEDY = (
    "Declare the unit, with --energy-unit and --length-unit or, for one file among others, with energy_unit= and "
    "forces_unit= in its frames. If the data is right as it is, set screen = false."
)


class Flip(NamedTuple):
    label: str
    places: np.ndarray
    remark: str


def check_units(evidence: Evidence, groups: Mapping[str, np.ndarray]) -> None:
    """Which unit the data is in cannot be told for sure, so a doubt stops the fit."""
    for name, places in groups.items():
        for doubt in (*_hartree(evidence, places), *_force_sizes(evidence, places), *_energy_sizes(evidence, places)):
            raise FFEngineError(f"{name}: {doubt}. {_REMEDY}")


def find_flips(evidence: Evidence, groups: Mapping[str, np.ndarray]) -> list[Flip]:
    """The labels whose sign is clearly wrong. Where it is not clear which label is, the fit stops."""
    flips: list[Flip] = []
    for name, places in groups.items():
        for label, is_flipped, cause in (
            ("forces", _forces_are_gradients, "they are taken as gradients"),
            ("stress", _stress_is_pressure, "compression is taken to be positive there"),
        ):
            done = np.concatenate([places[:0], *(flip.places for flip in flips if flip.label == label)])
            if not np.isin(places, done).any() and is_flipped(evidence, places, name):
                remark = (
                    f"{name}: the sign of the {label} is against the rest of the evidence, so {cause}, and reversed."
                )
                flips.append(Flip(label, places, remark))
    return flips


def _hartree(evidence: Evidence, places: np.ndarray) -> Iterator[str]:
    places = places[np.isfinite(evidence.energy[places])]
    sample = places[:: 1 + len(places) // 100]
    ratios = [all_electron_ratio(evidence.energy[x], list(evidence.dataset.outlines[x].formula)) for x in sample]
    forces = evidence.force_size[places]
    if len(places) and 0.96 < np.median(ratios) < 1.06 and not np.median(np.nan_to_num(forces)) > 0.3:
        yield "the energies look like Hartree, but are read as eV"


def _agreement(products: np.ndarray) -> tuple[float, float]:
    """The typical cosine between the reference forces and a model's, and the ratio of their sizes."""
    products = products[(products[:, 0] > 1e-12) & (products[:, 2] > 1e-12)]
    if len(products) < FEWEST_FRAMES:
        return 0.0, 1.0
    reference, both, model = products.T
    return float(np.median(both / np.sqrt(reference * model))), float(np.median(np.sqrt(reference / model)))


def _force_sizes(evidence: Evidence, places: np.ndarray) -> Iterator[str]:
    """Even a poor model's forces point the right way, and are of about the right size."""
    sizes = evidence.force_size[places]
    sizes = sizes[np.isfinite(sizes)]
    if len(sizes) < FEWEST_FRAMES:
        return
    size = np.median(sizes)
    for witness in evidence.witnesses:
        cosine, ratio = _agreement(witness.force_changes[places])
        others = "the model's" if witness is evidence.model else "those of like frames in the rest of the data"
        if abs(cosine) > AGREES and ratio > 5 and size > 5:
            yield f"the forces are {ratio:.3g} times {others}, as if they were in kcal/mol/Å or kJ/mol/Å"
        if abs(cosine) > AGREES and ratio < 1 / 15 and size < 0.2:
            yield f"the forces are 1/{1 / ratio:.3g} of {others}, as if they were in Hartree/Bohr or Ry/Bohr"
    if evidence.model is None and size > 12 and np.quantile(sizes, 0.1) > 8:
        yield f"typical forces are {size:.3g} eV/Å, as if they were in kcal/mol/Å or kJ/mol/Å"


def _energy_trends(
    evidence: Evidence, witness: Witness, places: np.ndarray
) -> Iterator[tuple[int, float, float, float]]:
    """For each formula: the number of energies, their range, their spread over the witness's, and the correlation."""
    for alike in evidence.alike(places[np.isfinite(evidence.energy[places])]):
        if len(alike) >= FEWEST_ENERGIES:
            reference, predicted = evidence.energy[alike], witness.energy[alike]
            if spread(reference) > 1e-7 and spread(predicted) > 1e-7:
                ranks = [values.argsort().argsort() for values in (reference, predicted)]
                extent = _extent(reference)
                ratios = spread(reference) / spread(predicted), extent / max(_extent(predicted), 1e-7)
                ratio = min(ratios, key=lambda each: abs(np.log(each + 1e-12)))  # the more harmless
                yield len(alike), extent, ratio, float(np.corrcoef(*ranks)[0, 1])


def _extent(values: np.ndarray) -> float:
    return float(np.diff(np.quantile(values, [0.05, 0.95]))[0])


def _energy_sizes(evidence: Evidence, places: np.ndarray) -> Iterator[str]:
    """Most of the group's energies must vary far more, or far less, than a witness's."""
    if _is_consistent(evidence, places):  # and so in the units of the forces
        return
    for witness in evidence.witnesses:
        trends = np.array(list(_energy_trends(evidence, witness, places))).reshape(-1, 4)
        counts, extents, ratios, correlations = trends.T
        follows = correlations > np.where(counts < 10, 0.89, 0.7)
        large = follows & (ratios > 10) & (extents > 0.8)
        if witness is evidence.model:
            large |= (ratios > 7) & (extents > 2.5)
        small = follows & (ratios < 1 / 14) & (extents < 0.25)
        others = "the model's" if witness is evidence.model else "the forces imply"
        if counts @ large > counts.sum() / 2:
            ratio = np.median(ratios[large])
            yield f"the energies vary {ratio:.3g} times as much as {others}, as if they were in kcal/mol or kJ/mol"
        if counts @ small > counts.sum() / 2:
            ratio = np.median(ratios[small])
            yield f"the energies vary 1/{1 / ratio:.3g} as much as {others}, as if they were in Hartree or Ry"


def _energy_correlation(evidence: Evidence, witness: Witness, places: np.ndarray) -> float:
    trends = np.array(list(_energy_trends(evidence, witness, places))).reshape(-1, 4)
    return float(trends[:, 0] @ trends[:, 3] / max(trends[:, 0].sum(), 2 * FEWEST_ENERGIES))


def _is_consistent(evidence: Evidence, places: np.ndarray) -> bool:
    """Whether the energies vary as the data's own forces imply."""
    pairs = evidence.pairs
    if pairs is None or _agreement(pairs.force_changes[places])[0] < AGREES:
        return False
    ratios = [ratio for _, _, ratio, _ in _energy_trends(evidence, pairs, places)]
    return _energy_correlation(evidence, pairs, places) > AGREES and 1 / 4 < float(np.median(ratios)) < 4


def _forces_are_gradients(evidence: Evidence, places: np.ndarray, name: str) -> bool:
    """A model says which way forces point. If the energies go against it too, the data is at least consistent."""
    model, pairs = evidence.model, evidence.pairs
    if len(places) < FEWEST_ENERGIES or _is_consistent(evidence, places):
        return False
    if model is not None:
        against = _agreement(model.force_changes[places])[0] < -AGREES
        return against and _energy_correlation(evidence, model, places) > -AGREES / 2
    if pairs is None:
        return False
    cosine, correlation = _agreement(pairs.force_changes[places])[0], _energy_correlation(evidence, pairs, places)
    if abs(cosine) > AGREES and np.sign(cosine) * correlation < -0.7:
        return True
    if cosine < -AGREES and abs(correlation) < 0.7:
        raise FFEngineError(
            f"{name}: the forces point against those of like frames in the rest of the data. Name the key of whichever "
            "are gradients 'gradient', or change their sign. If the data is right as it is, set screen = false."
        )
    return False


def _stress_is_pressure(evidence: Evidence, places: np.ndarray, name: str) -> bool:
    """By how the stress changes from frame to frame, since a model's pressure can be far off."""
    places = places[np.isfinite(evidence.stress[places, 0])]
    if len(places) < FEWEST_FRAMES or not evidence.witnesses:
        return False
    witness = evidence.witnesses[0]
    reference, predicted = (stress[places] - stress[places].mean(0) for stress in (evidence.stress, witness.stress))
    if witness is evidence.pairs:  # forces say next to nothing of the pressure
        for stress in (reference, predicted):
            stress[:, :3] -= stress[:, :3].mean(1, keepdims=True)
    products = [(a * b).sum(1) for a, b in ((reference, reference), (reference, predicted), (predicted, predicted))]
    cosine, ratio = _agreement(np.column_stack(products))
    if abs(cosine) > AGREES and ratio > 25:
        raise FFEngineError(
            f"{name}: the stress is {ratio:.3g} times what is expected, as if it were in GPa or kbar. Set stress_unit. "
            "If the data is right as it is, set screen = false."
        )
    return cosine < -AGREES
