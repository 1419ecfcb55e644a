"""Matching hundreds of SMARTS patterns quickly: most are ruled out by the kinds of atom that a molecule holds."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

from rdkit import Chem, rdBase

from ffengine.opls.molecules import ALL_MATCHES, Molecule
from ffengine.parsers.errors import FFEngineError

Label = TypeVar("Label")

_INNERMOST_BRACKETS = re.compile(r"(!?\$)?\([^()]*\)")
_LONE_CONDITION = re.compile(r"\[\$\((.*)\):\d+\]")
_MAP_NUMBER = re.compile(r":\d+\]")


@dataclass(frozen=True)
class Pattern(Generic[Label]):
    label: Label
    smarts: str
    source: str = ""


class PatternSet(Generic[Label]):
    """Patterns in order of precedence, lowest first."""

    def __init__(self, patterns: Sequence[Pattern[Label]]):
        self._tests: dict[str, tuple[int, Chem.Atom]] = {}  # each distinct atom of the patterns, and its bit
        self._bits_by_spelling: dict[str, int] = {}
        self._passed: dict[tuple[object, ...], int] = {}
        self._compiled = [self._compile(pattern) for pattern in patterns]
        self._needing_only = lru_cache(1024)(self._select)

    def matches(self, molecule: Molecule) -> Iterator[tuple[Pattern[Label], list[int]]]:
        """Each matching pattern, with the atoms that its mapped atoms fall on in any match."""
        for pattern, query, mapped in self._candidates(molecule):
            if found := molecule.mol.GetSubstructMatches(query, False, False, False, ALL_MATCHES):
                yield pattern, list({match[place] for match in found for place in mapped})

    def occurrences(self, molecule: Molecule) -> Iterator[tuple[Pattern[Label], tuple[int, ...]]]:
        """Each place where a whole pattern lies, as atoms in the pattern's order."""
        for pattern, query, _ in self._candidates(molecule):
            if query.GetNumAtoms() <= len(molecule):
                limit = 1 if query.GetNumAtoms() == len(molecule) else ALL_MATCHES
                yield from ((pattern, match) for match in molecule.mol.GetSubstructMatches(query, maxMatches=limit))

    def _candidates(self, molecule: Molecule) -> list[tuple[Pattern[Label], Chem.Mol, list[int]]]:
        present = 0
        for environment in set(molecule.environments):
            if environment not in self._passed:
                atom = molecule.mol.GetAtomWithIdx(molecule.environments.index(environment))
                self._passed[environment] = sum(bit for bit, test in self._tests.values() if test.Match(atom))
            present |= self._passed[environment]
        return self._needing_only(present)

    def _select(self, present: int) -> list[tuple[Pattern[Label], Chem.Mol, list[int]]]:
        absent = ~present
        return [compiled for needs, compiled in self._compiled if not needs & absent]

    def _compile(self, pattern: Pattern[Label]) -> tuple[int, tuple[Pattern[Label], Chem.Mol, list[int]]]:
        with rdBase.BlockLogs():
            # A lone condition, [$(X):1], means the first atom of X, which is quicker to screen and to match.
            inner = (lone := _LONE_CONDITION.fullmatch(pattern.smarts)) and Chem.MolFromSmarts(lone[1])
            query = inner or Chem.MolFromSmarts(pattern.smarts)
        if query is None or not query.GetNumAtoms():
            raise FFEngineError(f"{pattern.source}: {pattern.smarts[:80]!r} is not valid SMARTS; correct it")
        needs, mapped = 0, [0] if inner else []
        for index in range(query.GetNumAtoms()):
            spelling = query.GetAtomWithIdx(index).GetSmarts()
            mapped += [index] * bool(not inner and _MAP_NUMBER.search(spelling[-8:]))
            if spelling not in self._bits_by_spelling:
                self._bits_by_spelling[spelling] = self._bit(spelling)
            needs |= self._bits_by_spelling[spelling]
        return needs, (pattern, query, mapped)

    def _bit(self, spelling: str) -> int:
        """The bit of the test that an atom's own properties must pass; conditions on its neighbours count as met."""
        while "$(" in spelling:
            spelling = _INNERMOST_BRACKETS.sub(lambda found: "*" if found[1] else "", spelling)
        spelling = _MAP_NUMBER.sub("]", spelling)
        if spelling not in self._tests:
            with rdBase.BlockLogs():
                alone = Chem.MolFromSmarts(spelling) if re.fullmatch(r"[^xzZ^k@{]*", spelling) else None
            if alone is None:  # it asks for something that is not part of an atom's environment
                return 0
            self._tests[spelling] = 1 << len(self._tests), alone.GetAtomWithIdx(0)
        return self._tests[spelling][0]
