"""Molecules from a geometry: bonds by distance, then bond orders and formal charges by valence.

SciPy is imported where it is used: it takes longer to load than a library, and given bonds need none of it.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import product

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from ase.geometry import complete_cell, minkowski_reduce

from ffengine.opls import molecules
from ffengine.opls.molecules import CACHED_MOLECULES, Bonds, Mixture, Placed
from ffengine.parsers.errors import FFEngineError

BOND_SLACK = 0.4  # Å beyond the sum of covalent radii
OVERLAP = 0.4  # Å; nuclei are never this close
_PIECE = 500  # atoms
MAX_COORDINATE = 1e9  # Å
MAX_SEARCH_NODES, MAX_SEARCH_SECONDS = 2000, 20.0
GIVE_BONDS = "give the bonds, as an SDF file or as info['mapped_smiles']"

# By element and number of neighbours: (bonds beyond single ones, formal charge, cost) of each state.
_HALOGEN = {0: [(0, -1, 0.0)], 1: [(0, 0, 0.0)], 2: [(0, 1, 1.0)], 3: [(0, 0, 0.0), (2, 0, 0.0)], 4: [(3, 0, 0.0)]}
_CHALCOGEN = {0: [(0, -2, 0.0)], 1: [(1, 0, 0.0), (0, -1, 1.0), (2, 1, 2.0)], 2: [(0, 0, 0.0), (1, 1, 1.5)]}
_CARBON_ION = 5.0
_STATES: dict[str, dict[int, list[tuple[int, int, float]]]] = {
    "H": {1: [(0, 0, 0.0)]},
    "B": {3: [(0, 0, 0.0), (1, -1, 1.0)], 4: [(0, -1, 0.0)]},
    "C": {
        1: [(2, -1, 1.0)],
        2: [(2, 0, 0.0), (1, -1, _CARBON_ION)],
        3: [(1, 0, 0.0), (0, -1, _CARBON_ION), (0, 1, _CARBON_ION)],
        4: [(0, 0, 0.0)],
    },
    "N": {
        1: [(2, 0, 0.0), (1, -1, 0.85)],
        2: [(1, 0, 0.0), (0, -1, 1.1), (2, 1, 0.6)],
        3: [(0, 0, 0.0), (1, 1, 0.6)],
        4: [(0, 1, 0.0)],
    },
    "O": _CHALCOGEN | {3: [(0, 1, 0.0)]},
    "Si": {4: [(0, 0, 0.0)]},
    "P": {
        2: [(1, 0, 0.0)],
        3: [(0, 0, 0.0), (2, 0, 2.5)],
        4: [(1, 0, 0.0), (0, 1, 1.0)],
        5: [(0, 0, 0.0)],
        6: [(0, -1, 0.0)],
    },
    **dict.fromkeys(["S", "Se"], _CHALCOGEN | {3: [(1, 0, 0.0), (0, 1, 1.0)], 4: [(2, 0, 0.0)], 6: [(0, 0, 0.0)]}),
    "F": {0: _HALOGEN[0], 1: _HALOGEN[1]},
    **dict.fromkeys(["Cl", "Br", "I"], _HALOGEN),
}  # fmt: skip
_FREE_ATOMS = {0: "He Ne Ar Kr Xe", 1: "Li Na K Rb Cs", 2: "Mg Ca Sr Ba Zn", 3: "La Nd Eu Gd Yb Ac Am", 4: "Th"}
_STATES |= {symbol: {0: [(0, charge, 0.0)]} for charge, symbols in _FREE_ATOMS.items() for symbol in symbols.split()}
BONDS_COVALENTLY = np.array([max(_STATES.get(symbol, {0: []})) > 0 for symbol in chemical_symbols])


def stated_charge(atoms: Atoms) -> int | None:
    stated = atoms.info.get("total_charge", atoms.info.get("charge"))
    try:
        if stated is None or abs(float(stated) - round(float(stated))) < 1e-6:
            return None if stated is None else round(float(stated))
    except (TypeError, ValueError, OverflowError):
        pass
    raise FFEngineError(f"the total charge must be a whole number, got {stated!r}")


def mixture_of(atoms: Atoms) -> Mixture:
    """The molecules of a structure: those of ``info["mapped_smiles"]`` if it is given, else of the geometry."""
    charge = stated_charge(atoms)
    if "mapped_smiles" not in atoms.info:
        return mixture_from_bonds(atoms, find_bonds(atoms))
    mixture = molecules.mixture_from_smiles(str(atoms.info["mapped_smiles"]))
    if mixture.n_atoms != len(atoms):
        raise FFEngineError(
            f"mapped_smiles has {mixture.n_atoms} atoms, but the structure {len(atoms)}; correct it, or delete it "
            "from info to take the bonds from the geometry"
        )
    for atom in np.flatnonzero(mixture.numbers != atoms.numbers)[:1]:
        raise FFEngineError(
            f"atom {atom} is {atoms.symbols[atom]}, but {chemical_symbols[mixture.numbers[atom]]} in mapped_smiles; "
            "each map number must be the atom's index plus one"
        )
    if charge not in (None, mixture.charge):
        raise FFEngineError(f"the total charge is {charge}, but mapped_smiles has {mixture.charge}; correct one")
    return mixture


def periodic_basis(cell: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """A compact cell of the same lattice, completed by unit vectors along open axes."""
    periodic = cell * pbc[:, None]
    if np.linalg.matrix_rank(periodic, tol=1e-6) < pbc.sum():
        raise FFEngineError("the structure is marked periodic, but lacks a cell vector. Set it, or set pbc to False.")
    return complete_cell(minkowski_reduce(periodic, pbc)[0])


def bonding_radii(numbers: np.ndarray) -> np.ndarray:
    """Two atoms are bonded within the sum of these and ``BOND_SLACK``. Metals, being ions, never are."""
    return np.where(BONDS_COVALENTLY[numbers], covalent_radii[numbers], -np.inf)


def find_bonds(atoms: Atoms) -> np.ndarray:
    """Pairs of non-metal atoms at covalent distance, through the cell's faces too: [bonds, 2]."""
    from scipy.spatial import KDTree

    if not len(atoms) or not all((np.abs(x) < MAX_COORDINATE).all() for x in (atoms.positions, atoms.cell.array)):
        raise FFEngineError(f"the structure needs atoms, all at finite positions, and within {MAX_COORDINATE:g} Å")
    radii = bonding_radii(atoms.numbers)
    reach = max(2 * radii.max() + BOND_SLACK, OVERLAP)
    points, owner = _with_images(atoms, reach)
    tree = KDTree(points)
    for start in range(0, len(atoms), _PIECE):  # where many atoms coincide, each query passes over them all
        distances, partners = tree.query(points[start : min(start + _PIECE, len(atoms))], k=2)
        for row in np.flatnonzero(distances[:, 1] < OVERLAP)[:1]:
            atom = start + row
            other = owner[partners[row][partners[row] != atom][0]]
            raise FFEngineError(f"atoms {atom} and {other} are at the same place, or nearly; are the positions in Å?")
    sites = tree.query_pairs(reach, output_type="ndarray")
    lengths = np.linalg.norm(points[sites[:, 0]] - points[sites[:, 1]], axis=1)
    pairs = np.sort(owner[sites], axis=1)
    bonded = lengths < radii[pairs].sum(axis=1) + BOND_SLACK
    clash = (atoms.numbers[pairs] == 1).all(axis=1)  # H touching H is a bond only where neither has another
    bonded &= ~(clash & np.isin(pairs, pairs[bonded & ~clash]).any(axis=1))
    pairs, lengths = pairs[bonded], lengths[bonded]
    shortest = np.full(len(atoms), np.inf)
    np.minimum.at(shortest, pairs, lengths[:, None])
    stray = ((atoms.numbers[pairs] == 1) & (lengths[:, None] > shortest[pairs] + 1e-6)).any(axis=1)  # hydrogen bonds
    for atom in pairs[~stray & (pairs[:, 0] == pairs[:, 1]), 0][:1]:
        raise FFEngineError(f"atom {atom} is bonded to its own periodic image, so this is no molecule; check the cell")
    codes = np.unique(pairs[~stray] @ [len(atoms), 1])
    return np.column_stack(np.divmod(codes, len(atoms)))


def _with_images(atoms: Atoms, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The wrapped positions followed by the images within ``reach`` of the cell, and the atom of each."""
    if not atoms.pbc.any():
        return atoms.positions, np.arange(len(atoms))
    cell = periodic_basis(atoms.cell.array, atoms.pbc)
    inverse = np.linalg.inv(cell)
    fractions = atoms.positions @ inverse
    fractions -= np.floor(fractions) * atoms.pbc
    margin = np.where(atoms.pbc, reach * np.linalg.norm(inverse, axis=0), np.inf)
    shifts = list(product(*[(0, -1, 1) if periodic else (0,) for periodic in atoms.pbc]))
    near = [np.flatnonzero((np.abs(fractions + shift - 0.5) <= 0.5 + margin).all(axis=1)) for shift in shifts]
    points = np.concatenate([fractions[own] + shift for own, shift in zip(near, shifts, strict=True)])
    return points @ cell, np.concatenate(near)


def mixture_from_bonds(atoms: Atoms, bonds: np.ndarray) -> Mixture:
    """The molecules with these bonds. Each takes the Lewis structure with the fewest charges that suits the total."""
    charge = stated_charge(atoms)
    if len(atoms) <= 300:
        mixture = _cached_mixture(atoms.numbers.astype(int).tobytes(), bonds.astype(int).tobytes(), charge)
    else:
        mixture = _mixture(atoms.numbers, bonds, charge)
    if 1 not in atoms.numbers:
        _refuse_missing_hydrogens(atoms, mixture)
    return mixture


@lru_cache(CACHED_MOLECULES)
def _cached_mixture(numbers: bytes, bonds: bytes, charge: int | None) -> Mixture:
    return _mixture(np.frombuffer(numbers, int), np.frombuffer(bonds, int).reshape(-1, 2), charge)


def _mixture(numbers: np.ndarray, bonds: np.ndarray, charge: int | None) -> Mixture:
    from scipy.sparse import coo_array, csgraph

    degrees = np.bincount(bonds.ravel(), minlength=len(numbers))
    for atom in np.unique(numbers * (degrees.max() + 1) + degrees, return_index=True)[1]:
        if degrees[atom] not in _STATES.get(symbol := chemical_symbols[numbers[atom]], ()):
            raise FFEngineError(
                f"atom {atom} ({symbol}) has {degrees[atom]} bonded neighbours, which fits no molecule or ion that "
                f"OPLS describes. Check the element, the geometry and that all hydrogens are there, or {GIVE_BONDS}."
            )
    graph = coo_array((np.ones(len(bonds)), tuple(bonds.T)), shape=(len(numbers),) * 2)
    parts = list(molecules.split_graph(csgraph.connected_components(graph, directed=False)[1], bonds))
    skeletons = [(tuple(numbers[members].tolist()), own) for members, own, _ in parts]
    solved = [_lewis_structure(*skeleton, None) for skeleton in skeletons]
    missing = 0 if charge is None else charge - sum(molecule.charge for molecule, _ in solved)
    if missing:
        largest = max(solved, key=lambda placed: (len(placed[0]), placed[0].key))[0]
        copies = [index for index, (molecule, _) in enumerate(solved) if molecule.key == largest.key]
        if missing % len(copies):
            raise FFEngineError(
                f"the total charge is given as {charge}, but the molecules add up to {(charge or 0) - missing}; "
                f"correct it, or {GIVE_BONDS}"
            )
        for index in copies:
            solved[index] = _lewis_structure(*skeletons[index], largest.charge + missing // len(copies))
    if charge is None:
        _refuse_radicals(solved, [members for members, _, _ in parts])
    return Mixture.of(
        (molecule, part[0][list(order)].tolist()) for (molecule, order), part in zip(solved, parts, strict=True)
    )


def _refuse_radicals(solved: list[Placed], members: list[np.ndarray]) -> None:
    """Without a stated charge, a charged carbon more likely means a radical or a lost hydrogen."""
    for molecule, (order, atoms) in {m: (order, own) for (m, order), own in zip(solved, members, strict=True)}.items():
        for atom, (number, charge) in enumerate(zip(molecule.numbers, molecule.formal_charges, strict=True)):
            if number == 6 and charge and len(molecule.neighbours[atom]) > 1:
                raise FFEngineError(
                    f"atom {atoms[order[atom]]} (C) lacks a bond. OPLS has no radicals: add any missing hydrogen, "
                    f"set info['total_charge'] if this is an ion, or {GIVE_BONDS}."
                )


def _refuse_missing_hydrogens(atoms: Atoms, mixture: Mixture) -> None:
    """A bare carbon skeleton can pass for an unsaturated molecule, but its multiple bonds are then too long."""
    for molecule, copies in mixture.groups.items():
        for pair, bond in molecules.bonds_of(molecule.mol):
            i, j = copies[0][list(pair)]
            longest = (1.12 - 0.07 * bond.GetBondTypeAsDouble()) * covalent_radii[atoms.numbers[[i, j]]].sum()
            multiple = bond.GetBondTypeAsDouble() > 1 and 6 in atoms.numbers[[i, j]]
            if multiple and atoms.get_distance(i, j, mic=True) > longest:
                raise FFEngineError(f"the structure has no hydrogens, but atoms {i} and {j} need them; add them")


@lru_cache(CACHED_MOLECULES)
def _lewis_structure(numbers: tuple[int, ...], bonds: Bonds, charge: int | None) -> Placed:
    """Solved in the skeleton's canonical order, so that ties fall the same way for every atom order."""
    ranks = molecules.skeleton_ranks(molecules.build(numbers, bonds), break_ties=True)
    by_rank = np.argsort(ranks)
    ranked_bonds = tuple(sorted((min(ranks[i], ranks[j]), max(ranks[i], ranks[j])) for i, j in bonds))
    molecule, order = _solve_valences(tuple(numbers[atom] for atom in by_rank), ranked_bonds, charge)
    return molecule, by_rank[list(order)].tolist()


@lru_cache(CACHED_MOLECULES)
def _solve_valences(numbers: tuple[int, ...], bonds: Bonds, charge: int | None) -> Placed:
    """An integer program: one state per atom, whose extra bonds equal the extra orders of its bonds."""
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    n_atoms, n_bonds, ends = len(numbers), len(bonds), np.array(bonds, dtype=int).reshape(-1, 2)
    degrees = np.bincount(ends.ravel(), minlength=n_atoms)
    table = [(i, *state) for i, z in enumerate(numbers) for state in _STATES[chemical_symbols[z]][degrees[i]]]
    atom, extra, charges, costs = np.array(table).T

    def beside(number: int, degree: int) -> np.ndarray:
        return np.isin(atom, ends[((np.array(numbers) == number) & (degrees == degree))[ends[:, ::-1]]])

    costs -= 0.1 * (charges > 0) * beside(8, 1)  # an N-oxide's charges adjoin
    costs -= 0.2 * (charges < 0) * beside(16, 4) * (degrees[atom.astype(int)] == 2)  # an imide anion's sits on N
    states = n_bonds + np.arange(len(table))
    rows = np.concatenate([ends.ravel(), atom, n_atoms + atom, np.full(len(table), 2 * n_atoms)]).astype(int)
    columns = np.concatenate([np.repeat(np.arange(n_bonds), 2), states, states, states])
    matrix = coo_array((np.concatenate([np.ones(2 * n_bonds), -extra, np.ones(len(table)), charges]), (rows, columns)))
    targets = [0] * n_atoms + [1] * n_atoms
    lower, upper = ([*targets, limit if charge is None else charge] for limit in (-np.inf, np.inf))
    result = milp(
        np.concatenate([np.zeros(n_bonds), costs]),
        constraints=LinearConstraint(matrix, lower, upper),
        integrality=np.ones(n_bonds + len(table)),
        bounds=Bounds(0, 2),
        options={"node_limit": MAX_SEARCH_NODES, "time_limit": MAX_SEARCH_SECONDS},
    )
    if not result.success:
        formula = Atoms(numbers).get_chemical_formula() + ("" if charge is None else f" with charge {charge}")
        raise FFEngineError(
            f"no closed-shell bond orders were found for the molecule {formula}. Check its hydrogens and the total "
            f"charge, or {GIVE_BONDS}."
        )
    solution = np.rint(result.x).astype(int)
    formal = charges[solution[n_bonds:] > 0].astype(int)
    return molecules.from_graph(numbers, bonds, tuple(solution[:n_bonds] + 1), tuple(formal))
