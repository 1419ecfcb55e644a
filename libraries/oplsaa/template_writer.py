"""Shorthand for writing families of SMARTS templates."""

from __future__ import annotations

import re

from rdkit import Chem

Templates = dict[str, tuple[str, list[str]]]  # type -> description, patterns

_LABELLED_ATOM = re.compile(r"\[([^\[\]]*):(\d+)\](\d*)")
CARBONS = ("CH3", "CH2", "CH", "C")


class Writer:
    def __init__(self) -> None:
        self.templates: Templates = {}

    def add(self, name: int | str, description: str, *patterns: str) -> None:
        name = f"opls_{name}" if str(name)[0].isdigit() else str(name)
        self.templates.setdefault(name, (description, []))[1].extend(patterns)

    def alkyl(self, group: str, pattern: str, *names: int | str | None, hydrogen: int | None = None) -> None:
        """The CH3, CH2, CH and C bonded to a group, and otherwise to aliphatic carbon only."""
        for branches, name in enumerate(names):
            if name:
                smarts = f"[CX4H{3 - branches}:1]{'(C)' * branches}{pattern}"
                self.add(name, f"{CARBONS[branches]} bonded to {group}", smarts)
        if hydrogen:
            self.add(hydrogen, f"H on an alkyl carbon bonded to {group}", f"[#1:1][CX4]{pattern}")

    def ipso(self, name: int, group: str, *patterns: str) -> None:
        self.add(name, f"Benzene carbon bonded to {group}", *(f"[c:1]1({pattern})ccccc1" for pattern in patterns))

    def group(self, title: str, smarts: str, hydrogens: dict[int, int] | None = None) -> None:
        """One pattern whose map numbers are types. A ring atom listed in ``hydrogens`` may carry alkyl instead."""
        for atom in _LABELLED_ATOM.finditer(smarts):
            query, number, closures = atom[1], int(atom[2]), atom[3]
            before, after = (
                _LABELLED_ATOM.sub(r"[\1]\3", part) for part in (smarts[: atom.start()], smarts[atom.end() :])
            )
            element = re.match(r"#1|Cl|Br|Si|[A-Za-z]", query)[0].capitalize().replace("#1", "H")  # type: ignore[index]
            hydrogen = (hydrogens or {}).get(number)
            condition = ";H1,$(*[CX4])" if hydrogen and query[0].islower() else ""
            self.add(number, f"{element} of {title}", f"{before}[{query}{condition}:1]{closures}{after}")
            if hydrogen:
                self.add(hydrogen, f"H on opls_{number}, in {title}", f"{before}[{query}]{closures}([#1:1]){after}")


def portable(smarts: str) -> str:
    """The pattern in a form that also works in SEAMM, which keeps one match for each set of atoms. Where another
    atom of the pattern could change places with the mapped one, the pattern becomes a condition on a single atom."""
    query = Chem.MolFromSmarts(smarts)
    (mapped,) = (atom for atom in query.GetAtoms() if atom.GetAtomMapNum())
    others = {atom.GetAtomicNum() for atom in query.GetAtoms() if not atom.GetAtomMapNum()}
    if not others or (mapped.GetAtomicNum() and others.isdisjoint({0, mapped.GetAtomicNum()})):
        return smarts
    order = sorted(range(query.GetNumAtoms()), key=lambda atom: atom != mapped.GetIdx())
    rooted = Chem.MolToSmarts(Chem.RenumberAtoms(query, order)) if mapped.GetIdx() else smarts
    return f"[$({rooted.replace(':1]', ']')}):1]"
