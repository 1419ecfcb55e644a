"""Set frames aside for validation, so that their errors are those of frames that the fit has not seen."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from ffengine.fitting.data.evidence import Evidence, grouped

FEWEST_FRAMES_TO_SPLIT = 20
FEWEST_IN_A_RUN, LONG_RUN, SHORT_BLOCK = 8, 40, 3  # frames
FOLLOWING, LAG = 0.5, 20  # in a trajectory, the next frame is this much nearer than the one so many frames on
MOVING_ON = 0.7  # and than the third next; independent samples along a path are not
FORGOTTEN = 0.7  # times the distance between any two frames
NEAREST = 0.3  # times the distance between any two frames; frames that are nearer are neighbours
MOST_ENDS = 5  # among more trajectories than this, others go where each one ends
DRAWS = 20
MOST_SEARCHED = 20_000  # frames of one kind, for a trajectory that has been shuffled


def set_aside(fraction: float, seed: int, groups: Sequence[Hashable], evidence: Evidence | None = None) -> np.ndarray:
    """Which frames validate. One frame of every group always trains.

    With ``evidence``, repeats stay together, and so do neighbouring frames of a trajectory. Of one that is too short to
    forget where it was, the end validates.
    """
    count = len(groups)
    aside = np.zeros(count, bool)
    if count < FEWEST_FRAMES_TO_SPLIT:
        return aside
    units, eligible = np.arange(count), np.ones(count, bool)
    if evidence is not None:
        units = _units(evidence, fraction, aside, eligible)
    rng = np.random.default_rng(seed)
    if evidence is None or units.max() == count - 1:
        return _draw(rng.permutation(count), fraction, groups, units, aside, eligible)
    # Blocks of like frames make a small sample, so the most typical of several draws is taken.
    draws = (_draw(rng.permutation(count), fraction, groups, units, aside, eligible) for _ in range(DRAWS))
    return min(draws, key=partial(_atypical, evidence))


def _draw(
    order: np.ndarray,
    fraction: float,
    groups: Sequence[Hashable],
    units: np.ndarray,
    ends: np.ndarray,
    eligible: np.ndarray,
) -> np.ndarray:
    """The ``ends`` of trajectories, and then whole units in this order, as far as there is room."""
    count = len(groups)
    may_leave = ~np.isin(units, units[list({groups[index]: index for index in order[~ends[order]]}.values())])
    aside = np.isin(units, units[ends]) & may_leave
    sizes, room = np.bincount(units), round(fraction * count) - aside.sum()
    chosen: list[int] = []
    for unit in dict.fromkeys(units[order[(eligible & may_leave & ~aside)[order]]].tolist()):
        if room <= 0:
            break
        if sizes[unit] <= room or (not chosen and not aside.any() and sizes[unit] <= count / 3):
            chosen.append(unit)
            room -= sizes[unit]
    return aside | np.isin(units, chosen)


def _atypical(evidence: Evidence, aside: np.ndarray) -> float:
    """How far these frames' mean square forces, and the witnesses' errors in them, are from those of all frames."""
    labelled = np.isfinite(evidence.force_size)
    if not (aside & labelled).any():
        return np.inf
    measures = [evidence.force_size**2, *(witness.forces @ [1, -2, 1] for witness in evidence.witnesses)]
    return sum(abs(np.log((x[aside & labelled].mean() + 1e-12) / (x[labelled].mean() + 1e-12))) for x in measures)


def first_alike(evidence: Evidence) -> np.ndarray:
    """For each frame, the first with the same geometry."""
    outlines, rounded = evidence.dataset.outlines, evidence.descriptions.round(4) + 0.0
    first: dict[Hashable, int] = {}
    keys = zip((outline.formula for outline in outlines), evidence.charge, map(bytes, rounded), strict=True)
    return np.array([first.setdefault(key, place) for place, key in enumerate(keys)])


def _units(evidence: Evidence, fraction: float, aside: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Numbers the sets of frames that stay together. Sets the ends of long trajectories aside, and no more of them."""
    dataset, firsts = evidence.dataset, first_alike(evidence)
    links = [np.array([np.arange(len(firsts)), firsts])]
    moving = np.flatnonzero(np.isfinite(evidence.force_size) & (firsts == np.arange(len(firsts))))
    paths, outlines = dataset.paths, dataset.outlines
    for places in grouped(moving, ((paths[x], outlines[x].formula, outlines[x].config_type) for x in moving)).values():
        for run in _trajectories(evidence.places[places], evidence.descriptions[places]):
            block = _block_length(evidence.places[places[run]])
            run = places[run]
            if len(run) >= max(LONG_RUN, len(dataset) / MOST_ENDS) and block >= fraction * len(run):
                aside[run[len(run) - round(fraction * len(run)) :]] = True
                eligible[run] = False
            else:
                block = min(block, max(SHORT_BLOCK, round(fraction * len(run))))
                links.append(np.array([run, run[np.arange(len(run)) // block * block]]))
    pairs = np.hstack(links)
    return connected_components(coo_array((np.ones(pairs.shape[1]), pairs), (len(firsts),) * 2), directed=False)[1]


def _block_length(points: np.ndarray) -> int:
    """Twice the number of frames after which a run has forgotten most of where it was."""
    if len(points) < LONG_RUN:
        return SHORT_BLOCK
    typical = np.median(np.linalg.norm(points - np.random.default_rng(0).permutation(points), axis=1))
    lag = 1
    while lag < len(points) / 2 and _apart(points, lag) < FORGOTTEN * typical:
        lag = max(lag + 1, round(1.3 * lag))
    return 2 * lag


def _apart(points: np.ndarray, lag: int) -> float:
    return float(np.median(np.linalg.norm(points[lag:] - points[:-lag], axis=1)))


def _trajectories(points: np.ndarray, descriptions: np.ndarray) -> Iterator[np.ndarray]:
    """Runs of frames, each near the one before: in the order given, or found again if the frames were shuffled."""
    if len(points) < FEWEST_IN_A_RUN:
        return
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    others = np.random.default_rng(0).integers(len(points), size=len(points))
    typical = np.median(np.linalg.norm(points - points[others], axis=1))
    step = np.median(steps)
    if step < FOLLOWING * _apart(points, min(LAG, len(points) // 3 + 1)) and step < MOVING_ON * _apart(points, 3):
        breaks = np.flatnonzero(steps > max(4 * step, FOLLOWING * typical)) + 1
        yield from np.split(np.arange(len(points)), breaks)
    elif len(points) <= MOST_SEARCHED:
        distances, neighbours = KDTree(points).query(points, [2, 3, 4])
        unlike = np.linalg.norm(descriptions[neighbours] - descriptions[:, None], axis=2)
        near = distances < NEAREST * typical
        near &= unlike < FOLLOWING * np.median(np.linalg.norm(descriptions - descriptions[others], axis=1))
        if near.any(axis=1).mean() < 0.5:
            return
        graph = coo_array(
            (distances[near] + 1e-12, (np.nonzero(near)[0], neighbours[near])), (len(points),) * 2
        ).tocsr()
        for members in grouped(range(len(points)), connected_components(graph, directed=False)[1]).values():
            if len(members) > 1:
                own = graph[members][:, members]
                end = dijkstra(own, directed=False, indices=0).argmax()
                yield members[dijkstra(own, directed=False, indices=end).argsort()]
