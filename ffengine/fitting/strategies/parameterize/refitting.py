"""Fitting a molecule's own rows to what the teacher said."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from ffengine.fitting import FitResult, fit
from ffengine.fitting.strategies.parameterize.lessons import FMAX
from ffengine.fitting.strategies.parameterize.rotors import Rotor, held_dihedrals
from ffengine.opls import OPLS, terms
from ffengine.opls.lookup import KCAL_PER_MOL
from ffengine.opls.specific import stem_of
from ffengine.opls.stages import _dihedral_cosines
from ffengine.simulate import Scan
from ffengine.simulate.coordinates import FixCoordinates
from ffengine.simulate.relaxation import minimise
from ffengine.simulate.working import snapshot, working_copy

TORSIONS = "torsion_opls"
ROUNDS = 2  # of relaxing with the new torsions and fitting again
MOST_EXTRA_ROUNDS = 6
EXCESS_WEIGHT = 100.0
NEGLIGIBLE = 0.002 * KCAL_PER_MOL
PRIOR_WIDTHS = np.array([2.0, 2.0, 1.0, 0.5]) * KCAL_PER_MOL  # of the changes of V1 to V4
NOISE = 0.25 * KCAL_PER_MOL  # of a point near the minimum
HALF_WEIGHT = 10 * KCAL_PER_MOL  # the height at which a point counts half
UNRELAXED = 0.5  # the weight of the teacher's own geometries, beside the model's relaxed ones


def own_rows(model: OPLS, atoms: Atoms, axes: Collection[frozenset[int]]) -> list[dict[str, Any]]:
    """The molecule's own rows, less the torsions about these bonds, as the ``free`` rules of a fit.

    Small moves show only a torsion's stiffness, so one term moves: V2 about a flat bond, V3 about others.
    """
    (assignment,), rows = model.typer(atoms).assignments, dict[tuple[str, str], dict[str, None]]()
    stem, neighbours = stem_of(assignment.molecule), assignment.molecule.neighbours
    for family in assignment.terms:
        for chain, row, _ in assignment.evaluated(family):
            turned = family == "torsion" and frozenset(chain[1:3]) in axes
            if not turned and not row.kind.startswith("rigid") and row.key and row.key[0].startswith(stem):
                flat = all(len(neighbours[atom]) < 4 for atom in chain[1:3])
                columns = "*" if family != "torsion" else "V2" if flat else "V3"
                rows.setdefault((row.kind, columns), {})[" ".join(row.key)] = None
    return [{"table": table, "columns": columns, "rows": list(keys)} for (table, columns), keys in rows.items()]


def fit_to_forces(model: OPLS, free: list[dict[str, Any]], frames: Sequence[Atoms]) -> FitResult:
    labelled = [atoms.copy() for atoms in frames]
    for atoms, source in zip(labelled, frames, strict=True):
        atoms.calc = SinglePointCalculator(atoms, forces=source.get_forces())
    return fit(model, labelled, free=free, validation_fraction=0, max_steps=8, progress=False)


def relaxed(model: OPLS, scan: Scan, held: Sequence[Sequence[int]]) -> Scan:
    """The model's own profile: each of the scan's frames relaxed with these dihedrals held."""
    atoms, frames = working_copy(model, scan.frames[0]), []
    rigid = atoms.constraints
    for frame in scan.frames:
        atoms.positions = frame.positions
        atoms.set_constraint([*rigid, FixCoordinates(atoms, held)])
        minimise(atoms, FMAX, 500)
        frames.append(snapshot(atoms, frame))
    return Scan(scan.indices, scan.values, frames)


def profile_error(own: Scan, teacher: Scan) -> float:
    """The RMSE less the mean difference, eV."""
    return float(np.std(own.energies - teacher.energies))


class _Round(NamedTuple):
    values: np.ndarray  # of the torsions
    profiles: list[Scan]
    errors: np.ndarray
    excess: np.ndarray  # of each error, over what it was before the fit

    def cost(self) -> float:
        return float(self.errors.sum() + EXCESS_WEIGHT * self.excess.sum())


def fit_torsions(
    model: OPLS, rotors: Mapping[frozenset[int], Rotor], scans: Sequence[Scan], before: Sequence[Scan]
) -> list[Scan]:
    """Change the model's torsions about these bonds until its relaxed profiles are the teacher's, and return them.

    The energy of a relaxed frame is linear in the torsions to first order, so each round is one ridge regression.
    A profile that is worse than it was ``before`` gets more weight in further rounds, evenly over its points.
    Relaxed frames can then jump to other conformers, so those rounds start from the best so far, and may be refused.
    """
    ((assignment, (index,)),) = model.typer(scans[0].frames[0]).groups
    turned = [term for term in assignment.torsions if frozenset(term.atoms[1:3]) in rotors]
    rows, which = np.unique([term.parameters.row for term in turned], return_inverse=True)
    chains, table = torch.as_tensor(index[np.array([term.atoms for term in turned])].T), model.tables[TORSIONS]
    start, widths = table[rows].numpy().copy(), np.tile(PRIOR_WIDTHS, len(rows))

    def equations(frames: list[Atoms], target: Scan, weight: float, more: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        basis = np.array([np.eye(len(rows))[which].T @ _unit_energies(atoms, chains) for atoms in frames])
        basis = basis.reshape(len(frames), -1)
        before = model.evaluate(frames, forces=False)["energy"].numpy() - basis @ (table[rows].numpy() - start).ravel()
        weights = weight / (1 + (target.energies / HALF_WEIGHT) ** 2) + more
        both = np.column_stack([basis, target.energies - before])
        both = (both - np.average(both, axis=0, weights=weights)) * np.sqrt(weights)[:, None] / NOISE
        return both[:, :-1], both[:, -1]

    def regressed(own: Sequence[Scan], extra: np.ndarray) -> np.ndarray:
        """At fixed geometries the energy is exactly linear in the torsions, whatever their present values."""
        blocks = [equations(mine.frames, scan, 1.0, more) for mine, scan, more in zip(own, scans, extra, strict=True)]
        blocks += [equations(scan.frames, scan, UNRELAXED) for scan in scans]
        matrix, wanted = (np.concatenate(side) for side in zip(*blocks, strict=True))
        change = np.linalg.solve(matrix.T @ matrix + np.diag(widths**-2.0), matrix.T @ wanted)
        return start + change.reshape(start.shape)

    def tried(values: np.ndarray) -> _Round:
        with torch.no_grad():
            table[rows] = torch.from_numpy(values)
        own = [relaxed(model, scan, held_dihedrals(rotors)) for scan in scans]
        errors = np.array(list(map(profile_error, own, scans)))
        return _Round(values, own, errors, np.maximum(errors - allowed, 0))

    extra, allowed = np.zeros(len(scans)), np.array(list(map(profile_error, before, scans))) + NEGLIGIBLE
    rounds = [tried(regressed(scans, extra))]
    for _ in range(ROUNDS):
        rounds.append(tried(regressed(rounds[-1].profiles, extra)))
    best, step = rounds[-1], 1.0
    if best.excess.any():
        best = min([*rounds, tried(start)], key=_Round.cost)
        extra[rounds[-1].excess > 0] = 3
        for _ in range(MOST_EXTRA_ROUNDS):
            latest = tried(best.values + step * (regressed(best.profiles, extra) - best.values))
            extra[latest.excess > 0] = np.maximum(4 * extra[latest.excess > 0], 3)
            if latest.cost() >= best.cost():
                step /= 2
                continue
            best = latest
            if not best.excess.any() and step == 1:
                break
    with torch.no_grad():
        table[rows] = torch.from_numpy(best.values)
    return best.profiles


def _unit_energies(atoms: Atoms, chains: torch.Tensor) -> np.ndarray:
    """[torsions, 4]: the energy of each torsion per unit of V1 to V4."""
    cosines = _dihedral_cosines(torch.from_numpy(atoms.positions).T, chains, torch.float64)
    units = SimpleNamespace(**{f"V{n}": unit for n, unit in enumerate(torch.eye(4, dtype=torch.float64), 1)})
    return terms.torsion_opls(cosines[:, None], units).numpy()
