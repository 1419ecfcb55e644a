"""Find energies on another zero, and frames whose labels do not belong to their geometry."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ffengine.fitting.data.dataset import closest_contact
from ffengine.fitting.data.evidence import Evidence, grouped, spread

FEWEST_FRAMES = 8  # of one formula, to judge each against the others
GAP = 5.0  # spreads, between a set of energies and the rest
SMALLEST_GAP = 0.15  # eV, times the root of the number of atoms
# eV per atom: no bonds explain the first, and no error of a starting model the second.
BEYOND_BONDING, BEYOND_MODEL = 10.0, 3.0
SOFTEST_SPRINGS = 0.15  # eV per atom that forces of 1 eV/Å can stand for
CROWDED = 0.75  # times the sum of covalent radii; atoms that are closer can have any energy
SQUEEZED = 0.8  # in the same unit; inside this, a pair model alone is too soft to judge forces by
WRONG_FORCES = 3.5  # times the median error
COMPETENT = 0.3  # the pair model's median error, over the median force, at which it can judge alone
MOST_WRONG = 0.1  # of the frames; more than this are no accident
_NEIGHBOURS, _JUDGED = 4, 50


class Stray(NamedTuple):
    """Frames whose energies lie apart from the rest."""

    places: np.ndarray
    shifts: np.ndarray  # by how much, eV


def stray_energies(evidence: Evidence) -> list[Stray]:
    """Frames are judged first against those of their formula, and then formulas and files against each other."""
    labelled = np.flatnonzero(np.isfinite(evidence.energy))
    strays = [stray for alike in evidence.alike(labelled) for stray in _within_formula(evidence, alike)]
    rest = np.setdiff1d(labelled, np.concatenate([labelled[:0], *(stray.places for stray in strays)]))
    for places in grouped(rest, (evidence.dataset.outlines[place].zero for place in rest)).values():
        strays += _across_formulas(evidence, places)
    return strays


def _within_formula(evidence: Evidence, places: np.ndarray) -> Iterator[Stray]:
    """Energies stray if their geometries are like the others', and no witness sees why they should differ."""
    if len(places) < FEWEST_FRAMES:
        return
    energies, n_atoms = evidence.energy[places], evidence.dataset.sizes[places[0]]
    by_witness = [energies - witness.energy[places] for witness in evidence.witnesses]
    errors = min([energies, *by_witness], key=spread)
    least = max(GAP * (1 + FEWEST_FRAMES / len(places)) * spread(errors), SMALLEST_GAP * np.sqrt(n_atoms))
    order = errors.argsort()
    distances = np.abs(errors[order] - np.median(errors))  # far from the rest, only a like gap sets frames apart
    gaps = np.diff(errors[order]) > np.maximum(least, 0.02 * np.minimum(distances[1:], distances[:-1]))
    clusters = np.split(order, np.flatnonzero(gaps) + 1)
    main = max(clusters, key=lambda cluster: (len(cluster), -cluster.min()))
    if len(clusters) == 1 or len(main) <= _NEIGHBOURS:
        return
    familiar = _Familiar(evidence.descriptions[places[main]])
    for cluster in (each for each in clusters if each is not main):
        shift = np.median(errors[cluster]) - np.median(errors[main])
        seen = [(np.median(each[cluster]) - np.median(each[main])) / shift for each in by_witness]
        judged = cluster[:: 1 + len(cluster) // _JUDGED]
        known, neighbours = familiar(evidence.descriptions[places[judged]])
        smooth = np.ptp(errors[main][neighbours], axis=1) < abs(shift) / 2.5
        if 3 * spread(energies) < abs(shift):
            seen.append((np.median(energies[cluster]) - np.median(energies[main])) / shift)
        forces = np.nan_to_num(evidence.force_size[places])
        strained = forces[judged] > max(np.quantile(forces[main], 0.9), 1e-9)  # and so truly high in energy
        strained &= abs(shift) < SOFTEST_SPRINGS * n_atoms * forces[judged] ** 2
        unexplained = np.mean(known & smooth & ~strained) > 0.5 and min(seen, default=1) > 0.5
        if (unexplained or abs(shift) > BEYOND_BONDING * n_atoms) and not _are_crowded(evidence, places[judged]):
            yield Stray(np.sort(places[cluster]), np.full(len(cluster), shift))


def _across_formulas(evidence: Evidence, places: np.ndarray) -> Iterator[Stray]:
    """Against the energies per element that fit most frames best."""
    dataset, model = evidence.dataset, evidence.model
    formulas = [dataset.outlines[place].formula for place in places]
    numbers = sorted(set().union(*set(formulas)))
    shares = {formula: [formula.count(number) / len(formula) for number in numbers] for formula in set(formulas)}
    design, sizes = np.array([shares[formula] for formula in formulas]), dataset.sizes[places]
    energies = (evidence.energy[places] - (0 if model is None else model.energy[places])) / sizes
    weights = np.ones(len(places))
    for _ in range(40):  # least absolute errors
        errors = energies - design @ np.linalg.lstsq(design * weights[:, None], energies * weights)[0]
        weights = np.maximum(np.abs(errors), 0.1) ** -0.5
    errors[evidence.charge[places] != 0] = 0  # ionisation takes more than bonding gives
    paths = dataset.paths
    for members in grouped(range(len(places)), (paths[place] for place in places)).values():
        whole = np.median(np.abs(errors[members])) > (BEYOND_BONDING if model is None else BEYOND_MODEL)
        is_lone = np.array([dataset.outlines[place].is_lone_atom for place in places[members]])
        if whole and not is_lone.all() and not _are_crowded(evidence, places[members[:: 1 + len(members) // _JUDGED]]):
            yield Stray(places[members], (errors * sizes)[members])
            continue
        far = [x for x in members[np.abs(errors[members]) > BEYOND_BONDING] if not _are_crowded(evidence, places[[x]])]
        if far:
            yield Stray(places[far], (errors * sizes)[far])


def wrong_forces(evidence: Evidence) -> list[int]:
    """Frames like the others, whose forces are nothing like those that the others imply."""
    if evidence.pairs is None:
        return []
    found: list[int] = []
    crowded = SQUEEZED if evidence.model is None else CROWDED
    for places in evidence.alike(np.flatnonzero(np.isfinite(evidence.force_size))):
        if len(places) < FEWEST_FRAMES:
            continue
        suspect = np.ones(len(places), bool)
        for witness in evidence.witnesses:
            reference, both, predicted = witness.forces[places].T
            errors = np.sqrt(np.maximum(reference - 2 * both + predicted, 0))
            suspect &= errors**2 > 0.6 * np.maximum(reference, predicted)
            ratios = np.sqrt((reference + 1e-12) / (predicted + 1e-12))
            suspect &= (both < 0.7 * np.sqrt(reference * predicted)) | (ratios > 5) | (ratios < 1 / 30)
        typical = np.median(errors)
        suspect &= errors > max(WRONG_FORCES * typical, 0.3)
        size = np.median(evidence.force_size[places])
        if typical > (COMPETENT if evidence.model is None else 1.5 * COMPETENT) * size:
            suspect &= evidence.force_size[places] > 8 * np.quantile(evidence.force_size[places], 0.9)
        elif evidence.model is None:  # a pair model fails on the odd frame whose forces are many-body ones
            suspect &= errors > 2 * WRONG_FORCES * typical
        if suspect.any():
            suspect &= errors > 1.5 * errors[~suspect].max()
            known = _Familiar(evidence.descriptions[places[~suspect]])(evidence.descriptions[places[suspect]])[0]
            wrong = places[suspect][known]
            if len(wrong) <= max(1, MOST_WRONG * len(places)):
                found += [place for place in wrong.tolist() if not _are_crowded(evidence, np.array([place]), crowded)]
    return sorted(found)


class _Familiar:
    def __init__(self, descriptions: np.ndarray):
        self._tree = KDTree(descriptions)
        distinct = np.unique(descriptions.round(6), axis=0)
        sample = distinct[:: 1 + len(distinct) // 300]
        self._usual = np.quantile(KDTree(distinct).query(sample, [2])[0], 0.9) if len(distinct) > 1 else 0.0

    def __call__(self, descriptions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each is about as near to a known geometry as those are to each other, and the nearest of them."""
        distances, neighbours = self._tree.query(descriptions, _NEIGHBOURS)
        return distances[:, 0] <= 2 * self._usual + 1e-6, neighbours


def _are_crowded(evidence: Evidence, places: np.ndarray, closest: float = CROWDED) -> bool:
    contacts = [closest_contact(frame.atoms) for frame in evidence.dataset.take(places) if len(frame.atoms) > 1]
    return bool(contacts) and bool(np.median(contacts) < closest)
