"""Tiny networks and structures for the hybrid tests."""

from functools import cache

from tests.contract import moved
from tests.opls.samples import conformer
from tests.xnn_ml.support import small


@cache
def network(name="MACE"):
    """Random weights for H, C, N and O. Of these networks, BAMBOO alone has charges."""
    return small(name)


def crystal():
    """Ethanol and formamide in a cell far smaller than the cutoffs, with bonds through its faces."""
    atoms = conformer("CCO") + moved(conformer("NC=O"), [0.3, 0.2, 4.1])
    atoms.cell, atoms.pbc = [[6.3, 0, 0], [0.6, 5.6, 0], [0.3, -0.4, 8.0]], True
    atoms.wrap()
    return atoms
