import ase.build
import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list
from numpy.testing import assert_allclose

from ffengine import Batch, FFEngineError
from ffengine.core.neighbours import Neighbours


def pairs_within(frames, cutoff):
    batch = Batch.from_atoms(frames)
    neighbours = Neighbours(batch, cutoff)
    sites = neighbours.sites(batch)
    pairs = neighbours.select(batch, sites, np.zeros_like(batch.numbers), np.full((1, 1), cutoff))
    return neighbours.atom[pairs], np.linalg.norm(sites[pairs[1]] - sites[pairs[0]], axis=1)


@pytest.mark.parametrize("seed", range(6))
def test_random_batches_match_ase(seed):
    rng, frames = np.random.default_rng(seed), []
    for _ in range(4):
        cell, count = np.diag(rng.uniform(3, 9, 3)) + rng.normal(size=(3, 3)) * 0.7, rng.integers(1, 12)
        frames.append(Atoms("H" * count, rng.uniform(-8, 8, (count, 3)), cell=cell, pbc=rng.random(3) < 0.7))
    atoms, distances = pairs_within(frames, 6.0)
    start = 0
    for frame in frames:
        first, expected = neighbor_list("id", frame, 6.0)
        for atom in range(len(frame)):
            found = np.concatenate([distances[end == start + atom] for end in atoms])
            assert_allclose(np.sort(found), np.sort(expected[first == atom]), atol=1e-10)
        start += len(frame)


def test_list_grows_in_proportion_for_slabs_and_scattered_atoms():
    def size(atoms):
        neighbours = Neighbours(Batch.from_atoms([atoms]), 6.0)
        return len(neighbours.partners) + len(neighbours.atom)

    slab = ase.build.fcc111("Au", (6, 6, 3))
    assert size(slab * (5, 2, 1)) <= 10 * size(slab)
    assert size(Atoms("H3", [[0, 0, 0], [1e6, 0, 0], [0, -1e7, 1e7]])) == 3


def test_list_is_reused_within_its_skin_only():
    atoms = ase.build.bulk("Fe") * 3
    batch = Batch.from_atoms([atoms], skin=1.0)
    first = Neighbours.of(batch, 5.0)
    batch.positions[0, 0] += 0.45
    assert Neighbours.of(batch, 5.0) is first
    batch.positions[0, 0] += 0.1
    second = Neighbours.of(batch, 5.0)
    assert second is not first
    for tensor in (batch.positions, batch.cells):
        tensor *= 0.8
    assert Neighbours.of(batch, 5.0) is not second


def test_range_beyond_the_list_is_an_error():
    batch = Batch.from_atoms([ase.build.molecule("H2")])
    neighbours = Neighbours(batch, 3.0)
    with pytest.raises(FFEngineError, match=r"reaches 3\.0 Å"):
        neighbours.select(batch, neighbours.sites(batch), np.zeros(2, int), np.full((1, 1), 4.0))


@pytest.mark.parametrize("repeats", [1, 12])
def test_cell_in_nanometres_is_refused(repeats):
    with pytest.raises(FFEngineError, match="in Å"):
        pairs_within([ase.build.bulk("Fe", a=0.287) * repeats], 10.0)
