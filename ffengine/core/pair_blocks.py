"""Sums of a pair formula whose parameters come from the two atoms, compiled to run on blocks of neighbouring sites.

It serves first derivatives of the total energy on the CPU, in float32 or float64.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from ffengine.core.compiled import kernel, to_array
from ffengine.core.derivatives import with_gradients
from ffengine.core.fusion.pair_codegen import BLOCK, ENTRY_POINT, ROW_MULTIPLE, PairAssembly, PairFormula, trace
from ffengine.core.neighbours import Neighbours
from ffengine.core.threads import LEAST_PAIRS, Team


class PairBlocks:
    """A neighbour list in the form that ``fusion.pair_codegen`` describes."""

    def __init__(self, neighbours: Neighbours):
        self._atom, self._cutoff = neighbours.atom, neighbours.cutoff
        self._starts, self._entries = _as_blocks(neighbours.row_starts, neighbours.partners)

    def energies(self, formula: PairFormula, sites: Tensor, values: Tensor) -> Tensor:
        """The formula's terms per atom, [terms, atoms], in the arithmetic of ``values`` [values, atoms].

        Each distinct formula is compiled, so it must compare equal from call to call.
        """
        from ffengine.core.fusion.machine_code import run_parts

        atom, own = self._atom, np.ascontiguousarray(values.numpy(force=True))
        address, n_terms, _ = _compiled(formula, len(own), self._cutoff, 8 * own.itemsize)
        packed = np.zeros((-(-len(atom) // BLOCK), 3 + len(own), BLOCK), own.dtype)
        _pack(to_array(sites), own, atom, packed)
        with Team(BLOCK * len(self._entries), 2 * LEAST_PAIRS) as n_parts:
            results = np.zeros((n_parts or 1, len(packed), 3 + n_terms, BLOCK), own.dtype)
            rows = np.searchsorted(self._starts, np.arange(len(results) + 1) * len(self._entries) // len(results))
            addresses = [array.ctypes.data for array in (self._starts, self._entries, packed, results)]
            run_parts(n_parts, (address, np.array([*addresses, results[0].size, *rows], np.int64), 0))
        energies, gradient = _unpack(results, atom, own.shape[1])
        return with_gradients(energies, (sites, gradient))


@cache
def _compiled(formula: PairFormula, n_values: int, cutoff: float, width: int) -> tuple[int, int, Any]:
    """The code's address, its number of terms, and what keeps it in memory."""
    from ffengine.core.fusion.machine_code import load_machine_code

    program = trace(formula, n_values)
    engine = load_machine_code(PairAssembly(program, cutoff, width).text)
    return engine.get_function_address(ENTRY_POINT), len(program.outputs[0].rows), engine


@kernel
def _as_blocks(row_starts: np.ndarray, partners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts, count = np.zeros(len(row_starts), np.int64), np.uint64(0)
    entries, one = np.empty(len(partners) + ROW_MULTIPLE * len(row_starts), np.uint32), np.uint64(1)
    for i in range(len(row_starts) - 1):
        last, bits = np.int64(-1), np.int64(0)
        for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
            block, lane = np.int64(partners[k] // BLOCK), partners[k] % BLOCK
            count += np.uint64(block != last)
            last, bits = block, bits * (block == last) | 1 << lane
            entries[count - one] = block << BLOCK | bits
        while count % np.uint64(ROW_MULTIPLE):
            entries[count], count = last << BLOCK, count + one
        starts[i + 1] = count
    return starts, entries[:count]


@kernel
def _pack(sites: np.ndarray, values: np.ndarray, atom: np.ndarray, packed: np.ndarray) -> None:
    for site in range(len(sites)):
        for axis in range(3):
            packed[site // BLOCK, axis, site % BLOCK] = sites[site, axis]
        for field in range(len(values)):
            packed[site // BLOCK, 3 + field, site % BLOCK] = values[field, np.uint64(atom[site])]


@kernel
def _unpack(results: np.ndarray, atom: np.ndarray, n_atoms: int) -> tuple[np.ndarray, np.ndarray]:
    energies, gradient = np.zeros((results.shape[2] - 3, n_atoms)), np.zeros((len(atom), 3))
    for part in range(len(results)):
        for site in range(len(atom)):
            for axis in range(3):
                gradient[site, axis] += results[part, site // BLOCK, axis, site % BLOCK]
            for term in range(len(energies)):
                energies[term, np.uint64(atom[site])] += results[part, site // BLOCK, 3 + term, site % BLOCK] / 2
    return energies, gradient
